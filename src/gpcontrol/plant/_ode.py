"""A continuous-time model, and the time step that stands for it.

A step is some equal substeps of one method. Every guarantee is about that step, so its error is measured against a far
finer solution, from points drawn within the limits. The error is the largest that any state shows, in half-ranges.
A step that is too coarse is refined, or refused if the user chose it.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import casadi as ca
import numpy as np

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.expr import MOST_ITERATIONS, evaluate, from_graph, to_graph
from gpcontrol.plant._elimination import solve_in_pairs
from gpcontrol.plant._signals import Signals

MAX_SUBSTEPS = 64
MOST_COLLOCATED = 4
"""An MPC's time grows with the cube of a step's nodes. A step that is refined past so many substeps has none."""
METHODS = ("rk4", "radau", "euler")

# The errors that are allowed. RK4 is cheap to refine. Each substep of Radau adds unknowns to an MPC, so a single one
# may be coarser than several. A step that the user chose is a trade for speed, and is refused only if it is far off.
_RK4_ERROR, _RADAU_ERROR, _SINGLE_RADAU_ERROR, _CHOSEN_ERROR = 1e-4, 1e-3, 1e-2, 5e-2
_POINTS = 200
_INSTANTS = 16  # The least number of parts into which `between` cuts a step.
_SIMPLER = "Shorten dt, smooth any jump in the equations, or leave the fastest oscillation out of the model."
_RADAU = np.array([[5 / 12, -1 / 12], [3 / 4, 1 / 4]])


@dataclasses.dataclass(frozen=True, eq=False)
class Ode:
    """`dx/dt = rhs(x, u, p)`, and how it is integrated over `dt` with the input held.

    Attributes:
        error: The measured error of one step, in half-ranges of `states`.
        iterations: Radau's Newton steps in each substep. Their number is fixed, so that the step is an expression.
    """

    rhs: ca.Function
    states: Signals
    dt: float
    method: str
    substeps: int
    iterations: int = 0
    error: float = math.nan

    @functools.cached_property
    def substep(self) -> ca.Function:
        """`(x, u, p) ->` the state after `dt / substeps`. The plant's step is this, `substeps` times."""
        return self._repeated("substep", 1)

    def step(self) -> ca.Function:
        """`(x, u, p) -> x⁺`, as one expression."""
        return self._repeated("step", self.substeps)

    def _repeated(self, name: str, count: int) -> ca.Function:
        start, u, p = self.rhs.sx_in()
        x = start
        for _ in range(count):
            x = self._implicit(x, u, p) if self.method == "radau" else self._explicit(x, u, p)
        return ca.Function(name, [start, u, p], [ca.densify(x)])

    def _explicit(self, x: ca.SX, u: ca.SX, p: ca.SX) -> ca.SX:
        h, slope = self.dt / self.substeps, self.rhs(x, u, p)
        if self.method == "rk4":
            second = self.rhs(x + h / 2 * slope, u, p)
            third = self.rhs(x + h / 2 * second, u, p)
            slope = (slope + 2 * second + 2 * third + self.rhs(x + h * third, u, p)) / 6
        return x + h * slope

    def _implicit(self, x: ca.SX, u: ca.SX, p: ca.SX) -> ca.SX:
        nodes = ca.repmat(x, 2, 1)
        for _ in range(self.iterations + 1):
            last, nodes = nodes, self.newton(x, u, p, nodes)
        # A step that has not converged must not pass for a state.
        return nodes[x.numel() :] + ca.if_else(ca.mmax(ca.fabs(nodes - last) / self._scale) <= 1e-6, 0, np.nan)

    def collocation(self) -> ca.Function | None:
        """For Radau, `(x, u, p, nodes) ->` defects that are zero at the two nodes of every substep."""
        if self.method != "radau":
            return None
        x, u, p = self.rhs.sx_in()
        nodes = ca.SX.sym("nodes", 2 * x.numel(), self.substeps)
        starts = [x, *(nodes[x.numel() :, k] for k in range(self.substeps - 1))]
        defects = [self._defect(start, u, p, nodes[:, k]) for k, start in enumerate(starts)]
        return ca.Function("collocation", [x, u, p, ca.vec(nodes)], [ca.densify(ca.vertcat(*defects))])

    @functools.cached_property
    def between(self) -> ca.Function:
        """`(x, u, p) ->` the states (n_states, instants) at evenly spaced instants inside the step."""
        parts = self.substeps * math.ceil(_INSTANTS / self.substeps)
        fine = dataclasses.replace(self, method=self.method.replace("euler", "rk4"), substeps=parts)
        x, u, p = self.rhs.mx_in()
        states = [x]
        for _ in range(parts - 1):
            states.append(fine.substep(states[-1], u, p))
        return ca.Function("between", [x, u, p], [ca.horzcat(*states[1:])])

    @property
    def _scale(self) -> Array:
        return np.tile(self.states.radius, 2)

    @functools.cached_property
    def _defect(self) -> ca.Function:
        """Two-stage Radau IIA, for one substep."""
        x, u, p = self.rhs.sx_in()
        nodes = ca.SX.sym("nodes", 2 * x.numel())
        slopes = ca.horzcat(self.rhs(nodes[: x.numel()], u, p), self.rhs(nodes[x.numel() :], u, p))
        defect = nodes - ca.vec(ca.repmat(x, 1, 2) + self.dt / self.substeps * ca.mtimes(slopes, _RADAU.T))
        return ca.Function("defect", [x, u, p, nodes], [defect])

    @functools.cached_property
    def newton(self) -> ca.Function:
        """`(x, u, p, nodes) ->` better nodes of a substep of Radau. Both start at `x`, and the second is its end."""
        x, u, p, nodes = self._defect.sx_in()
        defect = self._defect(x, u, p, nodes)
        better = nodes - solve_in_pairs(ca.jacobian(defect, nodes), defect, x.numel())
        return ca.Function("newton", [x, u, p, nodes], [ca.densify(better)], {"cse": True})

    def slopes_at(self, nodes: ca.SX, x: ca.SX, u: ca.SX, p: ca.SX, by: ca.SX) -> ca.SX:
        """The Jacobian of a substep of Radau `by` some symbols, if the symbols `nodes` stand for its solution."""
        defect = self._defect(x, u, p, nodes)
        return -solve_in_pairs(ca.jacobian(defect, nodes), ca.jacobian(defect, by), x.numel())[x.numel() :, :]

    def converging(self, points: Sequence[Array]) -> Ode | None:
        """This with as many Newton steps as the substeps from `points` need, or None if one does not converge."""
        if self.method != "radau":
            return self
        nodes = np.tile(points[0], 2)
        for iterations in range(1, MOST_ITERATIONS + 1):
            last, nodes = nodes, evaluate(self.newton, *points, nodes)[0]
            if np.all(np.abs(nodes - last) <= 1e-8 * self._scale):
                return dataclasses.replace(self, iterations=iterations)
        return None

    def ends(self, points: Sequence[Array]) -> Array:
        """Where a step leads from each of the `points`, without building the whole step."""
        x, u, p = points
        for _ in range(self.substeps):
            x = evaluate(self.substep, x, u, p)[0]
        return x

    def to_json(self) -> dict[str, Any]:
        numbers = {name: getattr(self, name) for name in ("method", "substeps", "iterations", "error")}
        return {"rhs": to_graph(self.rhs), **numbers}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], dt: float, boxes: Sequence[Signals]) -> Ode:
        graph, sizes = saved["rhs"], [len(box) for box in boxes]
        if (graph["inputs"], list(map(len, graph["outputs"]))) != (sizes, sizes[:1]) or saved["method"] not in METHODS:
            raise ValueError("the differential equation does not fit the signals")
        substeps = arrays.count("substeps", saved["substeps"], most=MAX_SUBSTEPS)
        iterations = arrays.count("iterations", saved["iterations"], least=0, most=MOST_ITERATIONS)
        return cls(from_graph(graph), boxes[0], dt, saved["method"], substeps, iterations, float(saved["error"]))


