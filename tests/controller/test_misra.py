"""Exports under cppcheck's MISRA C:2012 addon, against the deviations that the manual lists."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from formulas import complete, controller_of, format_1, previewing

import gpcontrol as gpc

MANUAL = Path(__file__).parents[2] / "docs" / "reference" / "firmware.md"
CPPCHECK = "cppcheck -q --addon=misra --std=c99 --enable=style -D__GNUC__=12 -DDBL_MANT_DIG=53 --template={id}"


@pytest.mark.skipif(not shutil.which("cppcheck"), reason="cppcheck is not installed")
def test_only_the_listed_rules_are_broken(tmp_path):
    controller = complete(True)
    controller.export_c(tmp_path, name="ridges")
    format_1().export_c(tmp_path, name="stored")
    controller_of(previewing(ahead=12)).export_c(tmp_path, name="preview")
    gpc.load(Path(__file__).with_name("format-2-rational.gpc")).export_c(tmp_path, name="points")
    done = subprocess.run([*CPPCHECK.split(), *tmp_path.glob("*.c")], cwd=tmp_path, capture_output=True, text=True)
    listed = re.findall(r"^\| Rule (\d+\.\d+) ", MANUAL.read_text(encoding="utf-8"), re.MULTILINE)
    assert set(done.stderr.split()) == {f"misra-c2012-{rule}" for rule in listed}
