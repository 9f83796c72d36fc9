"""Every public name is in the reference, its docstring fits its signature, and its example runs.

The pages in docs/reference/api say what is public: each `::: name`, and the `members` that are listed under it.
"""

import ast
import doctest
import inspect
import pkgutil
import re
import subprocess
import sys
import typing
from pathlib import Path

import griffe
import pytest
import yaml

import gpcontrol as gpc

ROOT = Path(__file__).parents[1]
PAGES = ROOT / "docs/reference/api"

# Methods and properties that have no underscore only because other packages of gpcontrol call them.
INTERNAL_EVERYWHERE = "document feedback fingerprint from_json load to_json"
INTERNAL = {
    "AbstractTeacher": "arrival checked_argument checked_arguments closed_step goal_parts objective rest "
    "stage_cost statement symbols",
    "Backtest": "doubts faults tables",
    "Certificate": "about",
    "Findings": "has_claim moving parameters_change",
    "Controller": "c_files c_source compiled publish",
    "Intervention": "meaning",
    "Kernel": "check expression log_parameters terms with_log_parameters",
    "Log": "digest",
    "NlpTeacher": "compare",
    "Plant": "between is_ideal looped_step measures_states own_states sampled_every with_lags with_parameters "
    "with_sensors_of with_step",
    "Primitive": "columns options replace scaled",
    "Replay": "outside residuals",
    "Signals": "describe locate parse within",
    "Signature": "at_step given given_places later leads places previewed read updated window with_given",
    "UncertainPlant": "after draw drawn draws_stable on_plant own_states replace tables unloaded_plant",
}


def entries():
    """The options of each name in the reference."""
    text = "\n".join(page.read_text(encoding="utf-8") for page in sorted(PAGES.glob("*.md")))
    blocks = re.findall(r"^::: (\S+)\n((?: .*\n)*)", text, re.MULTILINE)
    return {name: (yaml.safe_load(block) or {}).get("options", {}) for name, block in blocks}


ENTRIES = entries()
MEMBERS = [f"{name}.{member}" for name, options in ENTRIES.items() for member in options.get("members", [])]
PUBLIC = {name: pkgutil.resolve_name(name) for name in [*ENTRIES, *MEMBERS]}
CLASSES = {PUBLIC[name]: options for name, options in ENTRIES.items() if inspect.isclass(PUBLIC[name])}
CALLS = {name: thing for name, thing in PUBLIC.items() if inspect.isfunction(thing) or inspect.ismethod(thing)}


def sections(thing):
    """The entries of each section of a docstring, by the section's kind."""
    options = {"returns_multiple_items": False, "returns_named_value": False}
    parsed = griffe.Docstring(thing.__doc__ or "").parse("google", warnings=False, **options)
    return {section.kind.value: section.value for section in parsed}


def own_bases(cls):
    return [base for base in cls.__mro__ if base.__module__.startswith("gpcontrol.")]


def has_attribute(cls, name):
    """Whether the class or a base declares the name, or assigns it to `self`."""
    assigned = (
        node.attr
        for base in own_bases(cls)
        for node in ast.walk(ast.parse(inspect.getsource(base)))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    )
    return hasattr(cls, name) or any(name in inspect.get_annotations(b) for b in own_bases(cls)) or name in assigned


def faults(name, thing):
    if not (thing.__doc__ or "").strip():
        yield "has no docstring"
    found = sections(thing)
    if ">>>" in (thing.__doc__ or "") and "examples" not in found:
        yield 'must head its example "Examples:", or the site shows it as prose'
    if name in CALLS or (name in ENTRIES and ENTRIES[name].get("merge_init_into_class", True)):
        taken = [argument for argument in inspect.signature(thing).parameters if argument != "self"]
        described = [entry.name.lstrip("*") for entry in found.get("parameters", [])]
        if described != taken:
            yield f"takes {taken}, but its Args are {described}"
    if name in CALLS and (inspect.signature(thing).return_annotation in (None, "None")) == ("returns" in found):
        yield "must have a section Returns if, and only if, it returns something"
    if any(entry.annotation for entry in found.get("returns", [])):
        yield "has a colon in the first line under Returns, and the site would drop the words before it"
    for entry in found.get("attributes", []):
        if not has_attribute(thing, entry.name):
            yield f"describes the attribute {entry.name!r}, which it does not have"


