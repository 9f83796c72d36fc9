"""The C of a ridge law's network, in each of the shapes that its loops can take."""

import dataclasses
import shutil

import cortex_m4
import numpy as np
import pytest
from formulas import controller_of, formula_of, ridge_law

import gpcontrol as gpc
from gpcontrol.controller import CompiledFormula


def law_of(states, parameters, inputs, units):
    """With parameters it is anchored. Its inputs stay far from their limits."""
    plant = gpc.Plant(
        None,
        dt=0.1,
        states={f"x{i}": (-1, 1) for i in range(states)},
        inputs={f"u{i}": (-1, 1) for i in range(inputs)},
        parameters={f"p{i}": (-1, 1) for i in range(parameters)},
    )
    return plant, dataclasses.replace(ridge_law(plant, units=units, noise=0.1), anchored=parameters > 0)


def by_numpy(law, z):
    known = np.column_stack([z, np.ones(len(z))])
    for layer in law.layers[:-1]:
        t = known @ layer.T
        known = np.hstack([known, t + np.sqrt(t * t + 1 / 64)])
    return known @ law.layers[-1].T


@pytest.mark.parametrize(
    "shape",
    [(2, 2, 1, (8, 8)), (3, 0, 3, (24,)), (25, 0, 8, (32, 8, 16)), (29, 2, 2, (24, 16)), (3, 13, 5, (16, 8))],
    ids=str,
)
def test_it_is_the_network_and_rests_exactly(shape):
    plant, law = law_of(*shape)
    step, z = CompiledFormula(formula_of(plant, law)), law.signature.arguments.sample(np.random.default_rng(0), 200)
    resting = z * law.is_parameter
    expected = by_numpy(law, z) - law.anchored * by_numpy(law, resting)
    assert 0.01 < np.abs(expected).max() < 1
    np.testing.assert_allclose(step(z), expected, rtol=0, atol=3e-7)
    assert not law.anchored or not step(resting).any()


@pytest.mark.skipif(not shutil.which("qemu-system-arm"), reason="qemu-system-arm is not installed")
def test_a_cortex_m4_takes_four_instructions_and_little_more_than_four_bytes_for_a_weight(tmp_path):
    plant, law = law_of(11, 0, 4, (48, 32))
    controller, z = controller_of(formula_of(plant, law)), plant.states.sample(np.random.default_rng(0), 20)
    board = cortex_m4.run(controller, z, tmp_path)
    np.testing.assert_array_equal(board.inputs, controller(z))
    assert board.instructions < 4.1 * law.weights
    assert cortex_m4.flash(controller, tmp_path, "step") < 4 * law.weights + 2500
