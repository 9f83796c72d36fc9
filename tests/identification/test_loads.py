"""Loads: parameters, errors in inputs and pushes on states that may change at any time."""

import numpy as np
import pytest
from scipy.signal import lfilter

import gpcontrol as gpc

SIGNALS = {"dt": 1.0, "states": {"heat": (-6, 6)}, "inputs": {"power": (-1, 1)}}
PLANT = gpc.Plant(
    lambda x, u, p: [x[0] + p[0] * u[0] - 0.1 * (x[0] - p[1])],
    parameters={"gain": (0.05, 1), "room": (-3, 3)},
    **SIGNALS,
)
KNOWN = PLANT.fix({"room": 0})
BOX = gpc.Plant(None, **SIGNALS)
FEW = {"workers": 1, "rollouts": 400}


def record(plant, seed, push, rows=150):
    """The gain is 0.3. A `push` of 0.03 is also a room at 0.3, or an error of 0.1 in the power."""
    rng = np.random.default_rng(seed)
    power = np.repeat(rng.uniform(-1, 1, rows // 6), 6)
    heat = lfilter([0, 1], [1, -0.9], 0.3 * power + push + rng.normal(0, 0.003, rows))
    return gpc.read_log({"heat": rng.normal(heat, 0.01), "power": power}, plant, period=1.0, name=f"run {seed}")


def test_each_kind_of_load_is_a_parameter():
    model = gpc.UncertainPlant(PLANT, unknown=["gain"], loads={"power": (-0.2, 0.2), "room": (0, 2), "heat": (-1, 1)})
    assert model.loads.limits == {"room": (0, 2), "power load": (-0.2, 0.2), "heat load": (-1, 1)}
    assert model.plant.step([1], [0.5], [0.3, 2, 0.1, 0.04]) == pytest.approx([1 + 0.3 * 0.6 + 0.1 + 0.04])
    assert model.mean_plant.parameters.limits == model.loads.limits
    assert PLANT.fix(model.typical_parameters).parameters.names == ("room",)


def test_an_error_in_an_input_acts_throughout_an_implicit_step():
    plant = gpc.Plant.from_ode(lambda x, u: [u[0] - x[0]], method="radau", substeps=2, **SIGNALS)
    loaded = gpc.UncertainPlant(plant, loads={"power": (-0.4, 0.4)}).plant
    assert loaded.step([0], [0.2], [0.3]) == pytest.approx([0.5 * (1 - np.exp(-1))], rel=0.01)
    mpc = gpc.MPC(loaded, horizon=5, Q=[1], R=[1], equilibrium={"heat": 0.5})
    assert mpc.solve([0.5, 0.3]).inputs[0] == pytest.approx([0.2], abs=1e-4)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"loads": {"wind": (0, 1)}}, "loads names 'wind'"),
        ({"loads": ["room"]}, "loads must map"),
        ({"loads": {"room": (1, 0)}}, "lower must come first"),
        ({"loads": {"room": (0, 1)}, "conditions": ["room"]}, "or a load"),
    ],
)
def test_bad_loads_are_refused(options, cause):
    with pytest.raises(gpc.Error, match=cause):
        gpc.UncertainPlant(PLANT, **options)


@pytest.mark.parametrize(
    ("plant", "target", "name", "value"),
    [(PLANT, "room", "room", 0.3), (KNOWN, "power", "power load", 0.1), (KNOWN, "heat", "heat load", 0.03)],
)
def test_a_fit_finds_a_load_and_leaves_its_range(plant, target, name, value, tmp_path):
    logs = [record(plant, seed, 0.03) for seed in range(3)]
    model = gpc.UncertainPlant(plant, unknown=["gain"], loads={target: (-4 * value, 6 * value)})
    model.fit(logs, **FEW).save(tmp_path / "model.gpc")
    model = gpc.load(tmp_path / "model.gpc")
    assert model.trust == "passed"
    assert model.backtest.half_width["heat"] < 0.2
    assert model.drawn_means == pytest.approx({"gain": 0.3, name: value}, rel=0.05)
    drawn = model.draw(np.random.default_rng(0), 2000).parameters
    assert (drawn[:, 1].min(), drawn[:, 1].max()) == pytest.approx((-4 * value, 6 * value), rel=0.02)
    ranges = model.drawn_ranges()
    assert ranges.limits[name] == (-4 * value, 6 * value)
    assert ranges.contains(drawn).mean() > 0.995
    assert ranges.radius[0] < 0.02
    # A new run under another load is no fault of the model, and a history shows that load.
    other = record(plant, 9, -0.09)
    assert model.check(other, **FEW).backtest.held == 4
    assert model.after(other)[0].drawn_means[name] == pytest.approx(-3 * value, rel=0.05)


