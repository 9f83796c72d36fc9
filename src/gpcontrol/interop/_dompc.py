"""A do-mpc `MPC` as a teacher.

Its `make_step` returns an input after a failed solve and remembers earlier calls, so this takes the nonlinear program
out of the object and solves that.
"""

import inspect
import numbers
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import casadi as ca
import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.expr import to_graph
from gpcontrol.interop._checks import misplaced, timeless
from gpcontrol.interop._nlp import NlpLaw, NlpTeacher, problem_function, setup_function
from gpcontrol.model import UncertainPlant
from gpcontrol.plant import Limits, Plant, Signals, Signature
from gpcontrol.teachers import Draw, DrawMissions, Goal, Objective, Watch, signature_of


def from_do_mpc(
    mpc: Any,
    *,
    limits: Mapping[str, Any] | None = None,
    parameters: Mapping[str, Any] | None = None,
    plant: Plant | None = None,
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
    """Make a teacher from a controller of do-mpc, which needs the extra `do-mpc`.

    Args:
        mpc: A `do_mpc.controller.MPC` on which `setup()` has been called. It is left as it is, and later changes to it
            do not reach the teacher.
        limits: The limits of the states and inputs that lack a bound, as `{name: (low, high)}`. They become limits of
            the plant, and not of the MPC. Entry 0 of a vector `x` is named `"x[0]"`.
        parameters: What becomes of each `_tvp` and `_p`. `{name: (low, high)}` makes it a parameter that is set at run
            time, and `{name: value}` holds it at that value.
        plant: Your own plant to certify on. By default one is made from the MPC's model, its bounds and hard
            constraints, `limits` and `parameters`.
        preview: The names of the run-time `_tvp` that are known over the horizon. Step `k` of a plan gets their values
            `k` steps ahead, in place of what `tvp_fun` sets. The others stand still over a plan.
        tolerance: As for `Teacher`.
        equilibrium: As for `Teacher`.
        settle: As for `Teacher`.
        cost: As for `Teacher`. By default it is do-mpc's own, if `lterm`, `rterm` and `mterm` are all of that.
        disturbance: As for `Teacher`.
        goal: As for `Teacher`.
        start: As for `Teacher`.
        missions: As for `Teacher`.
        watch: As for `Teacher`.
        cache_key: As for `Teacher`. It is needed only if the program calls outside code, such as a `Callback`.

    Returns:
        The teacher. If the MPC has scenarios, the teacher's `model` spans them, and `distill` certifies on that.

    Raises:
        Error: The MPC has a feature that cannot be carried over, such as integer inputs.
    """
    if not hasattr(mpc, "lterm_fun") or not mpc.flags.get("setup"):
        raise Error(f"from_do_mpc takes a do_mpc.controller.MPC on which setup() has been called, not {mpc!r}.")
    if mpc.flags.get("MINLP") or mpc.S.class_name() == "BonminInterface":
        raise Error("This MPC has integer inputs, so its law jumps and cannot be distilled. Make them real.")
    for method in ("make_step", "solve"):
        if not str(getattr(getattr(mpc, method), "__module__", "")).startswith("do_mpc."):
            raise Error(
                f"This MPC has its own {method}, which is no part of its program. Pass a plain do_mpc.controller.MPC, "
                "or distil your function with gpcontrol.Teacher(function, plant)."
            )
    for name in ("t_step", "n_horizon"):
        if getattr(mpc.settings, name) != mpc.data.meta_data[name]:
            raise Error(f"{name} was changed after setup(), so the MPC's program lacks it. Set it before setup().")
    if not isinstance(parameters, Mapping | None):
        raise Error(f"parameters must map names to (low, high) or to one value, not {parameters!r}.")
    held = {name: value for name, value in (parameters or {}).items() if isinstance(value, numbers.Real)}
    ranges = {name: value for name, value in (parameters or {}).items() if name not in held}
    if plant is not None and (limits is not None or ranges):
        raise Error("A plant brings its own limits and parameters. Give either plant=, or limits= and parameters=.")
    if plant is not None and not isinstance(plant, Plant):
        raise Error(f"plant must be a gpcontrol.Plant, not {plant!r}.")
    constants = _Constants(mpc, Signals.parse("parameters", ranges) if plant is None else plant.parameters, held)
    problem = problem_function(*(mpc.nlp[part] for part in "xpfg"))
    model = None
    if plant is None:
        _refuse_unwatched(mpc, problem)
        plant = _plant(mpc, limits or {}, constants)
        if len(uncertain := constants.uncertain):
            model = UncertainPlant(plant, unknown=uncertain.names)
            plant = plant.fix(constants.first_scenario)
    states, inputs = _names(mpc.model.x), _names(mpc.model.u)
    sizes_differ = (len(plant.states), len(plant.inputs)) != (len(states), len(inputs))
    if sizes_differ or misplaced((plant.states + plant.inputs).names, states + inputs):
        raise Error(f"plant must have the model's states {states} and inputs {inputs}, in that order.")

    moves = any(np.asarray(problem.which_depends("p", ["f", "g"], 1, False))[mpc.opt_p.f["_u_prev"]])
    if np.isfinite(plant.rate_limits).any() and not moves:
        raise Error("The plant has rate limits, but this MPC does not look at the previous input.")
    horizon = mpc.settings.n_horizon
    signature = signature_of(plant, previous=moves, preview=preview, horizon=horizon)
    for name in set(signature.preview) - set(_names(mpc.model.tvp)):
        raise Error(f"{name!r} is a _p, which do-mpc holds over its horizon. For a preview, make it a _tvp.")
    # Options that are not IPOPT's choose how CasADi evaluates the program, and leave its solution as it is.
    ipopt = {name: value for name, value in mpc.settings.nlpsol_opts.items() if name.startswith("ipopt")}
    law = NlpLaw(problem, _setup(mpc, signature, constants), _plan(mpc), ipopt)
    teacher = NlpTeacher(
        law,
        plant,
        horizon=horizon,
        preview=preview,
        previous=moves,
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
    teacher.model = model

    def theirs(argument: Array, guess: ca.DM) -> Array | None:
        """What `make_step` computes, without its record of the call."""
        (x, _, _, u), data = signature.blocks(argument), mpc.opt_p(0)
        data["_x0"], data["_u_prev"] = x, u if moves else 0
        for kind, table in zip(
            ("_tvp", "_p"), constants.tables(ca.DM(signature.over_horizon(argument).T)), strict=True
        ):
            data[kind] = ca.horzsplit(table)
        found = mpc.S(x0=guess, p=data, lbx=mpc._lb_opt_x, ubx=mpc._ub_opt_x, lbg=mpc.nlp_cons_lb, ubg=mpc.nlp_cons_ub)
        return (
            np.ravel((mpc.opt_x(found["x"])["_u", 0, 0] * mpc._u_scaling).full()) if mpc.S.stats()["success"] else None
        )

    teacher.compare(theirs, mpc.S)
    teacher.own_objective = _objective(mpc, teacher, constants)
    return teacher


def _names(structure: Any) -> list[str]:
    """A name for each entry of a model's variables of one kind."""
    sizes = {name: structure[name].numel() for name in structure.keys()}  # noqa: SIM118 (it is not a dict)
    return [name if size == 1 else f"{name}[{i}]" for name, size in sizes.items() for i in range(size)]


class _Constants:
    """The model's `_tvp` and `_p`: each is a run-time parameter in `box`, is `held`, or keeps the MPC's own value.

    Attributes:
        uncertain, first_scenario: The range of each `_p` that differs between scenarios, and its value in the first.
    """

    def __init__(self, mpc: Any, box: Signals, held: Mapping[str, Any]) -> None:
        self.box, self._names = box, (_names(mpc.model.tvp), _names(mpc.model.p))
        for name in (*box.names, *held):
            if name not in self._names[0] + self._names[1]:
                raise Error(f"{name!r} is not among the model's _tvp and _p: {self._names[0] + self._names[1]}.")
        # One row for each step of the horizon, or for each scenario.
        self._values = []
        for kind, names, rows in zip(
            ("tvp_fun", "p_fun"), self._names, (mpc.settings.n_horizon + 1, mpc.n_combinations), strict=True
        ):
            schedule = getattr(mpc, kind)
            others = [name for name in names if name not in (*box.names, *held)]
            steady = not others or _steady(mpc, schedule)
            values = schedule(np.zeros(1)).cat.full().reshape(rows, len(names))
            for name, column in zip(names, values.T, strict=True):
                if name in others and (not steady or (kind == "tvp_fun" and np.ptp(column) > 0)):
                    cause = "differs along the horizon" if steady else f"comes from a {kind} that depends on the time"
                    raise Error(
                        f"{name!r} {cause}, and a controller has no clock. If {name!r} changes with time, make it an "
                        f"argument: parameters={{{name!r}: (low, high)}}. If not, hold it: "
                        f"parameters={{{name!r}: {column[0]}}}. If it is known ahead, name it in preview= too."
                    )
                if name not in others and kind == "p_fun" and np.ptp(column) > 0:
                    raise Error(f"{name!r} differs between the MPC's scenarios, so it cannot be among parameters=.")
                column[:] = held.get(name, 0 if name in box.names else column)
            self._values.append(values)
        differing = {
            name: values for name, values in zip(self._names[1], self._values[1].T, strict=True) if np.ptp(values)
        }
        self.uncertain = Signals.parse(
            "scenarios", {name: (min(values), max(values)) for name, values in differing.items()}
        )
        self.first_scenario = {name: values[0] for name, values in differing.items()}

    def tables(self, p: Any, box: Signals | None = None) -> list[Any]:
        """The `_tvp` and the `_p`, with a column for each step or scenario.

        `p` holds the run-time parameters, or else those of `box`, in one column or in one for each step.
        """
        box = self.box if box is None else box
        tables = [type(p)(values.T) if values.size else type(p)(*values.T.shape) for values in self._values]
        for table, names, values in zip(tables, self._names, (p, p[:, 0]), strict=True):
            for name in set(names) & set(box.names):
                table[names.index(name), :] = values[box.index(name), :]
        return tables


def _steady(mpc: Any, schedule: Callable[[Any], Any]) -> bool:
    """Whether a `tvp_fun` or `p_fun` is shown not to depend on the time, be it its argument or `mpc.t0`."""
    if inspect.isfunction(schedule):
        # Schedules count steps with int(), which must let the symbol through for the trace to see if it is used.
        scope = schedule.__globals__ | {
            "int": lambda v: int(v) if isinstance(v, int | float | np.number | str) else np.floor(v)
        }
        keywords = schedule.__kwdefaults__
        schedule = types.FunctionType(schedule.__code__, scope, None, schedule.__defaults__, schedule.__closure__)
        schedule.__kwdefaults__ = keywords

    def values(t: Any) -> Any:
        mpc._t0 = t
        return schedule(t).cat

    def memory() -> str:
        """The variables that it reads, which show if it keeps time by counting its calls."""
        if inspect.isfunction(schedule):
            return repr(inspect.getclosurevars(schedule)[:2])
        return repr(getattr(getattr(schedule, "__self__", schedule), "__dict__", ""))

    now = mpc._t0
    try:
        schedule(np.zeros(1))
        before = memory()
        return timeless(values) and memory() == before
    finally:
        mpc._t0 = now


def _refuse_unwatched(mpc: Any, problem: ca.Function) -> None:
    """Refuse a constraint added by hand that limits the applied step, since the plant made here would lack it.

    Those that involve later steps, such as a terminal set, only shape the plan.
    """
    model, tree, nodes = mpc.model, mpc.scenario_tree, len(mpc.opt_x["_x", 0, 0]) - 1
    checks = nodes if mpc.settings.nl_cons_check_colloc_points else 1
    per_step = (nodes + 1) * model.n_x + max(nodes, 1) * model.n_z + checks * mpc._nl_cons_ub.cat.numel()
    own = model.n_x + per_step * np.dot(tree["n_scenarios"][:-1], tree["n_branches"])
    later = np.zeros(problem.numel_in("x"))
    later[mpc.opt_x.f["_x", 2:] + mpc.opt_x.f["_u", 1:] + mpc.opt_x.f["_z", 1:]] = 1
    reaches_later = ca.mtimes(ca.DM.ones(problem.jac_sparsity(1, 0)), later).full().ravel() > 0
    # The rows of `set_nl_cons` end each step, and their bounds may have been edited too.
    stated = np.tile(mpc._nl_cons_ub.cat.elements(), checks)
    rows = model.n_x + per_step - len(stated) + np.arange(len(stated))
    low, high = (np.ravel(ca.DM(bound).full())[rows] for bound in (mpc.nlp_cons_lb, mpc.nlp_cons_ub))
    for row in [*rows[np.isfinite(low) | (high < stated)], *own + np.flatnonzero(~reaches_later[own:])][:1]:
        raise Error(
            f"Row {row} of nlp_cons is a constraint on the first step that was narrowed or added by hand, so the "
            "certificate must watch it. Pass plant=, a gpcontrol.Plant that states it in rate_limits or constraints."
        )


def _plant(mpc: Any, limits: Mapping[str, Any], constants: _Constants) -> Plant:
    """The model, with the MPC's bounds and its hard nonlinear constraints. What is uncertain is its last parameters."""
    model, settings = mpc.model, mpc.settings
    if model.n_z:
        raise Error("This model has algebraic states. Write it without them as a gpcontrol.Plant, and pass plant=.")
    for name in set(limits) - {*_names(model.x), *_names(model.u)}:
        raise Error(f"limits names {name!r}, which is not one of {_names(model.x) + _names(model.u)}.")
    boxes = {}
    for kind, structure, low, high, first in (
        ("states", model.x, mpc._x_lb, mpc._x_ub, mpc.opt_x.f["_x", 1, 0, -1]),
        ("inputs", model.u, mpc._u_lb, mpc._u_ub, mpc.opt_x.f["_u", 0, 0]),
    ):
        # The first step's bounds in the program may have been narrowed by hand.
        scale, least, most = (v.cat[first] for v in (mpc.opt_x_scaling, mpc._lb_opt_x, mpc._ub_opt_x))
        low = ca.if_else(least > low.cat / scale, least * scale, low.cat)
        high = ca.if_else(most < high.cat / scale, most * scale, high.cat)
        bounds = zip(_names(structure), low.elements(), high.elements(), strict=True)
        boxes[kind] = {name: limits.get(name, pair) for name, *pair in bounds}
        for name, pair in boxes[kind].items():
            if name not in limits and not np.isfinite(pair).all():
                raise Error(f"{name!r} lacks a bound, so it cannot be sampled. Pass limits={{{name!r}: (low, high)}}.")

    box = constants.box + constants.uncertain
    x, u, p = ca.MX.sym("x", model.n_x), ca.MX.sym("u", model.n_u), ca.MX.sym("p", len(box))
    arguments = [x, u, ca.MX(0, 1), *(table[:, 0] for table in constants.tables(p, box))]
    symbols = [x, u, p] if len(box) else [x, u]
    rhs = model._rhs_fun(*arguments, np.zeros(model.n_w))
    # A soft constraint turns hard at its maximum_violation.
    excess = mpc._nl_cons_fun(*arguments, mpc._eps_ub.cat) - mpc._nl_cons_ub.cat
    room = mpc._nl_cons(mpc._nl_cons_ub.cat)
    for name in mpc._eps_ub.keys():  # noqa: SIM118 (it is not a dict)
        room[name] += mpc._eps_ub[name]
    hard = np.flatnonzero(np.isfinite(room.cat.full())).tolist()

    def function(expression: ca.MX) -> ca.Function:
        try:
            return ca.Function("model", symbols, [expression]).expand()
        except RuntimeError as error:
            raise Error(
                "This model calls an interpolant or integrator. Write it as a Plant, and pass plant=."
            ) from error

    described = {
        "dt": settings.t_step,
        "parameters": box.limits,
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
    """The solver's inputs from the argument. The guess holds the current state, and the previous input or `u0`."""
    argument = ca.MX.sym("argument", len(signature.arguments))
    x, _, _, previous = signature.blocks(argument)
    p = ca.horzcat(*(signature.at_step(argument, step) for step in range(signature.ahead + 1)))
    initial = signature.inputs.centre if mpc.u0.cat.is_zero() else mpc.u0.cat
    u = previous if signature.previous else initial

    def filled(structure: Any, **parts: Any) -> ca.MX:
        """A vector laid out as `structure`, with each part repeated over the entries of its name."""
        vector = ca.MX.zeros(structure.shape[0])
        for name, part in parts.items():
            if places := structure.f[name]:
                vector[places] = ca.repmat(ca.vec(part), len(places) // part.numel(), 1)
        return vector

    varying, uncertain = constants.tables(p)
    return setup_function(
        argument,
        x0=filled(mpc.opt_x, _x=x, _u=ca.MX(u), _z=mpc.z0.cat) / mpc.opt_x_scaling.cat,
        p=filled(mpc.opt_p, _x0=x, _tvp=varying, _p=uncertain, _u_prev=ca.MX(u)),
        lbx=mpc._lb_opt_x.cat,
        ubx=mpc._ub_opt_x.cat,
        lbg=mpc.nlp_cons_lb,
        ubg=mpc.nlp_cons_ub,
    )


def _objective(mpc: Any, teacher: NlpTeacher, constants: _Constants) -> Objective | None:
    """The cost from `lterm`, `rterm` and `mterm`. None unless that is all of it, as it is not with soft constraints."""
    if mpc.model.n_z:
        return None
    argument, u, rest = teacher.symbols()
    (x, p, _, previous), z, scaling = teacher.signature.blocks(argument), ca.SX(0, 1), mpc._u_scaling.cat
    previous = previous if teacher.signature.previous else u
    fixed = [table[:, 0] for table in constants.tables(p)]
    try:
        if mpc.flags.get("rterm_fun"):
            moves = mpc.rterm_fun(x, u, previous / scaling, z, *fixed)
        else:
            moves = ca.dot(mpc.rterm_factor.cat, ((u - previous) / scaling) ** 2)
        stage = ca.Function("stage", [argument, u, rest], [ca.densify(mpc.lterm_fun(x, u, z, *fixed) + moves)])
        terminal = ca.Function("terminal", [argument, rest], [ca.densify(mpc.mterm_fun(x, *fixed))])
        to_graph(stage), to_graph(terminal)
    except (RuntimeError, Error):  # it calls a function that has no scalar form
        return None

    # The sum along a plan must be the program's cost. Any variables will do for that, feasible or not.
    law, signature, rng = teacher.law, teacher.signature, np.random.default_rng(0)
    data = law.setup(argument=(start := teacher.draw(rng, 1)[0]))
    variables = data["x0"] + 0.01 * rng.random(mpc.n_opt_x)
    inputs, states = (part.full().T for part in law.plan(variables, data["p"]))
    before = np.vstack([signature.blocks(start).previous if signature.previous else inputs[0], inputs])
    arguments = signature.argument(states, signature.over_horizon(start), before)
    total = ca.sum2(stage(arguments[:-1].T, inputs.T, 0)) + terminal(arguments[-1], 0)
    same = np.isclose(float(total), float(law.problem(variables, data["p"])[0]), rtol=1e-9, atol=0)
    return Objective(stage, terminal) if same else None


def _plan(mpc: Any) -> ca.Function:
    """The inputs and states of the first scenario, in the user's units."""
    x, p = ca.MX.sym("x", mpc.n_opt_x), ca.MX.sym("p", mpc.n_opt_p)
    unscaled = x * mpc.opt_x_scaling.cat
    inputs, states = unscaled[mpc.opt_x.f["_u", :, 0]], unscaled[mpc.opt_x.f["_x", :, 0, -1]]
    return ca.Function("plan", [x, p], [inputs.reshape((mpc.model.n_u, -1)), states.reshape((mpc.model.n_x, -1))])
