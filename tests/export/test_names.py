"""An export's name is a prefix in C and the name of a header, which lies on the include path."""

import re
import shutil
import subprocess

import pytest
from formulas import format_1

import gpcontrol as gpc

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")

HEADERS = """assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp signal stdalign stdarg
stdatomic stdbool stddef stdint stdio stdlib stdnoreturn string tgmath threads time uchar wchar wctype pthread unistd
fcntl"""


def test_no_name_hides_a_header_that_this_compiler_needs():
    program = "#define _GNU_SOURCE\n" + "".join(f"#include <{name}.h>\n" for name in HEADERS.split())
    needed = subprocess.run(["gcc", "-M", "-xc", "-"], input=program, capture_output=True, text=True, check=True).stdout
    names = set(re.findall(r"/include/([A-Za-z]\w*)\.h", needed))
    assert {"features", "stdbool"} < names
    for name in sorted(names):
        for spelling in (name, name.upper()):  # Windows and macOS do not tell the two apart.
            with pytest.raises(gpc.Error, match="Choose another"):
                format_1().c_files(spelling)


@pytest.mark.parametrize("name", ["gpcontrol", "GPCONTROL_pump", "at", "INT8", "main"])
def test_an_awkward_name_compiles(name, tmp_path):
    sources = [path for path in format_1().export_c(tmp_path, name=name) if path.suffix == ".c"]
    subprocess.run(["gcc", "-Wall", "-Wshadow", "-Werror", "-I.", "-fsyntax-only", *sources], cwd=tmp_path, check=True)


def test_two_names_that_differ_only_in_case_stop_a_build_with_the_reason(tmp_path):
    for folder, name in (("a", "pump"), ("b", "Pump")):
        format_1().export_c(tmp_path / folder, name=name)
    program = '#include "a/pump.h"\n#include "b/Pump.h"\n'
    done = subprocess.run(["gcc", "-E", "-xc", "-"], input=program, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode != 0
    assert "another name" in done.stderr
