"""Looking beyond one local solve, on the problems that need it.

A Newton-type solver stays near its guess. It cannot leave `u = 0` if thrust goes as `u |u|`, nor learn that a weak
motor must first swing the other way, so it may return a poor plan or call a feasible start infeasible. A simulation
needs no slopes and costs far less than a solve. So many input sequences are simulated, and the best become guesses:
first fresh sequences, then changes to a stretch of the best plan so far.

That makes a label several times dearer. `survey` tries it on fixed starts, to learn whether it changes anything.
All sequences are fixed too, so a label depends on its argument alone.
"""

import enum
import functools
from typing import Any

import casadi as ca
import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.expr import evaluate
from gpcontrol.mpc._problem import ControlProblem
from gpcontrol.mpc._solver import Result, Solver
from gpcontrol.mpc.solvers import SLACK, compiled
from gpcontrol.teachers import Outcome

# Rounds of each kind, and the sequences simulated in one. A round costs at most one solve.
_FRESH, _CHANGES, _SEQUENCES = 6, 6, 64
# For a large model, rounds and surveys shrink towards these many simulated operations. A billion take some seconds.
_ROUND_WORK, _SURVEY_WORK = 1e6, 4e8
# A failed solve is by far the slowest kind, so a search ends after this many.
_FAILURES = 3
# A plan is better if it saves this share of the cost. A survey heeds only the larger saving.
_BETTER, _WORTHWHILE = 1e-4, 1e-2
# A survey searches from at most this many of the solved starts, and of the others, as its time is paid on any problem.
_SURVEYED = {Outcome.SOLVED: 16, Outcome.INFEASIBLE: 64, Outcome.FAILED: 0}
# It also ends after this many solves on kinks of the model, each of which takes as long as a hundred others.
_DETOURS = 40


class Effort(enum.IntEnum):
    """Which results of the first solve are searched further."""

    FAILURES = 0
    VERDICTS = 1  # also "infeasible"
    PLANS = 2  # all


class Restarts:
    """Solves one problem from other guesses, with its own `solver`, for one thread."""

    def __init__(self, problem: ControlProblem) -> None:
        self._problem, self.solver = problem, Solver(problem)
        self._low, self._high = problem.input_limits
        self._stage, self._end = _stage(problem), _end(problem)
        self._simulation = functools.cache(lambda: _simulation(problem, self._stage, self._end))
        work = self._stage.n_instructions() * problem.horizon
        self._count = int(np.clip(_ROUND_WORK / work, 8, _SEQUENCES))
        self._searches = max(16, _SURVEY_WORK / (work * self._count * (_FRESH + _CHANGES)))
        rng = np.random.default_rng(0)
        self._rounds = [self._sequences(rng) for _ in range(_FRESH)]
        self._rounds += [np.where(self._stretches(rng), self._sequences(rng), np.nan) for _ in range(_CHANGES)]

    def survey(self, guesses: Array, data: Array, doubts: Any) -> Effort:
        """The least effort that no search betters, for rows of the arguments of `Solver.solve`."""
        effort, left = Effort.FAILURES, dict(_SURVEYED)
        before, searches = self.solver.detours, 0
        for guess, row, doubtful in zip(guesses, data, doubts, strict=True):
            if self.solver.detours - before > _DETOURS or searches >= self._searches:
                break
            if not left[Outcome.SOLVED] and not (doubtful and left[Outcome.INFEASIBLE]):
                continue
            first = self.solver.solve(guess, row, doubtful=doubtful)
            if not left[first.outcome]:
                continue
            left[first.outcome] -= 1
            searches += 1
            if _saves(self._cost(self.improved(first, row), row), self._cost(first, row), _WORTHWHILE):
                if first.outcome == Outcome.SOLVED:
                    return Effort.PLANS
                effort, left[Outcome.INFEASIBLE] = Effort.VERDICTS, 0
        return effort

    def improved(self, best: Result, data: Array) -> Result:
        """The cheapest plan among `best` and those from other guesses. Without any, a verdict beats a failure."""
        cost, base, record = self._cost(best, data), np.zeros_like(self._low), (np.inf, np.inf)
        failures = int(best.outcome == Outcome.FAILED)
        for index, pattern in enumerate(self._rounds):
            if best.variables is not None:
                base, record = self._problem.trajectory(best.variables)[1], (0.0, cost)
            u = np.where(np.isnan(pattern), base, pattern)
            z, costs, excess = evaluate(self._simulation(), u.reshape(len(u), -1), np.tile(data.ravel(), (len(u), 1)))
            scores = np.nan_to_num(np.hstack([excess, costs]), nan=np.inf)
            k = np.lexsort(scores.T[::-1])[0]
            if scores[k, 0] < record[0] or (scores[k, 0] == record[0] and _saves(scores[k, 1], record[1], _BETTER)):
                base, record = u[k], tuple(scores[k])
            elif index >= _FRESH:
                continue
            (guess,) = self._problem.variables(z[k].reshape(1, len(base) + 1, -1), u[k][None])
            found = self.solver.solve(guess, data, doubtful=best.variables is None)
            if _saves(found_cost := self._cost(found, data), cost, _BETTER) or best.outcome == Outcome.FAILED:
                best, cost = found, found_cost
            if (failures := failures + (found.outcome == Outcome.FAILED)) >= _FAILURES:
                break
        if best.outcome == Outcome.INFEASIBLE and record[0] == 0:
            return Result(Outcome.FAILED, reason="a simulated plan keeps the limits, but no solver converged from it")
        return best

    def _cost(self, result: Result, data: Array) -> float:
        if result.variables is None:
            return np.inf
        z, u = self._problem.trajectory(result.variables)
        running = evaluate(self._stage, z[:-1], u, data[:-1])[1]
        return float(running.sum() + evaluate(self._end, z[-1:], data[-1:])[0][0, 0])

    def _sequences(self, rng: np.random.Generator) -> Array:
        """Inputs (n, horizon, nu) that switch a few times between levels, half of which are limits."""
        shape = (self._count, *self._low.shape)
        switches = rng.random(shape) < rng.uniform(0, 4, (self._count, 1, 1)) / len(self._low)
        levels = np.clip(rng.uniform(-2, 2, shape), -1, 1)
        held = np.take_along_axis(levels, np.cumsum(switches, axis=1) % len(self._low), axis=1)
        return np.asarray(self._low + (self._high - self._low) * (held + 1) / 2)

    def _stretches(self, rng: np.random.Generator) -> Array:
        """Masks (n, horizon, nu) of some consecutive steps of one input. Short and early ones are common."""
        steps, inputs = self._low.shape
        first, length = (steps * rng.random((2, self._count, 1, 1)) ** 2).astype(int)
        since = np.arange(steps)[:, None] - first
        chosen = np.arange(inputs) == rng.integers(inputs, size=(self._count, 1, 1))
        return np.asarray((since >= 0) & (since <= length) & chosen)


