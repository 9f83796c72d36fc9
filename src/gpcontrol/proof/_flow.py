"""Bounds on where the closed loop takes whole cells. This prepares the numbers for `flow.c.j2`, which does the work.

All that a proof claims comes from here. The rest of the package only chooses what to ask.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpcontrol import expr, native
from gpcontrol.arrays import Array
from gpcontrol.controller import ROUNDING, Formula, KernelLaw
from gpcontrol.proof._arithmetic import Arithmetic, Points
from gpcontrol.proof._cells import Tree
from gpcontrol.proof._curves import MOST_NODES, Curve, moving_places
from gpcontrol.teachers import AbstractTeacher

_TYPES = """
typedef struct {
    Tape prepare, finish, plant, goal;
    const double *limits, *domain, *noise, *scales, *modes, *into_modes, *basis, *floors;
    const int *sizes; int units, roundings;
    double *forms, *room, *scratch;
} Job;
typedef struct { const double *low, *high; const int *children, *axes, *proved; } Tree;
typedef struct { Tape offsets, arguments; const double *box, *barred; int bars; } InvariantSet;
"""
_FUNCTIONS = """
void follow_cells(const Job *, const Tree *, const InvariantSet *, int, int, int, int,
                  const double *, const double *, int *, double *);
void follow_invariant(const Job *, const InvariantSet *, int, int, int, const double *, const double *, int *,
                      double *, double *);
