"""Existing MPCs as teachers, against the real do-mpc and against Opti's own solve."""

import casadi as ca
import cloudpickle
import do_mpc
import numpy as np
import pytest
from do_mpc_reactor import reactor_in_do_mpc

import gpcontrol as gpc
from gpcontrol.examples import van_de_vusse
from gpcontrol.teachers import Outcome

# do-mpc calls NumPy on CasADi values.
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def samples(law, count):
    return law.start.sample(np.random.default_rng(4), count)


def test_the_reactor_in_do_mpc_gives_the_labels_of_the_native_one(capfd):
    mpc, native = reactor_in_do_mpc(), van_de_vusse.mpc
    teacher = cloudpickle.loads(cloudpickle.dumps(gpc.interop.from_do_mpc(mpc)))
    assert teacher.signature.to_json() == native.signature.to_json()
    arguments = samples(native, 30)
    expected, found = native.label(arguments), teacher.label(arguments)
    assert set(found.outcomes) == {Outcome.SOLVED, Outcome.INFEASIBLE}
    assert np.array_equal(found.outcomes, expected.outcomes)
    assert np.nanmax(np.abs(found.inputs - expected.inputs) / native.plant.inputs.radius) < 2e-4
    assert np.array_equal(teacher.label(arguments[3::-1]).inputs[::-1], found.inputs[:4], equal_nan=True)
    x, _, _, u = native.signature.blocks(arguments)
    assert teacher.plant.step(x, u) == pytest.approx(native.plant.step(x, u))
    assert mpc.t0 == 0
    assert capfd.readouterr() == ("", "")


def cart_in_do_mpc(symbols="SX", masses=(1.0,), target=lambda time: 0.5, soft=False, iterations=3000):
    model = do_mpc.model.Model("discrete", symbols)
    x, u = model.set_variable("_x", "x", (2, 1)), model.set_variable("_u", "force")
    mass = model.set_variable("_p", "mass")
    model.set_variable("_tvp", "target")
    model.set_rhs("x", ca.vertcat(x[0] + 0.1 * x[1], x[1] + 0.1 * u / mass))
    model.setup()
    x, u = model.x["x"], model.u["force"]
    mpc = do_mpc.controller.MPC(model)
    mpc.set_param(n_horizon=8, t_step=0.1, n_robust=int(len(masses) > 1), nlpsol_opts={"ipopt.max_iter": iterations})
    mpc.settings.supress_ipopt_output()
    miss = 10 * (x[0] - model.tvp["target"]) ** 2 + x[1] ** 2
    mpc.set_objective(lterm=miss + 0.1 * u**2, mterm=5 * miss)
    mpc.set_rterm(force=0)
    mpc.bounds["lower", "_u", "force"], mpc.bounds["upper", "_u", "force"] = -2, 2
    mpc.set_nl_cons("power", u * x[1], ub=1, soft_constraint=soft)
    mpc.set_uncertainty_values(mass=np.array(masses))
    template = mpc.get_tvp_template()

    def tvp(time):
        template["_tvp", :, "target"] = target(time)
        return template

    mpc.set_tvp_fun(tvp)
    mpc.setup()
    return mpc


LIMITS = {"x[0]": (-2, 2), "x[1]": (-1, 1)}


@pytest.mark.parametrize("symbols", ["SX", "MX"])
def test_a_multi_stage_mpc_with_a_set_point_matches_make_step(symbols):
    goal = [0.0]
    mpc = cart_in_do_mpc(symbols, masses=(1.0, 1.4), target=lambda time: goal[0])
    teacher = gpc.interop.from_do_mpc(mpc, limits=LIMITS, parameters={"target": (-1, 1)}, tolerance=0.05)
    assert teacher.signature.arguments.names == ("x[0]", "x[1]", "target")
    assert teacher.plant.constraint_values([0, 1], [1.5], [0]) == pytest.approx([0.5])
    arguments = samples(teacher, 6)
    found = teacher.label(arguments).inputs
    mpc.set_initial_guess()
    for argument, u in zip(arguments, found, strict=True):
        goal[0] = argument[2]
        assert u == pytest.approx(mpc.make_step(argument[:2]).ravel(), abs=1e-5)
    assert np.array_equal(teacher.label(arguments).inputs, found)


