"""Somebody else's nonlinear program as a teacher.

The user's solver object prints, may remember earlier calls and is seldom the fastest form of its problem. So the
program is solved afresh with IPOPT, and the user's solver serves to check that nothing was lost on the way.
"""

import contextlib
import functools
import io
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from gpcontrol import storage
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.mpc import QUIET_IPOPT, Plan
from gpcontrol.teachers import Objective, Outcome, Teacher, interruptible

# How far a solution may be past a bound, relative to one plus the bound's size. It is IPOPT's own default.
_SLACK = 1e-4
# Where further guesses put all variables between their bounds. Each makes a wrong "infeasible" rarer, and a right one
# slower. One more guess mixes both ends at random, for inputs that must oppose each other.
_SHARES = (0.85, 0.15)
# The arguments at which a new teacher is compared with the user's solver. Each costs two solves.
_COMPARISONS = 6
# The kinds of CasADi function whose serialised form says all that they compute, unlike a callback or a library.
_SELF_CONTAINED = {"SXFunction", "MXFunction", "Map", "LinearInterpolant", "BSplineInterpolant", "RungeKutta"}


class NlpLaw:
    """Solves with IPOPT, always from guesses that depend on the argument alone.

    Args:
        problem: From `(x, p)` to `(f, g)`.
        setup: From the argument to `x0`, `p`, `lbx`, `ubx`, `lbg` and `ubg`.
        plan: From `(x, p)` to the planned inputs and, if they are known, the states, with a column for each step.
        options: The user's options for `casadi.nlpsol`.
    """

    def __init__(self, problem: ca.Function, setup: ca.Function, plan: ca.Function, options: Mapping[str, Any]) -> None:
        self.problem, self.setup, self.plan = problem, setup, plan
        self.options = dict(options)
        self.options |= {f"ipopt.{name}": value for name, value in self.options.pop("ipopt", {}).items()}
        self.options.pop("ipopt.output_file", None)  # Every worker would overwrite the user's log.
        self._threads = threading.local()
        _ = self.solver  # Bad options are refused at once.

    def __reduce__(self) -> tuple[Any, ...]:
        return NlpLaw, (self.problem, self.setup, self.plan, self.options)

    @property
    def solver(self) -> ca.Function:
        if not hasattr(self._threads, "solver"):
            options = self.options | QUIET_IPOPT | {"error_on_fail": False}
            try:
                self._threads.solver = ca.nlpsol("teacher", "ipopt", self.problem, options)
            except RuntimeError as error:
                raise Error(f"IPOPT does not accept this problem with the options {self.options}: {error}") from error
        return self._threads.solver

    @property
    def latest(self) -> tuple[ca.DM, ca.DM]:
        """The `x` and `p` of this thread's last solution."""
        latest: tuple[ca.DM, ca.DM] = self._threads.latest
        return latest

    def __call__(self, argument: Array) -> Array | None:
        """The plan (steps, n_inputs), or None if IPOPT finds the problem infeasible. Failures raise."""
        data, statuses = self.setup(argument=argument), []
        for guess in self._guesses(data):
            with interruptible():
                result = self.solver(**(data | {"x0": guess}))
            statistics = self.solver.stats()
            if statistics["success"] and all(_within(result[v], data[f"lb{v}"], data[f"ub{v}"]) for v in "xg"):
                self._threads.latest = result["x"], data["p"]
                return np.asarray(self.plan.call(self.latest)[0]).T
            statuses.append(
                "a plan that breaks its constraints" if statistics["success"] else statistics["return_status"]
            )
            if statuses[-1] == "Infeasible_Problem_Detected" and self._linear:
                break
        if "Infeasible_Problem_Detected" in statuses:
            return None
        raise RuntimeError(f"IPOPT ended with {statuses[0]}")

    def _guesses(self, data: dict[str, ca.DM]) -> Iterator[Any]:
        """The user's guess, and then others across each variable's bounds, or around that guess if it lacks one."""
        yield data["x0"]
        guess, (low, high) = data["x0"].full().ravel(), self._bounds(data)
        reach = 1 + np.abs(guess)
        bounded = np.isfinite(low) & np.isfinite(high)
        low, high = np.where(bounded, low, guess - reach), np.where(bounded, high, guess + reach)
        for share in (*_SHARES, np.random.default_rng(0).choice([0.02, 0.98], len(guess))):
            yield low + share * (high - low)

    def _bounds(self, data: dict[str, ca.DM]) -> tuple[Array, Array]:
        """The bounds of the variables, with those that are written as constraints, as all of Opti's are."""
        x0, low, high = (data[name].full().ravel() for name in ("x0", "lbx", "ubx"))
        g, jacobian = self.solver.get_function("nlp_jac_g")(x0, data["p"])
        (rows, columns), slopes = np.array(jacobian.sparsity().get_triplet(), int), np.array(jacobian.nonzeros())
        alone = (np.bincount(rows)[rows] == 1) & (slopes != 0)
        rows, columns = rows[alone], columns[alone]
        ends = x0[columns] + ca.horzcat(data["lbg"] - g, data["ubg"] - g).full()[rows].T / slopes[alone]
        np.fmax.at(low, columns, ends.min(axis=0))
        np.fmin.at(high, columns, ends.max(axis=0))
        return low, high

    @functools.cached_property
    def _linear(self) -> bool:
        """Whether the constraints are linear, so that one solve settles feasibility."""
        if not self.problem.is_a("SXFunction"):
            return False
        x, p = self.problem.sx_in()
        g = self.problem(x, p)[1]
        constraints = ca.Function("constraints", [x, p], [g])
        # Comparisons and rounding have no slope, so a test of derivatives alone would pass them.
        arithmetic = {ca.OP_INPUT, ca.OP_OUTPUT, ca.OP_CONST, ca.OP_ADD, ca.OP_SUB, ca.OP_MUL, ca.OP_DIV, ca.OP_NEG}
        used = set(map(constraints.instruction_id, range(constraints.n_instructions())))
        return used <= arithmetic and ca.is_linear(g, x)


