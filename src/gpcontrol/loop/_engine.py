"""The compiled simulator, and the batch of runs that it is working on.

The C depends on the plant and on the form of its kernels alone. The controller is a pointer to it, and every number is
data. NumPy draws what is random in a batch beforehand, into the arrays that the C then fills. But runs that stop at a
limit often end early, so the C draws their noise as they go.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from gpcontrol import expr, native
from gpcontrol.errors import Error
from gpcontrol.loop._period import Period
from gpcontrol.loop._protocol import UPDATE, UPDATE_FLAGS, CompiledFeedback
from gpcontrol.loop._residuals import LEAST_NOISE, Form, Group, anchors_of
from gpcontrol.loop._runs import Ending, Runs, has_sensor_error
from gpcontrol.loop._scenario import Scenario
from gpcontrol.model import BANDS, UncertainPlant
from gpcontrol.plant import Plant, Signature

LANES = 8
"""How many runs the C advances at once, as one vector."""

DIVERGED = 1000.0
"""A state this many half-ranges from the centre of its limits has diverged."""

_NORMALS = "void normals(const int64_t *seeds, long first, int count, double *result)"
_DECLARATIONS = """
typedef struct {
    long steps, elapsed, anchors, width, memory_size, reads, is_told, noisy, disturbed, banded, gaps;
    long watch_first_move, stop_at_limits, length, stride, scored, goals, figures, grace;
    uintptr_t update, score, normals;
    const double *floor, *ceiling, *noise_std, *disturbance, *schedule, *numbers;
    const double *band_limits, *rarity, *local_std, *gap_ends, *gap_std;
    const int *is_drawn, *read, *told, *leads, *driven, *gap_signals, *scoring;
    const double **constants, **factor, **realisation;
    const double *own, *previous, *drawn, *offset, *measurement_std, *sensor_offset;
    const int64_t *seeds;
    double **workspace, *points, *states, *readings, *inputs, *memory, *push, *waiting, *totals, *means, *worsts;
    int *broken, *ending, *ended, *status, *away, *inside, *outside;
} Job;
void loop_begin(const Job *job, long first, long stop);
void loop_advance(const Job *job, long first, long stop, long t);
void loop_run(const Job *job, long stop);
"""


class Wiring(NamedTuple):
    """The places of the outputs that a controller reads, the parameters that it is told, and what it drives.

    `leads` says how many steps ahead each parameter is told, which is 0 but in a preview.
    """

    read: list[int]
    told: list[int]
    leads: list[int]
    driven: list[int]

    @classmethod
    def of(cls, signature: Signature, plant: Plant, scenario: Scenario) -> Wiring:
        """Connect a controller to a plant, signal by signal, by name."""
        if not math.isclose(signature.dt, plant.dt, rel_tol=1e-9):
            raise Error(
                f"The controller's time step is {signature.dt:g}, but the plant's is {plant.dt:g}. They must agree."
            )
        if set(signature.inputs.names) != set(plant.inputs.names):
            raise Error(
                f"The controller drives {list(signature.inputs.names)}, but the plant's inputs are "
                f"{list(plant.inputs.names)}. Signals are matched by name."
            )
        sensors = {plant.states.names[i]: k for k, i in enumerate(plant.output_states) if i is not None}
        sensors |= {name: k for k, name in enumerate(plant.outputs.names)}
        for name in signature.states.names:
            if name not in sensors:
                kind = "states" if plant.measures_states else "outputs"
                raise Error(f"The controller reads {name!r}, but the plant's {kind} are {list(plant.outputs.names)}.")
        for name in signature.parameters.names:
            if name not in scenario.names:
                raise Error(f"The controller's parameter {name!r} has no value. Pass parameters={{{name!r}: ...}}.")
        return cls(
            [sensors[name] for name in signature.states.names],
            [scenario.names.index(name) for name, _ in signature.leads],
            [lead for _, lead in signature.leads],
            [plant.inputs.index(name) for name in signature.inputs.names],
        )


class Simulator:
    """One thread's simulator. `prepare` gives it a batch, and `begin` and `advance`, or `run`, simulate that.

    With `stop_at_limits`, a run ends at the first limit that it breaks.

    Attributes:
        waiting: The inputs (count, delay, n_inputs) that the batch's runs have sent and that have yet to act.
    """

    def __init__(
        self,
        model: UncertainPlant,
        scenario: Scenario,
        wiring: Wiring,
        *,
        groups: list[Group],
        sampler: str,
        lanes: int,
        stop_at_limits: bool,
    ) -> None:
        self._model, self._scenario, self._groups, self._sampler = model, scenario, groups, sampler
        plant, anchors = model.plant, anchors_of(model)
        self._library = simulator(plant, tuple(group.form for group in groups), sampler, lanes)
        self._job, self._alive = self._library.ffi.new("Job *"), dict[str, Any]()
        self._noisy, self._memory = bool(groups or model.noise_std.any()), np.empty(0)
        lib = self._library.lib
        self.begin, self.advance, self.run = (
            functools.partial(function, self._job) for function in (lib.loop_begin, lib.loop_advance, lib.loop_run)
        )
        states, steps = plant.states, scenario.steps
        points = native.aligned_zeros(
            (len(anchors) + (steps if sampler == "exact" and groups else 0)) * anchors.shape[1] * lanes
        )
        points[: anchors.size * lanes] = np.repeat(anchors.ravel(), lanes)
        self._set(
            steps=steps,
            anchors=len(anchors),
            width=len(scenario.names),
            reads=len(wiring.read),
            is_told=len(wiring.told),
            noisy=self._noisy,
            disturbed=bool(scenario.disturbance.any()),
            watch_first_move=scenario.previous_is_given,
            stop_at_limits=stop_at_limits,
            floor=states.centre - DIVERGED * states.radius,
            ceiling=states.centre + DIVERGED * states.radius,
            noise_std=model.noise_std,
            measurement_std=model.measurement_std,
            disturbance=scenario.disturbance,
            length=scenario.schedule.shape[-2],
            stride=scenario.schedule[0].size if scenario.schedule.ndim == 3 else 0,
            is_drawn=np.array([name not in scenario.given for name in plant.parameters.names], np.int32),
            constants=[group.constants for group in groups],
            factor=[group.factor for group in groups],
            points=points,
            workspace=[native.aligned_zeros(group.workspace(sampler, len(anchors), steps) * lanes) for group in groups],
            **{name: np.array(indices, np.int32) for name, indices in wiring._asdict().items()},
        )
        if stop_at_limits and (self._noisy or has_sensor_error(model)):
            self._set(normals=_normals(lanes)[1])
        if (scoring := scenario.scoring) is not None:
            scored = np.array([scenario.names.index(name) for name in scoring.signature.parameters.names], np.int32)
            sizes = {"scored": len(scored), "goals": scoring.goals, "figures": scoring.count, "grace": scoring.grace}
            self._set(score=scoring.address(lanes), scoring=scored, **sizes)
        if model.posterior is not None and (local := model.posterior.local) is not None:
            self._set(banded=len(local.rarity), band_limits=local.limits, rarity=local.rarity, local_std=local.std)
        if model.posterior is not None and (gaps := model.posterior.gaps) is not None:
            self._set(gaps=len(gaps.signals), gap_signals=gaps.signals, gap_ends=gaps.ends, gap_std=gaps.std)

    def connect(self, feedback: CompiledFeedback) -> None:
        """Have `run` call this controller."""
        self._memory = np.concatenate([np.zeros(len(feedback.signature.inputs)), feedback.memory])
        self._set(update=compiled_update(feedback.source)[1], numbers=feedback.numbers, memory_size=len(self._memory))

    def prepare(self, rows: range, rng: np.random.Generator) -> Runs:
        """Draw everything random in these rows of the scenario, whose number must be a multiple of the lanes."""
        model, scenario, count = self._model, self._scenario, len(rows)
        batch = Runs.empty(model, count, scenario.steps, scenario.figures, len(self._memory))
        batch.memory[:] = self._memory
        if scenario.memory is not None:
            batch.memory[:, len(self._memory) - scenario.memory.shape[1] :] = scenario.memory.take(rows, 0, mode="clip")
        seeds = rng.integers(2**63, size=count)
        beforehand = not self._job.stop_at_limits
        if self._noisy and beforehand:
            rng.standard_normal(out=batch.states)
        realisations = scenario.draw(model, rows, rng)
        x0, own, previous = scenario.starts(rows)
        batch.states[:, 0] = x0 + realisations.start
        if batch.readings is not batch.states and beforehand:
            noise = model.measurement_std * rng.standard_normal(batch.readings.shape)
            batch.readings[:] = realisations.sensor_offset[:, None] + noise
        self.waiting = np.repeat(previous[:, None], model.plant.delay, axis=1)
        if scenario.waiting is not None and len(scenario.waiting) == model.plant.delay:
            self.waiting[:] = scenario.waiting
        drawn = np.zeros((count, len(model.plant.parameters)))
        drawn[:, [model.plant.parameters.index(name) for name in model.drawn]] = realisations.parameters
        self._set(
            **{name: values for name, values in vars(batch).items() if name != "events"},
            seeds=seeds,
            schedule=scenario.schedules(rows),
            outside=np.zeros(count, np.int32),
            own=own,
            previous=previous,
            waiting=self.waiting,
            drawn=drawn,
            offset=realisations.offset,
            sensor_offset=realisations.sensor_offset,
            push=np.zeros_like(x0),
            realisation=[group.draw(self._sampler, model, realisations, rng) for group in self._groups],
        )
        return batch

    def carry_on(self, batch: Runs) -> None:
        """Let the runs of a batch without noise start again from where they have got to."""
        batch.states[:, 0] = batch.states[:, -1]
        self._set(previous=batch.inputs[:, -1].copy(), elapsed=self._job.elapsed + self._scenario.steps)

    def _set(self, **fields: Any) -> None:
        """Set fields of the C structure, and keep alive the arrays that they point to."""
        for name, value in fields.items():
            if isinstance(value, list):
                parts = self._alive[f"parts of {name}"] = [self._library.pointer(part) for part in value]
                value = self._library.ffi.new("double *[]", parts)
            elif isinstance(value, np.ndarray):
                value = self._library.pointer(np.ascontiguousarray(value))
            self._alive[name] = value
            setattr(self._job, name, value)


@functools.lru_cache(maxsize=32)
def simulator(plant: Plant, forms: tuple[Form, ...], sampler: str, lanes: int) -> native.Library:
    """The simulator for a plant whose unknown dynamics have these forms."""
    period = Period(plant, step := plant.looped_step())
    halves = [expr.c_in_pieces(expr.to_graph(f, calls=True), f.name(), lanes=lanes) for f in period.functions()]
    source = native.render(
        "gpcontrol.loop",
        "loop.c.j2",
        lanes=lanes,
        bands=BANDS,
        plant=plant,
        period=period,
        functions=[step.source(lanes=lanes), *halves],
        declarations=_DECLARATIONS,
        update=UPDATE,
        normals=_NORMALS,
        endings=Ending,
        sampler=sampler,
        groups=forms,
        plain=sorted(set(range(len(plant.states))).difference(*(form.states for form in forms))),
        least_noise=LEAST_NOISE,
        sine_series=[(-1) ** k * (2 * math.pi) ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(7)],
    )
    return native.load(expr.with_elementary(source), _DECLARATIONS, flags=["-fno-trapping-math"])


@functools.cache
def _normals(lanes: int) -> tuple[native.Library, int]:
    """The generator of noise that all plants share, and its address."""
    source = native.render("gpcontrol.loop", "normals.c.j2", lanes=lanes, head=_NORMALS)
    library = native.load(expr.with_elementary(source), f"{_NORMALS};", flags=["-fno-trapping-math"])
    return library, int(library.ffi.cast("uintptr_t", library.lib.normals))


@functools.lru_cache(maxsize=32)
def compiled_update(source: str) -> tuple[native.Library, int]:
    """A controller's library, and the address of its `update`."""
    library = native.load(source, f"{UPDATE};", flags=UPDATE_FLAGS)
    return library, int(library.ffi.cast("uintptr_t", library.lib.update))
