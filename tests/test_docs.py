"""The manual's listings run, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def name(page):
    return page.relative_to(ROOT).as_posix()


def listings(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if listings(page) and page.parent != ROOT], ids=name)
def test_listings_run(page, tmp_path):
    """The README's listing runs in test_install.py."""
    (tmp_path / "page.py").write_text("\n".join(listings(page)), encoding="utf-8")
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readmes_figures_are_those_of_the_benchmarks():
    section = (ROOT / "README.md").read_text(encoding="utf-8").split("## Figures")[1].split("\n## ")[0]
    figures, page = re.findall(r"\*\*(.+?)\*\*", section), (ROOT / "docs/benchmarks.md").read_text(encoding="utf-8")
    assert figures
    assert [figure for figure in figures if not re.search(rf"\| {re.escape(figure)} [|±]", page)] == []
