"""An MPC written with CasADi's Opti as a teacher."""

from collections.abc import Mapping
from typing import Any

import casadi as ca
import numpy as np

from gpcontrol.errors import Error
from gpcontrol.interop._nlp import NlpLaw, NlpTeacher, problem_function, setup_function
from gpcontrol.mpc import Teacher
from gpcontrol.plant import Plant


def from_opti(
    opti: ca.Opti,
    plant: Plant,
    *,
    state: ca.MX,
    input: ca.MX,
    parameters: ca.MX | None = None,
    previous: ca.MX | None = None,
    solver_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> Teacher:
    """The law of an `Opti` problem, which is left as it is.

    Args:
        state, parameters, previous: The `opti.parameter`s that hold the current state, the plant's parameters and the
            previous input. Any other keeps the value that `set_value` gave it.
        input: The expression for the input to apply, such as `U[:, 0]`.
        solver_options: Options for `casadi.nlpsol` with IPOPT.
        options: As for `Teacher`: `tolerance`, `equilibrium`, `settle`, `cost`, `disturbance` and `start`.
    """
    if not isinstance(opti, ca.Opti):
        raise Error(f"from_opti takes a casadi.Opti, not {opti!r}.")
    if not isinstance(plant, Plant):
        raise Error(f"plant must be a gpcontrol.Plant, not {plant!r}.")
    if previous is None and np.isfinite(plant.rate_limits).any():
        raise Error("The plant has rate limits, so the problem must know the previous input. Name it with previous=.")
    roles = {"state": (state, plant.states), "parameters": (parameters, plant.parameters)}
    if previous is not None:
        roles["previous"] = (previous, plant.inputs)
    known = ca.symvar(opti.p)
    for role, (symbol, box) in roles.items():
        if symbol is None and not len(box):
            continue
        if (
            not isinstance(symbol, ca.MX)
            or symbol.numel() != len(box)
            or not any(ca.is_equal(symbol, p) for p in known)
        ):
            raise Error(f"{role}= must be one opti.parameter that the problem uses, holding {list(box.names)}.")
    if not isinstance(input, ca.MX) or input.numel() != len(plant.inputs):
        raise Error(f"input= must be an expression with one entry for each of {list(plant.inputs.names)}.")

    given = [symbol for symbol, _ in roles.values() if symbol is not None]
    argument = ca.MX.sym("argument", sum(symbol.numel() for symbol in given))
    parts = ca.vertsplit(argument, np.cumsum([0, *(symbol.numel() for symbol in given)]).tolist())
    p = ca.vertcat(*(_value(opti, symbol, given, parts) for symbol in known))
    low, high = ca.Function("bounds", [opti.p], [opti.lbg, opti.ubg])(p)
    guess = np.atleast_1d(opti.value(opti.x, opti.initial()))
    # Opti starts every variable at zero unless told otherwise, which is where many models are singular.
    guesses = np.column_stack([guess, guess + 0.1 * (1 + np.abs(guess))])
    free = np.full(opti.nx, np.inf)
    law = NlpLaw(
        problem_function(opti.x, opti.p, opti.f, opti.g),
        setup_function(argument, p=p, lbx=-free, ubx=free, lbg=low, ubg=high, guesses=guesses),
        _first_input(opti, input),
        solver_options or {},
    )
    return NlpTeacher(law, plant, previous=previous is not None, **options)


def _value(opti: ca.Opti, symbol: ca.MX, given: list[ca.MX], parts: list[ca.MX]) -> Any:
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
