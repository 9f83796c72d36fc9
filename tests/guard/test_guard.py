"""What the guard does with a proposal, and how it is shipped."""

import pickle
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import cortex_m4
import guarded_loops
import numpy as np
import pytest

import gpcontrol as gpc
from gpcontrol import report
from gpcontrol.controller import Intervention


def once(controller, x, wanted):
    run = controller.start()
    return run.guard(x, wanted), run.intervened


def test_a_safe_proposal_keeps_its_bits(exact):
    for wanted in (0.1, -0.0, 2.0, 1e-42):
        u, intervened = once(exact, [0, 0], [wanted])
        assert u.tobytes() == np.float64(wanted).tobytes()
        assert not intervened


@pytest.mark.parametrize("wanted", [np.nan, np.inf, -np.inf])
def test_a_proposal_that_is_not_finite_gives_the_laws_input(exact, wanted):
    assert once(exact, [0.2, 0], [wanted]) == (exact([0.2, 0]), Intervention.NO_PROPOSAL)


@pytest.mark.parametrize(("wanted", "held"), [(7, 2), (-1e300, -2), (2 + 1e-12, 2)])
def test_a_proposal_out_of_range_is_clamped(exact, wanted, held):
    assert once(exact, [0, 0], [wanted]) == (held, Intervention.CLAMPED)


def test_a_refused_state_and_a_lost_reading_give_the_laws_input(exact):
    assert once(exact, [0.9, 1.5], [0.3]) == (exact([0.9, 1.5]), Intervention.REFUSED)
    run, plain = exact.start(), exact.start()
    for y in ([0.2, 0.1], [np.nan, 0.1]):
        u, law = run.guard(y, [0.3]), plain(y)
    assert (u, run.status, run.intervened) == (law, 2, Intervention.UNSOUND)


def test_the_law_drives_until_the_estimate_has_converged(noisy):
    run, seen = noisy.start(), []
    for _ in range(40):
        run.guard([0.0], [0.0])
        seen.append((run.status, run.intervened))
    assert seen[0] == (4, Intervention.UNSOUND)
    assert seen[-1] == (0, Intervention.PASSED)


def test_it_passes_what_can_be_saved_far_from_the_start_box(exact, moved):
    """Full braking saves the cart, in steps that overshoot the continuous stopping distance by at most 0.0025."""
    rng = np.random.default_rng(0)
    x, wanted = rng.uniform([-1, -2], [1, 2], (1500, 2)), rng.uniform(-2, 2, (1500, 1))

    def room(x):
        return np.minimum(1 - np.abs(x[:, 0] + x[:, 1] * np.abs(x[:, 1]) / 4), 1 - np.abs(x[:, 0]))

    passed = np.array([not once(exact, *pair)[1] for pair in zip(x, wanted, strict=True)])
    following = moved(x, wanted)
    assert room(following)[passed].min() > -0.003
    assert passed[(room(x) > 0) & (room(following) > 0) & (np.abs(following[:, 1]) < 2)].mean() > 0.95


@pytest.mark.parametrize("wanted", [2, 0.5, -1])
def test_a_steady_push_ends_at_rest_by_the_wall_without_chatter(exact, moved, wanted):
    run, x, inputs = exact.start(), np.zeros(2), []
    for _ in range(200):
        inputs.append(run.guard(x, [wanted])[0])
        x = moved(x, np.array(inputs[-1:]))
        assert abs(x[0]) < 1
    assert abs(x[0]) > 0.98
    assert np.abs(np.diff(inputs[100:])).mean() < 0.02 * 4


def test_previews_parameters_rate_limits_and_constraints_are_kept(tracking):
    _, controller = tracking
    assert controller.certificate.guard["changes"]
    rng, nearest, kinds = np.random.default_rng(0), -1, set()
    for wind in (-0.2, 0.0, 0.2):
        run, x, last, targets = controller.start(), np.zeros(2), np.zeros(2), rng.uniform(-0.5, 0.5, 8).repeat(30)
        for t, wanted in enumerate(rng.uniform(-1.5, 3, (8, 2)).repeat(25, axis=0)):
            u = run.guard(x, wanted, {"target": targets[t:], "wind": wind})
            x = x + 0.1 * (u + np.array([wind, 0]))
            assert abs(u[0] - last[0]) <= 1
            assert u @ u <= 4
            assert np.abs(x).max() <= 1
            last, nearest = u, max(nearest, x.sum() - 1.2)
            kinds.add(run.intervened)
    assert -0.02 < nearest <= 0
    assert kinds == {Intervention.PASSED, Intervention.CLAMPED, Intervention.CHANGED}


def test_a_change_is_near_the_least_one(tracking):
    """Leaning on a + b = 1.2, the least change takes as much from each input, and leaves the motion along the wall."""
    run, x = tracking[1].start(), np.array([0.5, 0.5])
    for _ in range(12):
        u = run.guard(x, [0.6, 1.0], {"target": 0, "wind": 0})
        x = x + 0.1 * u
    assert run.intervened == Intervention.CHANGED
    assert u == pytest.approx([-0.2, 0.2], abs=0.1)