@pytest.mark.parametrize(("target", "size"), [("power", 0.2), ("heat", 0.06)])
def test_a_plant_with_no_equations_keeps_its_loads(target, size):
    logs = [record(BOX, seed, push) for seed, push in enumerate([-0.02, 0, 0.02])]
    model = gpc.UncertainPlant(BOX, loads={target: (-size, 2 * size)}).fit(logs, backtest=False, lags={"power": 1})
    plant = model.mean_plant
    assert plant.parameters.limits == {f"{target} load": (-size, 2 * size)}
    assert model.noise_std[0] < 0.01
    for load, heat in ((0, 0), (size, 0.6)):
        assert plant.equilibrium({"power": 0}, parameters=[load])[0] == pytest.approx([heat, 0], abs=0.05)


def test_a_load_that_the_logs_put_outside_its_range_is_named():
    model = gpc.UncertainPlant(KNOWN, unknown=["gain"], loads={"heat": (-0.01, 0.01)})
    assert "The logs put heat load at 0.05" in model.fit(record(KNOWN, 0, 0.052), backtest=False).verdict


@pytest.mark.parametrize("seed", [4, 10])
def test_no_gp_takes_the_steps_of_a_load_for_its_own(seed):
    logs = [record(KNOWN, seed + run, np.repeat([0.0, 0.05, -0.03], [110, 90, 100]), rows=300) for run in range(2)]
    model = gpc.UncertainPlant(KNOWN, unknown=["gain"], loads={"heat": (-0.1, 0.1)}).fit(logs, backtest=False)
    assert not any(model.kernels)
    assert model.noise_std[0] < 0.006


@pytest.mark.parametrize("plant", [KNOWN, BOX])
def test_a_load_may_step_within_a_log(plant):
    def stepping(seed):
        return record(plant, seed, np.repeat([0.0, 0.05, -0.03], [110, 90, 100]), rows=300)

    unknown = plant.parameters.names
    model = gpc.UncertainPlant(plant, unknown=unknown, loads={"heat": (-0.1, 0.1)}).fit(
        [stepping(0), stepping(1)], **FEW
    )
    assert model.trust == "passed"
    assert model.noise_std[0] < 0.006
    assert model.mean_plant.linearise([0], [0], [0])[1][0, 0] == pytest.approx(0.3, rel=0.02)
    assert model.check(stepping(2), **FEW).trust == "passed"
    with pytest.raises(gpc.Error, match="was fitted to"):
        model.check(stepping(0))
    result = gpc.forecast(model, np.zeros(60), history=stepping(3), **FEW)
    assert result.mean[-1, 0] == pytest.approx(-0.3, abs=0.03)


def test_a_gp_does_not_trade_its_level_against_a_load():
    """The power acts through a bend that the equations lack. A GP can take any constant, and the load its opposite."""

    def bent(seed):
        rng = np.random.default_rng(seed)
        power = np.repeat(rng.uniform(-1, 1, 30), 5)
        heat = lfilter([0, 1], [1, -0.9], 0.3 * power + 0.1 * power**3 + 0.04)
        return gpc.read_log({"heat": rng.normal(heat, 0.01), "power": power}, KNOWN, period=1.0, name=f"run {seed}")

    model = gpc.UncertainPlant(KNOWN, unknown=["gain"], loads={"heat": (-0.1, 0.1)})
    fitted = model.fit([bent(0), bent(1)], backtest=False)
    assert any(fitted.kernels)
    assert fitted.drawn_means["heat load"] == pytest.approx(0.04, abs=0.01)
    assert not fitted.posterior.factor[1].any()
