"""A controller as an FMU for co-simulation (FMI 2.0): its description, sources and binaries, zipped."""

import io
import struct
import uuid
import zipfile
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from xml.etree import ElementTree

from gpcontrol import native
from gpcontrol.controller import Formula
from gpcontrol.export._c_files import rendered

# FMI 2.0 has one folder for macOS, so its library holds both processors. Each has its Mach-O type and subtype.
_MACS = {"x86_64-macos": (0x01000007, 3), "aarch64-macos": (0x0100000C, 0)}
_MAC_ALIGNMENT = 14
_LINUX, _WINDOWS = "x86_64-linux-gnu", "x86_64-windows-gnu"


def fmu(formula: Formula, name: str, certificate: str, files: dict[str, str]) -> bytes:
    """From the `files` of the C export."""
    guid = str(uuid.UUID(formula.digest[:32]))
    wrapper = rendered("fmu.c.j2", formula, name, guid=guid, starts=formula.interface.arguments.centre)
    sources = {file: text for file, text in files.items() if "selftest" not in file[len(name) :]}
    sources[f"{name}_fmu.c"] = wrapper
    targets = [_LINUX, _WINDOWS, *_MACS]
    with ThreadPoolExecutor() as threads:
        built = dict(zip(targets, threads.map(lambda t: native.cross_compile(sources, name, t), targets), strict=True))
    entries = {
        "modelDescription.xml": _description(formula, name, guid, certificate, list(sources)),
        "documentation/certificate.txt": certificate.encode(),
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


def _description(formula: Formula, name: str, guid: str, certificate: str, sources: list[str]) -> bytes:
    """A variable's value reference is its place among those of its type, as `fmu.c.j2` expects."""

    def add(parent: ElementTree.Element, tag: str, **attributes: Any) -> ElementTree.Element:
        return ElementTree.SubElement(parent, tag, {key: _printable(str(value)) for key, value in attributes.items()})

    about = {"modelName": name, "guid": guid, "description": _printable(certificate.partition("\n")[0])}
    root = ElementTree.Element("fmiModelDescription", {"fmiVersion": "2.0", "generationTool": "gpcontrol"} | about)
    abilities = {"canHandleVariableCommunicationStepSize": "true", "canGetAndSetFMUstate": "true"}
    listed = add(add(root, "CoSimulation", modelIdentifier=name, **abilities), "SourceFiles")
    for file in sources:
        if file.endswith(".c"):
            add(listed, "File", name=file)
    signals = formula.interface
    add(root, "DefaultExperiment", startTime=0, stepSize=signals.dt)

    variables, taken = add(root, "ModelVariables"), set()

    def variable(label: str, reference: int, causality: str, **more: str) -> ElementTree.Element:
        label = _printable(label)
        while label in taken:
            label += "_"
        taken.add(label)
        return add(variables, "ScalarVariable", name=label, valueReference=reference, causality=causality, **more)

    given = signals.states + signals.parameters
    for reference, (label, start) in enumerate(zip(given.names, given.centre, strict=True)):
        add(variable(label, reference, "input"), "Real", start=start)
    for reference, label in enumerate(signals.inputs.names, len(given)):
        add(variable(label, reference, "output", variability="discrete"), "Real")
    codes = {"status": f"What {name}_update returned. 0 is normal."}
    if formula.check is not None:
        codes["check"] = "; ".join(f"{code}: {words}" for code, words in enumerate(formula.check.verdicts.values()))
    for reference, (label, description) in enumerate(codes.items()):
        add(variable(label, reference, "output", variability="discrete", description=description), "Integer")

    structure = add(root, "ModelStructure")
    for section in (add(structure, "Outputs"), add(structure, "InitialUnknowns")):
        for index in range(len(given), len(variables)):
            add(section, "Unknown", index=index + 1)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="UTF-8", xml_declaration=True))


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