def _within(values: ca.DM, low: ca.DM, high: ca.DM) -> bool:
    found = values.full()
    slack = _SLACK * (1 + np.abs(found))
    return bool(np.all((found >= low.full() - slack) & (found <= high.full() + slack)))


def problem_function(x: Any, p: Any, f: Any, g: Any) -> ca.Function:
    """The `problem` of an `NlpLaw`, in scalar operations where possible, since they run several times faster."""
    problem = ca.Function("problem", [x, p], [f, g], ["x", "p"], ["f", "g"])
    try:
        return problem.expand()
    except RuntimeError:  # it calls a function that has no scalar form
        return problem


def setup_function(argument: Any, **outputs: Any) -> ca.Function:
    """The `setup` of an `NlpLaw`, from expressions in `argument`."""
    values = [ca.densify(ca.MX(value)) for value in outputs.values()]
    return ca.Function("setup", [argument], values, ["argument"], list(outputs))


class NlpTeacher(Teacher):
    """The `Teacher` that `from_do_mpc` and `from_opti` return. Its stored answers are reused for the same program.

    Attributes:
        own_objective: The program's cost by steps, if the adapter could recover it.
    """

    law: NlpLaw
    own_objective: Objective | None = None

    @functools.cached_property
    def horizon(self) -> int:
        return int(self.law.plan.size2_out(0))

    @functools.cached_property
    def objective(self) -> Objective | None:
        return self.own_objective if self._cost is None else super().objective

    def solve(self, argument: ArrayLike | Mapping[str, ArrayLike]) -> Plan:
        """Plan from one argument.

        Args:
            argument: As for `MPC.solve`.

        Returns:
            The plan. That of do-mpc is its first scenario's, and that of an `Opti` problem has only its first step.
        """
        labels = self.label((vector := self.checked_argument(argument))[None])
        if labels.outcomes[0] != Outcome.SOLVED:
            return Plan(Outcome(labels.outcomes[0]).name.lower(), reason=labels.reason)
        inputs, *states = (part.full().T for part in self.law.plan.call(self.law.latest))
        inputs[0], (x, p, *_) = labels.inputs[0], self.signature.blocks(vector)
        return Plan("solved", states[0] if states else np.array([x, self.plant.step(x, inputs[0], p)]), inputs)

    def compare(self, theirs: Callable[[Array, ca.DM], Array | None], solver: ca.Function) -> None:
        """Refuse unless the user's `solver` agrees. `theirs(argument, guess)` gives its input, or None if it fails."""
        inputs, arguments = self.plant.inputs, self.signature.arguments
        allowed = 0.01 * inputs.radius if self.tolerance is None else self.tolerance / 2

        def ask(argument: Array, guess: ca.DM) -> Array | None:
            with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(RuntimeError), interruptible():
                return theirs(argument, guess)
            return None

        for argument in self.draw(np.random.default_rng(0), _COMPARISONS):
            if (expected := ask(argument, self.law.setup(argument=argument)["x0"])) is None:
                continue
            try:
                found = None if (plan := self.law(argument)) is None else plan[0]
            except RuntimeError:  # A failure is counted as one, so it misleads nobody.
                continue
            if found is not None and np.all(np.abs(found - expected) <= allowed):
                continue
            # Rounding alone can lead two long runs of IPOPT to different minima. Then each keeps the other's.
            if found is not None and solver.class_name() == "IpoptInterface":
                again = ask(argument, self.law.latest[0])
                if again is not None and np.all(np.abs(found - again) <= allowed):
                    continue
            raise Error(
                f"At {arguments.describe(argument)} your solver gives {inputs.describe(expected)}, but IPOPT on the "
                f"same problem gives {'no plan' if found is None else inputs.describe(found)}. Solve it with IPOPT "
                "too, or distil your solver as it is, with gpcontrol.Teacher(function, plant)."
            )

    @functools.cached_property
    def fingerprint(self) -> str | None:
        law = self.law
        functions = (law.problem, law.setup, law.plan)
        exact = (
            all(called.class_name() in _SELF_CONTAINED for f in functions for called in f.find_functions())
            and all(isinstance(value, str | int | float) for value in law.options.values())
            and not Path(law.options.get("ipopt.option_file_name", "ipopt.opt")).is_file()
        )
        if not exact and self.cache_key is None:
            return None
        program = [function.serialize() for function in functions], repr(law.options), ca.__version__
        return storage.digest("NlpTeacher", dict(self.statement), program, self.cache_key)
