"""The package works when it is installed, away from the checkout."""

import json
import os
import subprocess
import sys

import pytest
from test_docs import ROOT, blocks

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


def installed(source, site):
    install = ["install", "--quiet", "--no-deps", "--no-build-isolation", "--no-compile", "--target", site, source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    return site


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", folder, ROOT], check=True)
    return installed(next(folder.glob("*.whl")), folder / "site")


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this copy is not a git checkout")
def test_an_install_from_git_has_every_file_of_the_wheel(site, tmp_path):
    def files(root):
        return {path.relative_to(root) for path in root.glob("gpcontrol/**/*.*") if path.suffix != ".pyc"}

    assert files(installed(f"git+{ROOT.as_uri()}", tmp_path)) == files(site)


def test_the_readme_listing_runs_from_an_installed_package(site, tmp_path):
    (tmp_path / "listing.py").write_text(blocks(ROOT / "README.md", "python")[0] + CHECK, encoding="utf-8")
    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    output = subprocess.check_output([sys.executable, "listing.py", site], text=True, **away)
    certificate = json.loads(output.splitlines()[-1])
    assert certificate["certified"]
    assert certificate["points"] <= 40
    assert certificate["solves"] <= 60_000
    assert certificate["cost"]["controller"] == pytest.approx(certificate["cost"]["teacher"], rel=0.003)
    assert (tmp_path / "firmware" / "pendulum.c").exists()
    subprocess.run([sys.executable, "-c", LOAD], check=True, **away)
