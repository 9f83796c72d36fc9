"""A controller as an FMU for co-simulation (FMI 2.0): its description, sources and binaries, zipped.

An importer's *master* sets the FMU's inputs, lets it take a *communication step*, and only then reads its outputs.
So the answer to a reading can come one such step late, and the description asks for steps far shorter than the period.
"""

import html
import io
import itertools
import struct
import uuid
import zipfile
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple
from xml.etree import ElementTree

from gpcontrol import native, storage
from gpcontrol.controller import Certificate, Formula, Intervention
from gpcontrol.export._c_files import rendered
from gpcontrol.export._footprint import firmware
from gpcontrol.plant import Signals

# A power of two, so that a master which doubles the step for a long simulation still meets every sample.
_STEPS_A_PERIOD = 128
_LOG_CATEGORIES = ("logAll", "logStatusWarning", "logStatusDiscard", "logStatusError")
# FMI 2.0 has one folder for macOS, so its library holds both processors. Each has its Mach-O type and subtype.
_MACS = {"x86_64-macos": (0x01000007, 3), "aarch64-macos": (0x0100000C, 0)}
_MAC_ALIGNMENT = 14
_LINUX, _WINDOWS = "x86_64-linux-gnu", "x86_64-windows-gnu"


class _Variable(NamedTuple):
    """Inputs and parameters have a `start`, and outputs have none."""

    name: str
    causality: str
    description: str
    start: float | str | None = None
    is_signal: bool = False


class _Layout:
    """The FMU's variables by type. A value reference is a place in one of these lists, as `fmu.c.j2` expects."""

    def __init__(self, formula: Formula) -> None:
        signals = formula.interface
        self.delay = 0 if formula.observer is None else formula.observer.delay
        inputs, guarded = signals.inputs.names, formula.guard is not None
        later = f"The input that was sent {self.delay} period(s) ago, for a plant with no delay of its own"

        def taken(box: Signals, description: str, prefix: str = "") -> list[_Variable]:
            return [
                _Variable(prefix + n, "input", description, c, not prefix)
                for n, c in zip(box.names, box.centre, strict=True)
            ]

        groups = {
            "readings": taken(signals.states, "A reading"),
            "parameters": taken(signals.given, "A parameter of the plant"),
            "applied": taken(signals.inputs, "What the plant was sent in the last period, if overridden", "applied "),
            "wanted": taken(signals.inputs, "What another controller asks the guard for", "wanted ") * guarded,
            "period": [_Variable("period", "parameter", "The plant's dt, in the master's unit of time", signals.dt)],
            "sent": [_Variable(name, "output", "An input for the plant", is_signal=True) for name in inputs],
            "delayed": [_Variable(f"delayed {name}", "output", later) for name in inputs if self.delay],
        }
        self.first = dict(zip(groups, itertools.accumulate(map(len, groups.values()), initial=0), strict=False))
        self.reals = [variable for group in groups.values() for variable in group]
        self.starts = [variable.start for variable in self.reals[: self.first["sent"]]]
        self.integers = [_Variable("status", "output", "What the update returned. Below 2, the loop is sound")]
        if formula.check is not None:
            codes = "; ".join(f"{code}: {words}" for code, words in enumerate(formula.check.verdicts.values()))
            self.integers.append(_Variable("check", "output", codes))
        self.booleans = [_Variable("overridden", "input", "Whether something else drives the plant", "false")]
        if guarded:
            codes = "; ".join(f"{code.value}: {code.meaning}" for code in Intervention)
            self.integers.append(_Variable("intervened", "output", codes))
            self.booleans.append(_Variable("guarded", "input", "Whether the guard runs, and not the law alone", "true"))


