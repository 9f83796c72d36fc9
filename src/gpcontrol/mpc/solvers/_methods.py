"""The methods that solve one program. Each takes a guess, the data and the settings, and gives a solution or None.

No result depends on an earlier call. Most methods are never needed, so each takes a function that gives its program,
and builds its solver at the first call.
"""

import enum
import functools
from collections.abc import Callable
from typing import Any

import casadi as ca
import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.mpc.solvers._interior import InteriorPoint, is_compiled
from gpcontrol.mpc.solvers._pieces import Pieces
from gpcontrol.mpc.solvers._program import Program
from gpcontrol.mpc.solvers._stage_code import HUGE
from gpcontrol.teachers import interruptible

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

NO_PLAN = "Infeasible_Problem_Detected"
# The prices at which `Pieces` are solved in turn. A low one lets the plan cross kinks, and a high one makes it exact.
_PRICES = (1e1, 1e2, 1e4, 1e6)

Settings = tuple[float, ...]
Attempt = Callable[[Array, Array, Settings], Array | None]


class Method(enum.IntEnum):
    """From the quickest to the most patient. Those "in pieces" are for a solution on a kink of the model."""

    QUICK = enum.auto()
    QUICK_IN_PIECES = enum.auto()
    FATROP = enum.auto()
    IPOPT_IN_PIECES = enum.auto()
    IPOPT = enum.auto()


class Solvers:
    """Every method for one program, for one thread."""

    def __init__(self, program: Callable[[], Program]) -> None:
        program = functools.cache(program)
        self._pieces, self._ipopt = InPieces(program), General(program)
        self._attempts: dict[Method, Attempt] = {
            Method.QUICK: Quick(program),
            Method.QUICK_IN_PIECES: self._pieces.quickly,
            Method.FATROP: General(program, _THOROUGH),
            Method.IPOPT_IN_PIECES: self._pieces.thoroughly,
            Method.IPOPT: self._ipopt,
        }

    def __call__(self, method: Method, guess: Array, data: Array, settings: Settings) -> Array | None:
        """The variables of a solution, or None if the method finds none. `data` is as `Program.parameters` takes it."""
        return self._attempts[method](guess, data, settings)

    @property
    def status(self) -> str:
        """How IPOPT's last solve ended."""
        return self._ipopt.status

    @property
    def detours(self) -> int:
        """How many solves so far IPOPT had to make in pieces, which is slow."""
        return self._pieces.detours


class General:
    """Fatrop with the options `fatrop`, or else IPOPT, on one program. `status` says how the last call ended."""

    def __init__(self, program: Callable[[], Program], fatrop: dict[str, float] | None = None) -> None:
        self._program, self._fatrop, self.status = program, fatrop, ""

    @functools.cached_property
    def _solver(self) -> ca.Function:
        program = self._program()
        if self._fatrop is None:
            options = _for_large(program) if program.is_large else {"expand": True, "ipopt.max_iter": 1000}
            return ca.nlpsol("mpc", "ipopt", program.problem(), QUIET_IPOPT | options)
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
        held["x0"][:] = guess
        self._program().parameters(data, settings, held["p"])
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
        if abs(held["f"][0]) < HUGE / 2 and self._program().keeps_bounds(held["x"], held["g"]):
            return held["x"].copy()
        self.status = "a solution that breaks its constraints"
        return None


def _for_large(program: Program) -> dict[str, Any]:
    """IPOPT's options for a large program: the compiled derivatives, in the form that IPOPT takes."""
    own = program.derivatives
    x, p, *others = signals = own["nlp_hess_l"].mx_in()
    gradient = ca.Function("nlp_grad_f", [x, p], [own["nlp_f"](x, p), own["nlp_grad_f"](x, p)])
    hessian = ca.Function("nlp_hess_l", signals, [ca.triu(own["nlp_hess_l"](x, p, *others)[1])])
    return {"cache": own | {"nlp_grad_f": gradient, "nlp_hess_l": hessian}, "ipopt.max_iter": 200}


class Quick:
    """The solver that most starts need. On a large program it tries the Gauss-Newton method, and then Newton's."""

    def __init__(self, program: Callable[[], Program]) -> None:
        self._program = program

    @functools.cached_property
    def _solvers(self) -> list[Attempt]:
        if not is_compiled(program := self._program()):
            return [General(self._program, _QUICK)]
        return [InteriorPoint(program), *([InteriorPoint(program, exact=True)] if program.is_large else [])]

    def __call__(self, guess: Array, data: Array, settings: Settings) -> Array | None:
        for solver in self._solvers:
            if (found := solver(guess, data, settings)) is not None:
                return found
        return None


class InPieces:
    """For a solution that may lie on kinks of the model. It finds nothing at once if there are none.

    `detours` counts the thorough solves, which are slow.
    """

    def __init__(self, program: Callable[[], Program]) -> None:
        self._program, self._pieces, self.detours = program, functools.cache(lambda: Pieces(program())), 0
        self._quick, self._ipopt = Quick(lambda: self._pieces().program), General(lambda: self._pieces().program)

    def quickly(self, guess: Array, data: Array, settings: Settings) -> Array | None:
        return self._solve(self._quick, guess, data, settings)

    def thoroughly(self, guess: Array, data: Array, settings: Settings) -> Array | None:
        self.detours += self._pieces().exist
        return self._solve(self._ipopt, guess, data, settings)

    def _solve(self, attempt: Attempt, guess: Array, data: Array, settings: Settings) -> Array | None:
        program, pieces = self._program(), self._pieces()
        if not pieces.exist:
            return None
        guess = pieces.extended(guess)
        for price in _PRICES:
            if (found := attempt(guess, data, (*settings, price))) is not None:
                guess, variables = found, pieces.original(found)
                rows = program.derivatives["nlp_g"](variables, program.parameters(data, settings))
                if program.keeps_bounds(variables, rows.full().ravel()):
                    return variables
            elif attempt is self._ipopt and self._ipopt.status == NO_PLAN:
                break
        return None
