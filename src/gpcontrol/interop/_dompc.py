"""A do-mpc `MPC` as a teacher.

Its `make_step` returns an input after a failed solve and remembers earlier calls, so this takes the nonlinear program
out of the object and solves that.
"""

from collections.abc import Mapping
from typing import Any

import casadi as ca
import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.interop._nlp import NlpLaw, NlpTeacher, problem_function, setup_function
from gpcontrol.mpc import Teacher
from gpcontrol.plant import Plant, Signals, Signature

# The steps ahead at which a time-varying parameter is read, to see whether it does vary.
_LATER = (1, 10, 100, 1000)


def from_do_mpc(
    mpc: Any,
    *,
    limits: Mapping[str, Any] | None = None,
    parameters: Mapping[str, Any] | None = None,
    plant: Plant | None = None,
    **options: Any,
) -> Teacher:
    """The law of a do-mpc `MPC` that has been set up. The object is left as it is.

    Args:
        limits: `{name: (low, high)}` for states and inputs that have no bounds. Entry 0 of a vector `x` is "x[0]".
        parameters: `{name: (low, high)}` for the `_tvp` and `_p` that become run-time parameters.
        plant: The plant to certify on, in place of one made from the model, `limits` and `parameters`.
        options: As for `Teacher`: `tolerance`, `equilibrium`, `settle`, `cost`, `disturbance` and `start`.
    """
    if not hasattr(mpc, "lterm_fun") or not mpc.flags.get("setup"):
        raise Error(f"from_do_mpc takes a do_mpc.controller.MPC on which setup() has been called, not {mpc!r}.")
    if mpc.flags.get("MINLP"):
        raise Error("This MPC has integer inputs, so its law jumps and cannot be distilled.")
    model = mpc.model
    if plant is not None and (limits is not None or parameters is not None):
        raise Error("A plant brings its own limits and parameters. Give either plant=, or limits= and parameters=.")
    if plant is not None and not isinstance(plant, Plant):
        raise Error(f"plant must be a gpcontrol.Plant, not {plant!r}.")
    box = Signals.parse("parameters", parameters or {}) if plant is None else plant.parameters
    constants = _Constants(mpc, box)
    plant = plant or _plant(mpc, limits or {}, constants)
    if (len(plant.states), len(plant.inputs)) != (model.n_x, model.n_u):
        raise Error(
            f"plant must have the model's states {_names(model.x)} and inputs {_names(model.u)}, in that order."
        )

    nlp = mpc.nlp
    problem = problem_function(nlp["x"], nlp["p"], nlp["f"], nlp["g"])
    before = mpc.opt_p.f["_u_prev"]
    moves = any(np.asarray(problem.which_depends("p", ["f", "g"], 1, False))[before])
    if np.isfinite(plant.rate_limits).any() and not moves:
        raise Error("The plant has rate limits, but this MPC does not look at the previous input.")
    signature = Signature(plant.dt, plant.states, plant.parameters, plant.inputs, moves)
    x, p = ca.MX.sym("x", problem.numel_in(0)), ca.MX.sym("p", problem.numel_in(1))
    first_input = ca.Function("first_input", [x, p], [x[mpc.opt_x.f["_u", 0, 0]] * mpc._u_scaling.cat])
    law = NlpLaw(problem, _setup(mpc, signature, constants), first_input, mpc.settings.nlpsol_opts)
    return NlpTeacher(law, plant, previous=moves, **options)


def _names(structure: Any) -> list[str]:
    """A name for each entry of a model's variables of one kind."""
    sizes = {name: structure[name].numel() for name in structure.keys()}  # noqa: SIM118 (it is not a dict)
    return [name if size == 1 else f"{name}[{i}]" for name, size in sizes.items() for i in range(size)]


class _Constants:
    """The model's `_tvp` and `_p`: each is a run-time parameter in `box`, or keeps the value that the MPC gives it."""

    def __init__(self, mpc: Any, box: Signals) -> None:
        self.box, self._names = box, (_names(mpc.model.tvp), _names(mpc.model.p))
        for name in box.names:
            if name not in self._names[0] + self._names[1]:
                raise Error(f"{name!r} is not among the model's _tvp and _p: {self._names[0] + self._names[1]}.")

        def values(step: int) -> tuple[Array, Array]:
            """One row for each step of the horizon, and one for each scenario."""
            time = np.array([step * mpc.settings.t_step])
            return (
                mpc.tvp_fun(time).cat.full().reshape(mpc.settings.n_horizon + 1, len(self._names[0])),
                mpc.p_fun(time).cat.full().reshape(mpc.n_combinations, len(self._names[1])),
            )

        self._values = values(0)
        for step in _LATER:
            try:
                later = values(step)
            except IndexError:  # the user's table has run out
                break
            varying = np.any(later[0] != self._values[0][0], axis=0) | np.any(self._values[0] != later[0], axis=0)
            changes = np.append(varying, np.any(later[1] != self._values[1], axis=0))
            for name, changing in zip(self._names[0] + self._names[1], changes, strict=True):
                if changing and name not in box.names:
                    raise Error(
                        f"{name!r} changes with time. Make it an argument: parameters={{{name!r}: (low, high)}}."
                    )
        for name, column in zip(self._names[1], self._values[1].T, strict=True):
            if name in box.names and np.ptp(column) > 0:
                raise Error(f"{name!r} differs between the MPC's scenarios, so it cannot also be a run-time parameter.")

    def tables(self, p: Any) -> list[Any]:
        """The `_tvp` and the `_p` for the run-time parameters `p`, with a column for each step or scenario."""
        tables = [type(p)(values.T) if values.size else type(p)(*values.T.shape) for values in self._values]
        for table, names in zip(tables, self._names, strict=True):
            for name in set(names) & set(self.box.names):
                table[names.index(name), :] = p[self.box.index(name)]
        return tables