def discretise(rhs: ca.Function, dt: float, method: str, substeps: int | None, boxes: Sequence[Signals]) -> Ode:
    """The step of `from_ode`, with its error measured. `boxes` are the limits of `x`, `u` and `p`."""
    if method not in METHODS:
        raise Error(f'method must be "rk4", "radau" or "euler", not {method!r}.')
    if substeps is not None:
        substeps = arrays.count("substeps", substeps, most=MAX_SUBSTEPS)
    rng = np.random.default_rng(0)
    points = [box.sample(rng, _POINTS) for box in boxes]
    asked = Ode(rhs, boxes[0], dt, method, substeps or 1)
    with np.errstate(all="ignore"):
        exact = _exact_ends(asked, points)
        if substeps is None and method == "rk4":
            return _refined_rk4(asked, points, exact)
        if substeps is None and method == "radau":
            return _refined_radau(asked, points, exact)
        return _as_chosen(asked, points, exact)


def _exact_ends(ode: Ode, points: Sequence[Array]) -> Array:
    """Where the ODE itself leads. NaN where it cannot be solved, as when it leaves the domain of `rhs`."""
    if ode.method != "radau":  # Fixed steps also get through friction, at which an adaptive solver stalls.
        return dataclasses.replace(ode, method="rk4", substeps=2 * MAX_SUBSTEPS).ends(points)
    # A finer Radau step would be no judge: it damps a fast oscillation away just as the coarse one does.
    (z, u, p), states = ode.rhs.sx_in(), ode.states
    problem = {"x": z, "p": ca.vertcat(u, p), "ode": ode.rhs(states.centre + states.radius * z, u, p) / states.radius}
    options = {"abstol": 1e-7, "reltol": 1e-7, "disable_internal_warnings": True, "show_eval_warnings": False}
    solve = ca.integrator("exact", "cvodes", problem, 0, ode.dt, options)
    ends = np.full_like(points[0], np.nan)
    for row, (x, *held) in enumerate(zip(*points, strict=True)):
        with contextlib.suppress(RuntimeError):
            ends[row] = solve(x0=(x - states.centre) / states.radius, p=np.concatenate(held))["xf"].full()[:, 0]
        if np.isnan(ends[: row + 1, 0]).sum() > max(10, row / 2):
            raise Error(
                f"Even an adaptive solver cannot follow this model over dt = {ode.dt:g}, as from {states.describe(x)}. "
                + _SIMPLER
            )
    return states.centre + states.radius * ends


