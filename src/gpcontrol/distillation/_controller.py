"""A distilled controller: calling it, saving it and exporting it."""

from __future__ import annotations

import functools
import html
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpcontrol import arrays, storage
from gpcontrol.arrays import Array
from gpcontrol.distillation import _codegen
from gpcontrol.distillation._certificate import UNCERTIFIED, Certificate
from gpcontrol.distillation._formula import Formula
from gpcontrol.distillation._machine import Machine
from gpcontrol.errors import Error

if TYPE_CHECKING:
    from gpcontrol.distillation._evidence import Evidence

KIND, VERSION = "controller", 1


class Controller:
    """What `distill` returns and `load` reads. Calling it runs the same C that `export_c` writes.

    Attributes:
        certificate: What was tested, and what follows from it.
        signature: The layout of the argument.
        precision: "float32" or "float64".
        evidence: The samples and runs behind the report. It is not saved, so it is None after `load`.
    """

    def __init__(
        self,
        formula: Formula,
        certificate: Certificate,
        *,
        vectors: dict[str, Any],
        problem: dict[str, Any],
        evidence: Evidence | None = None,
    ) -> None:
        self.formula = formula
        self.certificate = certificate
        self.signature = formula.signature
        self.precision = formula.precision
        self.vectors = vectors
        self.problem = problem
        self.evidence = evidence

    @functools.cached_property
    def machine(self) -> Machine:
        machine = Machine(self.formula)
        if not machine.reproduces(self.vectors):
            raise Error("Compiled here, the controller does not give its certified bits. Remove fast-math from CC.")
        return machine

    @functools.cached_property
    def _binding(self) -> tuple[Any, Any, int]:
        ffi, lib = self.machine.library
        return lib.one, functools.partial(ffi._backend.from_buffer, ffi.typeof("char[]")), len(self.formula.surfaces)

    def __call__(self, x: Any) -> Array:
        """The input (n_inputs,) for one argument (n_args,), or inputs (n, n_inputs) for a batch (n, n_args).

        Outside the box that was sampled, the input is that of the nearest point of the box.
        """
        one, pointer, count = self._binding
        u = np.empty(count)
        try:
            # The common call, at the least cost. Anything else is sorted out below.
            if one(*(x if type(x) is list else x.tolist() if x.ndim == 1 else ()), pointer(u)) < 2:
                return u
        except (TypeError, AttributeError):
            pass
        return self._checked(x)

    def _checked(self, x: Any) -> Array:
        names = self.formula.box.names
        arguments = np.atleast_1d(arrays.floats("The controller's argument", x))
        if arguments.ndim > 2 or arguments.shape[-1] != len(names):
            raise Error(f"The controller takes {list(names)}, or a batch of those, but got shape {arguments.shape}.")
        batch = np.atleast_2d(arguments)
        for row, column in np.argwhere(~np.isfinite(batch))[:1]:
            place = f" in row {row}" if arguments.ndim == 2 else ""
            raise Error(
                f"The controller's argument must be finite, but {names[column]!r} is {batch[row, column]}{place}."
            )
        return self.machine(batch).reshape(*arguments.shape[:-1], len(self.formula.surfaces))

    @property
    def points(self) -> Array:
        """The points (m, n_args) of every input's kernel, in the user's units."""
        return np.vstack([self.formula.points(surface) for surface in self.formula.surfaces])

    def c_source(self, name: str) -> str:
        """C that defines `NAME_step` and needs no other file."""
        return _codegen.source(self.formula, _codegen.check_name(name))

    def c_files(self, name: str) -> dict[str, str]:
        """The text of `NAME.c`, `NAME.h` and `NAME_selftest.c`, by file name."""
        return _codegen.files(self.formula, name, str(self.certificate), self.vectors)

    def export_c(self, folder: storage.PathLike, *, name: str = "controller") -> list[Path]:
        """Write `NAME.c`, `NAME.h` and `NAME_selftest.c`, and return their paths."""
        return self.publish(folder, self.c_files(name))

    def document(self) -> str:
        """The text of a `.gpc` file."""
        parts = {"formula": self.formula.to_json(), "certificate": self.certificate.to_json()}
        return storage.document_text(KIND, VERSION, parts | {"vectors": self.vectors, "problem": self.problem})

    def save(self, path: storage.PathLike) -> None:
        """Write a `.gpc` file, which `gpcontrol.load` reads."""
        path = Path(path)
        self._protect(path)
        storage.write_file(path, self.document())

    def publish(self, folder: storage.PathLike, files: Mapping[str, str]) -> list[Path]:
        """Write files about this controller together, unless that puts uncertified ones over certified ones."""

        def check(folder: Path) -> None:
            for name in files:
                self._protect(folder / name)

        return storage.publish(folder, files, check=check)

    def _protect(self, path: Path) -> None:
        if not self.certificate.certified and path.is_file() and _is_certified(path):
            raise WouldReplaceError(f"{path} is certified and this controller is not. Write it somewhere else.")

    @classmethod
    def load(cls, path: storage.PathLike) -> Controller:
        content = storage.read_document(path, KIND, VERSION)
        try:
            formula, certificate = Formula.from_json(content["formula"]), Certificate.from_json(content["certificate"])
            known = content["vectors"]
            statuses = [int(status) for status in known["statuses"]]
            shapes = {"arguments": (len(statuses), len(formula.box)), "inputs": (len(statuses), len(formula.surfaces))}
            vectors = {key: np.reshape(known[key], shape).astype(float).tolist() for key, shape in shapes.items()}
            return cls(formula, certificate, vectors=vectors | {"statuses": statuses}, problem=content["problem"])
        except (KeyError, TypeError, ValueError, IndexError) as error:
            raise Error(f"{path} was altered: it does not describe a controller ({error!r}).") from error

    def __getstate__(self) -> dict[str, Any]:
        return {name: v for name, v in vars(self).items() if name not in ("machine", "_binding")} | {"evidence": None}

    def __repr__(self) -> str:
        status = "certified" if self.certificate.certified else UNCERTIFIED
        layout = f"{list(self.formula.box.names)} -> {list(self.signature.inputs.names)}"
        return f"<Controller {layout}, {self.formula.size} points, {self.precision}, {status}>"

    def _repr_html_(self) -> str:
        return f"<p><code>{html.escape(repr(self))}</code></p>{self.certificate._repr_html_()}"


class WouldReplaceError(Error):
    """An uncertified result was about to replace a certified one."""


def _is_certified(path: Path) -> bool:
    """Whether a file is a `.gpc`, a `certificate.json` or exported C that says it is certified."""
    data = path.read_bytes()
    if data.startswith(b"/* Generated by gpcontrol"):
        return b" * Certified" in data[:400]
    try:
        document = json.loads(data)
        return document.get("content", {}).get("certificate", document).get("certified") is True
    except (ValueError, AttributeError):
        return False
