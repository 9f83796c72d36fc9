"""Deciding each start: solved, infeasible or failed.

An interior-point solver is slow to give up on an infeasible problem, and giving up shows nothing. So in the *elastic*
program the start may move, at a high price. If it does, the cost is dropped to find the nearest feasible start, and a
converged solve that leaves a distance makes the start infeasible.

Each of these questions has a row of fallbacks below, which are tried in turn. Nearly all starts need only the first.
"""

import functools
import operator
from typing import Any, NamedTuple

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.mpc._problem import ControlProblem
from gpcontrol.mpc.solvers import NO_PLAN, SLACK, Method, Settings, Solvers
from gpcontrol.teachers import Outcome

# The settings of a solve: the weight of the cost, and how far the start moves for one unit of it.
FIXED, _ELASTIC, _NEAREST, _GENTLY = (1.0, 0.0), (1.0, 1e-3), (0.0, 1e-2), (0.0, 1.0)

Fallbacks = list[tuple[Method, Settings]]
_QUICK, _QUICK_IN_PIECES, _FATROP, _IPOPT_IN_PIECES, _IPOPT = Method
_FALLBACKS: dict[str, Fallbacks] = {
    "plan": [(method, _ELASTIC) for method in (_QUICK, _QUICK_IN_PIECES, _FATROP, _IPOPT_IN_PIECES)],
    "distance, roughly": [(_QUICK, _NEAREST), (_QUICK_IN_PIECES, _GENTLY)],
    "distance": [(_FATROP, _NEAREST), (_FATROP, _GENTLY), (_IPOPT_IN_PIECES, _GENTLY), (_IPOPT, _GENTLY)],
    "plan from a feasible one": [(method, FIXED) for method in (_QUICK_IN_PIECES, _FATROP, _IPOPT_IN_PIECES)],
    "plan with norms": [(method, FIXED) for method in Method],
}

# A start that has moved less than the first is in place. One that must move more than the second is infeasible.
_IN_PLACE, _OUTSIDE = SLACK / 2, SLACK
# A rough distance is trusted to call a start infeasible only if it is this large.
_FAR_OUTSIDE = 1e-4
# A start that has moved less than this has not moved at all.
_UNMOVED = 1e-10


class Result(NamedTuple):
    """`variables` are those of the plain program if it was solved, and `reason` explains a failure."""

    outcome: Outcome
    variables: Array | None = None
    reason: str = ""


class _Moved(NamedTuple):
    """A solution of the elastic program: how far its start has moved, and the variables of the plain one."""

    distance: float
    variables: Array


class Solver:
    """Solves one problem, for one thread."""

    def __init__(self, problem: ControlProblem) -> None:
        self._problem, self._moves = problem, np.zeros(2 * problem.system.nz)
        self._elastic = Solvers(problem.elastic)
        self._plain, self._with_norms = (Solvers(functools.partial(problem.plain, norm=n)) for n in (False, True))

    @property
    def detours(self) -> int:
        """How many solves so far IPOPT had to make in pieces, which is slow."""
        return self._elastic.detours

    def solve(self, guess: Array, data: Array, *, doubtful: bool) -> Result:
        """What a local solve from `guess` finds. For a `doubtful` start it is quicker to settle feasibility first."""
        result = self._with_squares(guess, data, doubtful)
        if (variables := result.variables) is None or not self._problem.cost.root:
            return result
        # The constraints are the same, so the start of that plan is feasible whatever happens now.
        guess, data = self._problem.with_norms(variables, data), self._problem.started_at(data, variables)
        for method, settings in _FALLBACKS["plan with norms"]:
            if (found := self._with_norms(method, guess, data, settings)) is not None:
                return Result(Outcome.SOLVED, found)
        return _failure(self._with_norms)

    def nearest(self, guess: Array, data: Array) -> _Moved | None:
        """How far the start must move to be feasible, and a plan from there. None if no solver converged."""
        found = self._first("distance, roughly", guess, data)
        if found is None or _IN_PLACE < found.distance < _FAR_OUTSIDE:
            return self._first("distance", guess, data)
        return found

    def _with_squares(self, guess: Array, data: Array, doubtful: bool) -> Result:
        """Solve with any norms squared."""
        nearest = self.nearest(guess, data) if doubtful else None
        if nearest is None or nearest.distance <= _OUTSIDE:
            if (found := self._first("plan", guess, data)) is not None and found.distance <= _IN_PLACE:
                return Result(Outcome.SOLVED, found.variables)
            nearest = nearest if doubtful else self.nearest(guess, data)
        if nearest is not None:
            if nearest.distance > _OUTSIDE:
                return Result(Outcome.INFEASIBLE)
            if (found := self._first("plan from a feasible one", guess := nearest.variables, data)) is not None:
                return Result(Outcome.SOLVED, found.variables)
        if (variables := self._plain(_IPOPT, guess, data, FIXED)) is not None:
            return Result(Outcome.SOLVED, variables)
        # IPOPT says this only after converging on the least violation. It must not overrule a plan that was found.
        if self._plain.status == NO_PLAN and (nearest is None or nearest.distance > _UNMOVED):
            return Result(Outcome.INFEASIBLE)
        return _failure(self._plain)

    def _first(self, question: str, guess: Array, data: Array) -> _Moved | None:
        """The elastic program's solution by the first of a row of fallbacks that finds one."""
        guess, n = np.concatenate([self._moves, guess]), self._problem.system.nz
        for method, settings in _FALLBACKS[question]:
            if (found := self._elastic(method, guess, data, settings)) is not None:
                moves = found[: 2 * n].tolist()  # Lists this short beat NumPy.
                distance = max(map(abs, map(operator.sub, moves[:n], moves[n:])))
                return _Moved(settings[1] * distance, found[2 * n :])
        return None


def _failure(solvers: Solvers) -> Result:
    return Result(Outcome.FAILED, reason=f"Fatrop did not converge, and IPOPT ended with {solvers.status}")


class FeasibilityHint:
    """Guesses which starts are infeasible, by kernel regression on a few fixed ones. It only orders the solves."""

    def __init__(self, solver: Solver, points: Array, guesses: Array, data: Array) -> None:
        found = [solver.nearest(guess, row) for guess, row in zip(guesses, data, strict=True)]
        outside = np.array([1.0 if result is not None and result.distance > _OUTSIDE else -1.0 for result in found])
        self._points = points
        self._weights = np.linalg.solve(self._kernel(points) + 0.02 * np.eye(len(points)), outside)

    def _kernel(self, points: Array) -> Array:
        # A matrix product would be quicker still, but its rounding depends on the other rows.
        squares = sum(
            np.subtract.outer(ours, theirs) ** 2 for ours, theirs in zip(points.T, self._points.T, strict=True)
        )
        return np.asarray(1 / (1 + squares / points.shape[1]))

    def doubts(self, points: Array) -> Any:
        """Whether to settle feasibility first at each scaled argument. A needless doubt costs the least."""
        return np.sum(self._kernel(points) * self._weights, axis=1) > -0.3