def _measured(ode: Ode, points: Sequence[Array], exact: Array) -> Ode:
    """`ode` with its error on the steps that matter: those that end within the limits, by its account or the exact one.

    Where few do, the nearest tenth count too, with errors relative to their distance. A step with no result cannot pass
    for a good one in any run, so it counts only if most are such.
    """
    converging, states = ode.converging(points), ode.states
    if converging is None:
        return dataclasses.replace(ode, error=math.inf)
    ends = converging.ends(points)
    known = np.isfinite(ends - exact).all(axis=1)
    if known.mean() < 0.5:
        return dataclasses.replace(converging, error=math.inf)
    ends, exact = ends[known], exact[known]
    distance = np.minimum(*(np.max(np.abs(x - states.centre) / states.radius, axis=1) for x in (ends, exact)))
    errors = np.max(np.abs(ends - exact) / states.radius, axis=1) / np.maximum(distance, 1)
    return dataclasses.replace(converging, error=float(errors[distance <= max(1, np.quantile(distance, 0.1))].max()))


def _finer(ode: Ode, points: Sequence[Array], exact: Array) -> Iterator[Ode]:
    """`ode` and its doublings, each with its error."""
    substeps = ode.substeps
    while substeps <= MAX_SUBSTEPS:
        yield _measured(dataclasses.replace(ode, substeps=substeps), points, exact)
        substeps *= 2


def _refined_rk4(ode: Ode, points: Sequence[Array], exact: Array) -> Ode:
    """The fewest substeps that are accurate on every step that ends within a half-range of the limits."""
    near = np.all(np.abs(exact - ode.states.centre) <= 2 * ode.states.radius, axis=1)
    for finer in _finer(ode, points, exact) if near.mean() > 0.1 else ():
        if np.all(np.abs(finer.ends(points) - exact)[near] <= _RK4_ERROR * ode.states.radius):
            return finer
    raise Error(
        f"RK4 cannot follow this model over dt = {ode.dt:g}, even in {MAX_SUBSTEPS} substeps. If it is stiff, pass "
        'method="radau". Otherwise shorten dt, or choose substeps= yourself.'
    )


def _refined_radau(ode: Ode, points: Sequence[Array], exact: Array) -> Ode:
    for finer in _finer(ode, points, exact):
        if finer.error <= (_SINGLE_RADAU_ERROR if finer.substeps == 1 else _RADAU_ERROR):
            return finer
    if finer.error <= _SINGLE_RADAU_ERROR:
        return finer
    raise Error(
        f"Radau cannot follow this model over dt = {ode.dt:g}: in {MAX_SUBSTEPS} substeps, a step {_fault(finer)}. "
        + _SIMPLER
    )


def _as_chosen(ode: Ode, points: Sequence[Array], exact: Array) -> Ode:
    steps = _finer(ode, points, exact)
    if (chosen := next(steps)).error <= _CHOSEN_ERROR:
        return chosen
    if enough := next((finer for finer in steps if finer.error <= _CHOSEN_ERROR), None):
        remedy = f"Pass substeps={enough.substeps} or more, or shorten dt."
    else:
        remedy = "Shorten dt." if ode.method == "radau" else 'Shorten dt, or pass method="radau" if the model is stiff.'
    if ode.method == "euler":
        remedy += (
            " If Euler's step is itself the plant, write it as one: Plant(lambda x, u: x + dt * np.array(rhs(x, u)))."
        )
    raise Error(
        f'With method="{ode.method}" and {ode.substeps} substep(s), a step of dt = {ode.dt:g} {_fault(chosen)}, so a '
        f"guarantee would be about another plant. {remedy}"
    )


def _fault(ode: Ode) -> str:
    if ode.error < 10:
        return f"is off the differential equation by {ode.error:.1%} of a state's half-range"
    return "does not converge" if ode.method == "radau" else "is unstable"
