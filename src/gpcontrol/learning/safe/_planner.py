"""The safe MPC's optimisation problem, and solving it."""

from dataclasses import dataclass

import casadi as ca
import numpy as np
import scipy

from gpcontrol.arrays import Array
from gpcontrol.learning._calls import Call, c_source, function
from gpcontrol.learning._regulator import Regulator, arguments_of
from gpcontrol.learning.safe._memory import SymbolicPosterior
from gpcontrol.learning.safe._tube import Propagation, Section, safe_level

_TOLERANCE = 1e-5  # The solver aims this far inside each constraint, so that its answer really meets it.
_ITERATIONS = 40


@dataclass(frozen=True, eq=False)
class SafePlan:
    """A way back to the safe set: nominal `inputs` (steps, n_inputs), and the ellipsoids that hold the plant meanwhile.

    Those have `centres` (steps + 1, n_states) and `shapes` (steps + 1, n_states, n_states). `held_back` says whether
    the tube's constraints were active.
    """

    inputs: Array
    centres: Array
    shapes: Array
    held_back: bool


class SafeProgram:
    """Functions of `(decision, argument, knowledge)`, built once.

    The decision holds corrections to linear feedback along both plans, which keeps single shooting well conditioned on
    an unstable plant and makes zero a good guess. It is scaled so that the cost's Hessian is near the identity.
    """

    def __init__(
        self,
        regulator: Regulator,
        backup: Regulator,
        posterior: SymbolicPosterior,
        *,
        horizon: int,
        safety_horizon: int,
        beta: float,
        terminal_cost: bool,
        level: float | None,
    ) -> None:
        plant = regulator.plant
        n, m = len(plant.states), len(plant.inputs)
        self.signature = regulator.signature
        self.gain = backup.gain
        argument, x0, p, previous = arguments_of(self.signature)
        knowledge = ca.SX.sym("knowledge", posterior.mean.nnz_in(1))
        own = p[: len(plant.parameters), 0]
        rest, haven = regulator.rest_at(p), backup.rest_at(own)
        self.level = safe_level(backup) if level is None else level
        corrections = ca.SX.sym("corrections", m, horizon + safety_horizon - 1)
        moves = ca.diag(plant.inputs.radius) @ corrections

        x, cost, inputs, soft = x0, ca.SX(0), [], []
        for step in range(horizon):
            u = regulator.input_at(x, rest) + moves[:, step]
            cost += ca.bilin(regulator.Q, x - rest[:n]) + ca.bilin(regulator.R, u - rest[n:])
            if step:
                soft += [1 + side * (u - plant.inputs.centre) / plant.inputs.radius for side in (1, -1)]
            inputs.append(u)
            z = ca.vertcat(x, u)
            x = regulator.known(z, p) + posterior.mean(z, knowledge)
        cost += ca.bilin(regulator.P if terminal_cost else regulator.Q, x - rest[:n])

        tube = Propagation(backup, posterior, beta)
        sections, nominals, hard = [Section(x0, ca.SX(n, n))], [], []
        last, slack = previous, ca.SX(m, 1)
        for step in range(safety_horizon):
            section = sections[-1]
            nominal = backup.input_at(section.centre, haven) + moves[:, horizon + step - 1] if step else inputs[0]
            hard.append(tube.margins(section, nominal, p, movable=step > 0))
            swing = tube.half_widths(section)[n:] if step else slack
            hard.append(
                _rate_margins(plant.rate_limits, nominal - last, swing + slack) if previous.numel() else ca.SX(0, 1)
            )
            last, slack = nominal, swing
            nominals.append(nominal)
            sections.append(tube.advance(section, nominal, p, knowledge))
        hard.append(tube.safe_margin(sections[-1], haven[:n], self.level))

        # The later inputs of the safe plan cost a little, only to make them unique.
        unit = np.diag(regulator.R + regulator.B.T @ regulator.P @ regulator.B) @ plant.inputs.radius**2
        cost = cost / unit + 1e-2 * ca.sumsqr(corrections[:, horizon:])
        free = ca.vec(corrections)
        at_rest = self.signature.argument(regulator.rest[:n], regulator.parameters.centre, regulator.rest[n:])
        hessian = ca.Function("hessian", [free, argument, knowledge], [ca.hessian(cost, free)[0]])(0, at_rest, 0).full()
        values, vectors = np.linalg.eigh(hessian)
        decision = ca.SX.sym("decision", free.numel())
        scaled = (vectors / np.sqrt(np.maximum(np.abs(values), 1e-6 * values.max()))) @ decision
        plan = [ca.horzcat(*nominals), *(ca.horzcat(*parts) for parts in zip(*sections, strict=True))]
        cost, margins, *plan = ca.substitute([cost, ca.vertcat(*hard, *soft), *plan], [free], [scaled])
        cost, margins = ca.cse([cost, margins])
        self.hard = sum(part.numel() for part in hard)
        arguments = [decision, argument, knowledge]
        self.values = function("values", arguments, [cost, margins, *plan])
        self.slopes = function("slopes", arguments, [ca.gradient(cost, decision), ca.jacobian(margins, decision).T])
        self.sources = c_source(self.values), c_source(self.slopes)
        self.backup = function("backup", [argument], [backup.input_at(x0, haven)])
        wish = ca.SX.sym("u", m)
        u = regulator.saturated(wish, previous)
        self.finish = function("finish", [argument, wish], [u, regulator.known(ca.vertcat(x0, u), p)])


