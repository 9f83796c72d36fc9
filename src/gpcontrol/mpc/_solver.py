"""Deciding each start: solved, infeasible or failed. A quick solver does the work, and Fatrop and IPOPT back it up."""

import functools
from typing import Any, NamedTuple

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.mpc._attempts import NO_PLAN, THOROUGH, Attempt, General, InPieces, Quick, Settings, first
from gpcontrol.mpc._problem import SLACK, ControlProblem
from gpcontrol.teachers import Outcome

# The weight of the cost, and how far the start moves for one unit of it.
FIXED = (1.0, 0.0)
_ELASTIC = (1.0, 1e-3)
_NEAREST, _NEAREST_GENTLY = (0.0, 1e-2), (0.0, 1.0)
# A start that has moved less than the first is in place. One that must move more than the second is infeasible.
_IN_PLACE, _OUTSIDE = SLACK / 2, SLACK
# The quick solve is trusted to call a start infeasible only if it must move this far.
_FAR_OUTSIDE = 1e-4
# A start that has moved less than this has not moved at all.
_UNMOVED = 1e-10


class Result(NamedTuple):
    """`variables` are those of the plain program if it was solved, and `reason` explains a failure."""

    outcome: Outcome
    variables: Array | None = None
    reason: str = ""


class Solver:
    """Solves one problem, for one thread."""

    def __init__(self, problem: ControlProblem) -> None:
        self._problem, self._moves = problem, np.zeros(2 * problem.system.nz)
        elastic, with_norms = functools.cache(problem.elastic), functools.cache(lambda: problem.plain(norm=True))
        self._quick, self._fatrop, self._pieces = Quick(elastic), General(elastic, THOROUGH), InPieces(elastic)
        self._ipopt_elastic, self._ipopt_norm = General(elastic), General(with_norms)
        self._ipopt = General(functools.cache(lambda: problem.plain(norm=False)))
        self._backups: list[Attempt] = [self._pieces.quickly, self._fatrop, self._pieces.thoroughly]
        kinked = InPieces(with_norms)
        self._on_norms: list[Attempt] = [Quick(with_norms), kinked.quickly, General(with_norms, THOROUGH)]
        self._on_norms += [kinked.thoroughly, self._ipopt_norm]

    @property
    def detours(self) -> int:
        """How many solves so far IPOPT had to make in pieces, which is slow."""
        return self._pieces.detours

    def solve(self, guess: Array, data: Array, *, doubtful: bool) -> Result:
        """What a local solve from `guess` finds. For a `doubtful` start it is quicker to settle feasibility first."""
        result = self._smooth(guess, data, doubtful)
        if (variables := result.variables) is None or not self._problem.cost.root:
            return result
        # The constraints are the same, so the start of that plan is feasible whatever happens now.
        n = self._problem.system.nz
        guess, data = self._problem.with_norms(variables, data), np.append(variables[:n], data[n:])
        variables = first(self._on_norms, guess, data, FIXED)
        return _failure(self._ipopt_norm) if variables is None else Result(Outcome.SOLVED, variables)

    def nearest(self, guess: Array, data: Array) -> tuple[float, Array] | None:
        """How far the start must move to be feasible, and a plan from there. None if no solver converged."""
        guess = np.concatenate([self._moves, guess])
        for quick, settings in ((self._quick, _NEAREST), (self._pieces.quickly, _NEAREST_GENTLY)):
            if (found := quick(guess, data, settings)) is not None:
                if not _IN_PLACE < (distance := self._moved(found, settings)) < _FAR_OUTSIDE:
                    return distance, found[len(self._moves) :]
                break
        for attempt, settings in (
            (self._fatrop, _NEAREST),
            (self._fatrop, _NEAREST_GENTLY),
            (self._pieces.thoroughly, _NEAREST_GENTLY),
            (self._ipopt_elastic, _NEAREST_GENTLY),
        ):
            if (found := attempt(guess, data, settings)) is not None:
                return self._moved(found, settings), found[len(self._moves) :]
        return None

    def _smooth(self, guess: Array, data: Array, doubtful: bool) -> Result:
        """Solve with any norms squared.

        An interior-point solver is slow to give up on an infeasible problem, and giving up shows nothing. So the start
        may move, at a high price. If it does, the cost is dropped to find the nearest feasible start, and a converged
        solve that leaves a distance makes the start infeasible.
        """
        moves = len(self._moves)
        nearest = self.nearest(guess, data) if doubtful else None
        if nearest is None or nearest[0] <= _OUTSIDE:
            found = first([self._quick, *self._backups], np.concatenate([self._moves, guess]), data, _ELASTIC)
            if found is not None and self._moved(found, _ELASTIC) <= _IN_PLACE:
                return Result(Outcome.SOLVED, found[moves:])
            nearest = nearest if doubtful else self.nearest(guess, data)
        if nearest is not None:
            distance, guess = nearest
            if distance > _OUTSIDE:
                return Result(Outcome.INFEASIBLE)
            if (found := first(self._backups, np.append(self._moves, guess), data, FIXED)) is not None:
                return Result(Outcome.SOLVED, found[moves:])
        if (found := self._ipopt(guess, data, FIXED)) is not None:
            return Result(Outcome.SOLVED, found)
        # IPOPT says this only after converging on the least violation. It must not overrule a plan that was found.
        if self._ipopt.status == NO_PLAN and (nearest is None or nearest[0] > _UNMOVED):
            return Result(Outcome.INFEASIBLE)
        return _failure(self._ipopt)

    def _moved(self, variables: Array, settings: Settings) -> float:
        n, moves = self._problem.system.nz, variables[: len(self._moves)].tolist()  # Lists this short beat NumPy.
        return settings[1] * max(abs(float(up - down)) for up, down in zip(moves[:n], moves[n:], strict=True))


def _failure(ipopt: General) -> Result:
    return Result(Outcome.FAILED, reason=f"Fatrop did not converge, and IPOPT ended with {ipopt.status}")


class FeasibilityHint:
    """Guesses which starts are infeasible, by kernel regression on a few fixed ones. It only orders the solves."""

    def __init__(self, solver: Solver, points: Array, guesses: Array, data: Array) -> None:
        found = [solver.nearest(guess, row) for guess, row in zip(guesses, data, strict=True)]
        outside = np.array([1.0 if result is not None and result[0] > _OUTSIDE else -1.0 for result in found])
        self._points = points
        self._weights = np.linalg.solve(self._kernel(points) + 0.02 * np.eye(len(points)), outside)

    def _kernel(self, points: Array) -> Array:
        return 1 / (1 + np.mean((points[:, None] - self._points) ** 2, axis=2))

    def doubts(self, points: Array) -> Any:
        """Whether to settle feasibility first at each scaled `(z, p)`. A needless doubt costs the least."""
        return np.sum(self._kernel(points) * self._weights, axis=1) > -0.3
