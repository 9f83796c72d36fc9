"""Running closed loops: on all cores or any executor, or a step at a time for a law that works in batches."""

from __future__ import annotations

import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.loop._engine import LANES, Simulator, Wiring
from gpcontrol.loop._isolation import REMEDY
from gpcontrol.loop._protocol import CompiledFeedback, Feedback, PythonFeedback
from gpcontrol.loop._residuals import groups_of
from gpcontrol.loop._runs import Ending, Runs
from gpcontrol.loop._scenario import Scenario, scenario_at
from gpcontrol.model import UncertainPlant
from gpcontrol.parallel import Workers
from gpcontrol.plant import Plant, Signature
from gpcontrol.progress import Progress

# The steps of all runs in a batch, when each is cheap: enough to hide Python's share, few enough to stay in the cache.
_BATCH_STEPS = 2**16
# A task is short enough for a moving progress bar and an even load, and its result small enough to send.
_COMPILED_TASKS_PER_WORKER, _PYTHON_TASKS_PER_WORKER, _TASK_STEPS = 4, 20, 2**18


class ClosedLoop:
    """A controller on plants drawn from a model. Called with a range, it simulates those runs, in any process.

    Random numbers belong to fixed batches of runs, so a run does not depend on who simulates it, nor on how many others
    there are. Loops that differ only in their `feedback` meet the same random numbers.

    Args:
        sampler: How the unknown dynamics are drawn: "exact" or "features".
        verdicts_only: End a run at the first limit that it breaks, and keep only the last step of each. A controller
            that has no input then fails its run, where otherwise it raises an `Error`.
    """

    def __init__(
        self,
        model: UncertainPlant,
        feedback: Feedback,
        scenario: Scenario,
        *,
        seed: tuple[int, ...],
        sampler: str = "exact",
        verdicts_only: bool = False,
    ) -> None:
        self.model, self.feedback, self.scenario = model, feedback, scenario
        self._seed, self._sampler, self._verdicts_only = seed, sampler, verdicts_only
        self._wiring, self._groups = Wiring.of(feedback.signature, model.plant, scenario), groups_of(model)
        if not self._groups:
            self._batch = LANES * int(np.clip(_BATCH_STEPS // (LANES * scenario.steps), 1, 128))
        else:
            self._batch = 8 * LANES if sampler == "exact" and scenario.steps <= 500 else LANES
        self._engine()  # Compiles, before several workers would each do so.

    def run(self, count: int, pool: Workers, progress: Progress | None = None, *, after: int = 0) -> Runs:
        """The first `count` runs, or those that come `after` so many."""
        compiled = isinstance(self.feedback, CompiledFeedback)
        share = count / pool.count / (_COMPILED_TASKS_PER_WORKER if compiled else _PYTHON_TASKS_PER_WORKER)
        unit = self._batch if compiled else 1
        size = unit * math.ceil(min(share, _TASK_STEPS / self.scenario.steps) / unit)
        tasks = [range(after + first, after + min(first + size, count)) for first in range(0, count, size)]
        runs = self._empty(count)
        advance = (progress or Progress(False)).advance
        if compiled and pool.is_local:
            # The C releases the GIL, so threads use every core, and no process need be started.
            with ThreadPoolExecutor(pool.count) as threads:
                done = threads.map(lambda task: self._fill(task, runs, task.start - after), tasks)
                for task, _ in zip(tasks, done, strict=True):
                    advance(len(task))
        else:
            for index, part in pool.map(self, tasks):
                runs.put(tasks[index].start - after, part)
                advance(len(tasks[index]))
        return runs

    def __call__(self, wanted: range) -> Runs:
        result = self._empty(len(wanted))
        self._fill(wanted, result, 0)
        if isinstance(self.feedback, PythonFeedback) and self.feedback.copied:
            self._check_isolation(wanted.start, result.inputs[0])
        return result

    def _empty(self, count: int) -> Runs:
        scenario, feedback, memory = self.scenario, self.feedback, 0
        if scenario.memory is not None and isinstance(feedback, CompiledFeedback):
            memory = len(feedback.signature.inputs) + len(feedback.memory)
        return Runs.empty(self.model, count, 1 if self._verdicts_only else scenario.steps, scenario.figures, memory)

    def _engine(self) -> Simulator:
        # Python runs one at a time, so that no two runs of a controller are ever alive together.
        lanes = LANES if isinstance(self.feedback, CompiledFeedback) else 1
        engine = Simulator(
            self.model,
            self.scenario,
            self._wiring,
            groups=self._groups,
            sampler=self._sampler,
            lanes=lanes,
            stop_at_limits=self._verdicts_only,
        )
        if isinstance(self.feedback, CompiledFeedback):
            engine.connect(self.feedback)
        return engine

    def _rng(self, *key: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self._seed[0], spawn_key=(*self._seed[1:], *key)))

    def _fill(self, wanted: range, result: Runs, place: int) -> None:
        """Write the `wanted` runs into `result`, from row `place` on."""
        engine = self._engine()
        for first in range(wanted.start - wanted.start % self._batch, wanted.stop, self._batch):
            start, stop = max(first, wanted.start) - first, min(first + self._batch, wanted.stop) - first
            batch = engine.prepare(range(first, first + self._batch), self._rng(0, first))
            if isinstance(self.feedback, CompiledFeedback):
                engine.run(stop)
            else:
                for row in range(start, stop):
                    self._run_in_python(self.feedback, engine, batch, row, first + row)
            early = start + np.flatnonzero(batch.ended[start:stop] >= 0)
            if self._verdicts_only:  # Only the last step is kept.
                batch.states[early, -1] = batch.readings[early, -1] = batch.inputs[early, -1] = np.nan
            for row in () if self._verdicts_only else early.tolist():
                step = int(batch.ended[row])
                if batch.ending[row] == Ending.NO_INPUT:
                    answer = batch.inputs[row, step].tolist()
                    raise _fault(f"returned {answer}", first + row, step, batch.readings[row, step])
                batch.states[row, step:] = batch.readings[row, step:] = batch.inputs[row, step:] = np.nan
            result.put(place + first + start - wanted.start, batch, slice(start, stop))

    def _run_in_python(self, feedback: PythonFeedback, engine: Simulator, batch: Runs, row: int, run: int) -> None:
        """Row `row` of the batch, which is number `run` of all, from start to end."""
        try:
            function = feedback.start(self._rng(1, run))
        except Exception as error:
            raise Error(f"In rollout {run}, before step 0, the controller's start(rng) raised {error!r}.") from error
        if not callable(function):
            raise Error(f"The controller's start(rng) must return a function of the state, not {function!r}.")
        signature, (read, told, leads, driven) = feedback.signature, (np.array(each, np.intp) for each in self._wiring)
        _, (own,), (previous,) = self.scenario.starts(range(run, run + 1))
        readings, inputs, more = batch.readings[row], batch.inputs[row], len(told) or signature.previous
        waiting, (schedule,) = engine.waiting[row], self.scenario.schedules(range(run, run + 1)) + own
        times = np.minimum(np.arange(self.scenario.steps)[:, None] + leads, len(schedule) - 1)
        engine.begin(row, row + 1)
        for step, parameters in enumerate(schedule[times, told]):
            if batch.ended[row] >= 0:
                break
            reading, previous = readings[step], waiting[-1] if len(waiting) else previous
            try:
                answer = function(
                    signature.with_given(reading[read], parameters, previous[driven]) if more else reading[read]
                )
            except Exception as error:
                raise _fault(f"raised {type(error).__name__}: {error}", run, step, reading) from error
            try:
                named = answer if type(answer) is np.ndarray else arrays.by_name("", answer, signature.inputs.names)
                u = np.asarray(named, dtype=np.float64).ravel()
            except (TypeError, ValueError, Error):
                u = np.empty(0)
            if len(u) != len(driven) or answer is None:
                raise _fault(f"returned {answer!r}", run, step, reading)
            inputs[step, driven] = u
            engine.advance(row, row + 1, step)
            previous = inputs[step]
        if isinstance(events := getattr(function, "events", None), Mapping):
            batch.events.update(events)

    def _check_isolation(self, run: int, inputs: Array) -> None:
        """Copies of a function can share what a copy does not reach, such as the variables of another module."""
        again = self._empty(1)
        self._fill(range(run, run + 1), again, 0)
        if not np.allclose(inputs, again.inputs[0], rtol=0, atol=1e-9 * self.model.plant.inputs.radius, equal_nan=True):
            raise Error(
                f"The controller answered differently when rollout {run} was run again, so it is random, or "
                f"remembers something that its copies share. {REMEDY}"
            )


class Lockstep:
    """Runs from `starts` (count, n_args), advanced together by the caller, for a law that is cheaper in batches.

    A run stops at the first limit that it breaks, or at an input that is not finite. The law sees the exact state and
    acts at once, whatever the plant's outputs and delay. The parameters follow `schedule`, as for `scenario_at`.

    Attributes:
        arguments: What the law sees now (count, n_args). A run that has stopped stays where it was.
        stopped: Which runs (count,) have stopped.
    """

    def __init__(
        self,
        plant: Plant,
        signature: Signature,
        starts: Array,
        *,
        disturbance: Array,
        seed: int,
        schedule: Array | None = None,
    ) -> None:
        self._signature, self._count, self.arguments = signature, len(starts), starts
        plant = plant if plant.is_ideal else plant.with_sensors()
        scenario = scenario_at(signature, starts, 1, disturbance, schedule)
        self._schedule, self._step = scenario.schedule, 0
        wiring = Wiring.of(signature, plant, scenario)
        self._engine = Simulator(
            UncertainPlant(plant), scenario, wiring, groups=[], sampler="exact", lanes=LANES, stop_at_limits=True
        )
        self._batch = self._engine.prepare(range(LANES * math.ceil(self._count / LANES)), np.random.default_rng(seed))
        self._batch.inputs[self._count :] = np.nan
        self._engine.begin(0, self._count)

    @property
    def stopped(self) -> NDArray[np.bool_]:
        return self._batch.ended[: self._count] >= 0

    def advance(self, inputs: Array) -> None:
        """Apply `inputs` (count, n_inputs) for one step."""
        x, u = self._batch.states[: self._count, 1], self._batch.inputs[: self._count, 0]
        u[:] = inputs
        self._engine.advance(0, self._count, 0)
        self._engine.carry_on(self._batch)
        self._step += 1
        following = self._signature.argument(x, previous=u, **self._signature.window(self._schedule, self._step))
        self.arguments = np.where(self.stopped[:, None], self.arguments, following)


def _fault(fault: str, run: int, step: int, reading: Array) -> Error:
    return Error(
        f"In rollout {run} at step {step}, seeing the state {reading.tolist()}, the controller "
        f"{fault.rstrip('.')}. It must return one finite number for each input, at any state."
    )
