"""Missions as a teacher draws them, the ready generators, and watched figures."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gpcontrol as gpc
from gpcontrol import missions
from gpcontrol.expr import evaluate

PLANT = gpc.Plant(
    lambda x, u, p: [0.8 * x[0] + 0.2 * (u[0] + p[1]), 0.5 * x[1]],
    dt=0.5,
    states={"x": (-2, 2), "y": (-1, 1)},
    inputs={"u": (-3, 3)},
    parameters={"target": (-1, 1), "load": (0, 0.5), "price": (1, 3)},
    rate_limits={"u": 1},
)


def teacher(draw=None, **options):
    return gpc.Teacher(lambda a: 0.0, PLANT, missions=draw, goal=False, cache_key="v1", **options)


def ramps(rng, n):
    first = rng.uniform(-0.5, 0.5, n)
    return {"target": first[:, None] + 0.1 * np.arange(4), "x": first, "previous u": -first, "price": 2 + first}


def test_a_mission_gives_the_start_and_its_preview_and_the_rest_is_drawn_as_a_start_is():
    own = teacher(ramps, horizon=5, preview=["target"], start={"y": (0.5, 0.6)})
    drawn = own.draw_missions(np.random.default_rng(3), 500)
    x, y, *target, load, price, previous = drawn.arguments.T
    assert (own.mission_steps, own.moving) == (4, ("target",))
    np.testing.assert_allclose(np.transpose(target) - x[:, None], np.tile([0, 0.1, 0.2, 0.3, 0.3, 0.3], (500, 1)))
    np.testing.assert_array_equal([previous, price], [-x, 2 + x])
    np.testing.assert_array_equal(drawn.schedule.T, [target[:4], [load] * 4, [price] * 4])
    assert min(stats.kstest(y, "uniform", (0.5, 0.1)).pvalue, stats.kstest(load, "uniform", (0, 0.5)).pvalue) > 0.01
    assert own.start.contains(drawn.arguments).all()


def test_starts_are_those_of_the_missions_also_over_many_batches_and_groups_are_mixed():
    own = teacher(lambda rng, n: {"target": np.sort(rng.uniform(-1, 1, n))[:, None] * np.ones(3000)})
    starts = own.draw(np.random.default_rng(0), 300)
    np.testing.assert_array_equal(starts, own.draw_missions(np.random.default_rng(0), 300).arguments)
    assert len(np.unique(starts[:, 2])) == 300
    assert abs(starts[:40, 2].mean()) < 0.3
    assert own.draw(np.random.default_rng(0), 0).shape == (0, 6)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda rng, n: {"target": np.tile(np.linspace(0, 1, 9), (n, 1))}, "same missions for another seed"),
        (lambda rng, n: {"target": np.random.default_rng(1).random((n, 9))}, "same missions for another seed"),
        (lambda rng, n: {"target": np.random.default_rng().random((n, 9))}, "different missions for the same seed"),
        (lambda rng, n: {"target": np.tile(rng.random(9), (n, 1))}, "'target' once and gave it to all"),
        (lambda rng, n: {"target": rng.random((n, 9)) + (np.arange(9) == 4)}, r"at step 4, .* limits \(-1.0, 1.0\)"),
        (lambda rng, n: {"target": rng.random((n, 9)) * np.nan}, "target = nan"),
        (lambda rng, n: {"target": rng.random((9, n))}, r"\(7, steps\) if it moves, or \(7,\), not \(9, 7\)"),
        (lambda rng, n: {"target": rng.random(7)}, r"\(128, steps\)"),
        (lambda rng, n: {"x": rng.random((n, 9))}, "for its start"),
        (lambda rng, n: {"target": rng.random((n, 9)), "price": 1 + rng.random((n, 8))}, "same number of steps"),
        (lambda rng, n: {"target": rng.random((n, n))}, "names and steps must not change"),
        (lambda rng, n: {"traget": rng.random((n, 9))}, "'traget', which is not one of"),
        (lambda rng, n: rng.random((n, 9)), "must return a dict"),
        (lambda rng: {}, "raised TypeError"),
        ({"target": [0, 1]}, "must be a function"),
    ],
)
def test_a_bad_function_is_refused_at_once(draw, message):
    with pytest.raises(gpc.Error, match=message):
        gpc.MPC(PLANT, horizon=3, Q=1, R=1, missions=draw)


def test_a_start_has_one_source():
    with pytest.raises(gpc.Error, match="both give 'x'"):
        teacher(ramps, start={"x": (0, 1)})


def test_missions_previews_and_watched_figures_enter_the_fingerprint():
    def longer(rng, n):
        return (drawn := ramps(rng, n)) | {"target": drawn["target"][:, [0, 1, 2, 2]]}

    kinds = [
        {},
        {"draw": ramps},
        {"draw": longer},
        {"watch": {"x": lambda x, u, p: x[0]}},
        {"horizon": 2, "preview": "load"},
    ]
    assert len({teacher(**options).fingerprint for options in kinds}) == len(kinds)
    assert teacher(ramps).fingerprint == teacher(lambda rng, n: ramps(rng, n)).fingerprint


def test_watched_figures_are_traced_in_their_order():
    own = teacher(watch={"miss": lambda x, u, p: abs(x[0] - p[0]), "effort": lambda x, u: u[0] ** 2})
    assert own.watched == ("miss", "effort")
    assert evaluate(own.watch, np.array([[0.25, 0]]), np.array([[3.0]]), np.ones((1, 3)))[0].tolist() == [[0.75, 9]]
    with pytest.raises(gpc.Error, match=r"watch\['both'\] must return 1 value"):
        teacher(watch={"both": lambda x, u, p: x})
    with pytest.raises(gpc.Error, match="watch must map names"):
        teacher(watch=[abs])


def test_parameters_that_no_mission_meets_need_no_rest():
    """The walls could cross, and then there is nowhere to rest."""
    walls = {"parameters": {"low": (-1, 0.5), "high": (-0.5, 1)}, "constraints": lambda x, u, p: [p[0] - x, x - p[1]]}
    plant = gpc.Plant(lambda x, u, p: x + u, dt=1, states={"x": (-1, 1)}, inputs={"u": (-1, 1)}, **walls)
    draw = missions.steps(plant, {"low": (-1, 0.5), "high": (0.6, 1)}, steps=20)
    mpc = gpc.MPC(plant, horizon=3, Q=1, R=1, missions=draw)
    assert mpc.solve([0.5, 0.3, 1]).states[-1] == pytest.approx([0.3], abs=0.02)
    with pytest.raises(gpc.Error, match="no equilibrium"):
        gpc.MPC(plant, horizon=3, Q=1, R=1)


def test_steps_hold_uniform_values_for_the_stated_times():
    drawn = missions.steps(PLANT, {"target": (0, 0.5)}, steps=60, hold=(5, 9))(np.random.default_rng(0), 400)["target"]
    holds = np.concatenate([np.diff(np.flatnonzero(np.diff(row, prepend=9))) for row in drawn])
    assert (drawn.shape, set(holds)) == ((400, 60), {5, 6, 7, 8, 9})
    assert stats.kstest(drawn[:, 30], "uniform", (0, 0.5)).pvalue > 0.01


def test_smooth_paths_keep_their_bounds_and_come_near_them():
    generator = missions.smooth(
        PLANT, ["target", "price"], steps=200, speed={"target": 0.1, "price": 0.3}, acceleration=0.12
    )
    drawn = generator(np.random.default_rng(0), 500)
    for path, middle, speed in [(drawn["target"], 0, 0.1), (drawn["price"], 2, 0.3)]:
        for order, bound in enumerate([1, speed, 0.12]):
            assert 0.85 * bound < np.abs(np.diff(path - middle, order)).max() / 0.5**order <= bound


def test_recorded_stretches_are_rows_of_the_table_without_its_gaps():
    table = pd.DataFrame({"note": "text", "target": np.arange(40) / 40, "x": -np.arange(40) / 40})
    table.loc[13, "target"] = np.nan
    drawn = missions.recorded(PLANT, table, steps=6, every=4)(np.random.default_rng(0), 300)
    rows = np.round(40 * drawn["target"])
    assert set(rows[:, 0]) == {0, 4, 16, 20, 24, 28, 32}
    assert np.all(np.diff(rows) == 1)
    np.testing.assert_array_equal(drawn["x"], -drawn["target"][:, 0])


def test_generators_combine_with_each_other_and_with_functions():
    path = missions.smooth(PLANT, "target", steps=30, speed=0.2).starting_near({"y": "target"}, within=0.1)
    own = teacher((lambda rng, n: {"x": rng.random(n)}) | path | missions.steps(PLANT, "load", steps=30))
    x, y, target, *_ = own.draw(np.random.default_rng(0), 500).T
    assert own.moving == ("target", "load")
    assert 0.09 < np.abs(y - target).max() <= 0.1
    assert x.min() >= 0
    with pytest.raises(gpc.Error, match=r"Both sides of \| draw \['target'\]"):
        teacher(path | missions.steps(PLANT, "target", steps=30))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: missions.steps(PLANT, "x", steps=9), "Only parameters move"),
        (lambda: missions.steps(PLANT, {"load": (0, 2)}, steps=9), "must lie within its limits"),
        (lambda: missions.steps(PLANT, "load", steps=9, hold=9), "nothing jumps"),
        (lambda: missions.smooth(PLANT, ["load", "price"], steps=9, speed={"load": 1}), "speed must be positive"),
        (lambda: missions.recorded(PLANT, {"load": [0, 0.1, 0.7]}, steps=2), "load = 0.7 in row 2"),
        (lambda: missions.recorded(PLANT, {"load": [0, 0.1, 0.2]}, steps=3), "nothing to draw"),
        (lambda: missions.recorded(PLANT, np.zeros((9, 3)), steps=3), "column for some of the parameters"),
    ],
)
def test_bad_generators_are_refused(make, message):
    with pytest.raises(gpc.Error, match=message):
        make()