def test_the_scenarios_become_the_model_that_is_certified_on():
    teacher = gpc.interop.from_do_mpc(cart_in_do_mpc(masses=(1.0, 4.0, 0.8)), limits=LIMITS)
    model = teacher.model
    assert (model.unknown, model.plant.parameters.limits) == (("mass",), {"mass": (0.8, 4.0)})
    assert model.plant.step([0, 0], [2], [4])[1] == pytest.approx(0.05)
    assert teacher.plant.step([0, 0], [2])[1] == pytest.approx(0.2)
    assert gpc.interop.from_do_mpc(cart_in_do_mpc(), limits=LIMITS).model is None


def test_a_certificate_for_scenarios_holds_for_the_last_of_them_too():
    start = {"x[0]": (0, 1), "x[1]": (-0.2, 0.2)}
    teacher = gpc.interop.from_do_mpc(cart_in_do_mpc(masses=(1.0, 1.5)), limits=LIMITS, start=start)
    controller = gpc.distill(teacher, risk=0.1, confidence=0.9, workers=1, max_solves=600)
    assert "mass" in str(controller.certificate)
    run, x = controller.start(), np.array([0.0, 0.0])
    for _ in range(100):
        x = teacher.model.plant.step(x, run(x), [1.5])
    assert x == pytest.approx([0.5, 0], abs=0.02)


def test_a_preview_reaches_the_time_varying_parameters():
    mpc, targets = cart_in_do_mpc(), np.sin(np.arange(9))
    options = {"limits": LIMITS, "parameters": {"target": (-1, 1), "mass": (1, 2)}}
    teacher = gpc.interop.from_do_mpc(mpc, preview=["target"], **options)
    template = mpc.get_tvp_template()
    template["_tvp", :, "target"] = list(targets)
    mpc.set_tvp_fun(lambda time: template)
    mpc.set_initial_guess()
    plan = teacher.solve({"x[0]": 0.2, "x[1]": 0.1, "target": targets, "mass": 1})
    assert plan.u == pytest.approx(mpc.make_step(np.array([0.2, 0.1])).ravel(), abs=1e-5)
    assert abs(plan.u - teacher.solve({"x[0]": 0.2, "x[1]": 0.1, "target": 0, "mass": 1}).u) > 0.1
    assert teacher.objective is not None
    with pytest.raises(gpc.Error, match="'mass' is a _p"):
        gpc.interop.from_do_mpc(mpc, preview=["mass"], **options)


def test_a_preview_reaches_the_columns_of_an_opti_parameter():
    limits = {"states": {"x": (-2, 2)}, "inputs": {"u": (-9, 9)}, "parameters": {"gain": (1, 2), "target": (-1, 1)}}
    plant, opti = gpc.Plant(lambda x, u, p: x + p[0] * u, dt=1, **limits), ca.Opti()
    u, x, p = opti.variable(), opti.parameter(), opti.parameter(2, 3)
    opti.minimize((x + p[0, 2] * u - p[1, 1] - 10 * p[1, 2]) ** 2)
    teacher = gpc.interop.from_opti(opti, plant, state=x, input=u, parameters=p, preview=["target"])
    assert teacher.solve({"x": 1, "gain": 2, "target": [-1, 0.5, 0.3]}).u == pytest.approx([1.25])


def test_a_soft_constraint_is_not_a_limit_of_the_plant():
    assert gpc.interop.from_do_mpc(cart_in_do_mpc(soft=True), limits=LIMITS).plant.constraints.numel_out(0) == 0


def test_a_solve_that_stops_early_is_a_failure():
    labels = gpc.interop.from_do_mpc(cart_in_do_mpc(iterations=1), limits=LIMITS).label(np.array([[1.0, 0]]))
    assert labels.outcomes.tolist() == [Outcome.FAILED]
    assert "Maximum_Iterations_Exceeded" in labels.reason


def test_the_fingerprint_is_that_of_the_problem():
    first, same, other = (
        gpc.interop.from_do_mpc(cart_in_do_mpc(masses=(mass,)), limits=LIMITS).fingerprint for mass in (1.0, 1.0, 2.0)
    )
    assert first == same != other


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (lambda: "mpc", {}, "setup"),
        (cart_in_do_mpc, {}, r"'x\[0\]' lacks a bound"),
        (cart_in_do_mpc, {"limits": {"y": (0, 1)}}, "limits names 'y'"),
        (cart_in_do_mpc, {"limits": LIMITS, "parameters": {"wind": (0, 1)}}, "'wind' is not among"),
        (
            lambda: cart_in_do_mpc(target=lambda time: 1.0 * (time > 5)),
            {"limits": LIMITS},
            "'target' changes with time",
        ),
        (lambda: cart_in_do_mpc(masses=(1, 2)), {"limits": LIMITS, "parameters": {"mass": (1, 2)}}, "scenarios"),
        (cart_in_do_mpc, {"plant": van_de_vusse.plant}, "must have the model's states"),
    ],
)
def test_what_cannot_be_taken_from_do_mpc_is_refused(build, options, message):
    with pytest.raises(gpc.Error, match=message):
        gpc.interop.from_do_mpc(build(), **options)


