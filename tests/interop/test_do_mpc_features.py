"""Each feature of do-mpc is carried over, as `make_step` shows, or refused by name."""

import itertools

import casadi as ca
import do_mpc
import numpy as np
import pytest

import gpcontrol as gpc

# do-mpc calls NumPy on CasADi values.
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def nothing(mpc):
    pass


def tank(before=nothing, by_hand=nothing, after=nothing, *, schedule=lambda mpc, t: 1.0, kind="discrete", **features):
    """A tank in do-mpc, edited `before` its program is made, `by_hand` in that program, and `after` it is set up."""
    model = do_mpc.model.Model(kind)
    level = model.set_variable("_x", "level")
    pump = model.set_variable("_u", "pump", input_type_integer=features.get("integer", False))
    goal, drain = model.set_variable("_tvp", "goal"), 0.2 * level
    if features.get("algebraic"):
        drain = model.set_variable("_z", "drain")
        model.set_alg("drain", drain - 0.2 * level)
    model.set_rhs("level", (kind == "discrete") * level + 0.5 * pump - drain)
    model.setup()
    mpc = do_mpc.controller.MPC(model)
    mpc.set_param(n_horizon=4, t_step=1.0)
    mpc.settings.supress_ipopt_output()
    mpc.set_objective(lterm=(level - goal) ** 2 + 0.3 * pump**2, mterm=(level - goal) ** 2)
    mpc.set_rterm(pump=0.0)
    for kind, name in (("_x", "level"), ("_u", "pump")):
        mpc.bounds["lower", kind, name], mpc.bounds["upper", kind, name] = 0, 2
    template = mpc.get_tvp_template()

    def fill(t):
        template["_tvp", :, "goal"] = schedule(mpc, t)
        return template

    mpc.set_tvp_fun(fill)
    before(mpc)
    mpc.prepare_nlp()
    by_hand(mpc)
    mpc.create_nlp()
    after(mpc)
    return mpc


def own_plant(**options):
    return gpc.Plant(lambda x, u: 0.8 * x + 0.5 * u, dt=1, states={"level": (0, 2)}, inputs={"pump": (0, 2)}, **options)


def constrain(mpc, value, low, high):
    mpc.nlp_cons.append(value)
    mpc.nlp_cons_lb.append(low)
    mpc.nlp_cons_ub.append(high)


def slow_pump(mpc):
    constrain(mpc, mpc.opt_x["_u", 0, 0] - mpc.opt_p["_u_prev"], -0.1, 0.1)


def terminal_set(mpc):
    constrain(mpc, mpc.opt_x["_x", -1, 0, -1], 1.3, 1.4)


def added_cost(mpc):
    mpc.nlp_obj += 3 * mpc.opt_x["_u", 0, 0] ** 2


def weak_first_step(mpc):
    mpc.ub_opt_x["_u", 0, 0] = 0.25


def scaled(mpc):
    mpc.scaling["_x", "level"], mpc.scaling["_u", "pump"] = 10, 0.1


def terminal_bounds(mpc):
    mpc.terminal_bounds["lower", "level"] = 1.6


def custom_rterm(mpc):
    mpc.set_rterm(rterm=(mpc.model.u["pump"] - mpc.u_prev["pump"]) ** 4)


def soft(mpc):
    mpc.set_nl_cons("load", mpc.model.u["pump"] ** 2, ub=0.04, soft_constraint=True, maximum_violation=0.21)


def barrier(mpc):
    mpc.settings.nlpsol_opts["ipopt.mu_target"] = 0.1


def narrow(mpc):
    mpc.bounds["upper", "_u", "pump"] = 0.25


@pytest.mark.parametrize(
    ("features", "options"),
    [
        ({"by_hand": terminal_set}, {}),
        ({"by_hand": terminal_set, "kind": "continuous", "before": soft}, {"start": {"level": (1.7, 2)}}),
        ({"by_hand": added_cost}, {}),
        ({"by_hand": weak_first_step, "before": scaled}, {}),
        ({"by_hand": slow_pump}, {"plant": own_plant(rate_limits={"pump": 0.1}), "start": {"level": (0, 1)}}),
        ({"before": terminal_bounds}, {}),
        ({"before": custom_rterm}, {}),
        ({"before": soft}, {}),
        ({"before": barrier}, {}),
        ({"after": narrow}, {}),
        ({"algebraic": True}, {"plant": own_plant()}),
        ({"schedule": lambda mpc, t: [1.0, int(t[0] if np.ndim(t) else t)][0]}, {"parameters": {"goal": 1}}),
    ],
)
def test_a_feature_gives_the_plan_of_make_step(features, options):
    mpc = tank(**features)
    teacher = gpc.interop.from_do_mpc(mpc, **options)
    assert mpc.t0 == 0
    mpc.set_initial_guess()
    for argument in teacher.start.sample(np.random.default_rng(1), 3):
        if teacher.signature.previous:
            mpc.u0 = argument[1:]
        plan = teacher.solve(argument)
        assert plan.u == pytest.approx(mpc.make_step(argument[:1]).ravel(), abs=1e-5)
        levels = ca.vertcat(*mpc.opt_x_num_unscaled["_x", :, 0, -1]).full()
        assert plan.states == pytest.approx(levels, abs=1e-5)
        assert plan.inputs.shape == (4, 1)


