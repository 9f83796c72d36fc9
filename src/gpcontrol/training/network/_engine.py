"""The compiled inner loops of training: the network, the model, and the slopes of both.

Work is cut into parts that do not depend on the number of threads, and their gradients are added in order. So the
trained weights do not depend on it either. Nothing here is ever a trial of a claim.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpcontrol import expr, native
from gpcontrol.arrays import Array
from gpcontrol.controller import ROUNDING
from gpcontrol.training.network._network import LANES, ROWS, Network
from gpcontrol.training.network._training_loop import TrainingLoop
from gpcontrol.trials import Starts

MOST_UNITS = 320

_DECLARATIONS = """
typedef struct { const real *weights; int columns, edges[3]; } network;
typedef struct {
    const real *starts, *noise, *components, *nudge;
    int count, steps, tracks, period, offset, nudged, every;
} batch;
void start_runs(int count, const real *draws, real *begun);
void imitate(const network *net, int count, const real *examples, real *gradient);
void simulate(const network *net, const batch *runs, real *tape, real *outcomes, real *visited);
void descend(const network *net, const batch *runs, real *tape, int learnt, real least_cost, real penalty, real longest,
             real *gradient);
"""
# The runs in one part. Fewer spread over more threads, and spend more of their time in Python.
_DESCENDED, _SIMULATED = 2 * LANES, 32 * LANES
# The noise is drawn once: this many sequences for each lane, each of which repeats after this many steps.
_TRACKS, _PERIOD = 127, 256

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


class Nudge(NamedTuple):
    """What is added to the network's `outputs` (n_outputs,), in the engine's precision, for the first `steps`."""

    outputs: Array
    steps: int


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
        self.loop, self.precision, self._spread, self.grace = loop, precision, spread, grace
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
        self._noise = np.ascontiguousarray(noise.transpose(1, 0, 3, 2), precision)

    def rows(self, starts: Starts, rng: np.random.Generator) -> Array:
        """The runs from these starts."""
        draws, pointer = self._in_lanes(self.loop.draws(starts, rng)), self._library.pointer
        begun = np.empty((len(draws), self.loop.urgency), self.precision)
        self._library.lib.start_runs(len(draws), pointer(draws), pointer(begun))
        return self.loop.rows(starts, begun[: len(starts)])

    def imitate(self, network: Network, examples: Array) -> Array:
        """The gradient of the mean of `weight sqrt(error² + softness²)`, summed over the outputs.

        A row of `examples` holds the features, the least and the greatest outputs that are right, the weight and the
        softness. Their number is a multiple of `LANES`.
        """
        gradient, pointer = np.zeros_like(network.matrix), self._library.pointer
        examples = np.ascontiguousarray(examples, self.precision)
        self._library.lib.imitate(self._network(network), len(examples), pointer(examples), pointer(gradient))
        return gradient / len(examples)

    def descend(
        self,
        network: Network,
        starts: Array,
        steps: int,
        *,
        tail: int = 0,
        least_cost: float,
        penalty: float,
        longest: float,
    ) -> Array:
        """The gradient of the mean loss of the runs from `starts`, whose number is a multiple of `LANES`.

        A run's loss is its cost over `|cost| + least_cost`, with that divisor held fixed, plus `penalty` times how far
        it enters the margins of its limits, plus its own weight on missing the goal. At each step, its slope in the
        state is cut to `longest`. It goes on for a `tail` of more steps, whose loss counts but whose weights are held.
        """
        net, pointer, offset = self._network(network), self._library.pointer, _track(starts)
        starts = np.ascontiguousarray(starts, self.precision)

        def part(first: int) -> Array:
            gradient, tape = np.zeros_like(network.matrix), self._tape(network, steps + tail, steps + tail)
            batch = self._batch(starts[first : first + _DESCENDED], steps + tail, offset + first // LANES)
            self._library.lib.descend(net, batch, pointer(tape), steps, least_cost, penalty, longest, pointer(gradient))
            return gradient

        return np.asarray(sum(self._spread(part, range(0, len(starts), _DESCENDED))) / len(starts))

    def simulate(
        self, network: Network, starts: Array, steps: int, *, every: int = 0, nudge: Nudge | None = None
    ) -> ScoredRuns:
        """Run from each of `starts`, and keep the state at `every` so many steps."""
        net, pointer, offset = self._network(network), self._library.pointer, _track(starts)
        count, kept = len(starts), every and -(-steps // every)

        def part(first: int) -> tuple[Array, Array]:
            rows, tape = self._in_lanes(starts[first : first + _SIMULATED]), self._tape(network, steps, 1)
            outcomes = np.empty((len(rows), 8), self.precision)
            visited = np.empty((kept, len(rows), self.loop.states), self.precision)
            batch = self._batch(rows, steps, offset + first // LANES, nudge, every)
            self._library.lib.simulate(net, batch, pointer(tape), pointer(outcomes), pointer(visited))
            return outcomes, visited

        outcomes, visited = zip(*self._spread(part, range(0, max(count, 1), _SIMULATED)), strict=True)
        stages, terminal, excess, *counts = np.vstack(outcomes)[:count].T.astype(float)
        stages, terminal = (np.where(np.isfinite(stages + terminal), cost, 0) for cost in (stages, terminal))
        worst_at, breaks, arrives, away, until = (column.astype(int) for column in counts)
        states = np.hstack(visited)[:, :count]
        return ScoredRuns(steps, stages, terminal, excess, worst_at, breaks, arrives, away, until, self.grace, states)

    def _in_lanes(self, rows: Array) -> Array:
        """The rows as the C takes them: in its precision, and filled up to a multiple of the lanes."""
        rows = np.pad(rows, ((0, -len(rows) % LANES), (0, 0))) if len(rows) % LANES else rows
        return np.ascontiguousarray(rows, self.precision)

    def _network(self, network: Network) -> Any:
        edges = np.cumsum([0, *network.units]).tolist()
        return self._library.ffi.new(
            "network *", [self._library.pointer(network.matrix), network.matrix.shape[1], edges]
        )

    def _batch(self, starts: Array, steps: int, offset: int, nudge: Nudge | None = None, every: int = 0) -> Any:
        outputs, nudged = nudge or (starts, 0)  # With no steps to nudge, the C does not read the outputs.
        tables = map(self._library.pointer, (starts, self._noise, self._components, outputs))
        return self._library.ffi.new("batch *", [*tables, len(starts), steps, _TRACKS, _PERIOD, offset, nudged, every])

    def _tape(self, network: Network, steps: int, records: int) -> Array:
        """Room for the schedules of runs of `steps` steps, and for `records` of them. No vector straddles two lines."""
        loop = self.loop
        schedules = (steps + loop.delay + 2) * len(loop.moving) + self._components.shape[1]
        record = loop.states + loop.outputs + ROWS + loop.nodes + loop.kept + 2 + 2 * network.matrix.shape[1]
        tape = np.empty((schedules + records * record + 1) * LANES, self.precision)
        return tape[-tape.ctypes.data % 64 // tape.itemsize :]


def _track(starts: Array) -> int:
    """Which noise the first runs get. It follows from the starts, so that a call depends on its arguments alone."""
    return zlib.crc32(starts[:LANES].tobytes()) % _TRACKS
