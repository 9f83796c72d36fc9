"""From an MPC with a preview to exported C that flies a simulator which the project did not write."""

import runpy
from pathlib import Path

import flight
import pytest
from exported_update import AHEAD, ExportedUpdate

import gpcontrol as gpc

PROBLEM = Path(__file__).parents[2] / "benchmarks/problems/crazyflie_exact.py"
SECONDS = 3


@pytest.fixture(scope="module")
def controller():
    problem = runpy.run_path(PROBLEM)
    return gpc.distill(problem["mpc"], risk=0.3, confidence=0.9, workers=1, progress=False, **problem["options"])


@pytest.fixture(scope="module")
def update(controller, tmp_path_factory):
    return ExportedUpdate(controller, tmp_path_factory.mktemp("firmware"))


def test_a_draft_flies_rotorpys_figure_eight(controller, update):
    run = flight.fly(update.resume(flight.HOVER), SECONDS, exact=True)
    assert controller.certificate.certified
    assert set(update.statuses) == {0}
    assert run.errors.max() < 0.02
    assert run.rms < 0.005  # The MPC itself gives 1.4 mm.


def test_it_is_the_preview_that_keeps_it_on_the_path(update):
    def told_only_the_present(readings, known):
        return update(readings, known | {name: known[name][0 * AHEAD] for name in ("x_ref", "y_ref", "z_ref")})

    update.resume(flight.HOVER)
    assert flight.fly(told_only_the_present, SECONDS, exact=True).rms > 0.1