def _rate_margins(limits: Array, move: ca.SX, swing: ca.SX) -> ca.SX:
    limited = np.flatnonzero(np.isfinite(limits)).tolist()
    return ca.vertcat(*(1 - (swing[i] + side * move[i]) / limits[i] for i in limited for side in (1, -1)))


class Planner:
    """Solves a problem by SLSQP. A plan is judged by evaluating its constraints, never by the solver's word."""

    def __init__(self, problem: SafeProgram) -> None:
        self._values, self._slopes = map(Call, (problem.values, problem.slopes), problem.sources)
        self._hard = problem.hard
        self._shape = len(problem.signature.states), len(problem.signature.inputs)
        self._zero = np.zeros(problem.values.nnz_in(0))

    def solve(self, argument: Array, knowledge: Array) -> SafePlan | None:
        """The cheapest safe plan that the search meets, or None."""
        seen: dict[bytes, list[Array]] = {}
        slopes: dict[bytes, list[Array]] = {}

        def at(cache: dict[bytes, list[Array]], call: Call, decision: Array) -> list[Array]:
            key = decision.tobytes()
            if key not in cache:
                cache[key] = [result.copy() for result in call(decision, argument, knowledge)]
            return cache[key]

        scipy.optimize.minimize(
            lambda v: at(seen, self._values, v)[0][0],
            self._zero,
            jac=lambda v: at(slopes, self._slopes, v)[0],
            method="SLSQP",
            constraints={
                "type": "ineq",
                "fun": lambda v: at(seen, self._values, v)[1] - _TOLERANCE,
                "jac": lambda v: at(slopes, self._slopes, v)[1].reshape(-1, len(v)),
            },
            options={"maxiter": _ITERATIONS, "ftol": 1e-10},
        )
        safe = [values for values in seen.values() if values[1][: self._hard].min() >= 0 and np.isfinite(values[0][0])]
        if not safe:
            return None
        # Plans whose mean trajectory also keeps the input limits come first.
        _, margins, inputs, centres, shapes = min(safe, key=lambda values: (values[1].min() < 0, values[0][0]))
        n, m = self._shape
        held_back = bool(margins[: self._hard].min() < 100 * _TOLERANCE)
        return SafePlan(inputs.reshape(-1, m), centres.reshape(-1, n), shapes.reshape(-1, n, n), held_back)
