"""The manual's listings run and print what it shows, its links lead somewhere, and its limits are the source's."""

import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest
from markdown.extensions.toc import slugify

ROOT = Path(__file__).parents[1]
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL]

# Each row of the table of limits, with the constant that enforces it and the unit in which the table states it.
LIMITS = {
    "Plant | Steps of delay": ("plant._plant:MAX_DELAY", 1),
    "Plant | Substeps": ("plant._ode:MAX_SUBSTEPS", 1),
    "Plant | Steps between": ("plant._outputs:MAX_SAMPLE_EVERY", 1),
    "Plant | Distance": ("plant._signals:MAX_WIDTH", 1),
    "MPC | Steps of the horizon": ("teachers._abstract:MAX_HORIZON", 1),
    "MPC | Entries": ("teachers._abstract:MAX_ARGUMENTS", 1),
    "MPC | Steps of a mission": ("missions._ready:MAX_STEPS", 1),
    "`RobustMPC` | States and inputs": ("mpc.robust._mpc:MAX_SIGNALS", 1),
    "`RobustMPC` | States for its": ("mpc.robust._contraction:MAX_TUBE_STATES", 1),
    '`match="runs"` | States': ("distillation._options:MAX_STATES", 1),
    '`match="runs"` | Entries': ("training.network:MAX_ARGUMENTS", 1),
    '`match="runs"` | Inputs': ("training.network:MAX_INPUTS", 1),
    '`match="runs"` | Units': ("training.network._engine:MOST_UNITS", 1),
    '`match="inputs"` | Entries': ("training.kernel:MAX_ARGUMENTS", 1),
    '`match="inputs"` | Points': ("distillation._options:MAX_POINTS", 1),
    "Distilling | Solves": ("certification:MAX_SOLVES", 1),
    "Distilling | Steps": ("trials:MAX_STEPS", 1),
    "Observer | States |": ("observer._design:MAX_STATES", 1),
    "Observer | States and": ("observer._design:MAX_ESTIMATES", 1),
    "Proof | Entries": ("proof._cells:MAX_ARGUMENTS", 1),
    "Proof | Inputs": ("proof._prove:_MAX_INPUTS", 1),
    "Forecast | Steps |": ("forecasting._forecast:MAX_STEPS", 1),
    "Forecast | Steps with": ("loop._residuals:MAX_EXACT_STEPS", 1),
    "Forecast | GiB": ("forecasting._forecast:MAX_BYTES", 2**30),
    "Forecast | States times": ("forecasting._result:MAX_ELLIPSOID_DIMENSION", 1),
    "Forecast | Rows": ("model._model:MAX_DATA", 1),
    "`SafeLearningMPC` | Steps": ("learning.safe._controller:MAX_HORIZON", 1),
    "`SafeLearningMPC` | Remembered": ("learning.safe._controller:MAX_POINTS", 1),
    "Log | MB": ("logs._table:MAX_BYTES", 10**6),
    "Log | Rows": ("logs._table:MAX_ROWS", 1),
    "Fit | Steps": ("identification._runs:_MAX_VALUES", 1),
    "Fit | States": ("identification._selection:MOST_GPS", 1),
    "Fit | Inducing": ("model._posterior:MOST_INDUCING", 1),
    "Fit | Past": ("model._posterior:MOST_PASTS", 1),
    "Any | Worker": ("parallel._workers:MAX_WORKERS", 1),
    "Any | MiB": ("storage._documents:MAX_DOCUMENT_BYTES", 2**20),
    "Any | MB": ("storage._cache:MAX_CACHE_BYTES", 10**6),
}


def name(page):
    return page.relative_to(ROOT).as_posix()


def text(page):
    return page.read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text(page), re.DOTALL | re.MULTILINE)


def wording(printed):
    """Text without its numbers and spacing, which differ from one processor to the next."""
    return " ".join(re.sub(r"[-+]?\d[\d,.]*(e[-+]?\d+)?", "#", printed).split())


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", text(page), flags=re.DOTALL | re.MULTILINE)
    return {slugify(heading, "-") for heading in re.findall(r"^#+ (.+)", prose, re.MULTILINE)}


@pytest.mark.parametrize("page", [page for page in MANUAL if blocks(page, "python")], ids=name)
def test_listings_run_and_print_what_the_page_shows(page, tmp_path):
    """A `text` block is output, in which a line of dots marks a cut. The README's listing runs in test_install.py."""
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    done = subprocess.run(
        [sys.executable, "-X", "utf8", "page.py"], cwd=tmp_path, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stderr
    for shown in blocks(page, "text"):
        for part in re.split(r"^ *\.\.\.$", shown, flags=re.MULTILINE):
            assert wording(part) in wording(done.stdout), done.stdout


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_to_files_and_headings(page):
    """The headings that MkDocs generates begin with the package's name, and its strict build checks those."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor.startswith("gpcontrol") or anchor in anchors(target), f"{path}#{anchor}"


def test_the_tutorials_and_how_to_pages_stay_short():
    """Listings and the rules of tables count as words too."""
    words = {name(page): len(text(page).split()) for page in MANUAL if page.parent.name in ("tutorials", "how-to")}
    assert 0 < sum(words.values()) < 15_000, words


def test_the_table_of_limits_is_the_sources():
    rows = re.findall(r"^\| (.+? \| .+? \|) (\d[\d,e+]*) \|", text(ROOT / "docs/reference/limits.md"), re.MULTILINE)
    assert len(rows) == len(LIMITS)
    for start, (constant, unit) in LIMITS.items():
        stated = [float(value.replace(",", "")) * unit for row, value in rows if row.startswith(start)]
        assert stated == [pkgutil.resolve_name(f"gpcontrol.{constant}")], start


def test_the_readmes_figures_are_those_of_the_benchmarks():
    section = (ROOT / "README.md").read_text(encoding="utf-8").split("## Figures")[1].split("\n## ")[0]
    figures, page = re.findall(r"\*\*(.+?)\*\*", section), (ROOT / "docs/benchmarks.md").read_text(encoding="utf-8")
    assert figures
    assert [figure for figure in figures if not re.search(rf"\| {re.escape(figure)} [|±]", page)] == []
