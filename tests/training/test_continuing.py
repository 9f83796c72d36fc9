"""Training on tasks that do not end, and on previews."""

import numpy as np
import pytest
from scipy import linalg
from teachers import QUICK

import gpcontrol as gpc
from gpcontrol.plant import Signals, Signature
from gpcontrol.training.network import NetworkSettings
from gpcontrol.training.network._margins import Margins
from gpcontrol.training.network._plans import Plans
from gpcontrol.training.network._preview import changes, principal_components
from gpcontrol.trials import TrialSetup


def test_a_law_with_no_goal_finds_the_cheapest_long_run():
    """A store leaks a twentieth a step. Holding it at x costs price x / 8 + (x / 8)² + (4 - x)², which is least here.

    The MPC's short plans earn too little at their end, and the runs of the claim are short too.
    """
    plant = gpc.Plant(
        lambda x, u, p: 0.95 * x + 0.4 * u,
        dt=1,
        states={"store": (0, 10)},
        inputs={"fill": (0, 2)},
        parameters={"price": (2, 6)},
    )

    def cost(x, u, p):
        return p[0] * u[0] + u[0] ** 2 + (4 - x[0]) ** 2

    mpc = gpc.MPC(plant, horizon=6, cost=cost, goal=False, start={"store": (5, 8)})
    controller, price, x = gpc.distill(mpc, steps=6, **QUICK), np.linspace(2.2, 5.8, 7)[:, None], np.full((7, 1), 6.0)
    for _ in range(100):
        x = plant.step(x, controller(np.hstack([x, price])), price)
    assert x == pytest.approx((8 - price / 8) / (2 + 1 / 32), abs=0.05)


@pytest.fixture(scope="module")
def tracker():
    plant = gpc.Plant(
        lambda x, u, p: [x[0] + 0.1 * x[1], x[1] + 0.1 * u[0]],
        dt=0.1,
        states={"position": (-3, 3), "speed": (-5, 5)},
        inputs={"force": (-30, 30)},
        parameters={"target": (-1, 1)},
    )
    missions = gpc.missions.smooth(plant, "target", steps=80, speed=1, acceleration=2)
    mpc = gpc.MPC(
        plant,
        horizon=15,
        Q=[100, 0],
        R=0.1,
        equilibrium=lambda p: {"position": p[0]},
        preview=["target"],
        missions=missions.starting_near({"position": "target"}, within=0.1),
        start={"speed": (-0.2, 0.2)},
    )
    return mpc, gpc.distill(mpc, **QUICK)


def test_a_mission_costs_about_the_least_that_is_possible_for_its_whole_path(tracker):
    """Without limits in play, that is a least-squares problem."""
    mpc, controller = tracker
    a, b = mpc.plant.linearise([0, 0], [0], [0])
    powers = np.array([np.linalg.matrix_power(a, k)[0] for k in range(80)])
    response = linalg.toeplitz(np.append(0, powers[:-1] @ b), np.zeros(80))
    missions, own, least = mpc.draw_missions(np.random.default_rng(5), 30), 0.0, 0.0
    for start, path in zip(missions.arguments[:, :2], missions.schedule[:, :, 0], strict=True):
        system, wanted = np.vstack([10 * response, 0.1**0.5 * np.eye(80)]), np.append(path - powers @ start, 0 * path)
        least += np.linalg.lstsq(system, 10 * wanted)[1][0]
        run, x = controller.start(), start
        for k, target in enumerate(path):
            u = run(x, {"target": path[k:]})
            assert run.status == 0
            own, x = own + 100 * (x[0] - target) ** 2 + 0.1 * u[0] ** 2, a @ x + b @ u
    assert least < own < 1.05 * least


def test_a_forecast_feeds_the_preview_as_firmware_would(tracker):
    mpc, controller = tracker
    path, run, states = 0.6 * np.sin(0.12 * np.arange(50)), controller.start(), [np.zeros(2)]
    for k in range(40):
        states.append(mpc.plant.step(states[-1], run(states[-1], {"target": path[k:]}), [0]))
    options = {"x0": [0, 0], "steps": 40, "parameters": {"target": path}, "rollouts": 80, "workers": 1}
    distilled, solved = (gpc.forecast(gpc.UncertainPlant(mpc.plant), each, **options) for each in (controller, mpc))
    assert distilled.trajectories[0] == pytest.approx(np.array(states), abs=1e-6)
    assert solved.trajectories[0, 20:, 0] == pytest.approx(path[20:41], abs=0.01)


def test_a_preview_of_few_directions_gets_that_many_components():
    box = Signals.parse("signals", {"x": (-9, 9)})
    signature = Signature(1.0, box, Signals.parse("signals", {"r": (-9, 9)}), box, False, ("r",), 40)
    shapes = np.cos(np.outer([0, 1, 2, 3], np.linspace(0, np.pi, 41)))
    arguments = np.pad(np.random.default_rng(0).normal(size=(500, 4)) @ shapes, ((0, 0), (1, 0)))
    projection = principal_components(signature, arguments, NetworkSettings())
    scaled = changes(signature, arguments) / projection.units
    assert len(projection.basis) == 3  # A constant moves the present value, and not the preview.
    assert scaled @ projection.basis.T @ projection.basis == pytest.approx(scaled, abs=1e-9)


def test_the_margin_round_a_small_obstacle_in_a_large_field_is_small():
    field = {"states": {"east": (-40, 40), "north": (-40, 40)}, "inputs": {"a": (-1, 1), "b": (-1, 1)}}
    plant = gpc.Plant(lambda x, u: x + 0.5 * u, dt=1, constraints=lambda x, u: [4 - x[0] ** 2 - x[1] ** 2], **field)
    start = {"east": (-6, -4), "north": (0.3, 1)}
    mpc = gpc.MPC(plant, horizon=24, Q=1, R=1, margin=0.015, equilibrium={"east": 6, "north": 0}, start=start)
    starts = mpc.draw(np.random.default_rng(0), 40)
    margins = Margins.kept_by(TrialSetup(mpc), Plans.followed(mpc, starts, mpc.label(starts).plans), NetworkSettings())
    kept_clear = np.sqrt(4 + margins.widths[-1] * margins.sizes[0]) - 2
    assert 0.2 < kept_clear < 0.6  # The MPC keeps 0.6.