def _plant(mpc: Any, limits: Mapping[str, Any], constants: _Constants) -> Plant:
    """The model of the first scenario, with the MPC's bounds and its hard nonlinear constraints."""
    model, settings = mpc.model, mpc.settings
    if model.n_z:
        raise Error("This model has algebraic states. Write it without them as a gpcontrol.Plant, and pass plant=.")
    for name in set(limits) - {*_names(model.x), *_names(model.u)}:
        raise Error(f"limits names {name!r}, which is not one of {_names(model.x) + _names(model.u)}.")
    boxes = {}
    for kind, structure, low, high in (
        ("states", model.x, mpc._x_lb, mpc._x_ub),
        ("inputs", model.u, mpc._u_lb, mpc._u_ub),
    ):
        bounds = zip(_names(structure), low.cat.elements(), high.cat.elements(), strict=True)
        boxes[kind] = {name: limits.get(name, pair) for name, *pair in bounds}
        for name, pair in boxes[kind].items():
            if name not in limits and not np.isfinite(pair).all():
                raise Error(f"{name!r} lacks a bound, so it cannot be sampled. Pass limits={{{name!r}: (low, high)}}.")

    x, u, p = ca.MX.sym("x", model.n_x), ca.MX.sym("u", model.n_u), ca.MX.sym("p", len(constants.box))
    arguments = [x, u, ca.MX(0, 1), *(table[:, 0] for table in constants.tables(p))]
    symbols = [x, u, p] if len(constants.box) else [x, u]
    rhs = model._rhs_fun(*arguments, np.zeros(model.n_w))
    excess = mpc._nl_cons_fun(*arguments, np.zeros(mpc.n_eps)) - mpc._nl_cons_ub.cat
    soft = {row for slack in mpc.slack_vars_list for row in mpc._nl_cons_ub.f[slack["slack_name"]]}
    hard = [row for row, bound in enumerate(mpc._nl_cons_ub.cat.elements()) if np.isfinite(bound) and row not in soft]

    def function(expression: ca.MX) -> ca.Function:
        try:
            return ca.Function("model", symbols, [expression]).expand()
        except RuntimeError as error:
            raise Error(
                "This model calls an interpolant or integrator. Write it as a Plant, and pass plant=."
            ) from error

    described = {
        "dt": settings.t_step,
        "parameters": constants.box.limits,
        "constraints": function(excess[hard, 0]) if hard else None,
        **boxes,
    }
    if model.model_type == "discrete":
        return Plant(function(rhs), **described)
    # The MPC's own discretisation if that is two-stage Radau, and otherwise a finer one.
    same = settings.collocation_type == "radau" and settings.collocation_deg == 2
    substeps = settings.collocation_ni * (1 if same else 4)
    return Plant.from_ode(function(rhs), method="radau", substeps=substeps, **described)


def _setup(mpc: Any, signature: Signature, constants: _Constants) -> ca.Function:
    """The solver's inputs from the argument. The first guess holds the current state, the second the middle one."""
    states, inputs, count = signature.states, signature.inputs, len(signature.parameters)
    argument = ca.MX.sym("argument", len(signature.arguments))
    x, p = argument[: len(states)], argument[len(states) : len(states) + count, 0]
    u = argument[len(states) + count :] if signature.previous else inputs.centre

    def filled(structure: Any, **parts: Any) -> ca.MX:
        """A vector laid out as `structure`, with each part repeated over the entries of its name."""
        vector = ca.MX.zeros(structure.shape[0])
        for name, part in parts.items():
            if places := structure.f[name]:
                vector[places] = ca.repmat(ca.vec(part), len(places) // part.numel(), 1)
        return vector

    varying, uncertain = constants.tables(p)
    guesses = [
        filled(mpc.opt_x, _x=ca.MX(state), _u=ca.MX(held), _z=mpc.z0.cat) / mpc.opt_x_scaling.cat
        for state, held in ((x, u), (states.centre, inputs.centre))
    ]
    return setup_function(
        argument,
        p=filled(mpc.opt_p, _x0=x, _tvp=varying, _p=uncertain, _u_prev=ca.MX(u)),
        lbx=mpc._lb_opt_x.cat,
        ubx=mpc._ub_opt_x.cat,
        lbg=mpc.nlp_cons_lb,
        ubg=mpc.nlp_cons_ub,
        guesses=ca.horzcat(*guesses),
    )
