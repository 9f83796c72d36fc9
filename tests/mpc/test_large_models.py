"""Labels of a twelve-state model, against the same problem written afresh for IPOPT."""

import casadi as ca
import numpy as np
from scipy import linalg

from gpcontrol.examples import drone
from gpcontrol.mpc import QUIET_IPOPT
from gpcontrol.mpc.solvers import _methods
from gpcontrol.teachers import Outcome


def test_the_drone_is_labelled_as_ipopt_solves_it_and_by_the_quick_solver_alone(monkeypatch):
    mpc, plant = drone.mpc, drone.plant
    hover, weights = np.full(4, 9.81 / 4), ca.DM([10, 10, 10, 1, 1, 2, 1, 1, 1, 0.1, 0.1, 0.1])
    a, b = plant.linearise(np.zeros(12), hover)
    riccati = linalg.solve_discrete_are(a, b, np.diag(weights.elements()), 0.5 * np.eye(4))
    opti = ca.Opti()
    x, u, start = opti.variable(12, 26), opti.variable(4, 25), opti.parameter(12)
    opti.subject_to([x[:, 0] == start, opti.bounded(0, u, 5)])
    opti.subject_to(x[:, 1:] == plant.function.map(25)(x[:, :-1], u, ca.DM(0, 25)))
    for step in range(1, 26):
        room = plant.states.high * (1 - 0.01 * min(step, 3))
        opti.subject_to(opti.bounded(-room, x[:, step], room))
    opti.minimize(ca.sum2(weights.T @ x[:, :-1] ** 2) + 0.5 * ca.sumsqr(u - 9.81 / 4) + ca.bilin(riccati, x[:, -1]))
    opti.set_initial(u, 9.81 / 4)
    opti.solver("ipopt", QUIET_IPOPT)

    starts = mpc.draw(np.random.default_rng(1), 40)
    mpc.label(starts[:1])
    monkeypatch.setattr(_methods.General, "__call__", None)  # Falling back makes a label up to 200 times dearer.
    labels = mpc.label(starts)
    assert np.all(labels.outcomes == Outcome.SOLVED)
    for argument, plan in zip(starts[4:8], labels.plans[4:8], strict=True):
        opti.set_value(start, argument)
        np.testing.assert_allclose(plan, opti.solve().value(u).T, atol=5e-3)
