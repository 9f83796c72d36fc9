"""A distilled controller: calling it, saving it and exporting it."""

from __future__ import annotations

import functools
import html
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy import empty, ndarray  # Looking these up in `np` would slow every call.
from numpy.typing import NDArray

from gpcontrol import arrays, storage
from gpcontrol.arrays import Array
from gpcontrol.controller._certificate import Certificate
from gpcontrol.controller._compiled import CompiledFormula, read_vectors
from gpcontrol.controller._compiled_check import CompiledCheck
from gpcontrol.controller._formula import VERSION, Formula
from gpcontrol.controller._guarding import Guarding
from gpcontrol.controller._run import Run, Values
from gpcontrol.controller._surfaces import KernelLaw
from gpcontrol.errors import Error
from gpcontrol.loop import Feedback

KIND = "controller"
_COMPILED = ("compiled", "_binding", "_look_ahead")
_OTHER_BITS = (
    "Compiled here, the controller does not give its recorded bits. Either its file was edited, so restore the "
    "original, or CC names a compiler that rounds in another way, so unset it."
)


class Controller:
    """A small controller with its certificate, as `distill` returns it and `load` reads it. It runs its exported C.

    Attributes:
        certificate: The `Certificate`, which says what was tested and what follows from it.
        signature: The layout of the argument.
        precision: The arithmetic of the C code, `"float32"` or `"float64"`.
        observer: What estimates the argument from the readings in a run. It is None if the readings are the states.
        evidence: The samples and runs behind the report. They are not saved, so this is None after `load`.
    """

    def __init__(
        self,
        formula: Formula,
        certificate: Certificate,
        *,
        vectors: dict[str, Any],
        problem: dict[str, Any],
        evidence: Any = None,
    ) -> None:
        self.formula = formula
        self.certificate = certificate.about(formula.signature)
        self.signature = formula.signature
        self.precision = formula.precision
        self.observer = formula.observer
        self.vectors = vectors
        self.problem = problem
        self.evidence = evidence

    @functools.cached_property
    def compiled(self) -> CompiledFormula:
        compiled = CompiledFormula(self.formula)
        if not compiled.reproduces(self.vectors):
            raise Error(_OTHER_BITS)
        if self.formula.guard is not None and not compiled.guard.reproduces(self.vectors["guards"]):
            raise Error(_OTHER_BITS)
        return compiled

    @functools.cached_property
    def _binding(self) -> tuple[Any, Any, int]:
        ffi, lib = self.compiled.library
        return lib.one, functools.partial(ffi._backend.from_buffer, ffi.typeof("char[]")), len(self.signature.inputs)

    def __call__(self, x: Values) -> Array:
        """Compute the input from an argument, as `NAME_step` does. For the whole loop with its observer, use `start`.

        Outside the box that was sampled, the input is that of the nearest point of the box.

        Args:
            x: One argument `(n_args,)` or a batch `(n, n_args)`, in order or by name. In a dict, a parameter with a
                preview is a number, or a sequence of its values from now on: the last is held, and extra ones are
                ignored.

        Returns:
            The input `(n_inputs,)`, or `(n, n_inputs)` for a batch.

        Raises:
            Error: The argument has the wrong shape, or is not finite.

        Examples:
            >>> controller({"level": 1.0}).round(2)
            array([0.5])
        """
        one, pointer, count = self._binding
        u = empty(count)
        try:
            # The common call, at the least cost. Anything else is sorted out below.
            plain = x if type(x) is list else x.tolist() if type(x) is ndarray and x.ndim == 1 else ()
            if one(*plain, pointer(u)) < 2:
                return u
        except TypeError:
            pass
        return self._inputs(self._arguments(x))

    def _arguments(self, x: Any) -> Array:
        """One argument (n_args,) or a batch (n, n_args), from whatever the user passed."""
        names = self.formula.box.names
        what = "The controller's argument"
        arguments = np.atleast_1d(arrays.floats(what, self.signature.read(what, x)))
        if arguments.ndim > 2 or arguments.shape[-1] != len(names):
            raise Error(f"The controller takes {list(names)}, or a batch of those, but got shape {arguments.shape}.")
        return arguments

    def _inputs(self, arguments: Array) -> Array:
        batch, names = np.atleast_2d(arguments), self.formula.box.names
        for row, column in np.argwhere(~np.isfinite(batch))[:1]:
            place = f" in row {row}" if arguments.ndim == 2 else ""
            raise Error(
                f"The controller's argument must be finite, but {names[column]!r} is {batch[row, column]}{place}."
            )
        return self.compiled(batch).reshape(*arguments.shape[:-1], len(self.signature.inputs))

    @functools.cached_property
    def _look_ahead(self) -> CompiledCheck:
        if not self.compiled.check.reproduces(self.vectors["checks"]):
            raise Error(_OTHER_BITS)
        return self.compiled.check

    @overload
    def check(self, x: Sequence[float]) -> bool: ...

    @overload
    def check(self, x: Values) -> bool | NDArray[np.bool_]: ...

    def check(self, x: Values) -> bool | NDArray[np.bool_]:
        """Look ahead on the model, as `NAME_check` does, to see whether the controller can take over from here.

        This is a simulation and no proof. The claim `accepted` bounds how often an accepted takeover fails even so.

        Args:
            x: One argument or a batch, as for a call of the controller.

        Returns:
            Whether the simulated run from `x` keeps every limit and arrives. It is an array `(n,)` for a batch.

        Examples:
            >>> controller.check([2.0]), controller.check([3.5])
            (True, False)
        """
        look_ahead, arguments = self._look_ahead, self._arguments(x)
        accepted = look_ahead(np.atleast_2d(arguments)) == 0
        return accepted if arguments.ndim == 2 else bool(accepted[0])

    @overload
    def outlook(self, x: Sequence[float]) -> str: ...

    @overload
    def outlook(self, x: Values) -> str | list[str]: ...

    def outlook(self, x: Values) -> str | list[str]:
        """Say in words what `check` finds.

        Args:
            x: One argument or a batch, as for a call of the controller.

        Returns:
            Text such as "the limits of angle would break", or a list of texts for a batch.
        """
        arguments = self._arguments(x)
        words = list(self._look_ahead.check.verdicts.values())
        found = [words[code] for code in self._look_ahead(np.atleast_2d(arguments))]
        return found if arguments.ndim == 2 else found[0]

    def start(self, *, previous_input: Values | None = None) -> Run:
        """Begin a run of the firmware's whole loop, with its observer, its memory of inputs and its status.

        Args:
            previous_input: The input `(n_inputs,)` under which the plant is already running, as for `NAME_resume`. That
                input is also on its way over any delay. By default it is the input nearest to zero, as for `NAME_init`.

        Returns:
            The run. Call it once in each period with the readings, as `run(y)` or `run(y, p)`.

        Examples:
            >>> run, x = controller.start(), [2.5]
            >>> for _ in range(40):
            ...     x = plant.step(x, run(x))
            >>> x.round(1), run.status
            (array([1.]), 0)
        """
        run = self.compiled.start()
        if previous_input is not None:
            run.input = arrays.vector("previous_input", previous_input, self.signature.inputs.names)
        return run

    def guarding(self, policy: Any) -> Guarding:
        """Put another controller behind this one's guard, for a forecast. It needs `distill(..., guard=True)`.

        Args:
            policy: Anything that `forecast` takes as a controller. With an observer, it reads the estimate.

        Returns:
            A controller for `forecast`, in which `policy` proposes each input and `NAME_guard` decides.
        """
        return Guarding(self.compiled.guard, self.certificate, policy)

    def feedback(self) -> Feedback:
        """The certified code, for a closed loop."""
        return self.compiled.feedback

    @property
    def points(self) -> Array:
        """The kernel points of all inputs, `(m, n_args)`, in your units. A controller that matches runs has none."""
        law = self.formula.law
        if not isinstance(law, KernelLaw):
            return np.empty((0, len(self.formula.box)))
        return np.vstack([law.points(surface) for surface in law.surfaces])

    def c_source(self, name: str) -> str:
        """C that defines `NAME_step` and needs no other file."""
        from gpcontrol import export

        return export.step_source(self.formula, name)

    def c_files(self, name: str) -> dict[str, str]:
        """The text of each file that `export_c` writes, by file name."""
        from gpcontrol import export

        return export.c_files(self.formula, name, self.certificate, self.vectors)

    def export_c(self, folder: storage.PathLike, *, name: str = "controller") -> list[Path]:
        """Write the controller as C: `NAME.c`, `NAME.h`, a self-test and the files that go with them.

        Args:
            folder: Where to write. An earlier export of this name is replaced there, unless it was edited.
            name: The prefix of the files and of their functions. It must be a C identifier.

        Returns:
            The paths of the files.

        Raises:
            Error: A file would be replaced that is yours, was edited, or is certified while this controller is not.

        Examples:
            >>> {"pump.c", "pump.h"} < {path.name for path in controller.export_c("firmware", name="pump")}
            True
        """
        return self.publish(folder, self.c_files(name))

    def export_library(self, folder: storage.PathLike, *, name: str = "controller") -> list[Path]:
        """Write a library that CMake, PlatformIO and Arduino take as it is: the C, a main loop and the self-test.

        Args:
            folder: The library's own folder. An earlier library of this name is replaced there, unless it was edited.
            name: The name of the library, and the prefix of its files and functions. It must be a C identifier.

        Returns:
            The paths of the files.

        Raises:
            Error: A file would be replaced that is yours, was edited, or is certified while this controller is not.

        Examples:
            >>> paths = controller.export_library("lib/pump", name="pump")
            >>> [path.name for path in paths if path.suffix == ".ino"]
            ['MainLoop.ino', 'SelfTest.ino']
        """
        from gpcontrol import export

        certified, owner = self.certificate.certified, f"the library exported as {name}"
        files = export.library_files(self.formula, name, self.certificate, self.c_files(name))
        return storage.publish(folder, files, owner=owner, passed=certified, optional=export.library_sources(name))

    def export_fmu(self, path: storage.PathLike, *, name: str = "controller") -> Path:
        """Write an FMU for co-simulation (FMI 2.0) around `NAME_update` and `NAME_check`.

        Args:
            path: The `.fmu` file. It holds the sources, and binaries for Linux, Windows and macOS.
            name: The FMU's model identifier, which must be a C identifier.

        Returns:
            The path of the file.
        """
        from gpcontrol import export

        path, owner = Path(path), f"the FMU exported as {export.check_name(name)}"
        if path.suffix.lower() != ".fmu":
            raise Error(f"An FMU's file must end in .fmu, as {path / (name + '.fmu')} would, but got {path}.")
        storage.check_folder(path.parent, [path.name], owner=owner)
        files = {path.name: export.fmu(self.formula, name, self.certificate, self.c_files(name))}
        return storage.publish(path.parent, files, owner=owner, passed=self.certificate.certified)[0]

    def publish(self, folder: storage.PathLike, files: Mapping[str, str]) -> list[Path]:
        """Write files about this controller together, unless that puts uncertified ones over certified ones."""
        from gpcontrol import export

        name = next((file.removesuffix(".h") for file in files if file.endswith(".h")), "controller")
        owner, optional = f"the C exported as {name}", export.c_file_names(name) if f"{name}.c" in files else []
        return storage.publish(folder, files, owner=owner, passed=self.certificate.certified, optional=optional)

    def document(self) -> str:
        """The text of a `.gpc` file."""
        return storage.document_text(KIND, self.formula.version, self._content())

    def save(self, path: storage.PathLike) -> None:
        """Write the controller and its certificate to a file. `gpc.load` reads it back.

        Args:
            path: The `.gpc` file. A controller that is not certified never replaces one that is.
        """
        storage.write_document(path, KIND, self.formula.version, self._content())

    def _content(self) -> dict[str, Any]:
        parts = {"formula": self.formula.to_json(), "certificate": self.certificate.to_json()}
        return parts | {"vectors": self.vectors, "problem": self.problem}

    @classmethod
    def load(cls, path: storage.PathLike) -> Controller:
        with storage.reading(path, KIND, VERSION) as (content, version):
            formula = Formula.from_json(content["formula"], version)
            certificate = Certificate.from_json(content["certificate"])
            vectors = read_vectors(content["vectors"], formula)
            if not isinstance(certificate.certified, bool):
                raise TypeError("its verdict is neither true nor false")
            controller = cls(formula, certificate, vectors=vectors, problem=content["problem"])
            # Writing the C uses every number and every sentence, so one that is unfit shows here and not later.
            controller.c_files("controller")
            return controller

    def __getstate__(self) -> dict[str, Any]:
        return {name: v for name, v in vars(self).items() if name not in _COMPILED} | {"evidence": None}

    def __repr__(self) -> str:
        status = self.certificate.summary
        layout = f"{list(self.formula.box.names)} -> {list(self.signature.inputs.names)}"
        parts = "points" if isinstance(self.formula.law, KernelLaw) else "network units"
        return f"<Controller {layout}, {self.formula.size} {parts}, {self.precision}, {status}>"

    def _repr_html_(self) -> str:
        return f"<p><code>{html.escape(repr(self))}</code></p>{self.certificate._repr_html_()}"
