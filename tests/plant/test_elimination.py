"""The sparse solve of Radau's Newton steps, against NumPy's."""

import casadi as ca
import numpy as np
import pytest
from scipy import linalg

import gpcontrol as gpc
from gpcontrol.plant import solve_in_pairs

RADAU = np.array([[5 / 12, -1 / 12], [3 / 4, 1 / 4]])


@pytest.mark.parametrize("seed", range(20))
def test_it_solves_stiff_and_ringing_systems_of_any_pattern(seed):
    rng = np.random.default_rng(seed)
    n, substeps = rng.integers(1, 9), rng.integers(1, 4)
    links = rng.normal(size=(n, n)) * (rng.random((n, n)) < 0.3) * 10 ** rng.uniform(-1, 3)
    decay = 10 ** rng.uniform(-2, 5, n) * (rng.random(n) < 0.7)
    units = 10 ** rng.uniform(-4, 4, n)
    slopes = (links - links.T - np.diag(decay)) * units[:, None] / units
    matrix = linalg.block_diag(*[np.eye(2 * n) - np.kron(RADAU, slopes)] * substeps)
    matrix -= np.kron(np.eye(substeps, k=-1), np.kron([[0, 1], [0, 1]], np.eye(n)))
    scale = np.resize(units, len(matrix))[:, None]
    right = rng.normal(size=(len(matrix), 2))
    found = ca.evalf(solve_in_pairs(ca.SX(ca.sparsify(ca.DM(matrix))), ca.SX(scale * right), n)).full()
    np.testing.assert_allclose(found / scale, np.linalg.solve(matrix * scale.T / scale, right), rtol=0, atol=1e-8)


def test_the_work_for_a_chain_grows_as_its_length():
    def work(n):
        def rhs(x, u):
            return 100 * np.tanh(np.append(u[0], x[:-1]) + np.append(x[1:], 0) - 2 * x) - x

        states = {f"x{i}": (-0.1, 0.1) for i in range(n)}
        plant = gpc.Plant.from_ode(rhs, dt=0.02, method="radau", states=states, inputs={"u": (-0.1, 0.1)})
        return plant.ode.newton.n_instructions()

    assert work(24) < 5 * work(6)
