"""Rollouts: drawing their random numbers, and driving the compiled loop through them."""

from __future__ import annotations

import functools
import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpcontrol import native
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.forecasting._isolation import REMEDY
from gpcontrol.forecasting._model import UncertainPlant
from gpcontrol.forecasting._scenario import Scenario
from gpcontrol.forecasting._steering import PythonRun, Steering, controller_failure, straight_line
from gpcontrol.forecasting._unknown import LEAST_NOISE, anchors_of, groups_of

LANES = 8
MAX_EXACT_STEPS = 2000
DIVERGED = 1000.0
"""A state this many half-ranges from the centre of its limits has diverged."""

_EXACT_WORK = 500**3 / 6
_RATE_SLACK = 1e-6  # Of an input's size: a controller in float32 sees the previous input rounded.

_JOB = """
typedef struct {
    long steps, anchors, schedule_width, memory_size, watch_first_move;
    const double *low, *high, *floor, *ceiling, *rate_limits, *noise_std, *schedule, *previous, *drawn, *offset;
    const int *is_drawn;
    const double **constants, **factor, **world;
    double **workspace, *points, *states, *readings, *inputs, *memory;
    int *broken, *diverged;
} Job;
void rollout_begin(const Job *job, long first);
void rollout_advance(const Job *job, long first, long t);
long rollout_run(const Job *job, long count);
"""


@dataclass(frozen=True, eq=False)
class Rollouts:
    """Simulated runs. `readings` is `states` itself when the sensors are exact.

    `broken` (count, limits) marks the limits that each run broke: those of the states, of the rates, and the
    constraints. `diverged` (count,) is the step at which it diverged, or -1. `events` is what the controllers counted.
    """

    states: Array
    readings: Array
    inputs: Array
    broken: NDArray[np.int32]
    diverged: NDArray[np.int32]
    events: Counter[str]

    def put(self, first: int, part: Rollouts, rows: slice = slice(None)) -> None:
        """Copy some `rows` of `part` in, from row `first` on."""
        for name in (
            "states",
            "inputs",
            "broken",
            "diverged",
            *(() if self.readings is self.states else ("readings",)),
        ):
            values = getattr(part, name)[rows]
            getattr(self, name)[first : first + len(values)] = values
        self.events.update(part.events)


def choose_sampler(sampler: str, model: UncertainPlant, steps: int) -> str:
    """The exact sampler unless it is slow, for "auto"."""
    if sampler not in ("auto", "exact", "features"):
        raise Error(f'sampler must be "auto", "exact" or "features", not {sampler!r}.')
    if not any(model.kernels):
        return "exact"
    if sampler == "exact" and steps > MAX_EXACT_STEPS:
        raise Error(
            f'The exact sampler takes at most {MAX_EXACT_STEPS:,} steps, not {steps:,}. Use sampler="features".'
        )
    if sampler != "auto":
        return sampler
    anchors = len(anchors_of(model))
    return "exact" if ((anchors + steps) ** 3 - anchors**3) / 6 <= _EXACT_WORK else "features"


def has_sensor_error(model: UncertainPlant) -> bool:
    return bool(model.measurement_std.any() or model.sensor_offset_std.any() or model.posterior is not None)