@pytest.fixture
def cart():
    """An Opti problem, with its plant and the keywords that describe it."""
    plant = gpc.Plant(
        lambda x, u, p: [x[0] + 0.1 * x[1], x[1] + 0.1 * u[0]],
        dt=0.1,
        states={"position": (-1, 1), "speed": (-2, 2)},
        inputs={"force": (-2, 2)},
        parameters={"target": (-0.5, 0.5)},
    )
    opti = ca.Opti()
    x, u = opti.variable(2, 9), opti.variable(1, 8)
    previous, limit, start, target = opti.parameter(), opti.parameter(), opti.parameter(2), opti.parameter()
    opti.subject_to([x[:, 0] == start, x[:, 1:] == x[:, :-1] + 0.1 * ca.vertcat(x[1, :-1], u)])
    opti.subject_to([opti.bounded(-limit, u, limit), opti.bounded(-1, x[0, :], 1)])
    opti.minimize(10 * ca.sumsqr(x[0, :] - target) + ca.sumsqr(x[1, :]) + ca.sumsqr(u - ca.horzcat(previous, u[:-1])))
    return opti, plant, limit, {"state": start, "input": u[:, 0], "parameters": target, "previous": previous}


def test_an_opti_problem_gives_the_labels_of_its_own_solve(cart, capfd):
    opti, plant, limit, roles = cart
    opti.set_value(limit, 2)
    teacher = cloudpickle.loads(cloudpickle.dumps(gpc.interop.from_opti(opti, plant, tolerance=0.05, **roles)))
    arguments = samples(teacher, 20)
    labels = teacher.label(arguments)
    assert capfd.readouterr() == ("", "")
    assert set(labels.outcomes) == {Outcome.SOLVED, Outcome.INFEASIBLE}
    opti.solver("ipopt", {"print_time": False}, {"print_level": 0, "sb": "yes"})
    for argument, outcome, u in zip(arguments, labels.outcomes, labels.inputs, strict=True):
        x, p, _, previous = teacher.signature.blocks(argument)
        for role, value in {"state": x, "parameters": p, "previous": previous}.items():
            opti.set_value(roles[role], value)
        if outcome == Outcome.SOLVED:
            assert u == pytest.approx(opti.solve().value(roles["input"]), abs=1e-5)
        else:
            with pytest.raises(RuntimeError, match="Infeasible_Problem_Detected"):
                opti.solve()
    opti.set_value(limit, 1.5)
    assert gpc.interop.from_opti(opti, plant, tolerance=0.05, **roles).fingerprint != teacher.fingerprint


def test_a_misdescribed_opti_problem_is_refused(cart):
    opti, plant, _, roles = cart
    for change, message in [
        ({}, "has no value"),
        ({"state": roles["previous"]}, "state= must be one opti.parameter"),
        ({"parameters": None}, "parameters= must be one opti.parameter"),
        ({"input": roles["state"]}, "input= must be an expression"),
    ]:
        with pytest.raises(gpc.Error, match=message):
            gpc.interop.from_opti(opti, plant, **(roles | change))


@pytest.mark.parametrize("adapter", ["do-mpc", "opti"])
def test_an_adapters_controller_is_trained_on_its_runs(adapter, cart):
    opti, plant, limit, roles = cart
    opti.set_value(limit, 2)
    if adapter == "opti":
        teacher = gpc.interop.from_opti(opti, plant, start={"position": (-0.5, 0.5), "speed": (-0.5, 0.5)}, **roles)
    else:
        start = {"x[1]": (-0.4, 0.4), "x[0]": (0, 1)}
        teacher = gpc.interop.from_do_mpc(cart_in_do_mpc(), limits=LIMITS, parameters={"target": (0, 1)}, start=start)
    controller = gpc.distill(teacher, risk=0.1, confidence=0.9, workers=1, max_solves=600)
    assert (controller.certificate.certified, controller.certificate.match) == (True, "runs")
    x, p, _, u = teacher.signature.blocks(teacher.draw(np.random.default_rng(0), 50))
    for _ in range(150):
        u = controller(teacher.signature.argument(x, p, u))
        x = teacher.plant.step(x, u, p)
    assert x[:, 0] == pytest.approx(p[:, 0], abs=0.01)
