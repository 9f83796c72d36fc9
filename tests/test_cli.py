import json
import re
import sys

import pytest
from teachers import PROBLEM

from gpcontrol import cli, examples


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
    certificate = json.loads((tmp_path / "out/certificate.json").read_text())
    assert {"certified", "points", "solves", "precision"} <= set(certificate)
    assert set(certificate["claims"][0]) == {"name", "trials", "failures", "risk_bound", "confidence"}
    report = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;$θ_$" in report
    assert not re.search(r'<b>|<script|(src|href)="(?!data:)', report)

    assert run("verify", "out/pump.gpc", "problem.py", "--workers", "1", "--seed", "0")[0] == 0
    assert run("export", "out/pump.gpc", "-o", "again", "--name", "fan")[0] == 0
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


def test_examples_are_listed_and_printed(run):
    assert all(name in run("examples")[1] for name in ("pendulum-published", "van-de-vusse", "cartpole"))
    assert run("examples", "servo")[1] == examples.paths()["servo"].read_text(encoding="utf-8")
    assert run("examples", "nothing")[0] == run("distill", "nothing")[0] == 2