class Sampler:
    """Simulates any range of the rollouts of one forecast, in any process.

    Random numbers belong to fixed batches of rollouts, so a rollout does not depend on who simulates it, nor on how
    many others there are. Samplers that differ only in `steering` meet the same random numbers.
    """

    def __init__(
        self, model: UncertainPlant, steering: Steering, scenario: Scenario, kind: str, seed: tuple[int, ...]
    ) -> None:
        self.model, self.steering, self.scenario, self.kind, self.seed = model, steering, scenario, kind, seed
        self.groups = groups_of(model)
        self.lanes = LANES if steering.start is None else 1
        self.batch = 8 * LANES if kind == "exact" and scenario.steps <= 500 else LANES
        self.source = self._source()
        _library(self.source)

    def empty(self, count: int) -> Rollouts:
        """Room for `count` rollouts."""
        plant, steps = self.model.plant, self.scenario.steps
        n, m = len(plant.states), len(plant.inputs)
        states = np.empty((count, steps + 1, n))
        return Rollouts(
            states,
            np.empty_like(states) if has_sensor_error(self.model) else states,
            np.empty((count, steps, m)),
            np.zeros((count, n + m + plant.constraints.numel_out(0)), np.int32),
            np.full(count, -1, np.int32),
            Counter(),
        )

    def __call__(self, wanted: range) -> Rollouts:
        result = self.empty(len(wanted))
        self.fill(wanted, result, 0)
        if self.steering.copied:
            self._check_isolation(wanted.start, result.inputs[0])
        return result

    def fill(self, wanted: range, result: Rollouts, place: int) -> None:
        """Write the `wanted` rollouts into `result`, from row `place` on."""
        library = _library(self.source)
        job = _Job(library, **self._fixed_fields())
        for first in range(wanted.start - wanted.start % self.batch, wanted.stop, self.batch):
            rows = range(max(first, wanted.start) - first, min(first + self.batch, wanted.stop) - first)
            batch = self._prepare(job, first)
            if self.steering.start is None:
                fault = library.lib.rollout_run(job.pointer, rows.stop)
                if fault >= 0:
                    row, step = divmod(fault, self.scenario.steps)
                    answer = batch.inputs[row, step].tolist()
                    raise controller_failure(f"returned {answer}", first + row, step, batch.readings[row, step])
            else:
                for row in rows:
                    self._run_in_python(library.lib, job, batch, first, row)
            for row in np.flatnonzero(batch.diverged >= 0).tolist():
                for values in (batch.states, batch.readings, batch.inputs):
                    values[row, batch.diverged[row] :] = np.nan
            result.put(place + first + rows.start - wanted.start, batch, slice(rows.start, rows.stop))

    def _check_isolation(self, rollout: int, inputs: Array) -> None:
        """Copies of a function can share what a copy does not reach, such as the variables of another module."""
        again = self.empty(1)
        self.fill(range(rollout, rollout + 1), again, 0)
        if not np.allclose(inputs, again.inputs[0], rtol=0, atol=1e-9 * self.model.plant.inputs.radius, equal_nan=True):
            raise Error(
                f"The controller answered differently when rollout {rollout} was run again, so it is random, or "
                f"remembers something that its copies share. {REMEDY}"
            )

    def _rng(self, *key: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed[0], spawn_key=(*self.seed[1:], *key)))

    def _prepare(self, job: _Job, first: int) -> Rollouts:
        """Draw everything random in the batch that begins with rollout `first`, and hand it to the job."""
        model, rng, batch = self.model, self._rng(0, first), self.empty(self.batch)
        rng.standard_normal(out=batch.states)
        opening = dict(zip(self.scenario.names, self.scenario.schedule[0], strict=True))
        worlds = model.draw(rng, self.batch, {name: opening[name] for name in self.scenario.given})
        batch.states[:, 0] = self.scenario.x0 + worlds.start
        if batch.readings is not batch.states:
            noise = model.measurement_std * rng.standard_normal(batch.states.shape)
            batch.readings[:] = worlds.sensor_offset[:, None] + noise
        if self.steering.sequence is not None:
            batch.inputs[:] = self.steering.sequence
        names = model.plant.parameters.names
        drawn = np.zeros((self.batch, len(names)))
        drawn[:, [names.index(name) for name in model.drawn]] = worlds.parameters
        job.set(
            states=batch.states,
            readings=batch.readings,
            inputs=batch.inputs,
            broken=batch.broken,
            diverged=batch.diverged,
            drawn=drawn,
            offset=worlds.offset,
            memory=np.tile(self.steering.memory, (self.batch, 1)),
            world=[group.draw(self.kind, model, worlds, rng) for group in self.groups],
        )
        return batch

    def _run_in_python(self, lib: Any, job: _Job, batch: Rollouts, first: int, row: int) -> None:
        """One rollout from start to end, so that no two runs of a controller are ever alive together."""
        run = PythonRun(self.steering, self._rng(1, first + row), first + row)
        readings, inputs, previous = batch.readings[row], batch.inputs[row], self.scenario.previous
        lib.rollout_begin(job.pointer, row)
        for step, parameters in enumerate(self.scenario.schedule):
            if batch.diverged[row] >= 0:
                break
            run(step, readings[step], parameters, previous, inputs[step])
            lib.rollout_advance(job.pointer, row, step)
            previous = inputs[step]
        batch.events.update(run.events)

    def _fixed_fields(self) -> dict[str, Any]:
        plant, scenario, anchors = self.model.plant, self.scenario, anchors_of(self.model)
        states, inputs = plant.states, plant.inputs
        rows = len(anchors) + (scenario.steps if self.kind == "exact" and self.groups else 0)
        points = _aligned(rows * anchors.shape[1] * self.lanes)
        points[: anchors.size * self.lanes] = np.repeat(anchors.ravel(), self.lanes)
        return {
            "steps": scenario.steps,
            "anchors": len(anchors),
            "schedule_width": len(scenario.names),
            "memory_size": len(self.steering.memory),
            "watch_first_move": int(scenario.previous_is_given),
            "low": np.concatenate([states.low, inputs.low]),
            "high": np.concatenate([states.high, inputs.high]),
            "floor": states.centre - DIVERGED * states.radius,
            "ceiling": states.centre + DIVERGED * states.radius,
            "rate_limits": plant.rate_limits + _RATE_SLACK * (np.abs(inputs.centre) + inputs.radius),
            "noise_std": self.model.noise_std,
            "schedule": scenario.schedule,
            "previous": scenario.previous,
            "is_drawn": np.array([name not in scenario.given for name in plant.parameters.names], np.int32),
            "constants": [group.constants for group in self.groups],
            "factor": [group.factor for group in self.groups],
            "points": points,
            "workspace": [
                _aligned(g.workspace(self.kind, len(anchors), scenario.steps) * self.lanes) for g in self.groups
            ],
        }

    def _source(self) -> str:
        plant = self.model.plant
        rows = plant.constraints.numel_out(0)
        with_input = set(plant.constraints.jac_sparsity(0, 1).row()) if rows else set()
        return native.render(
            "gpcontrol.forecasting",
            "rollout.c.j2",
            lanes=self.lanes,
            states=len(plant.states),
            inputs=len(plant.inputs),
            parameters=len(plant.parameters),
            needs_input=[row in with_input for row in range(rows)],
            declarations=_JOB,
            plant=straight_line(plant.function, "plant_step")
            + (straight_line(plant.constraints, "plant_constraints") if rows else ""),
            law=self.steering.source,
            wiring=self.steering.wiring,
            elementary=native.elementary("sampler", "float64"),
            sampler=self.kind,
            groups=[group.form for group in self.groups],
            plain=[state for state, kernel in enumerate(self.model.kernels) if kernel is None],
            least_noise=LEAST_NOISE,
            sine_series=[(-1) ** k * (2 * math.pi) ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(7)],
            pi=math.pi,
        )


class _Job:
    """The C structure, together with the arrays that it points to."""

    def __init__(self, library: native.Library, **fields: Any) -> None:
        self.pointer = library.ffi.new("Job *")
        self._library = library
        self._alive: dict[str, Any] = {}
        self.set(**fields)

    def set(self, **fields: Any) -> None:
        for name, value in fields.items():
            if isinstance(value, list):
                parts = self._alive[f"parts of {name}"] = [self._library.pointer(part) for part in value]
                value = self._library.ffi.new("double *[]", parts)
            elif isinstance(value, np.ndarray):
                value = self._library.pointer(np.ascontiguousarray(value))
            self._alive[name] = value
            setattr(self.pointer, name, value)


@functools.lru_cache(maxsize=32)
def _library(source: str) -> native.Library:
    return native.load(source, _JOB, libm=True)


def _aligned(size: int) -> Array:
    """Zeros that begin on a boundary of the C's vectors."""
    room = np.zeros(size + LANES)
    skip = -room.ctypes.data % (8 * LANES) // 8
    return room[skip : skip + size]