def test_docstrings_fit_their_signatures():
    found = [f"{name} {fault}" for name, thing in PUBLIC.items() for fault in faults(name, thing)]
    assert not found, "\n".join(found)


def test_exported_names_are_in_the_reference():
    modules = ["gpcontrol", "gpcontrol.interop", "gpcontrol.kernels", "gpcontrol.missions"]
    exported = {f"{module}.{name}" for module in modules for name in pkgutil.resolve_name(module).__all__}
    assert exported - {*ENTRIES, *modules} == set()


def test_members_are_in_the_reference_or_declared_internal():
    missing = []
    for cls in CLASSES:
        known = set(INTERNAL_EVERYWHERE.split())
        for base in own_bases(cls):
            known |= {*CLASSES.get(base, {}).get("members", []), *INTERNAL.get(base.__name__, "").split()}
            known |= {entry.name for entry in sections(base).get("attributes", [])}
        members = {name for base in own_bases(cls) for name in vars(base) if name == "__call__" or name[0] != "_"}
        fields = {name for base in own_bases(cls) for name in inspect.get_annotations(base)}
        missing += [f"{cls.__name__}.{name}" for name in sorted(members - fields - known)]
    assert not missing, f"List these in docs/reference/api, or in INTERNAL: {missing}"


def test_the_types_that_calls_return_are_in_the_reference():
    returned = set()
    for call in CALLS.values():
        annotation = call.__annotations__.get("return", "")
        if isinstance(annotation, str):
            scope = sys.modules[call.__module__]
            names = [name for name in re.findall(r"[\w.]+", annotation) if hasattr(scope, name.split(".")[0])]
            returned |= {pkgutil.resolve_name(f"{scope.__name__}:{name}") for name in names}
        else:
            returned |= {annotation, *typing.get_args(annotation)}
    own = {kind for kind in returned if inspect.isclass(kind) and own_bases(kind)}
    assert gpc.Controller in own
    assert {kind.__name__ for kind in own - CLASSES.keys()} == {"Guarding"}  # Only `forecast` reads one.


def test_the_site_shows_the_public_names_and_no_others(tmp_path):
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--strict", "-q", "-d", tmp_path], cwd=ROOT, check=True)
    pages = "".join(page.read_text(encoding="utf-8") for page in tmp_path.glob("reference/api/*.html"))
    assert set(re.findall(r'<h\d[^>]* id="(gpcontrol\.[^"]+)"', pages)) == PUBLIC.keys()


def run(text, name, names):
    """Runs the examples in a text, and returns the names that they leave behind."""
    examples = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    assert not doctest.DocTestRunner(verbose=False).run(examples, clear_globs=False).failed
    return examples.globs


@pytest.fixture(scope="module")
def given():
    """The names that the reference's first page gives to all examples."""
    return run((PAGES / "index.md").read_text(encoding="utf-8"), "index.md", {})


EXAMPLES = {thing.__doc__: name for name, thing in PUBLIC.items() if ">>>" in (thing.__doc__ or "")}


@pytest.mark.parametrize("docstring", EXAMPLES, ids=EXAMPLES.get)
def test_example_runs(docstring, given, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(docstring, EXAMPLES[docstring], given)


def test_the_main_calls_have_examples():
    modules = [gpc, gpc.interop, gpc.missions]
    main = {f"{module.__name__}.{name}" for module in modules for name in module.__all__}
    made = {name for name in main & ENTRIES.keys() if ENTRIES[name].get("merge_init_into_class", True)}
    # A problem for do-mpc takes a page to state, and the manual has that page.
    assert made - set(EXAMPLES.values()) == {"gpcontrol.interop.from_do_mpc"}
