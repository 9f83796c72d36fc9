"""Fitting the teacher's inputs: the rounds of labelling and fitting that come before, and between, tests."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.gp import Kernel
from gpcontrol.teachers import AbstractTeacher, Outcome
from gpcontrol.training.kernel import _sampling
from gpcontrol.training.kernel._student import Student
from gpcontrol.trials import Labeller, LabelPool, Rehearsal, TrialSetup, feasible_starts, rehearse

_AROUND_REST = 25  # Labels near the steady state for each argument, in the first fit.
REHEARSALS = 400
_LARGEST_BATCH = 12_000
_ENOUGH_MISSES = 20
_MIRRORED, _SAME, _LOPSIDED = 100, 0.02, 0.5
# Errors count this many times at rest, and on a run that failed. More at rest leaves less offset, and takes points.
_AT_REST, _ON_A_FAILED_RUN = 50.0, 2.0
# Without a tolerance the fit aims at its own large errors, within these shares of each input's half-range.
_FINEST_AIM, _COARSEST_AIM = 4e-4, 0.03


def survey_size(law: AbstractTeacher) -> int:
    """How many feasible starts the first fit is made to."""
    return _sampling.spending(law).survey * len(law.start)


@dataclass(frozen=True)
class StudentCheckup:
    """How a student did on uniform starts that it had not seen. This guides training, and is no claim.

    `misses` are the starts with too large an error, and `failed_runs` those whose run failed.
    """

    student: Student
    trials: int
    misses: Array
    unsolved: int
    runs: int
    failed_runs: Array
    steps: int

    @property
    def risk(self) -> float:
        return max(self.shares) + self.unsolved / self.trials if self.trials else 1.0

    @property
    def shares(self) -> tuple[float, float]:
        """Of the starts that were missed, and of the runs that failed."""
        return len(self.misses) / max(self.trials, 1), len(self.failed_runs) / max(self.runs, 1)


class StudentTraining:
    """Holds the pool and the present student. `limit` is the number of solves that training should keep within."""

    def __init__(
        self,
        bench: TrialSetup,
        labeller: Labeller,
        pool: LabelPool,
        kernel: Kernel | None,
        *,
        seed: int,
        precision: str,
        most_points: int,
        steps: int | None,
        limit: int,
    ) -> None:
        law = self.law = labeller.teacher
        self.labeller, self.pool, self._bench, self._precision = labeller, pool, bench, precision
        self._rng, self._spending = np.random.default_rng([seed, 0]), _sampling.spending(law)
        self.most_points, self.steps, self.limit = most_points, steps, limit
        scale = _COARSEST_AIM * law.plant.inputs.radius if law.tolerance is None else law.tolerance
        self.student = self._previous = Student.untrained(law, scale, kernel)
        # Stretched, so that some steady states lie on the limits of the parameters, which users will ask for too.
        drawn = 1.2 * (law.start.sample(self._rng, 1 + 100 * len(law.plant.parameters)) - law.start.centre)
        parameters = law.signature.split(np.clip(law.start.centre + drawn, law.start.low, law.start.high))[1]
        parameters[0] = law.signature.split(law.start.centre)[1]
        self._resting: Array
        self._resting, inputs = (
            _sampling.at_rest(law, parameters) if law.has_rest else (pool.arguments[:1], pool.inputs)
        )
        self._kernel = kernel
        self.rest = self._resting[0], inputs[0]

    @property
    def _room(self) -> int:
        return max(self.limit - self.labeller.solves, 0)

    def _label(self, arguments: Array, emphasis: float = 1.0) -> None:
        arguments = arguments[: self._room]
        self.pool.add(arguments, self.labeller(arguments), emphasis)

    @property
    def is_full(self) -> bool:
        """Whether there is no room for more points."""
        return self.student.fills(self.most_points)

    def begin(self) -> None:
        """The first fit, to the survey in the pool and to labels at and around rest."""
        law = self.law
        self._label(self._resting, _AT_REST)
        self._label(_sampling.around(law, self._resting, _AROUND_REST * len(law.start), self._rng))
        if self._kernel is None and self._is_odd():
            self.student = Student.untrained(law, self.student.scale, None, odd=True)
        self.refit()

    def _is_odd(self) -> bool:
        """Whether mirroring the argument about the middle of its box mirrors the input, as it does on many plants."""
        return all(
            len(asymmetry := self._asymmetry(rows)) and np.all(asymmetry <= _SAME)
            for rows in (slice(4), slice(4, _MIRRORED))
        )

    def _asymmetry(self, rows: Any) -> Array:
        """How far the law is from odd at these labels, in units of the scale. Empty if the solves would not last."""
        mirrored = 2 * self.law.start.centre - self.pool.arguments[rows]
        if len(mirrored) > self._room:
            return np.empty(0)
        total = self.labeller(mirrored).inputs + self.pool.inputs[rows] - 2 * self.law.plant.inputs.centre
        return np.abs(total) / self.student.scale

    def refit(self) -> None:
        self.labeller.progress.stage(f"Fitting {len(self.pool.arguments):,} labels")
        student = self.student
        if self.law.tolerance is None:
            large = np.quantile(np.abs(student(self.pool.arguments) - self.pool.inputs), 0.995, axis=0)
            radius = self.law.plant.inputs.radius
            student = student.rescaled(np.clip(large, _FINEST_AIM * radius, _COARSEST_AIM * radius))
        pool, rng = self.pool, self._rng

        def fit() -> dict[str, Array]:
            return student.trained(pool, self.most_points, rng).arrays() | {
                "rng": np.array(json.dumps(rng.bit_generator.state))
            }

        stored = self.labeller.store.trained(
            (rng.bit_generator.state, self.most_points, student.odd),
            [pool.arguments, pool.inputs, pool.emphasis, *student.arrays().values()],
            fit,
        )
        rng.bit_generator.state = json.loads(str(stored["rng"]))
        self._previous, self.student = student, student.with_arrays(stored)

    def check(self, trials: int) -> StudentCheckup:
        """Try the student on up to `trials` new uniform starts, and on runs from them. Label what the runs visit."""
        self.labeller.progress.stage(f"Checking {self.student.size} points", trials)
        starts, missed, unsolved = np.empty((0, len(self.law.start))), np.empty(0, dtype=bool), 0
        for drawn, labels in feasible_starts(self._bench, self.labeller, trials, self._rng, self.pool):
            batch, solved = drawn.arguments, labels.outcomes == Outcome.SOLVED
            starts, unsolved = np.vstack([starts, batch[solved]]), unsolved + int(np.sum(~solved))
            missed = np.append(missed, self.student.errors(batch[solved], labels.inputs[solved]) > 1)
            if missed.sum() + unsolved >= _ENOUGH_MISSES:
                break
        runs = self.rehearse(np.vstack([starts[: max(REHEARSALS, self.batch // 4)], self.pool.arguments[:1]]))
        failed = runs.arguments[0, runs.failed]
        steps = self.steps or runs.steps_needed
        return StudentCheckup(
            self.student, len(starts) + unsolved, starts[missed], unsolved, len(runs.ends), failed, steps
        )

    def unchecked(self, steps: int) -> StudentCheckup:
        """The present student, with nothing known in its favour."""
        nowhere = self.pool.arguments[:0]
        return StudentCheckup(self.student, 0, nowhere, 0, 0, nowhere, self.steps or steps)

    def rehearse(self, starts: Array) -> Rehearsal:
        """Run the student, and label states on its runs. Those on failed runs are fitted more closely."""
        self.labeller.progress.stage("Following closed loops")
        runs = rehearse(self.law, self.student, starts, self.steps, int(self._rng.integers(2**63)))
        if (bench := self._bench).observer is not None:
            compiled = bench.compile(self.student.formula(self.pool, self._precision, self.rest))
            drawn, steps = bench.starts_at(starts, self._rng, held=True), self.steps or 2 * runs.steps_needed
            runs = bench.rehearse(compiled, drawn, steps, int(self._rng.integers(2**63)))
        most = int(self.batch * self._spending.on_runs)
        self._label(_sampling.along(self.law, runs, ~runs.failed, most, self._rng))
        count = min(most, 20 * int(runs.failed.sum()))
        self._label(_sampling.along(self.law, runs, runs.failed, count, self._rng), _ON_A_FAILED_RUN)
        return runs

    @property
    def batch(self) -> int:
        """How many labels a round adds, beside the uniform ones."""
        wanted = len(self.pool.arguments) * self._spending.growth
        return int(np.clip(wanted, survey_size(self.law) // 2, _LARGEST_BATCH))

    def explore(self) -> None:
        """Label where the student is wrong or in doubt."""
        count, pool = self.batch // 2, self.pool
        disputes = int(2 * count * self._spending.on_disputes)
        self.labeller.progress.stage("Labelling where errors are large", disputes + 3 * count // 2)
        self._label(_sampling.disputed(self.student, self._previous, pool, disputes, self._rng))
        self._label(_sampling.near_faces(self.law, count // 2, self._rng))
        errors = self.student.errors(pool.arguments, pool.inputs)
        # The first check can miss a small lopsided region, which then shows among the largest errors.
        if self.student.odd and np.any(self._asymmetry(np.argsort(-errors)[:8]) > _LOPSIDED):
            self.student = self.student.unfolded()
        self._label(_sampling.near_errors(self.law, pool, errors, count, self._rng))
