"""Deciding each start: solved, infeasible or failed. A quick solver does the work, and Fatrop and IPOPT back it up."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.mpc._interior import InteriorPoint
from gpcontrol.mpc._interrupts import interruptible
from gpcontrol.mpc._law import Outcome
from gpcontrol.mpc._pieces import Pieces
from gpcontrol.mpc._problem import SLACK, ControlProblem
from gpcontrol.mpc._program import Program
from gpcontrol.mpc._stage_code import HUGE

# Nothing is printed, and the cost and constraints are evaluated afresh at the point that the solver returns.
QUIET = {"print_time": False, "show_eval_warnings": False, "calc_f": True, "calc_g": True, "calc_lam_p": False}
QUIET_IPOPT = QUIET | {"ipopt.print_level": 0, "ipopt.sb": "yes"}

# Fatrop as the quick solver, for a model that is too large to compile. A steep barrier makes it take rounding for
# negative curvature, and stall. So it begins with a low barrier, whose last step down is then small, and a stall near
# the optimum soon ends it.
_QUICK = {"mu_init": 1e-3, "tolerance": 3e-8, "acceptable_iter": 3, "max_iter": 60}
_THOROUGH = {"tolerance": 1e-8, "max_iter": 150}
# Fatrop's status when it is stalled within 1e-6 of the conditions for an optimum.
_ACCEPTABLE = 2

Settings = tuple[float, ...]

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
_NO_PLAN = "Infeasible_Problem_Detected"
# The prices at which `Pieces` are solved in turn. A low one lets the plan cross kinks, and a high one makes it exact.
_PRICES = (1e1, 1e2, 1e4, 1e6)


class Result(NamedTuple):
    """`variables` are those of the plain program if it was solved, and `reason` explains a failure."""

    outcome: Outcome
    variables: Array | None = None
    reason: str = ""


class _Attempt:
    """Fatrop with the options `fatrop`, or else IPOPT, on one program. No result depends on an earlier call.

    Most attempts are never made, so `program` is a function, and the solver is built at the first call.
    """

    def __init__(self, program: Callable[[], Program], fatrop: dict[str, float] | None = None) -> None:
        self._program, self._fatrop, self.status, self.detours = program, fatrop, "", 0

    @functools.cached_property
    def _solver(self) -> ca.Function:
        program = self._program()
        if self._fatrop is None:
            return ca.nlpsol("mpc", "ipopt", program.problem(), QUIET_IPOPT | {"expand": True, "ipopt.max_iter": 1000})
        options = {"cache": program.derivatives, "fatrop": {"print_level": 0} | self._fatrop}
        return ca.nlpsol("mpc", "fatrop", program.problem(), QUIET | program.structure() | options)

    @functools.cached_property
    def _buffer(self) -> tuple[Any, Callable[[], None], dict[str, Array]]:
        """CasADi's buffer, its call, and the arrays that it reads and writes. Binding them anew would cost 5%."""
        solver, (buffer, solve) = self._solver, self._solver.buffer()
        given = self._program().bounds | {name: np.empty(solver.numel_in(name)) for name in ("x0", "p")}
        results = {name: np.empty(solver.numel_out(name)) for name in ("x", "f", "g")}
        for name, array in given.items():
            buffer.set_arg(solver.index_in(name), array.data)
        for name, array in results.items():
            buffer.set_res(solver.index_out(name), array.data)
        return buffer, solve, given | results

    def __call__(self, guess: Array, data: Array, settings: Settings) -> Array | None:
        """The solution, or None unless the solver converged and the constraints hold."""
        buffer, solve, held = self._buffer
        held["x0"][:], held["p"][: len(data)], held["p"][len(data) :] = guess, data, settings
        try:
            with interruptible():
                solve()
        except RuntimeError as error:
            self.status = str(error).splitlines()[-1]
            return None
        statistics = buffer.stats()
        self.status = statistics["return_status"]
        if not statistics["success"] and statistics.get("fatrop", {}).get("return_flag") != _ACCEPTABLE:
            return None
        if abs(held["f"][0]) < HUGE / 2 and self._program().keeps_bounds(held["x"], held["g"], SLACK):
            return held["x"].copy()
        self.status = "a solution that breaks its constraints"
        return None

    def in_pieces(self, guess: Array, data: Array, settings: Settings) -> Array | None:
        """The same for a solution that may lie on kinks of the model. It is None at once if there are none."""
        if self._pieces is None:
            return None
        pieces, attempt = self._pieces
        self.detours += 1
        guess = pieces.extended(guess)
        for price in _PRICES:
            if (found := attempt(guess, data, (*settings, price))) is not None:
                guess, variables = found, pieces.original(found)
                _, rows = self._solver.oracle()(variables, np.append(data, settings))
                if self._program().keeps_bounds(variables, rows.full().ravel(), SLACK):
                    return variables
            elif attempt.status == _NO_PLAN:
                break
        return None

    @functools.cached_property
    def _pieces(self) -> "tuple[Pieces, _Attempt] | None":
        pieces = Pieces(self._program())
        return (pieces, _Attempt(lambda: pieces.program)) if pieces.exist else None