def test_a_guard_with_a_rate_limit_and_a_preview_is_saved_and_exported(tracking, tmp_path):
    tracking[1].save(tmp_path / "tracking.gpc")
    loaded = gpc.load(tmp_path / "tracking.gpc")
    assert loaded.start().guard([0, 0], [5, 0], {"target": 0, "wind": 0}) == pytest.approx([1, 0], abs=1e-5)
    loaded.export_c(tmp_path)
    assert guarded_loops.compiled(tmp_path, "tracking.so").controller_check_selftest() == 0


def test_a_saved_guard_and_a_pickled_run_go_on_alike(noisy, tmp_path):
    noisy.save(tmp_path / "noisy.gpc")
    loaded = gpc.load(tmp_path / "noisy.gpc")
    assert loaded.c_files("a") == noisy.c_files("a")
    assert loaded.certificate == noisy.certificate
    first, second = noisy.start(), loaded.start()
    for t in range(40):
        second = pickle.loads(pickle.dumps(second)) if t == 30 else second
        assert first.guard([0.02 * t], [2]) == second.guard([0.02 * t], [2])
        assert first.intervened == second.intervened


def test_a_guard_that_does_not_give_its_recorded_results_does_not_run(exact):
    guard = exact.formula.guard
    formula = replace(exact.formula, guard=replace(guard, margins=guard.margins - 0.5))
    with pytest.raises(gpc.Error, match="recorded bits"):
        gpc.Controller(formula, exact.certificate, vectors=exact.vectors, problem=exact.problem).start()


def test_what_is_refused(cart, exact):
    with pytest.raises(gpc.Error, match="guard must be True or False"):
        gpc.distill(cart, guard=lambda x: 0)
    with pytest.raises(gpc.Error, match=r"input wanted must be one number for each of \['force'\]"):
        exact.start().guard([0, 0], [1, 2])
    old = gpc.load(Path(__file__).parents[1] / "controller" / "format-2-checked.gpc")
    assert not old.start().intervened
    with pytest.raises(gpc.Error, match="guard=True"):
        old.guarding(lambda x: 0)


def test_the_report_and_the_header_say_what_is_claimed(exact):
    files = report.distillation_files(exact, name="pump")
    assert "greatest position" in files["report.html"]
    assert "Not promised of the guard" in " ".join(files["pump.h"].replace(" * ", " ").split())
    assert re.search(r"#define PUMP_GUARD_STACK \d+ /\* It takes at most about [\d,]+ operations", files["pump.h"])


@pytest.mark.skipif(not shutil.which("qemu-system-arm"), reason="QEMU is not installed")
def test_a_cortex_m4_gives_the_same_bits_within_the_stated_stack(noisy, moved, tmp_path):
    run, x, waiting, rows, inputs = noisy.start(), np.zeros(2), np.zeros(1), [], []
    for _ in range(60):
        rows.append([x[0], 1.5])
        inputs.append(run.guard(x[:1], [1.5]))
        x, waiting = moved(x, waiting), inputs[-1]
    assert run.intervened == Intervention.CHANGED
    board = cortex_m4.run(noisy, np.array(rows), tmp_path, "guard")
    assert board.selftest == 0
    np.testing.assert_array_equal(board.inputs, inputs)
    assert board.stack <= int(re.search(r"GUARD_STACK (\d+)", (tmp_path / "controller.h").read_text())[1])


def test_the_self_test_notices_other_margins(exact, tmp_path):
    assert guarded_loops.build(exact, tmp_path).controller_check_selftest() == 0
    source = tmp_path / "controller_model.c"
    source.write_text(
        re.sub(
            r"(guard_bounds\[\d+\] = \{[^}]*\})",
            lambda m: m[1].replace("0x1.f", "0x1.8"),
            source.read_text(),
        )
    )
    assert guarded_loops.compiled(tmp_path, "other.so").controller_check_selftest() > 0


@pytest.mark.skipif(not shutil.which("cppcheck"), reason="cppcheck is not installed")
def test_it_breaks_no_other_coding_rule(tracking, tmp_path):
    tracking[1].export_c(tmp_path)
    flags = "-q --addon=misra --std=c99 --enable=style -D__GNUC__=12 -DDBL_MANT_DIG=53 --template={id}"
    done = subprocess.run(
        ["cppcheck", *flags.split(), *tmp_path.glob("*.c")], cwd=tmp_path, capture_output=True, text=True
    )
    manual = (Path(__file__).parents[2] / "docs" / "reference" / "firmware.md").read_text(encoding="utf-8")
    assert set(done.stderr.split()) <= {f"misra-c2012-{rule}" for rule in re.findall(r"\| Rule (\d+\.\d+) ", manual)}


def test_the_fmu_guards_until_it_is_told_not_to(exact, tmp_path):
    fmpy = pytest.importorskip("fmpy")
    from fmpy.validation import validate_fmu

    path = str(exact.export_fmu(tmp_path / "cart.fmu", name="cart"))
    assert validate_fmu(path) == []
    for x, guarded in (([0, 0], True), ([0.7, 1], True), ([0.7, 1], False)):
        values = {"position": x[0], "speed": x[1], "wanted force": 1.5, "guarded": guarded}
        last = fmpy.simulate_fmu(path, stop_time=0.05, output_interval=0.005, start_values=values)[-1]
        u, intervened = once(exact, x, [1.5]) if guarded else (exact(x), 0)
        assert (last["force"], last["intervened"]) == (u[0], intervened)
