"""The compiled inner loops of training: the network, the model, and the slopes of both.

Runs are cut into parts that do not depend on the number of threads, and the steps of training are taken on one. So the
trained weights do not depend on that number either. Nothing here is ever a trial of a claim.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpcontrol import expr, native
from gpcontrol.arrays import Array
from gpcontrol.controller import ROUNDING
from gpcontrol.training.network import _optimiser
from gpcontrol.training.network._network import LANES, ROWS, Network, padded
from gpcontrol.training.network._optimiser import Optimiser
from gpcontrol.training.network._settings import NetworkSettings
from gpcontrol.training.network._training_loop import TrainingLoop
from gpcontrol.trials import Starts

MOST_UNITS = 320

_DECLARATIONS = (
    _optimiser.DECLARATIONS
    + """
typedef struct { real *weights; int columns, edges[3]; } network;
typedef struct {
    const real *rows, *noise, *components, *nudge;
    const int *chosen;
    int count, steps, tracks, period, offset, nudged, every;
} batch;
typedef struct { int learnt; real least_cost, penalty, longest; } loss;
void start_runs(int count, const real *draws, real *begun);
void simulate(const network *net, const batch *runs, real *tape, real *outcomes, real *visited);
void train(const network *net, optimiser *state, int steps, int count, const real *examples, int kinds, batch *runs,
           const loss *aims, real *tape, real *gradients);
