"""The package works when it is installed, away from the checkout."""

import json
import os
import subprocess
import sys

import pytest
from test_docs import ROOT, listings

CHECK = """
import json, sys
assert sys.argv[1] in gpc.__file__
print(json.dumps(controller.certificate.to_json()))
"""
LOAD = """
import sys, gpcontrol
gpcontrol.load("pendulum.gpc")([1.0, 0.0])
assert not {"casadi", "scipy", "matplotlib", "pandas"} & set(sys.modules)
"""


def from_wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def from_git(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this copy is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_the_readme_listing_runs_from_an_installed_package(source, tmp_path):
    site = tmp_path / "site"
    install = ["install", "--quiet", "--no-deps", "--no-build-isolation", "--target", site, source(tmp_path)]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    (tmp_path / "listing.py").write_text(listings(ROOT / "README.md")[0] + CHECK, encoding="utf-8")
    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    output = subprocess.check_output([sys.executable, "listing.py", site], text=True, **away)
    certificate = json.loads(output.splitlines()[-1])
    assert certificate["certified"]
    assert certificate["points"] <= 40
    assert certificate["solves"] <= 60_000
    assert certificate["cost"]["controller"] == pytest.approx(certificate["cost"]["teacher"], rel=0.003)
    assert (tmp_path / "firmware" / "pendulum.c").exists()
    subprocess.run([sys.executable, "-c", LOAD], check=True, **away)