class _Quick:
    """The solver that most starts need, on one program. It is built at the first call."""

    def __init__(self, program: Callable[[], Program]) -> None:
        self._program = program

    @functools.cached_property
    def _solver(self) -> InteriorPoint | _Attempt:
        _, library = self._program().code
        return _Attempt(self._program, _QUICK) if library is None else InteriorPoint(self._program())

    def __call__(self, guess: Array, data: Array, settings: Settings) -> Array | None:
        return self._solver(guess, data, settings)


def _first(attempts: Sequence[Any], *arguments: Any) -> Array | None:
    """The solution of the first attempt that finds one."""
    return next((found for attempt in attempts if (found := attempt(*arguments)) is not None), None)


class Solver:
    """Solves one problem, for one thread."""

    def __init__(self, problem: ControlProblem) -> None:
        self._problem, self._moves = problem, np.zeros(2 * problem.system.nz)
        elastic, with_norms = functools.cache(problem.elastic), functools.cache(lambda: problem.plain(norm=True))
        self._quick, self._quick_norm = _Quick(elastic), _Quick(with_norms)
        self._fatrop, self._fatrop_norm = _Attempt(elastic, _THOROUGH), _Attempt(with_norms, _THOROUGH)
        self._ipopt_elastic, self._ipopt_norm = _Attempt(elastic), _Attempt(with_norms)
        self._ipopt = _Attempt(functools.cache(lambda: problem.plain(norm=False)))

    @property
    def detours(self) -> int:
        """How many solves so far had to be made in pieces, which is slow."""
        return self._fatrop.detours

    def solve(self, guess: Array, data: Array, *, doubtful: bool) -> Result:
        """What a local solve from `guess` finds. For a `doubtful` start it is quicker to settle feasibility first."""
        result = self._smooth(guess, data, doubtful)
        if (variables := result.variables) is None or not self._problem.cost.root:
            return result
        # The constraints are the same, so the start of that plan is feasible whatever happens now.
        n = self._problem.system.nz
        guess, data = self._problem.with_norms(variables, data), np.append(variables[:n], data[n:])
        attempts = [self._quick_norm, self._fatrop_norm, self._fatrop_norm.in_pieces, self._ipopt_norm]
        variables = _first(attempts, guess, data, FIXED)
        return _failure(self._ipopt_norm) if variables is None else Result(Outcome.SOLVED, variables)

    def nearest(self, guess: Array, data: Array) -> tuple[float, Array] | None:
        """How far the start must move to be feasible, and a plan from there. None if no solver converged."""
        guess = np.concatenate([self._moves, guess])
        if (found := self._quick(guess, data, _NEAREST)) is not None:
            distance = self._moved(found, _NEAREST)
            if not _IN_PLACE < distance < _FAR_OUTSIDE:
                return distance, found[len(self._moves) :]
        for attempt, settings in (
            (self._fatrop, _NEAREST),
            (self._fatrop, _NEAREST_GENTLY),
            (self._fatrop.in_pieces, _NEAREST_GENTLY),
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
        moves, thorough = len(self._moves), [self._fatrop, self._fatrop.in_pieces]
        nearest = self.nearest(guess, data) if doubtful else None
        if nearest is None or nearest[0] <= _OUTSIDE:
            found = _first([self._quick, *thorough], np.concatenate([self._moves, guess]), data, _ELASTIC)
            if found is not None and self._moved(found, _ELASTIC) <= _IN_PLACE:
                return Result(Outcome.SOLVED, found[moves:])
            nearest = nearest if doubtful else self.nearest(guess, data)
        if nearest is not None:
            distance, guess = nearest
            if distance > _OUTSIDE:
                return Result(Outcome.INFEASIBLE)
            if (found := _first(thorough, np.append(self._moves, guess), data, FIXED)) is not None:
                return Result(Outcome.SOLVED, found[moves:])
        if (found := self._ipopt(guess, data, FIXED)) is not None:
            return Result(Outcome.SOLVED, found)
        # IPOPT says this only after converging on the least violation. It must not overrule a plan that was found.
        if self._ipopt.status == _NO_PLAN and (nearest is None or nearest[0] > _UNMOVED):
            return Result(Outcome.INFEASIBLE)
        return _failure(self._ipopt)

    def _moved(self, variables: Array, settings: Settings) -> float:
        n, moves = self._problem.system.nz, variables[: len(self._moves)].tolist()  # Lists this short beat NumPy.
        return settings[1] * max(abs(float(up - down)) for up, down in zip(moves[:n], moves[n:], strict=True))


def _failure(ipopt: _Attempt) -> Result:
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
