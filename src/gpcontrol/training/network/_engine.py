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
from gpcontrol.training.network._pieces import c_in_pieces
from gpcontrol.training.network._world import World

MOST_UNITS = 320

_DECLARATIONS = """
typedef struct { const real *weights; int columns, edges[3]; } network;
typedef struct { const real *starts, *noise, *nudge; int count, steps, tracks, period, offset, nudged; } batch;
void imitate(const network *net, int count, const real *examples, real *gradient);
void simulate(const network *net, const batch *runs, real *tape, real *outcomes, real *visited);
void descend(const network *net, const batch *runs, real *tape, real least_cost, real penalty, real longest,
             real *gradient);
"""
# The runs in one part. Fewer spread over more threads, and spend more of their time in Python.
_DESCENDED, _SIMULATED = 2 * LANES, 128 * LANES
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
        cost: The stage costs and the terminal cost, or 0 for a run that went where they are undefined.
        excess: How far the run went past its nearest limit, in units of that limit's margin. Negative if it kept all.
        breaks, arrives: The step at which a limit first broke, and that from which the run stayed in the goal. Either
            is `steps + 1` if there is none.
        visited: The states (steps, n, n_states), if they were asked for.
    """

    steps: int
    cost: Array
    excess: Array
    breaks: NDArray[np.int_]
    arrives: NDArray[np.int_]
    visited: Array

    @property
    def broken(self) -> NDArray[np.bool_]:
        return self.breaks <= self.steps

    @property
    def stalled(self) -> NDArray[np.bool_]:
        return ~self.broken & (self.arrives > self.steps)

    @property
    def failed(self) -> NDArray[np.bool_]:
        return self.broken | self.stalled


class Engine:
    """Compiled for one `world`, and for networks of any size. `spread` maps a function over parts, maybe on threads.

    A start is a row of the world's state, its constants, and the weight on missing the goal at the end of the run.
    """

    def __init__(self, world: World, precision: str, rng: np.random.Generator, spread: Map = map) -> None:
        self.world, self.precision, self._spread = world, precision, spread
        real = native.C_TYPES[precision]
        functions = [
            c_in_pieces(expr.to_graph(function), function.name(), precision=precision, lanes=LANES)
            for function in world.functions
        ]
        self.source = native.render(
            "gpcontrol.training.network",
            "engine.c.j2",
            world=world,
            real=real,
            lanes=LANES,
            rows=ROWS,
            layers=2,
            most_columns=world.features + 1 + MOST_UNITS + LANES,
            rounding=ROUNDING,
            declarations=_DECLARATIONS,
            functions="\n".join(functions),
        )
        self._library = native.load(
            expr.with_elementary(self.source, precision=precision),
            f"typedef {real} real;{_DECLARATIONS}",
            flags=["-ffp-contract=fast", "-fno-builtin-memset", "-fno-builtin-memcpy"],
        )
        noise = world.draw_noise(rng, _PERIOD, _TRACKS * LANES).reshape(_PERIOD, _TRACKS, LANES, world.noises)
        self._noise = np.ascontiguousarray(noise.transpose(1, 0, 3, 2), precision)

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
        self, network: Network, starts: Array, steps: int, *, least_cost: float, penalty: float, longest: float
    ) -> Array:
        """The gradient of the mean loss of the runs from `starts`, whose number is a multiple of `LANES`.

        A run's loss is its cost over `|cost| + least_cost`, with that divisor held fixed, plus `penalty` times how far
        it enters the margins of its limits, plus its own weight on missing the goal. At each step, its slope in the
        state is cut to `longest`.
        """
        net, pointer, offset = self._network(network), self._library.pointer, _track(starts)
        starts = np.ascontiguousarray(starts, self.precision)

        def part(first: int) -> Array:
            gradient, tape = np.zeros_like(network.matrix), self._tape(network, steps)
            batch = self._batch(starts[first : first + _DESCENDED], steps, offset + first // LANES, None)
            self._library.lib.descend(net, batch, pointer(tape), least_cost, penalty, longest, pointer(gradient))
            return gradient

        return np.asarray(sum(self._spread(part, range(0, len(starts), _DESCENDED))) / len(starts))

    def simulate(
        self, network: Network, starts: Array, steps: int, *, record: bool = False, nudge: Nudge | None = None
    ) -> ScoredRuns:
        """Run from each of `starts`. With `record`, keep the states on the way."""
        net, pointer, offset = self._network(network), self._library.pointer, _track(starts)
        count = len(starts)
        starts = np.pad(starts.astype(self.precision), ((0, -count % LANES), (0, 0)))

        def part(first: int) -> tuple[Array, Array]:
            rows, tape = starts[first : first + _SIMULATED], self._tape(network, 1)
            outcomes = np.empty((len(rows), 4), self.precision)
            visited = np.empty((steps if record else 0, len(rows), self.world.states), self.precision)
            batch, trail = self._batch(rows, steps, offset + first // LANES, nudge), pointer(visited)
            self._library.lib.simulate(
                net, batch, pointer(tape), pointer(outcomes), trail if record else self._library.ffi.NULL
            )
            return outcomes, visited

        outcomes, visited = zip(*self._spread(part, range(0, max(count, 1), _SIMULATED)), strict=True)
        cost, excess, breaks, arrives = np.vstack(outcomes)[:count].T.astype(float)
        return ScoredRuns(
            steps,
            np.where(np.isfinite(cost), cost, 0),
            excess,
            breaks.astype(int),
            arrives.astype(int),
            np.hstack(visited)[:, :count],
        )

    def _network(self, network: Network) -> Any:
        edges = np.cumsum([0, *network.units]).tolist()
        return self._library.ffi.new(
            "network *", [self._library.pointer(network.matrix), network.matrix.shape[1], edges]
        )

    def _batch(self, starts: Array, steps: int, offset: int, nudge: Nudge | None) -> Any:
        outputs, nudged = nudge or (starts, 0)  # With no steps to nudge, the C does not read the outputs.
        tables = map(self._library.pointer, (starts, self._noise, outputs))
        return self._library.ffi.new("batch *", [*tables, len(starts), steps, _TRACKS, _PERIOD, offset, nudged])

    def _tape(self, network: Network, steps: int) -> Array:
        """Room for the C's records of `steps` steps, aligned so that no vector straddles two cache lines."""
        world = self.world
        record = world.states + world.outputs + ROWS + world.nodes + 1 + 2 * network.matrix.shape[1]
        tape = np.empty((steps * record + 1) * LANES, self.precision)
        return tape[-tape.ctypes.data % 64 // tape.itemsize :]


def _track(starts: Array) -> int:
    """Which noise the first runs get. It follows from the starts, so that a call depends on its arguments alone."""
    return zlib.crc32(starts[:LANES].tobytes()) % _TRACKS
