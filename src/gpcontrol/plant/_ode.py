"""One time step of a continuous-time model, as an expression."""

from typing import NamedTuple

import casadi as ca
import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.expr import evaluate
from gpcontrol.plant._signals import Signals

MAX_SUBSTEPS = 64
_MAX_NEWTON = 25
_RADAU = np.array([[5 / 12, -1 / 12], [3 / 4, 1 / 4]])
_ACCURACY = 1e-4


class Discretisation(NamedTuple):
    function: ca.Function
    collocation: ca.Function | None


def discretise(rhs: ca.Function, dt: float, method: str, substeps: int | None, boxes: list[Signals]) -> Discretisation:
    """The step `(x, u, p) -> x⁺`. `boxes` are the limits of the three arguments."""
    rng = np.random.default_rng(0)
    points = [box.sample(rng, 200) for box in boxes]
    if method == "radau":
        return _radau(rhs, dt, substeps or 1, boxes[0], points)
    if method == "euler":
        return Discretisation(_explicit(rhs, dt, substeps or 1, fourth_order=False), None)
    if method == "rk4":
        substeps = substeps or _accurate_substeps(rhs, dt, boxes[0], points)
        return Discretisation(_explicit(rhs, dt, substeps, fourth_order=True), None)
    raise Error(f'method must be "rk4", "radau" or "euler", not {method!r}.')


def _explicit(rhs: ca.Function, dt: float, substeps: int, *, fourth_order: bool) -> ca.Function:
    start, u, p = rhs.sx_in()
    x, h = start, dt / substeps
    for _ in range(substeps):
        slope = rhs(x, u, p)
        if fourth_order:
            second = rhs(x + h / 2 * slope, u, p)
            third = rhs(x + h / 2 * second, u, p)
            slope = (slope + 2 * second + 2 * third + rhs(x + h * third, u, p)) / 6
        x = x + h * slope
    return ca.Function("step", [start, u, p], [ca.densify(x)])


def _accurate_substeps(rhs: ca.Function, dt: float, states: Signals, points: list[Array]) -> int:
    """The fewest substeps that doubling no longer changes, judged on sampled steps that stay near the limits."""
    substeps = 1
    coarse = evaluate(_explicit(rhs, dt, 1, fourth_order=True), *points)[0]
    finest = evaluate(_explicit(rhs, dt, 2 * MAX_SUBSTEPS, fourth_order=True), *points)[0]
    near = np.all(np.abs(finest - states.centre) <= 2 * states.radius, axis=1)
    while substeps <= MAX_SUBSTEPS and near.mean() > 0.1:
        if np.all(np.abs(coarse[near] - finest[near]) <= _ACCURACY * states.radius):
            return substeps
        substeps *= 2
        coarse = evaluate(_explicit(rhs, dt, substeps, fourth_order=True), *points)[0]
    raise Error(
        f"RK4 cannot follow this model over dt = {dt:g}, even in {MAX_SUBSTEPS} substeps. If it is stiff, pass "
        'method="radau". Otherwise shorten dt, or choose substeps= yourself.'
    )


def _radau(rhs: ca.Function, dt: float, substeps: int, states: Signals, points: list[Array]) -> Discretisation:
    """Two-stage Radau IIA, with a fixed number of Newton steps so that the result is an expression."""
    x, u, p = rhs.sx_in()
    n = len(states)
    nodes = ca.SX.sym("nodes", 2 * n)
    slopes = ca.horzcat(rhs(nodes[:n], u, p), rhs(nodes[n:], u, p))
    defect = nodes - ca.vec(ca.repmat(x, 1, 2) + dt / substeps * ca.mtimes(slopes, _RADAU.T))
    residual = ca.Function("residual", [x, u, p, nodes], [defect])
    scale = np.tile(states.radius, 2)
    jacobian = ca.mtimes([np.diag(1 / scale), ca.jacobian(defect, nodes), np.diag(scale)])
    newton = ca.Function("newton", [x, u, p, nodes], [nodes - scale * ca.solve(jacobian, defect / scale)])

    guess, iterations = np.tile(points[0], 2), 0
    converged = np.zeros(len(guess), dtype=bool)
    while not converged.all() and iterations < _MAX_NEWTON:
        better = evaluate(newton, *points, guess)[0]
        converged = np.all(np.abs(better - guess) <= 1e-8 * scale, axis=1)
        guess, iterations = better, iterations + 1
    if not converged.all():
        where = states.describe(points[0][np.argmin(converged)])
        raise Error(f"The implicit step does not converge from {where}. Raise substeps= or shorten dt.")

    end, start = x, x
    every_node = ca.SX.sym("nodes", 2 * n, substeps)
    defects = []
    for k in range(substeps):
        z = ca.repmat(end, 2, 1)
        for _ in range(iterations + 1):
            last, z = z, newton(end, u, p, z)
        # A step that has not converged must not pass for a state.
        end = z[n:] + ca.if_else(ca.mmax(ca.fabs(z - last) / scale) <= 1e-6, 0, np.nan)
        defects.append(residual(start, u, p, every_node[:, k]))
        start = every_node[n:, k]
    return Discretisation(
        ca.Function("step", [x, u, p], [ca.densify(end)]),
        ca.Function("collocation", [x, u, p, ca.vec(every_node)], [ca.densify(ca.vertcat(*defects))]),
    )