void bound_inputs(const Job *, int, const double *, const double *, double *, double *);
"""
_LANES = 4
# The doubles in an affine form, and at least those that a unit of a network needs besides its slopes.
_FORM, _UNIT = 6, 6
# The symbols that a set keeps for each argument. More stay tight for longer, and each step takes longer.
_SYMBOLS = 12
# Cells are followed in waves, whose members are shared among threads and cannot rest on each other. Smaller waves
# prove a little more with as many cells, and leave threads idle more often.
_WAVES, _SMALLEST_WAVE = 8, 32
_TASKS_PER_WORKER, _SMALLEST_TASK = 3, 8


@dataclass(frozen=True, eq=False)
class InvariantSet:
    """The arguments whose offsets from `centre` lie in `box` (2, n_args). A parameter is its own offset.

    Left out are all parameters that occur in one of the `barred` cells (n, 2, n_args).
    """

    centre: Curve
    box: Array
    barred: Array = field(default_factory=lambda: np.empty(0))


class Flow:
    """The shipped controller on the teacher's model, under its disturbance and reading errors `noise` (n_states,).

    `rest` gives the steady state and input that the goal is measured from. The columns of `modes` (n_args, n_args)
    are directions that the loop shrinks separately. They only make the bounds tighter. No result depends on the number
    of `workers`, which are threads.
    """

    def __init__(
        self, formula: Formula, teacher: AbstractTeacher, noise: Array, rest: Curve, modes: Array, workers: int = 1
    ) -> None:
        self._workers, self._threads, self._own = workers, ThreadPoolExecutor(workers), threading.local()
        self.teacher, arithmetic, arguments = teacher, Arithmetic.of(formula), teacher.signature.arguments
        d, nx, nu = len(arguments), len(teacher.plant.states), len(teacher.plant.inputs)
        plant, limits = _plant(teacher, formula, arithmetic)
        self._tapes = {
            "prepare": expr.Tape(arithmetic.prepare, precision=formula.precision),
            "finish": expr.Tape(arithmetic.finish, precision=formula.precision),
            "plant": expr.Tape(plant),
            "goal": expr.Tape(_goal(teacher, rest)),
        }
        source = native.render(
            "gpcontrol.proof",
            "flow.c.j2",
            declarations=_TYPES,
            d=d,
            nx=nx,
            nu=nu,
            previous=teacher.signature.places["previous"].tolist(),
            moving=moving_places(teacher.signature).tolist(),
            basis="ridges" if arithmetic.layers else "kernels",
            rational=isinstance(formula.law, KernelLaw) and formula.law.rational,
            lanes=_LANES,
            ridge_constant=ROUNDING,
            calls=arithmetic.calls,
            # In whole sixteens, so that similar problems share one compiled library.
            most_signals=16 * (1 + max(max(t.inputs, t.results) for t in self._tapes.values()) // 16),
        )
        self._library = native.load(expr.with_forms(source), expr.TAPE_TYPES + _TYPES + _FUNCTIONS, flags=["-O2"])
        self._most_symbols = expr.MOST_SYMBOLS - 2 * (nx + nu) - 4  # One step adds the rest.
        self._symbols = min(d * _SYMBOLS, self._most_symbols)

        basis = _network(arithmetic.layers, d) if arithmetic.layers else _blocks(arithmetic.points, d)
        nodes = sum(map(len, self._tapes.values())) + MOST_NODES + teacher.resting.n_instructions()
        units = sum(map(len, arithmetic.layers[:-1]))
        self._arrays = basis | {
            "limits": limits,
            "domain": np.column_stack([arguments.low, arguments.high]),
            "noise": np.array(noise),
            "scales": 1 / (arguments + teacher.plant.inputs).radius,
            "modes": np.ascontiguousarray(modes),
            "into_modes": np.linalg.inv(modes),
        }
        self._room = {"forms": nodes * _FORM, "room": nodes * expr.MOST_SYMBOLS, "scratch": units * (_UNIT + d)}
        self._fields = (
            {name: tape.fields(self._library) for name, tape in self._tapes.items()}
            | {name: self._library.pointer(values) for name, values in self._arrays.items()}
            | {"units": units, "roundings": arithmetic.roundings}
        )

    def inputs(self, low: Array, high: Array) -> tuple[Array, Array]:
        """Bounds (n, n_inputs) on the shipped code's inputs for readings within the cells (n, n_args), or NaN."""
        below, above = np.full((2, len(low), len(self.teacher.plant.inputs)), np.nan)
        self._call("bound_inputs", [], low, high, below, above)
        return below, above

    def follow(
        self,
        tree: Tree,
        invariants: Sequence[InvariantSet],
        steps: int,
        nodes: NDArray[np.int32],
        low: Array,
        high: Array,
    ) -> Array:
        """Mark the `nodes` as proved whose cells (n, n_args) surely reach an invariant set, or proved cells.

        They are taken in order, and each may rest on earlier waves. Returns how much each side needs halving.
        """
        alive: list[Any] = []
        pointer, ffi, blame = self._library.pointer, self._library.ffi, np.zeros(low.shape)
        fields = {name: pointer(getattr(tree, name)) for name in ("children", "axes", "proved")}
        cells = ffi.new("Tree *", fields | {"low": pointer(tree.box.low), "high": pointer(tree.box.high)})
        places = ffi.new("InvariantSet[]", [self._invariant(invariant, alive) for invariant in invariants])
        landed, size = np.zeros(len(low), np.int32), max(-(-len(low) // _WAVES), _SMALLEST_WAVE)
        for wave in (slice(first, first + size) for first in range(0, len(low), size)):
            rows = (table[wave] for table in (low, high, landed, blame))
            self._call("follow_cells", [cells, places, len(invariants), steps, self._symbols], *rows)
            tree.mark_proved(nodes[wave][landed[wave] > 0])
        return blame

    def returns(
        self, invariant: InvariantSet, period: int, low: Array, high: Array
    ) -> tuple[NDArray[np.bool_], Array, Array]:
        """Whether each cell (n, n_args) of offsets is surely back after `period` steps, then in the goal for as many.

        Also gives the largest offsets after that period, NaN where a limit may break, and each side's need of halving.
        """
        alive: list[Any] = []
        holds, extents, blame = np.zeros(len(low), np.int32), np.full(low.shape, np.nan), np.zeros(low.shape)
        place = self._library.ffi.new("InvariantSet *", self._invariant(invariant, alive))
        symbols = min(4 * self._symbols, self._most_symbols)  # The set has few cells, and the goal may be tight.
        self._call("follow_invariant", [place, period, symbols], low, high, holds, extents, blame)
        return holds > 0, extents, blame

    def _call(self, name: str, shared: list[Any], *tables: NDArray[Any]) -> None:
        """Share the rows of the `tables` among the threads. The C takes their number, and then the tables."""
        library, count = self._library, len(tables[0])
        size = max(-(-count // (_TASKS_PER_WORKER * self._workers)), _SMALLEST_TASK)

        def task(first: int) -> None:
            rows = [library.pointer(np.ascontiguousarray(table[first : first + size])) for table in tables]
            getattr(library.lib, name)(self._job(), *shared, min(size, count - first), *rows)

        list((self._threads.map if self._workers > 1 and count > size else map)(task, range(0, count, size)))

    def _job(self) -> Any:
        """This thread's, with its own room to work in."""
        if not hasattr(own := self._own, "job"):
            own.room = {name: self._library.pointer(np.empty(size)) for name, size in self._room.items()}
            own.job = self._library.ffi.new("Job *", self._fields | own.room)
        return own.job

    def _invariant(self, invariant: InvariantSet, alive: list[Any]) -> dict[str, Any]:
        """The fields of the C struct. What they point into is added to `alive`."""
        signature, fields = self.teacher.signature, {}
        for name, operation in (("offsets", "sub"), ("arguments", "add")):
            builder = expr.Builder(len(signature.arguments))
            values = np.array(builder.inputs[0])
            centre = invariant.centre.values(builder, list(signature.blocks(values).parameters))
            for i, origin in zip(moving_places(signature), centre, strict=True):
                values[i] = builder.apply(operation, values[i], origin)
            alive.append(expr.Tape(builder.graph(list(values))))
            fields[name] = alive[-1].fields(self._library)
        alive += [self._library.pointer(np.ascontiguousarray(part)) for part in (invariant.box.T, invariant.barred)]
        return fields | {"box": alive[-2], "barred": alive[-1], "bars": len(invariant.barred)}


def _plant(teacher: AbstractTeacher, formula: Formula, arithmetic: Arithmetic) -> tuple[expr.Graph, Array]:
    """From the argument and the input to the next states and all else that has limits, and those limits (m, 2)."""
    plant, builder = teacher.plant, expr.Builder(len(teacher.start), len(teacher.plant.inputs))
    (x, p, _, previous), u = map(list, teacher.signature.blocks(np.array(builder.inputs[0]))), builder.inputs[1]
    following = map(builder.give_or_take, builder.call(expr.to_graph(plant.function), x, u, p), teacher.disturbance)
    rows = list(zip([*following, *u], (plant.states + plant.inputs).limits.values(), strict=True))
    rows += [(value, (-np.inf, 0)) for value in builder.call(expr.to_graph(plant.constraints), x, u, p)]
    own, box = formula.signature.inputs, teacher.signature.blocks(arithmetic.box).previous
    for k in np.flatnonzero(np.isfinite(plant.rate_limits)):
        if arithmetic.largest_moves[k] <= (limit := plant.rate_limits[k]):
            # The C's own clamp keeps this limit, by less than any bound on a cell could show.
            rows.append((previous[k], (max(own.low[k], box[0, k]), min(own.high[k], box[1, k]))))
        else:
            rows.append((u[k] - previous[k], (-limit, limit)))
    return builder.graph([value for value, _ in rows]), np.array([limits for _, limits in rows], float)


def _goal(teacher: AbstractTeacher, rest: Curve) -> expr.Graph:
    """From the argument to results that are at most 0 in the goal."""
    builder = expr.Builder(len(teacher.start))
    p = list(teacher.signature.blocks(np.array(builder.inputs[0])).parameters)
    steady = list(map(builder.give_or_take, rest.values(builder, p), rest.allowance))
    return builder.graph(builder.call(expr.to_graph(teacher.arrival), builder.inputs[0], steady))


def _blocks(sums: Sequence[Points], d: int) -> dict[str, Any]:
    """The points of each input, laid out as the `Block`s of `kernels.c.j2`. Padding weighs nothing."""
    blocks = []
    for points in sums:
        columns = [points.weights, points.reaches, points.errors, points.centres, points.metrics.reshape(-1, d * d)]
        table = np.pad(np.column_stack(columns), [(0, -len(points.weights) % _LANES), (0, 0)])
        blocks.append(table.reshape(-1, _LANES, table.shape[1]).transpose(0, 2, 1))
    sizes, floors = np.array(list(map(len, blocks)), np.int32), np.array([points.floor for points in sums])
    return {"basis": np.ascontiguousarray(np.concatenate(blocks)), "sizes": sizes, "floors": floors}


def _network(layers: Sequence[Array], d: int) -> dict[str, Any]:
    """The layers as the one matrix of `ridges.c.j2`."""
    rows = [np.pad(layer, [(0, 0), (0, layers[-1].shape[1] - layer.shape[1])]) for layer in layers]
    reads = np.concatenate([np.full(len(layer), layer.shape[1] - d - 1, np.int32) for layer in layers])
    return {"basis": np.ascontiguousarray(np.vstack(rows)), "sizes": reads}
