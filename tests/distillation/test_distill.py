import itertools
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from teachers import QUICK, attempt, lag, teacher, wavy

import gpcontrol as gpc
from gpcontrol import storage


@pytest.fixture(scope="module")
def controller():
    return gpc.distill(teacher(), **QUICK)


def test_the_equilibrium_is_exact(controller):
    assert abs(controller([0, 0])[0]) < 1e-6


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=2))
def test_any_finite_argument_gives_an_input_within_the_limits_however_it_is_passed(controller, x):
    u = controller(x)
    assert u.shape == (1,)
    assert abs(u[0]) <= 1
    for same in (controller(tuple(x)), controller(np.array(x)), controller([x, x])[1], controller(np.clip(x, -1, 1))):
        assert same.tolist() == u.tolist()


@pytest.mark.parametrize("x", [[np.nan, 0], [0, np.inf], [[0, 0], [np.nan, 0]], [1], [1, 2, 3], "ab", None, [[[0, 0]]]])
def test_bad_arguments_raise_and_leave_no_trace(controller, x):
    before = controller([0.2, 0.1])
    with pytest.raises(gpc.Error):
        controller(x)
    assert controller([0.2, 0.1]) == before


def test_saving_and_pickling_keep_the_bits_and_the_certificate(controller, tmp_path):
    controller.save(tmp_path / "c.gpc")
    points = np.random.default_rng(0).uniform(-1, 1, (1000, 2))
    for copy in (gpc.load(tmp_path / "c.gpc"), pickle.loads(pickle.dumps(controller))):
        assert copy(points).tobytes() == controller(points).tobytes()
        assert copy.certificate == controller.certificate
        assert copy.c_files("c") == controller.c_files("c")


@pytest.mark.parametrize("name", ["default", "given-kernel"])
def test_files_of_format_1_open_and_give_their_recorded_bits(name):
    stored = gpc.load(Path(__file__).with_name(f"format-1-{name}.gpc"))
    assert stored(stored.vectors["arguments"]).tolist() == stored.vectors["inputs"]
    assert stored.certificate.certified


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: "", "cut short"),
        (lambda text: text.replace('"failures": ', '"failures": 1', 1), "altered"),
        (lambda text: text.replace('"version": 3', '"version": 4'), "newer format"),
        (lambda text: "import os", "not a file that gpcontrol saved"),
        (lambda text: storage.document_text("controller", 1, {"formula": 3}), "altered"),
    ],
)
def test_damaged_files_are_refused_with_the_cause(controller, tmp_path, damage, message):
    (tmp_path / "c.gpc").write_text(damage(controller.document()))
    with pytest.raises(gpc.Error, match=message):
        gpc.load(tmp_path / "c.gpc")


def test_text_in_a_file_never_becomes_code(controller, tmp_path):
    content = json.loads(controller.document())["content"]
    content["formula"]["signature"]["inputs"][0][0] = "*/\n#error ran\n/*"
    storage.write_document(tmp_path / "c.gpc", "controller", 2, content)
    assert gpc.load(tmp_path / "c.gpc")([0.1, 0.2]) == controller([0.1, 0.2])
    content["formula"]["ranges"][0]["limits"][0] = "0); abort(); (0"
    storage.write_document(tmp_path / "c.gpc", "controller", 2, content)
    with pytest.raises(gpc.Error, match="altered"):
        gpc.load(tmp_path / "c.gpc")


def test_an_uncertified_controller_says_so_and_replaces_no_certified_one(controller, tmp_path):
    with pytest.raises(gpc.CertificationError, match="max_solves") as caught:
        gpc.distill(teacher(), max_solves=400, **QUICK)
    poor = caught.value.controller
    assert poor.certificate.solves <= 400
    assert all("NOT CERTIFIED" in text for text in (*poor.c_files("c").values(), repr(poor), poor._repr_html_()))
    controller.save(tmp_path / "c.gpc")
    controller.export_c(tmp_path)
    for write in (lambda: poor.save(tmp_path / "c.gpc"), lambda: poor.export_c(tmp_path)):
        with pytest.raises(gpc.Error, match="is certified"):
            write()
    assert gpc.load(tmp_path / "c.gpc").certificate.certified


def test_an_export_leaves_the_users_own_c_alone(controller, tmp_path):
    (tmp_path / "motor.h").write_text("void motor_stop(void);")
    with pytest.raises(gpc.Error, match="not written by gpcontrol"):
        controller.export_c(tmp_path, name="motor")
    assert [path.read_text() for path in tmp_path.glob("motor*")] == ["void motor_stop(void);"]


def test_other_units_give_a_controller_of_the_same_size(controller):
    unit, gain = np.array([1e6, 1e-5]), 3e3
    plant = gpc.Plant(
        lambda x, u: unit * [0.6 * x[0] / unit[0] + 0.2 * x[1] / unit[1], 0.6 * x[1] / unit[1] + 0.1 * u[0] / gain],
        dt=0.1,
        states={"x": (-unit[0], unit[0]), "y": (-unit[1], unit[1])},
        inputs={"u": (-gain, gain)},
    )
    scaled = gpc.distill(teacher(lambda x: gain * wavy(x / unit), plant, 0.03 * gain), **QUICK)
    assert abs(scaled.certificate.points - controller.certificate.points) <= 3


def test_an_input_that_is_always_saturated_beside_one_that_is_not():
    plant = gpc.Plant(
        lambda x, u: 0.5 * x + 0.1 * u, dt=1, states={"a": (-1, 1), "b": (-1, 1)}, inputs={"p": (0, 1), "q": (-1, 1)}
    )
    controller = gpc.distill(teacher(lambda x: [1, wavy(x)], plant), **QUICK)
    assert controller([0.3, -0.2]) == pytest.approx([1, wavy([0.3, -0.2])], abs=0.03)


