"""Asking the teacher: in parallel, within a budget, and never twice for the same argument."""

import functools
import time
from importlib import metadata
from pathlib import Path

import numpy as np

from gpcontrol import storage
from gpcontrol.arrays import Array
from gpcontrol.parallel import Workers
from gpcontrol.progress import Progress
from gpcontrol.teachers import AbstractTeacher, Labels, Outcome
from gpcontrol.trials._store import Row, Store

# A kill loses the tasks under way, so they are short; much shorter, and passing them round would dominate.
_TASK_SECONDS, _LARGEST_TASK = 0.02, 256
_FIRST_PATIENCE, _LEAST_PATIENCE = 600.0, 30.0
# So many solves are timed singly, before any are sent in larger tasks.
_FIRST_TASKS = 8
# A solve is known by the bytes of its argument, followed by this one if its whole plan is wanted.
_WITH_PLAN = b"+"
_SOLVING_LIBRARIES = ("casadi", "clarabel", "numpy", "scipy")


class OutOfSolvesError(Exception):
    """The next batch would exceed `max_solves`."""


class Labeller:
    """`solves` counts what was asked, stored or not, so that a resumed run counts as an undisturbed one does.

    `key` stands for everything that the answers depend on. It is None unless they are kept for later calls.
    """

    def __init__(
        self,
        teacher: AbstractTeacher,
        workers: Workers,
        progress: Progress,
        *,
        budget: int,
        cache: bool,
        timeout: float | None,
    ) -> None:
        self.teacher = teacher
        self.progress = progress
        self.budget = budget
        self.solves = 0
        self.seconds_solving = 0.0
        self.workers = workers
        workers.warm_up(__name__)
        self._job = functools.partial(_solve, teacher)
        self._timeout = timeout
        self._paces: list[float] = []
        self.key = _key(teacher) if cache else None
        self.store = Store(storage.cache_folder() / "solves" / f"{self.key[:32]}.sqlite" if self.key else None)

    @property
    def pace(self) -> float:
        """The seconds that a solve takes when the solver is built and the machine is not busy."""
        return float(np.quantile(self._paces[-1000:] or [1.0], 0.25)) + 1e-9

    @property
    def spare(self) -> int:
        """The solves that are left."""
        return self.budget - self.solves

    def __call__(self, arguments: Array, *, plans: bool = False) -> Labels:
        """The answers at `arguments` (n, n_args). Whole `plans` take more room, so they come only if asked for."""
        if self.solves + len(arguments) > self.budget:
            raise OutOfSolvesError
        self.solves += len(arguments)
        steps = self.teacher.horizon if plans else 1
        mark = _WITH_PLAN if steps > 1 else b""
        rows = self._ask([argument.tobytes() + mark for argument in np.asarray(arguments, dtype=np.float64)])
        outcomes = np.array([row[0] for row in rows], dtype=np.int8)
        inputs = np.full((len(rows), steps, len(self.teacher.plant.inputs)), np.nan)
        solved = b"".join(row[1] for row in rows if row[0] == Outcome.SOLVED)
        inputs[outcomes == Outcome.SOLVED] = np.frombuffer(solved).reshape(-1, *inputs.shape[1:])
        reason = next((row[2] for row in rows if row[0] == Outcome.FAILED), "")
        return Labels(outcomes, inputs[:, 0], reason, plans=inputs if plans else None)

    def _ask(self, keys: list[bytes]) -> list[Row]:
        known = self.store.find(keys)
        missing = sorted(set(keys) - known.keys())  # In this order, storing a task touches few pages of the index.
        self.progress.advance(len(keys) - len(missing))
        if len(self._paces) < _FIRST_TASKS:
            known |= self._compute(missing[:_FIRST_TASKS], 1)
            missing = missing[_FIRST_TASKS:]
        if missing:
            size = min(_TASK_SECONDS / self.pace, len(missing) / self.workers.count)
            known |= self._compute(missing, int(np.clip(np.ceil(size), 1, _LARGEST_TASK)))
        return [known[key] for key in keys]

    def _compute(self, keys: list[bytes], size: int) -> dict[bytes, Row]:
        tasks = [keys[start : start + size] for start in range(0, len(keys), size)]
        patience = max(_LEAST_PATIENCE, 100 * max(self._paces)) if self._paces else _FIRST_PATIENCE
        # In the user's own process a pause may be a breakpoint, so only a time-out that was asked for applies.
        timeout = self._timeout or (None if self.workers.in_process else patience)
        found: dict[bytes, Row] = {}
        suspects: list[bytes] = []
        # Our own MPC runs none of the user's code.
        safe = self._timeout is None and type(self.teacher).__module__.startswith("gpcontrol.mpc.")
        answers = self.workers.map(self._job, tasks, timeout=timeout, lost=lambda task: ([], 0.0), safe=safe)
        for index, (rows, seconds) in answers:
            if rows:
                self.seconds_solving += seconds
                self._paces.append(seconds / len(rows))
            elif len(tasks[index]) > 1:
                suspects += tasks[index]
                continue
            else:
                rows = [(int(Outcome.FAILED), b"", "on every try the solve timed out or killed its worker")]
            finished = dict(zip(tasks[index], rows, strict=True))
            self.store.add(finished)
            found |= finished
            self.progress.advance(len(rows))
        return found | (self._compute(suspects, 1) if suspects else {})


def _key(teacher: AbstractTeacher) -> str | None:
    """A digest of the problem and of the code that solves it, or None for a law that has no exact description."""
    if teacher.fingerprint is None:
        return None
    sources = sorted(path for path in Path(__file__).parents[1].rglob("*") if path.suffix in (".py", ".j2", ".c", ".h"))
    code = [path.read_text(encoding="utf-8") for path in sources]
    return storage.digest(teacher.fingerprint, code, [metadata.version(name) for name in _SOLVING_LIBRARIES])


def _solve(teacher: AbstractTeacher, keys: list[bytes]) -> tuple[list[Row], float]:
    """Runs in a worker."""
    start = time.perf_counter()
    size = len(teacher.start)
    labels = teacher.label(np.array([np.frombuffer(key, count=size) for key in keys]))
    answers = labels.plans if labels.plans is not None and len(keys[0]) > 8 * size else labels.inputs
    seconds = time.perf_counter() - start
    reasons = {Outcome.FAILED.value: labels.reason}
    pairs = zip(labels.outcomes.tolist(), answers, strict=True)
    return [(outcome, inputs.tobytes(), reasons.get(outcome, "")) for outcome, inputs in pairs], seconds
