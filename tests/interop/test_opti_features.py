"""Each feature of Opti is carried over, as its own solve shows, or refused by name."""

from types import SimpleNamespace

import casadi as ca
import numpy as np
import pytest

import gpcontrol as gpc

QUIET = {"print_time": False}, {"print_level": 0, "sb": "yes"}


def line(kind="nlp", thrust=lambda u: u, end=2.0):
    """A mass that must come within `end` of the origin in four steps."""
    opti = ca.Opti(kind)
    x, u, now = opti.variable(5), opti.variable(4), opti.parameter()
    opti.subject_to([x[0] == now, x[1:] == x[:-1] + 0.2 * thrust(u), opti.bounded(-1, u, 1)])
    opti.subject_to([opti.bounded(-3, x, 3), opti.bounded(-end, x[-1], end)])
    opti.minimize(ca.sumsqr(x) + ca.sumsqr(u))
    plant = gpc.Plant(lambda x, u: x + 0.2 * u, dt=1, states={"x": (-1, 1)}, inputs={"u": (-1, 1)})

    def adapt(**options):
        return gpc.interop.from_opti(opti, plant, **({"state": now, "input": u[0]} | options))

    return SimpleNamespace(opti=opti, x=x, u=u, now=now, adapt=adapt)


def scales(p):
    """Without its scales, IPOPT stops at once on a cost this small."""
    p.opti.minimize(1e-12 * p.opti.f, 1e-12)
    p.opti.set_linear_scale(p.x, 30, 2)
    p.opti.set_linear_scale(p.u, 0.1, -0.5)
    p.opti.subject_to(1e-9 * p.u[1] <= 1e-10, 1e-9)


def two_wells(p):
    p.opti.minimize(ca.sumsqr(p.u**2 - 0.25) + 0.01 * ca.sumsqr(p.x))
    p.opti.set_linear_scale(p.u, 2, 1)
    p.opti.set_initial(p.u, -0.5)


def other_parameters(p):
    weights, limit = p.opti.parameter(2, 2), p.opti.parameter()
    p.opti.set_value(weights, np.array([[3, 1], [0, 2]]))
    p.opti.set_value(limit, 0.1)
    p.opti.subject_to(p.u[0] <= limit)
    p.opti.minimize(ca.sumsqr(weights @ p.x[1:3]) + ca.sumsqr(p.u))


def barrier(p):
    p.opti.solver("ipopt", QUIET[0] | {"ipopt.mu_target": 0.05}, QUIET[1] | {"mu_strategy": "monotone"})


def quadratic_program(p):
    p.opti.solver("qrqp", {"print_iter": False, "print_header": False, "print_info": False})


@pytest.mark.parametrize("feature", [scales, two_wells, other_parameters, barrier, quadratic_program])
def test_a_feature_gives_the_input_of_its_own_solve(feature):
    p = line("conic" if feature is quadratic_program else "nlp")
    p.opti.solver("ipopt", *QUIET)
    feature(p)
    teacher = p.adapt()
    for start in (-0.9, 0.1, 0.7):
        p.opti.set_value(p.now, start)
        plan, expected = teacher.solve([start]), p.opti.solve().value(p.u[0])
        assert plan.u == pytest.approx([expected], abs=1e-6)
        assert plan.states[:, 0] == pytest.approx([start, start + 0.2 * expected], abs=1e-6)


def test_the_problem_is_left_as_it_is_and_nothing_is_printed(capfd):
    p, calls = line(), []
    p.opti.solver("ipopt")
    p.opti.callback(calls.append)
    p.opti.set_value(p.now, 0.25)
    assert p.adapt().solve([0.5]).feasible
    assert (p.opti.value(p.now), calls, capfd.readouterr()) == (0.25, [], ("", ""))


def test_solver_options_are_part_of_the_key():
    p = line()
    plain = p.adapt().fingerprint
    barrier(p)
    assert None is not p.adapt().fingerprint != plain


def test_a_problem_that_calls_python_is_keyed_only_by_the_user():
    class Square(ca.Callback):
        def eval(self, arguments):
            return [arguments[0] ** 2]

    p, square = line(), Square()
    square.construct("square", {"enable_fd": True})
    p.opti.minimize(p.opti.f + square(p.u[0]))
    p.opti.solver("ipopt", QUIET[0], QUIET[1] | {"hessian_approximation": "limited-memory"})
    assert p.adapt().fingerprint is None
    assert None is not p.adapt(cache_key="1").fingerprint != p.adapt(cache_key="2").fingerprint


@pytest.mark.parametrize(
    "thrust",
    [lambda u: u, lambda u: u * ca.fabs(u), lambda u: u**3, lambda u: 2 * (u - ca.fmin(ca.fmax(u, -0.5), 0.5))],
)
def test_a_start_is_infeasible_only_if_no_plan_exists(thrust):
    """Full thrust moves the mass by 0.8 in four steps, and each of these but the first is flat at the first guess."""
    teacher = line(thrust=thrust, end=0.05).adapt()
    for start in (-0.95, -0.8, -0.4, 0.2, 0.6, 0.8, 0.9):
        assert teacher.solve([start]).feasible is (abs(start) < 0.85)


def stops_early(p):
    quiet = dict.fromkeys(("print_header", "print_iteration", "print_status", "print_time"), False)
    p.opti.solver("sqpmethod", quiet | {"qpsol": "qrqp", "tol_pr": 10, "tol_du": 10})


@pytest.mark.parametrize(
    ("kind", "feature", "message"),
    [
        ("nlp", lambda p: p.opti.set_domain(p.u, "integer"), "integer variables"),
        ("nlp", lambda p: p.opti.solver("bonmin", {"discrete": [False] * 5 + [True] * 4}), "integer variables"),
        ("conic", lambda p: p.opti.solver("highs", {"discrete": [False] * 5 + [True] * 4}), "integer variables"),
        ("conic", lambda p: p.opti.subject_to(ca.norm_2(p.u) <= 1), "conic constraint"),
        ("nlp", lambda p: p.opti.subject_to(p.u.reshape((2, 2)) >= 0), "matrix inequality"),
        ("nlp", lambda p: p.opti.solver("ipopt", {}, {"colour": "red"}), "colour"),
        ("nlp", stops_early, "your solver gives u = 0, but"),
    ],
)
def test_a_feature_is_refused_by_name(kind, feature, message):
    p = line(kind)
    feature(p)
    with pytest.raises(gpc.Error, match=message):
        p.adapt()


def test_unknown_options_and_doubled_roles_are_refused():
    p = line()
    with pytest.raises(gpc.Error, match="colour"):
        p.adapt(solver_options={"ipopt": {"colour": "red"}})
    with pytest.raises(gpc.Error, match="different"):
        p.adapt(previous=p.now)