def test_a_set_point_that_the_teacher_follows_is_found_and_held():
    plant = gpc.Plant(
        lambda x, u, p: 0.8 * x + 0.2 * u,
        dt=1,
        states={"x": (-1, 1)},
        inputs={"u": (-1, 1)},
        parameters={"r": (-0.5, 0.5)},
    )
    controller = gpc.distill(teacher(lambda a: np.clip(a[1] + np.tanh(3 * (a[1] - a[0])), -1, 1), plant), **QUICK)
    assert controller([0.3, 0.3]) == pytest.approx([0.3], abs=0.003)


def test_a_start_box_narrows_the_claims_and_the_code_covers_where_runs_go():
    controller = gpc.distill(teacher(start={"x": (0.4, 0.6), "y": (0.4, 0.6)}), **QUICK)
    assert controller.certificate.start["x"] == (0.4, 0.6)
    assert controller.compiled.run(np.array([[0.5, 0.5], [0.0, 0.0], [-1.0, -1.0]]))[1].tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("subject", "options", "message"),
    [
        (lambda: teacher(lambda x: 0.0 if np.abs(x).max() < 0.02 else None), {}, "Almost no state is feasible"),
        (lambda: teacher(lambda x: [0, 0]), {}, r"returned \[0, 0\]"),
        (lambda: wavy, {}, "Teacher"),
        (teacher, {"risk": 0}, "risk"),
        (teacher, {"risk": 1e-12}, "limit"),
        (teacher, {"risk": 1e-300}, "No test can show risk"),
        (teacher, {"confidence": 1 - 1e-16}, "No test can show"),
        (teacher, {"confidence": 99.9}, "confidence"),
        (teacher, {"seed": -1}, "seed"),
        (teacher, {"precision": "half"}, "precision"),
        (teacher, {"kernel": gpc.kernels.Matern(lengthscale=[1, 2, 3])}, "length scale"),
        (lambda: teacher(tolerance=1e-8), {}, "float64"),
        (lambda: teacher(plant=lag(), tolerance=-1), {}, "tolerance"),
    ],
)
def test_refusals(subject, options, message):
    with pytest.raises(gpc.Error, match=message):
        gpc.distill(subject(), **QUICK | options)


@pytest.mark.parametrize("tolerance", [0.03, None])
def test_a_budget_that_runs_out_ends_in_a_marked_attempt(tolerance):
    """The teacher turns infeasible after the survey, so the shortage cannot be foreseen."""
    calls = itertools.count()
    subject = teacher(lambda x: wavy(x) if next(calls) < 350 else None, tolerance=tolerance, equilibrium=[0, 0])
    certificate = attempt(subject, max_solves=700).certificate
    assert not certificate.certified
    assert "solves ran out" in certificate.reason
    assert certificate.solves <= 700


@pytest.mark.parametrize(
    ("tolerance", "options"),
    [
        (0.03, {"risk": 1e-5}),
        (0.03, {"max_solves": 30}),
        (0.03, {"whole_run": True, "steps": 2000}),
        (None, {"training_solves": 900, "max_solves": 1000}),
    ],
)
def test_a_budget_that_cannot_pay_for_a_test_is_refused_before_any_solve(tolerance, options):
    calls = []
    with pytest.raises(gpc.Error, match=r"At risk .* the test needs at least .* Raise max_solves"):
        gpc.distill(teacher(calls.append, tolerance=tolerance), **QUICK | options)
    assert not calls


def test_a_budget_too_small_for_the_feasible_share_is_refused_after_the_survey():
    subject = teacher(lambda x: wavy(x) if abs(x[0]) < 0.2 else None)
    with pytest.raises(gpc.Error, match=r"at most 2\d% of the start box is feasible"):
        gpc.distill(subject, **QUICK | {"risk": 1e-4, "max_solves": 100_000})


def test_the_limit_on_arguments_is_where_fitting_stops_working():
    def bent(n):
        states = {f"x{i}": (-1, 1) for i in range(n)}
        plant = gpc.Plant(lambda x, u: 0.5 * x, dt=1, states=states, inputs={"u": (-1, 1)})
        return teacher(lambda x: 0.5 * abs(x[0]), plant)

    with pytest.raises(gpc.Error, match=r"27 arguments.*at most 26"):
        gpc.distill(bent(27), **QUICK)
    assert attempt(bent(26), max_solves=700, max_points=2).certificate.points == 2


def test_max_points_is_kept():
    assert attempt(teacher(), max_points=2).certificate.points == 2


def test_symmetry_is_used_where_it_holds_and_only_there(controller):
    points = np.random.default_rng(0).uniform(-1, 1, (2000, 2))
    np.testing.assert_allclose(controller(-points), -controller(points), atol=0.003)

    def lopsided(x):
        return np.clip(wavy(x) + 0.3 * np.maximum(x[0] - 0.3, 0), -0.9, 0.9)

    errors = np.abs(gpc.distill(teacher(lopsided), **QUICK)(points)[:, 0] - lopsided(points.T))
    assert np.mean(errors > 0.03) <= 0.02


def test_an_asymmetry_too_small_for_the_first_check_is_still_learnt():
    def bumped(x):
        return 0.5 * wavy(x) + 0.2 * max(0, 1 - ((x[0] - 0.5) ** 2 + (x[1] + 0.5) ** 2) / 0.005) ** 2

    controller = gpc.distill(teacher(bumped), **QUICK | {"risk": 0.001, "max_points": 40})
    points = [[0.5, -0.5], [-0.5, 0.5]]
    assert controller(points)[:, 0] == pytest.approx([bumped(point) for point in points], abs=0.03)