def _saves(cost: float, before: float, share: float) -> bool:
    """Whether `cost` is lower by that share. Costs are of order 1 for a step, so a floor keeps out rounding."""
    return bool(cost + share * (abs(cost) + 1e-2) < before) if np.isfinite(cost) else False


def _stage(problem: ControlProblem) -> ca.Function:
    """From `(z, u, data)` to the next `z`, the cost, the limited quantities, and by how much a margin is missed."""
    system, data = problem.system, problem.symbols()
    (z, u, _), p = system.symbols(), data.p
    cost = problem.cost.function(z, u, p, data.steady_z, data.steady_u) / problem.cost.unit
    missed = _excess(problem.margin.clearance(z, u, p, data.share), -np.inf, 0)
    results = [system.step(z, u, p), ca.sqrt(cost) if problem.cost.root else cost, system.limited(z, u, p), missed]
    return ca.Function("stage", [z, u, ca.vertcat(*data)], list(map(ca.densify, results)))


def _end(problem: ControlProblem) -> ca.Function:
    """From the last `z` and the data to the terminal cost, and by how much the last limits are exceeded."""
    system, terminal, data = problem.system, problem.terminal, problem.symbols()
    z, (_, p, steady_z, steady_u, _) = system.symbols()[0], data
    cost = terminal.cost(z, p, steady_z) / problem.terminal_unit
    limits = (np.where(system.of_state, *pair) for pair in ((problem.low[-1], -np.inf), (problem.high[-1], np.inf)))
    excess = _excess(system.limited(z, steady_u, p), *limits) + _excess(problem.last_clearance(z, data), -np.inf, 0)
    if terminal.region is not None:
        excess += ca.log(ca.fmax(terminal.region(z, p, steady_z), 1))
    results = [ca.sqrt(cost) if terminal.root else cost, excess]
    return ca.Function("end", [z, ca.vertcat(*data)], list(map(ca.densify, results)))


def _simulation(problem: ControlProblem, stage: ca.Function, end: ca.Function) -> ca.Function:
    """From a sequence of inputs and the data to all `z`, the cost, and by how much the limits are exceeded in all."""
    system, steps = problem.system, problem.horizon
    z, u, data = stage.sx_in()
    low, high = ca.SX.sym("low", len(system.names)), ca.SX.sym("high", len(system.names))
    following, cost, limited, missed = stage(z, u, data)
    # A state that has run away is held near its limits, where the model is defined, to give a finite guess.
    near = ca.fmin(ca.fmax(following, -1.5), 1.5)
    excess = _excess(limited, low, high) + missed + ca.if_else(ca.sum1(ca.fabs(following)) < np.inf, 0, np.inf)
    step = ca.Function("step", [z, u, data, low, high], [near, cost, excess], {"cse": True})

    inputs, data = ca.MX.sym("u", system.nu, steps), ca.MX.sym("data", data.numel(), steps + 1)
    start, limits = data[: system.nz, 0], (problem.low[:-1].T, problem.high[:-1].T)
    states, costs, excesses = step.mapaccum(steps)(start, inputs, data[:, :-1], *limits)
    cost, excess = end(states[:, -1], data[:, -1])
    results = [ca.horzcat(start, states), ca.sum2(costs) + cost, ca.sum2(excesses) + excess]
    return compiled(ca.Function("simulation", [inputs, data], results), step.n_instructions())


def _excess(values: ca.SX, low: ca.SX | Array | float, high: ca.SX | Array | float) -> ca.SX:
    return ca.sum1(ca.fmax(ca.fmax(low - values, values - high) - SLACK, 0))
