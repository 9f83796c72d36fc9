"""The sizes that the command prints, against binutils and the header."""

import shutil

import cortex_m4
import pytest
from formulas import complete

from gpcontrol.export import Footprint


@pytest.mark.skipif(not shutil.which("size"), reason="needs binutils")
def test_the_flash_is_that_of_all_calls_together(tmp_path):
    controller = complete(observed=True)
    files = controller.c_files("controller")
    footprint = Footprint.of(controller.formula, "controller", files)
    assert footprint.flash["all"] == cortex_m4.flash(controller, tmp_path, "step", "update", "resume", "check")
    assert footprint.flash["step"] < footprint.flash["update"] == cortex_m4.flash(controller, tmp_path, "update")
    assert footprint.table.rows[0][:2] == ["controller_step", f"{footprint.flash['step']:,}"]
    assert f"CONTROLLER_CHECK_STACK {footprint.budgets['check'][0]} " in files["controller.h"]


def test_no_flash_is_claimed_for_code_that_needs_a_library():
    controller = complete(precision="float64")
    assert "Flash" not in Footprint.of(controller.formula, "a", controller.c_files("a")).table.text()
