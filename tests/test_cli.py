import inspect
import io
import json
import re
import sys
import threading

import pytest
import typer
from teachers import PROBLEM
from typer.testing import CliRunner

import gpcontrol as gpc
from gpcontrol import cli, examples, progress
from gpcontrol.cli._output import Output
from gpcontrol.cli._problem import ProblemFile

FORECAST = """
import gpcontrol as gpc
plant = gpc.Plant(lambda x, u: 0.5 * x + u, dt=1, states={"θ": (-1, 1)}, inputs={"u": (-1, 1)})
model, controller, x0, steps = gpc.UncertainPlant(plant, noise_std=0.01), lambda x: -0.1 * x, [0.5], 7
logs = []
options = {"workers": 1, "rollouts": 200, "steps": 30}
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "problem.py").write_text(PROBLEM)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["gpcontrol", *arguments])
        with pytest.raises(SystemExit) as caught:
            cli.main()
        return caught.value.code, *capsys.readouterr()

    return run


def test_distill_verify_and_export(run, tmp_path):
    (tmp_path / "problem.py").write_text(
        "\ufeff" + PROBLEM.replace('"y"', '"<b>$θ_$"'), encoding="utf-8", newline="\r\n"
    )
    status, out, err = run("distill", "problem.py", "-o", "out", "--name", "pump", "--risk", "0.03")
    assert status == 0
    assert out.startswith("Certified at risk 0.03")
    assert "solves" in err
    assert re.search(r"Flash .* stack.* Operations.*\n.*\npump_update( +[\d,]+){3}\n", out)
    certificate = json.loads((tmp_path / "out/certificate.json").read_text())
    assert {"certified", "points", "solves", "precision"} <= set(certificate)
    assert set(certificate["claims"][0]) == {"name", "trials", "failures", "risk_bound", "confidence"}
    report = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;$θ_$" in report
    assert not re.search(r'<b>|<script|(src|href)="(?!data:)', report)

    assert run("verify", "out/pump.gpc", "problem.py", "--workers", "1", "--seed", "0")[0] == 0
    assert run("export", "out/pump.gpc", "-o", "again", "--name", "fan")[0] == 0
    assert run("export", "out/pump.gpc", "--library", "--name", "fan")[0] == 0
    assert (tmp_path / "results/pump-library/src/fan.c").read_bytes() == (tmp_path / "again/fan.c").read_bytes()
    assert run("export", "out/pump.gpc", "--library", "--fmu")[0] == 2
    assert (tmp_path / "again/fan.c").read_bytes() == (tmp_path / "out/pump.c").read_bytes().replace(b"pump", b"fan")
    (tmp_path / "other.py").write_text(PROBLEM)
    status, _, err = run("verify", "out/pump.gpc", "other.py", "--workers", "1")
    assert status == 2
    assert "another problem" in err


def test_an_uncertified_result_is_written_and_marked_but_never_over_a_certified_one(run, tmp_path):
    assert run("distill", "problem.py", "-o", "out", "--max-solves", "400")[0] == 1
    assert all(
        "NOT CERTIFIED" in path.read_text().upper()
        for path in (tmp_path / "out").glob("[a-z]*.*")
        if path.suffix != ".gpc"
    )
    assert run("distill", "problem.py", "-o", "out")[0] == 0
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert run("distill", "problem.py", "-o", "out", "--max-solves", "400")[0] == 1
    assert all(path.read_bytes() == content for path, content in before.items())
    assert json.loads((tmp_path / "out/uncertified/certificate.json").read_text())["certified"] is False


@pytest.mark.parametrize(
    ("source", "flags", "message"),
    [
        ("x = 1", [], "must define mpc"),
        ("x = 1\n1 / 0", [], "line 2: ZeroDivisionError"),
        ("def f(:", [], "SyntaxError"),
        (PROBLEM + "options = {'rsik': 1}", [], "rsik"),
        (PROBLEM, ["--name", "2-tank"], "C identifier"),
        (PROBLEM, ["--risk", "2"], "risk"),
        (PROBLEM, ["-o", "problem.py"], "problem.py"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(run, tmp_path, source, flags, message):
    (tmp_path / "problem.py").write_text(source)
    status, _, err = run("distill", "problem.py", *flags)
    assert status == 2
    assert message in err
    assert [path.name for path in tmp_path.iterdir()] == ["problem.py"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_a_rerun_replaces_its_own_result_and_no_other_controller_does(run, tmp_path, monkeypatch):
    assert run("distill", "problem.py", "-o", "out")[0] == 0
    first = contents(tmp_path / "out")
    assert run("distill", "problem.py", "-o", "out", "--seed", "1")[0] == 0
    second = contents(tmp_path / "out")
    assert second["controller.c"] != first["controller.c"]
    assert run("export", "out/controller.gpc", "-o", "out")[0] == 0

    monkeypatch.setattr(gpc, "distill", lambda *_, **__: pytest.fail("the clash was not foreseen"))
    (tmp_path / "other").mkdir()
    (tmp_path / "other/problem.py").write_text(PROBLEM)
    (tmp_path / "first.gpc").write_bytes(first["controller.gpc"])
    (tmp_path / "forecast.py").write_text(FORECAST, encoding="utf-8")
    for command in (
        "distill problem.py --name fan",
        "distill other/problem.py",
        "export first.gpc",
        "forecast forecast.py",
    ):
        status, _, err = run(*command.split(), "-o", "out")
        assert status == 2
        assert "belongs to `distill ../problem.py --name controller`" in err
    assert contents(tmp_path / "out").keys() == second.keys()
    assert all(contents(tmp_path / "out")[name] == second[name] for name in second if name[0] != ".")


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *[("distill", name) for name in ("report.html", "certificate.json", "controller.gpc", "controller_selftest.c")],
        *[("forecast", name) for name in ("report.html", "forecast.json", "region.csv")],
        *[("backtest", name) for name in ("report.html", "backtest.json", "model.gpc")],
    ],
)
def test_a_users_file_is_found_before_the_work(run, tmp_path, command, name):
    """The work itself would be refused with another message, for its seed."""
    (tmp_path / "problem.py").write_text(PROBLEM + FORECAST, encoding="utf-8")
    (tmp_path / name).write_text("notes")
    before = contents(tmp_path)
    status, _, err = run(command, "problem.py", "-o", ".", "--seed", "-1")
    assert status == 2
    assert f"{name} was not written by gpcontrol" in err
    assert contents(tmp_path) == before


def test_a_finished_result_that_may_not_go_in_its_folder_goes_beside(tmp_path):
    output = Output(tmp_path, ProblemFile("tank", {}), "backtest", ["report.html"])
    output.deliver({"report.html": "passed"}, "", passed=True)
    output.deliver({"report.html": "failed"}, "", passed=False)
    (tmp_path / "failed/report.html").write_text("failed, with notes")
    output.deliver({"report.html": "failed again"}, "", passed=False)
    assert (tmp_path / "report.html").read_text() == "passed"
    (tmp_path / "report.html").write_text("edited during the run")
    with pytest.raises(gpc.Error, match="was changed"):
        output.deliver({"report.html": "passed again"}, "", passed=True)
    assert {str(path.parent.relative_to(tmp_path)): path.read_text() for path in tmp_path.rglob("*.html")} == {
        ".": "edited during the run",
        "failed": "failed, with notes",
        "failed-2": "failed again",
        "unplaced": "passed again",
    }


def test_a_forecast_keeps_its_own_horizon_and_prints_in_any_encoding(run, tmp_path, monkeypatch):
    (tmp_path / "problem.py").write_text(FORECAST, encoding="utf-8")
    terminal = io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", terminal)
        assert run("forecast", "problem.py", "-o", "out")[0] == 0
    assert rb"\u03b8" in terminal.buffer.getvalue()
    heading, *rows = (tmp_path / "out/region.csv").read_text(encoding="utf-8").splitlines()
    assert "lower_θ" in heading
    assert len(rows) == 1 + 7


def test_examples_are_listed_and_printed(run):
    assert all(name in run("examples")[1] for name in ("pendulum-published", "van-de-vusse", "cartpole"))
    assert run("examples", "servo")[1] == examples.paths()["servo"].read_text(encoding="utf-8")
    assert run("examples", "nothing")[0] == run("distill", "nothing")[0] == 2


@pytest.mark.parametrize(
    ("flag", "value", "words"),
    [("--grace", "5", "grace is for a teacher with"), ("--max-excess", "-1", "max_excess must")],
)
def test_the_flags_for_missions_and_cost_reach_distill(run, flag, value, words):
    status, _, err = run("distill", "problem.py", flag, value)
    assert status == 2
    assert words in err


def test_a_long_stage_is_not_silent_where_there_is_no_terminal(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0.01)
    display, lines, heard = progress.Progress(True), [], threading.Event()
    display.stage("Labelling", 40)
    display.advance(10)
    monkeypatch.setattr(display, "say", lambda line: (lines.append(line), heard.set()))
    with display:
        assert heard.wait(60)
    assert lines[0].endswith("s: Labelling, 25%")


@pytest.mark.parametrize(
    ("command", "function"),
    [
        ("distill", gpc.distill),
        ("forecast", gpc.forecast),
        ("prove", gpc.prove),
        ("backtest", gpc.UncertainPlant.fit),
    ],
)
def test_the_help_states_the_defaults_that_the_functions_have(command, function):
    flags = typer.main.get_command(cli.app).commands[command].params
    stated = {flag.name: found[1] for flag in flags if (found := re.search(r"By default (\S*\d)\.$", flag.help))}
    defaults = inspect.signature(function).parameters
    assert stated
    assert {name: value.replace(",", "") for name, value in stated.items()} == {
        name: str(defaults[name].default) for name in stated
    }


def test_the_list_of_commands_cuts_no_summary_short():
    listing = CliRunner().invoke(cli.app, ["--help"]).output.partition("Commands:")[2]
    assert "distill" in listing and "..." not in listing


def test_the_version():
    assert re.fullmatch(r"gpcontrol \d+\.\d+\.\d+\n", CliRunner().invoke(cli.app, ["--version"]).output)


def test_a_log_that_needs_options_says_where_the_command_takes_them(run, tmp_path):
    (tmp_path / "model.py").write_text(FORECAST, encoding="utf-8")
    (tmp_path / "run.csv").write_text("time,angle,u\n0,0,0\n1,0,0\n2,0,0\n")
    code, _, error = run("backtest", "model.py", "run.csv")
    assert code == 2 and "has no column" in error and "def read(path)" in error
