"""An MPC written with CasADi's Opti as a teacher."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import casadi as ca
import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.interop._nlp import NlpLaw, NlpTeacher, problem_function, setup_function
from gpcontrol.plant import Limits, Plant
from gpcontrol.teachers import Draw, DrawMissions, Goal, Watch, signature_of

_INTEGERS = "This problem has integer variables, so its law jumps and cannot be distilled. Make them real."


def from_opti(
    opti: ca.Opti,
    plant: Plant,
    *,
    state: ca.MX,
    input: ca.MX,
    parameters: ca.MX | None = None,
    previous: ca.MX | None = None,
    solver_options: Mapping[str, Any] | None = None,
    preview: Sequence[str] | None = None,
    tolerance: Any = None,
    equilibrium: Any = None,
    settle: Any = None,
    cost: Callable[..., Any] | None = None,
    disturbance: Any = None,
    goal: Goal = None,
    start: Limits | Draw | None = None,
    missions: DrawMissions | None = None,
    watch: Watch | None = None,
    cache_key: str | None = None,
) -> NlpTeacher:
    """Make a teacher from an MPC that is written with CasADi's `Opti`.

    Args:
        opti: The problem. It is left as it is, and later changes to it do not reach the teacher.
        plant: The plant to certify on. The problem must keep its limits, and it must state every limit that matters.
        state: The `opti.parameter` that holds the present state. A parameter that no argument here names keeps the
            value that `set_value` gave it.
        input: The expression for the input to apply, such as `U[:, 0]`.
        parameters: The `opti.parameter` that holds the plant's parameters, if it has any.
        previous: The `opti.parameter` that holds the previous input, if the problem reads it.
        solver_options: Options for `casadi.nlpsol` with IPOPT, on top of the IPOPT options that `opti.solver` was
            given.
        preview: The names of the parameters that are known ahead. `parameters` then has a row for each of the plant's
            parameters, and a column for now and for each later step.
        tolerance: As for `Teacher`.
        equilibrium: As for `Teacher`.
        settle: As for `Teacher`.
        cost: As for `Teacher`.
        disturbance: As for `Teacher`.
        goal: As for `Teacher`.
        start: As for `Teacher`.
        missions: As for `Teacher`.
        watch: As for `Teacher`.
        cache_key: As for `Teacher`. It is needed only if the program calls outside code, such as a `Callback`.

    Returns:
        The teacher.

    Raises:
        Error: The problem has a feature that cannot be carried over, such as integer variables or cones.

    Examples:
        >>> import casadi
        >>> opti = casadi.Opti()
        >>> now, u = opti.parameter(), opti.variable()
        >>> opti.minimize((plant.function(now, u, []) - 1) ** 2 + 0.1 * (u - 0.5) ** 2)
        >>> opti.subject_to(opti.bounded(0, u, 2))
        >>> gpc.interop.from_opti(opti, plant, state=now, input=u).solve([1.0]).u.round(3)
        array([0.5])
    """
    if not isinstance(opti, ca.Opti):
        raise Error(f"from_opti takes a casadi.Opti, not {opti!r}.")
    if not isinstance(plant, Plant):
        raise Error(f"plant must be a gpcontrol.Plant, not {plant!r}.")
    if previous is None and np.isfinite(plant.rate_limits).any():
        raise Error("The plant has rate limits, so the problem must know the previous input. Name it with previous=.")
    opti = opti.copy()
    opti.callback()
    _refuse_unsupported(opti)
    ahead = parameters.size2() - 1 if preview is not None and isinstance(parameters, ca.MX) else 1
    signature = signature_of(plant, previous=previous is not None, preview=preview, horizon=ahead)
    if preview is not None and not (
        ahead and isinstance(parameters, ca.MX) and parameters.size1() == len(plant.parameters)
    ):
        raise Error(
            f"With preview=, parameters= must be an opti.parameter({len(plant.parameters)}, horizon + 1), with a row "
            f"for each of {list(plant.parameters.names)} and a column for each step."
        )
    argument = ca.MX.sym("argument", len(signature.arguments))
    blocks = signature.blocks(argument)
    foreseen = ca.vertcat(*(signature.at_step(argument, step) for step in range(signature.ahead + 1)))
    roles = {"state": (state, plant.states, blocks.states), "parameters": (parameters, plant.parameters, foreseen)}
    if previous is not None:
        roles["previous"] = (previous, plant.inputs, blocks.previous)
    known = ca.symvar(opti.p)
    for role, (symbol, box, part) in roles.items():
        if symbol is None and not len(box):
            continue
        if (
            not isinstance(symbol, ca.MX)
            or symbol.numel() != part.numel()
            or not any(ca.is_equal(symbol, p) for p in known)
        ):
            raise Error(f"{role}= must be one opti.parameter that the problem uses, holding {list(box.names)}.")
    if not isinstance(input, ca.MX) or input.numel() != len(plant.inputs):
        raise Error(f"input= must be an expression with one entry for each of {list(plant.inputs.names)}.")

    given, parts = zip(*((symbol, part) for symbol, _, part in roles.values() if symbol is not None), strict=True)
    if len(ca.symvar(ca.veccat(*given))) < len(given):
        raise Error("state=, parameters= and previous= must each be a different opti.parameter.")
    p = ca.vertcat(*(_value(opti, symbol, given, parts) for symbol in known))

    # The solver sees the variables, the cost and the constraints in the user's scales, as Opti's own does.
    scale, offset, rows = opti.x_linear_scale, opti.x_linear_scale_offset, opti.g_linear_scale
    x, q = ca.MX.sym("x", opti.nx), ca.MX.sym("p", opti.np)
    f, g = ca.Function("problem", [opti.x, opti.p], [opti.f, opti.g])(x * scale + offset, q)
    low, high = ca.Function("bounds", [opti.p], [opti.lbg / rows, opti.ubg / rows])(p)
    guess, free = (ca.DM(opti.value(opti.x, opti.initial())) - offset) / scale, np.full(opti.nx, np.inf)
    solver = _solver(opti)
    law = NlpLaw(
        problem_function(x, q, f / opti.f_linear_scale, g / rows),
        setup_function(argument, x0=guess, p=p, lbx=-free, ubx=free, lbg=low, ubg=high),
        ca.Function("plan", [x, q], [_first_input(opti, input)(x * scale + offset, q)]),
        ({} if solver is None else _ipopt_options(solver)) | dict(solver_options or {}),
    )
    teacher = NlpTeacher(
        law,
        plant,
        horizon=ahead,
        preview=preview,
        previous=previous is not None,
        tolerance=tolerance,
        equilibrium=equilibrium,
        settle=settle,
        cost=cost,
        disturbance=disturbance,
        goal=goal,
        start=start,
        missions=missions,
        watch=watch,
        cache_key=cache_key,
    )

    split = ca.Function("split", [argument], list(parts))

    def theirs(argument: Array, guess: ca.DM) -> Array:
        for symbol, value in zip(given, split.call([argument]), strict=True):
            opti.set_value(symbol, ca.reshape(value, symbol.shape))
        opti.set_initial(opti.x, guess * scale + offset)
        return np.ravel(opti.solve().value(ca.vec(input)))

    if solver is not None:
        teacher.compare(theirs, solver)
    return teacher


def _refuse_unsupported(opti: ca.Opti) -> None:
    inner = opti.advanced
    if any(inner.get_meta_con(constraint).type == ca.OPTI_PSD for constraint in inner.constraints()):
        raise Error(
            "This problem has a conic constraint or a matrix inequality, which IPOPT cannot solve. Write a cone with "
            "sumsqr in a plain Opti(), and a limit on each entry of a matrix with casadi.vec."
        )
    if any(inner.get_meta(variable).domain == ca.OPTI_DOMAIN_INTEGER for variable in ca.symvar(opti.x)):
        raise Error(_INTEGERS)


def _solver(opti: ca.Opti) -> ca.Function | None:
    """The solver that `opti.solver` chose, if it was called."""
    try:
        return opti.to_function("own", [], [opti.x]).find_function("solver")
    except RuntimeError as error:
        if "You must call 'solver'" in str(error):
            return None
        raise Error(f"Opti cannot build the solver that opti.solver chose: {error}") from error


def _ipopt_options(solver: ca.Function) -> dict[str, Any]:
    """The options of a solver that is IPOPT, and none for another. One that is told of integers is refused.

    CasADi shows options only in a solver's serialised form, which has two letters for each byte and, for debugging,
    a name before each field. IPOPT's are put in the place of an empty dict's entries, for CasADi to read back.
    """

    def letters(text: bytes) -> str:
        return "".join(chr(ord("a") + half) for byte in text for half in (byte % 16, byte // 16))

    stored = solver.serialize({"debug": True})
    no, yes = letters(b"b\0"), letters(b"b\1")
    if re.search(f"{letters(b'::discreteVJ')}.{{16}}({no})*{yes}", stored):
        raise Error(_INTEGERS)
    if solver.class_name() != "IpoptInterface":
        return {}
    empty = ca.StringSerializer({"debug": True})
    empty.pack({})
    head = "".join(empty.encode().partition(letters(b"GenericType::d"))[:2])
    options = ca.StringDeserializer(head + stored.rpartition(letters(b"IpoptInterface::opts"))[2]).unpack()
    return {f"ipopt.{name}": value for name, value in options.items()}


def _value(opti: ca.Opti, symbol: ca.MX, given: Sequence[ca.MX], parts: Sequence[ca.MX]) -> Any:
    """One parameter as a column: its part of the argument, or the value that it was set to."""
    for candidate, part in zip(given, parts, strict=True):
        if ca.is_equal(candidate, symbol):
            return part
    try:
        return ca.vec(ca.DM(opti.value(ca.vec(symbol))))
    except RuntimeError as error:
        raise Error(
            f"A parameter of shape {symbol.shape} has no value. Give it one with opti.set_value, or pass it as "
            "parameters= or previous=."
        ) from error


def _first_input(opti: ca.Opti, expression: ca.MX) -> ca.Function:
    try:
        return ca.Function("first_input", [opti.x, opti.p], [ca.vec(expression)])
    except RuntimeError as error:
        raise Error("input= must be made of the variables and parameters that this problem uses.") from error