def fmu(formula: Formula, name: str, certificate: Certificate, files: dict[str, str]) -> bytes:
    """From the `files` of the C export."""
    layout = _Layout(formula)
    sources = firmware(name, files)
    guid = str(uuid.UUID(storage.digest(sources, layout.reals)[:32]))
    sources[f"{name}_fmu.c"] = rendered("fmu.c.j2", formula, name, guid=guid, layout=layout)
    targets = [_LINUX, _WINDOWS, *_MACS]
    shared = sources | {f"{name}_fmu.c": "#define FMI2_OVERRIDE_FUNCTION_PREFIX\n" + sources[f"{name}_fmu.c"]}
    with ThreadPoolExecutor() as threads:
        built = dict(zip(targets, threads.map(lambda t: native.cross_compile(shared, name, t), targets), strict=True))
    page = f'<!DOCTYPE html>\n<meta charset="utf-8"><title>{name}</title>\n<pre>{html.escape(str(certificate))}</pre>\n'
    entries = {
        "modelDescription.xml": _description(
            layout, formula.signature.dt, name, guid, certificate.verdict, list(sources)
        ),
        "documentation/certificate.txt": str(certificate).encode(),
        "documentation/index.html": page.encode(),
        **{f"sources/{file}": text.encode() for file, text in sources.items()},
        f"binaries/linux64/{name}.so": built[_LINUX],
        f"binaries/win64/{name}.dll": built[_WINDOWS],
        f"binaries/darwin64/{name}.dylib": _universal({_MACS[target]: built[target] for target in _MACS}),
    }
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path, data in entries.items():
            entry = zipfile.ZipInfo(path)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _description(layout: _Layout, dt: float, name: str, guid: str, verdict: str, sources: list[str]) -> bytes:
    def add(parent: ElementTree.Element, tag: str, **attributes: Any) -> ElementTree.Element:
        return ElementTree.SubElement(parent, tag, {key: _printable(str(value)) for key, value in attributes.items()})

    about = {"modelName": name, "guid": guid, "description": _printable(verdict)}
    root = ElementTree.Element("fmiModelDescription", {"fmiVersion": "2.0", "generationTool": "gpcontrol"} | about)
    abilities = {"canHandleVariableCommunicationStepSize": "true", "canGetAndSetFMUstate": "true"}
    listed = add(add(root, "CoSimulation", modelIdentifier=name, **abilities), "SourceFiles")
    for file in sources:
        if file.endswith(".c"):
            add(listed, "File", name=file)
    categories = add(root, "LogCategories")
    for category in _LOG_CATEGORIES:
        add(categories, "Category", name=category)
    add(root, "DefaultExperiment", startTime=0, stepSize=dt / _STEPS_A_PERIOD)

    variables, structure = add(root, "ModelVariables"), add(root, "ModelStructure")
    outputs, initial = add(structure, "Outputs"), add(structure, "InitialUnknowns")
    labels = _labels([*layout.reals, *layout.integers, *layout.booleans])
    for kind, group in {"Real": layout.reals, "Integer": layout.integers, "Boolean": layout.booleans}.items():
        for reference, variable in enumerate(group):
            is_continuous = kind == "Real" and variable.causality == "input"
            variability = (
                "fixed" if variable.causality == "parameter" else "continuous" if is_continuous else "discrete"
            )
            fields = {"causality": variable.causality, "variability": variability, "description": variable.description}
            element = add(variables, "ScalarVariable", name=labels[variable], valueReference=reference, **fields)
            add(element, kind, **({} if variable.start is None else {"start": variable.start}))
            if variable.causality == "output":
                # Without a list of dependencies, an output may depend on every input.
                is_delayed = kind == "Real" and reference >= layout.first["delayed"]
                add(outputs, "Unknown", index=len(variables), **({"dependencies": ""} if is_delayed else {}))
                add(initial, "Unknown", index=len(variables))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="UTF-8", xml_declaration=True))


def _labels(variables: list[_Variable]) -> dict[_Variable, str]:
    """A name of its own for each variable. The user's signals have first choice."""
    labels: dict[_Variable, str] = {}
    for variable in sorted(variables, key=lambda variable: not variable.is_signal):
        label = _printable(variable.name)
        while label in labels.values():
            label += "_"
        labels[variable] = label
    return labels


def _printable(text: str) -> str:
    """XML cannot hold control characters, even escaped."""
    return "".join(character if character.isprintable() else " " for character in text)


def _universal(libraries: dict[tuple[int, int], bytes]) -> bytes:
    """One Mach-O file of several, by their processors: a table of where each lies, then each on a page boundary."""
    page = 2**_MAC_ALIGNMENT
    table, body = struct.pack(">2I", 0xCAFEBABE, len(libraries)), b""
    for processor, library in libraries.items():
        table += struct.pack(">5I", *processor, page + len(body), len(library), _MAC_ALIGNMENT)
        body += library + bytes(-len(library) % page)
    return table.ljust(page, b"\0") + body