"""
)
# The runs in one part. Fewer spread over more threads, and spend more of their time in Python.
_SIMULATED = 32 * LANES
# The noise is drawn once: this many sequences for each lane, each of which repeats after this many steps.
_TRACKS, _PERIOD = 127, 256

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


class Nudge(NamedTuple):
    """What is added to the network's `outputs` (n_outputs,), in the engine's precision, for the first `steps`."""

    outputs: Array
    steps: int


class Practice(NamedTuple):
    """Runs to learn from: for each step of training, those `chosen` (steps, n) among the loop's `rows`.

    Their number is a multiple of `LANES`. A run's loss is its cost over `|cost| + least_cost`, with that divisor held
    fixed, plus `penalty` times how far it enters the margins of its limits, plus its own weight on missing the goal. At
    each step, its slope in the state is cut to `longest`. After its `window` it goes on for a `tail` of more steps,
    whose loss counts but whose weights are held.
    """

    rows: Array
    chosen: NDArray[np.int32]
    window: int
    tail: int
    least_cost: float
    penalty: float
    longest: float


@dataclass(frozen=True)
class ScoredRuns:
    """What became of `n` runs of `steps` steps. Each field but the last has shape (n,).

    Attributes:
        stages, terminal: The sum of the stage costs, and the terminal cost. Each is 0 where it is undefined.
        excess, worst_at: How far the run went past its nearest limit, in units of that limit's margin, and at which
            step. It is negative if the run kept all.
        breaks, arrives: The step at which a limit first broke, and that from which the run stayed in the goal. Either
            is `steps + 1` if there is none.
        away, away_until: The most steps in a row that it was outside the goal, and the last of them.
        grace: The most such steps that a mission may have, or None if only the end of the run counts.
        visited: The states (k, n, states) on the way, if they were asked for.
    """

    steps: int
    stages: Array
    terminal: Array
    excess: Array
    worst_at: NDArray[np.int_]
    breaks: NDArray[np.int_]
    arrives: NDArray[np.int_]
    away: NDArray[np.int_]
    away_until: NDArray[np.int_]
    grace: int | None
    visited: Array

    @property
    def cost(self) -> Array:
        return self.stages + self.terminal

    @property
    def broken(self) -> NDArray[np.bool_]:
        return self.breaks <= self.steps

    @property
    def stalled(self) -> NDArray[np.bool_]:
        return ~self.broken & (self.arrives > self.steps if self.grace is None else self.away > self.grace)

    @property
    def failed(self) -> NDArray[np.bool_]:
        return self.broken | self.stalled


class Engine:
    """Compiled for one `loop`, and for networks of any size. `spread` maps a function over parts, maybe on threads.

    Its `starts` are the loop's rows. On missions a run stalls if it is outside the goal for longer than `grace`.
    """

    def __init__(
        self, loop: TrainingLoop, precision: str, rng: np.random.Generator, spread: Map = map, grace: int | None = None
    ) -> None:
        self.loop, self.precision, self.spread, self.grace = loop, precision, spread, grace
        real, components = native.C_TYPES[precision], loop.components
        self._components = np.pad(components, ((0, ROWS), (0, not components.size))).astype(precision)
        functions = [callee.source(precision=precision, lanes=LANES, slopes=True) for callee in loop.callees]
        functions += [
            # Each is called from several places, and one copy compiles sooner.
            "__attribute__((noinline)) " + expr.c_in_pieces(graph, name, precision=precision, lanes=LANES)
            for name, graph in loop.graphs.items()
        ]
        self.source = native.render(
            "gpcontrol.training.network",
            "engine.c.j2",
            closed=loop,
            components=components.shape,
            real=real,
            lanes=LANES,
            rows=ROWS,
            layers=2,
            most_columns=loop.features + 1 + MOST_UNITS + LANES,
            rounding=ROUNDING,
            declarations=_DECLARATIONS,
            functions="\n".join(functions),
        )
        self._library = native.load(
            expr.with_elementary(self.source, precision=precision),
            f"typedef {real} real;{_DECLARATIONS}",
            flags=["-ffp-contract=fast", "-fno-builtin-memset", "-fno-builtin-memcpy"],
        )
        noise = loop.draw_noise(rng, _PERIOD, _TRACKS * LANES).reshape(_PERIOD, _TRACKS, LANES, loop.noises)
        self._noise = native.aligned_zeros(noise.size, precision)
        self._noise[:] = noise.transpose(1, 0, 3, 2).ravel()

    def rows(self, starts: Starts, rng: np.random.Generator) -> Array:
        """The runs from these starts."""
        draws, pointer = self.loop.draws(starts, rng), self._library.pointer
        draws = np.pad(draws.astype(self.precision), ((0, -len(draws) % LANES), (0, 0)))
        begun = np.empty((len(draws), self.loop.urgency), self.precision)
        self._library.lib.start_runs(len(draws), pointer(draws), pointer(begun))
        return self.loop.rows(starts, begun[: len(starts)])

    def optimiser(self, network: Network, steps: int, rate: float, settings: NetworkSettings) -> Optimiser:
        return Optimiser(self._library, network, steps, rate, settings)

    def train(self, optimiser: Optimiser, examples: Array, practices: Sequence[Practice] = ()) -> Array:
        """A step of the optimiser for each batch of `examples` (steps, n, width). Gives the gradient of the last.

        The loss is the sum of that of the step's runs, and of `weight sqrt(error² + softness²)` over its examples and
        their outputs. A row of `examples` holds the features, the least and the greatest outputs that are right, the
        weight and the softness. Their number `n` is a multiple of `LANES`.
        """
        network, (ffi, lib), pointer = optimiser.network, self._library, self._library.pointer
        examples, net = np.ascontiguousarray(examples, self.precision), self._network(network)
        longest = max((each.window + each.tail for each in practices), default=0)
        tape, room = self._tape(network, longest, longest), np.empty(0)
        aims = [(each.window, each.least_cost, each.penalty, each.longest) for each in practices]
        batches = [self._batch(each.rows, each.chosen, each.window + each.tail) for each in practices]
        aims, batches = ffi.new("loss[]", aims), ffi.new("batch[]", [batch[0] for batch in batches])
        for stretch in optimiser.stretches(len(examples)):
            batch, shape = examples[stretch], (stretch.stop - stretch.start, *network.matrix.shape)
            if len(room) < np.prod(shape):
                room = native.aligned_zeros(np.prod(shape), self.precision)
            taught = *batch.shape[:2], pointer(batch)
            lib.train(net, optimiser.state, *taught, len(practices), batches, aims, pointer(tape), pointer(room))
            optimiser.turn(gradients := room[: np.prod(shape)].reshape(shape))
        return np.asarray(gradients[-1])

    def simulate(
        self, network: Network, starts: Array, steps: int, *, every: int = 0, nudge: Nudge | None = None
    ) -> ScoredRuns:
        """Run from each of `starts`, and keep the state at `every` so many steps."""
        net, pointer, rows = self._network(network), self._library.pointer, np.ascontiguousarray(starts, self.precision)
        count, kept = len(rows), every and -(-steps // every)
        every_row = np.minimum(np.arange(padded(count, LANES), dtype=np.int32), count - 1)

        def part(first: int) -> tuple[Array, Array]:
            chosen, tape = every_row[first : first + _SIMULATED], self._tape(network, steps, 1)
            outcomes = np.empty((len(chosen), 8), self.precision)
            visited = np.empty((kept, len(chosen), self.loop.states), self.precision)
            batch = self._batch(rows, chosen, steps, nudge, every)
            self._library.lib.simulate(net, batch, pointer(tape), pointer(outcomes), pointer(visited))
            return outcomes, visited

        outcomes, visited = zip(*self.spread(part, range(0, max(count, 1), _SIMULATED)), strict=True)
        stages, terminal, excess, *counts = np.vstack(outcomes)[:count].T.astype(float)
        stages, terminal = (np.where(np.isfinite(stages + terminal), cost, 0) for cost in (stages, terminal))
        worst_at, breaks, arrives, away, until = (column.astype(int) for column in counts)
        states = np.hstack(visited)[:, :count]
        return ScoredRuns(steps, stages, terminal, excess, worst_at, breaks, arrives, away, until, self.grace, states)

    def _network(self, network: Network) -> Any:
        edges = np.cumsum([0, *network.units]).tolist()
        return self._library.ffi.new(
            "network *", [self._library.pointer(network.matrix), network.matrix.shape[1], edges]
        )

    def _batch(
        self, rows: Array, chosen: NDArray[np.int32], steps: int, nudge: Nudge | None = None, every: int = 0
    ) -> Any:
        """Which noise the runs get follows from the first of them, so that a call depends on its arguments alone."""
        outputs, nudged = nudge or (rows, 0)  # With no steps to nudge, the C does not read the outputs.
        tables = map(self._library.pointer, (rows, self._noise, self._components, outputs, chosen))
        noise = _TRACKS, _PERIOD, zlib.crc32(rows[chosen.flat[:LANES]].tobytes()) % _TRACKS
        return self._library.ffi.new("batch *", [*tables, chosen.shape[-1], steps, *noise, nudged, every])

    def _tape(self, network: Network, steps: int, records: int) -> Array:
        """Room for the schedules of runs of `steps` steps, and for `records` of them. No vector straddles two lines."""
        loop = self.loop
        schedules = (steps + loop.delay + 2) * len(loop.moving) + self._components.shape[1]
        record = loop.states + loop.outputs + ROWS + loop.nodes + loop.kept + 2 + 2 * network.matrix.shape[1]
        return native.aligned_zeros((schedules + records * record) * LANES, self.precision)