def test_the_plant_has_the_limits_that_the_program_keeps():
    assert gpc.interop.from_do_mpc(tank(scaled, weak_first_step)).plant.inputs.limits == {"pump": (0, 0.25)}
    plant = gpc.interop.from_do_mpc(tank(soft)).plant
    assert plant.constraint_values([1], [0.6]) == pytest.approx([0.36 - 0.04 - 0.21])


def test_a_schedule_that_counts_steps_and_ignores_them_is_constant():
    mpc, template = tank(), tank().get_tvp_template()

    def fill(now):
        for k, step in enumerate(int(np.ravel(now)[0]) + np.arange(5)):
            template["_tvp", k, "goal"] = (lambda step: 1.0)(step)
        return template

    expected = gpc.interop.from_do_mpc(mpc).fingerprint
    mpc.set_tvp_fun(fill)
    assert gpc.interop.from_do_mpc(mpc).fingerprint == expected


def test_a_held_value_replaces_the_schedule():
    held = gpc.interop.from_do_mpc(tank(schedule=lambda mpc, t: 1.0 * (t > 9)), parameters={"goal": 1.5})
    assert held.fingerprint == gpc.interop.from_do_mpc(tank(schedule=lambda mpc, t: 1.5)).fingerprint


def counting(mpc):
    calls, template = itertools.count(), mpc.get_tvp_template()
    mpc.set_tvp_fun(lambda t: template if next(calls) < 5000 else None)


def lighter_load(mpc):
    mpc.nlp_cons_ub[2] = 0.01


def clipping(mpc):
    step = mpc.make_step
    mpc.make_step = lambda x: np.minimum(step(x), 0.5)


def other_solver(mpc):
    mpc.S = ca.nlpsol("S", "ipopt", mpc.nlp | {"f": mpc.nlp["f"] + ca.sumsqr(mpc.nlp["x"])}, mpc.settings.nlpsol_opts)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"schedule": lambda mpc, t: 1.0 + (86_400 < t < 86_402)}, "'goal' comes from a tvp_fun that depends"),
        ({"schedule": lambda mpc, t: 1.0 + np.floor(t / 1e6)}, "'goal' comes from"),
        ({"schedule": lambda mpc, t: 1.0 + (mpc.t0 > 1e6)}, "'goal' comes from"),
        ({"schedule": lambda mpc, t: [1.0, 1.0, 1.0, 1.0, 2.0]}, "'goal' differs along the horizon"),
        ({"before": counting}, "'goal' comes from"),
        ({"by_hand": slow_pump}, "added by hand.*rate_limits"),
        ({"by_hand": slow_pump, "kind": "continuous", "before": soft}, "added by hand"),
        ({"by_hand": lambda mpc: constrain(mpc, mpc.opt_x["_x", 1, 0, -1] ** 2, 0, 3)}, "added by hand"),
        ({"integer": True, "before": lambda mpc: mpc.settings.nlpsol_opts.clear()}, "integer inputs"),
        ({"before": soft, "after": lighter_load}, "Row 2 of nlp_cons"),
        ({"algebraic": True}, "algebraic states"),
        ({"after": clipping}, "its own make_step"),
        ({"after": lambda mpc: setattr(mpc.settings, "t_step", 2.0)}, "t_step was changed"),
        ({"after": other_solver}, "your solver gives pump"),
    ],
)
def test_a_feature_is_refused_by_name(features, message):
    with pytest.raises(gpc.Error, match=message):
        gpc.interop.from_do_mpc(tank(**features))


def test_a_plant_with_the_names_exchanged_is_refused():
    plant = gpc.Plant(None, dt=1, states={"pump": (0, 2)}, inputs={"level": (0, 2)})
    with pytest.raises(gpc.Error, match="in that order"):
        gpc.interop.from_do_mpc(tank(), plant=plant)


def test_plans_and_the_objective_are_those_of_do_mpc():
    mpc = tank(before=lambda mpc: mpc.set_rterm(pump=0.2))
    teacher = gpc.interop.from_do_mpc(mpc, goal=lambda x: abs(x[0] - 1) - 0.2)
    mpc.x0, mpc.u0 = np.array([0.2]), np.array([0.5])
    mpc.set_initial_guess()
    mpc.make_step(np.array([0.2]))
    plans = teacher.label(np.array([[0.2, 0.5]])).plans
    np.testing.assert_allclose(plans[0, :, 0], np.ravel(mpc.opt_x_num_unscaled["_u", :, 0]), atol=1e-5)
    assert not teacher.has_rest
    assert float(teacher.objective.stage([0.2, 0.5], 1, 0)) == pytest.approx(0.8**2 + 0.3 + 0.2 * 0.5**2)
    assert float(teacher.objective.terminal([0.2, 0.5], 0)) == pytest.approx(0.8**2)


def test_a_cost_that_was_changed_by_hand_gives_no_objective():
    def add(mpc):
        mpc.nlp_obj += mpc.opt_x["_u", 1, 0] ** 2

    assert gpc.interop.from_do_mpc(tank(by_hand=add)).objective is None
