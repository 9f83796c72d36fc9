"""The shipped loop, one period at a time from Python."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from gpcontrol import arrays, native
from gpcontrol.arrays import Array
from gpcontrol.controller._compiled_guard import CompiledGuard
from gpcontrol.controller._formula import Formula
from gpcontrol.controller._guard import Intervention
from gpcontrol.controller._update import first_memory
from gpcontrol.errors import Error

Values = ArrayLike | Mapping[str, ArrayLike]
"""Numbers in the order of their signals, or by name."""


class Compiled(Protocol):
    """A formula and its library, which can be pickled together."""

    formula: Formula
    library: native.Library

    @property
    def guard(self) -> CompiledGuard: ...


class Run:
    """One run of the firmware's loop, as `controller.start()` returns it. It is one `NAME_state` of the exported C.

    A copy, deep or not, and a pickled run go on from the same state, each by itself.

    Attributes:
        status: What the last period's `NAME_update` returned. The loop is sound if it is 0 or 1.
        memory: The whole state of the run, as one vector.
    """

    def __init__(self, compiled: Compiled) -> None:
        formula, self._compiled, self._library = compiled.formula, compiled, compiled.library
        self._signals, self._arguments = formula.interface, len(formula.box)
        self.memory = first_memory(formula)
        self.status = 0
        # Making a pointer costs more than an update, so each call copies through the same arrays.
        self._names = self._signals.states.names, self._signals.given.names
        self._buffers = [np.empty(len(names)) for names in (*self._names, self._signals.inputs.names)]
        self._pointers = [self._library.pointer(buffer) for buffer in self._buffers]

    @property
    def input(self) -> Array:
        """The last input, `(n_inputs,)`. If the plant got another one, as under manual control, set this to it."""
        return self.memory[: len(self._signals.inputs)].copy()

    @input.setter
    def input(self, value: Values) -> None:
        self.memory[: len(self._signals.inputs)] = arrays.vector("input", value, self._signals.inputs.names)

    @property
    def argument(self) -> Array:
        """The argument `(n_args,)` that the law was given last, with any observer's estimate. `check` takes it."""
        return self.memory[len(self._signals.inputs) :][: self._arguments].copy()

    def __call__(self, y: Values, p: Values | None = None) -> Array:
        """Run one period, as `NAME_update` does.

        Args:
            y: The readings, `(n_outputs,)` or by name. Pass NaN for one that is lost.
            p: The parameters that you set, each followed by its preview, or a dict by name. In a dict, a parameter with
                a preview is a number, or a sequence of its values from now on. Leave them out if there are none.

        Returns:
            The input to apply, `(n_inputs,)`. It is within its limits, whatever the `status`.
        """
        (readings, parameters, u), library = self._buffers, self._library
        readings[:] = _values("The readings", y, self._names[0])
        if p is not None or len(parameters):
            if self._signals.preview and p is not None:
                p = self._signals.read("The parameters", p, given=True)
            parameters[:] = _values("The parameters", () if p is None else p, self._names[1])
        self.status = library.lib.update(library.ffi.NULL, library.pointer(self.memory), *self._pointers)
        return u.copy()

    def guard(self, y: Values, wanted: Values, p: Values | None = None) -> Array:
        """Run one period in which another controller proposes the input, as `NAME_guard` does.

        Call it in place of `run(y, p)`. It needs a controller from `distill(..., guard=True)`.

        Args:
            y: The readings, as for a call of the run.
            wanted: The input that the other controller proposes, `(n_inputs,)` or by name. The C rounds it to the
                controller's precision, and judges that.
            p: The parameters, as for a call of the run.

        Returns:
            The input to apply, `(n_inputs,)`. It is `wanted` as you gave it if a look-ahead on the model accepts that,
            and otherwise `intervened` says what it is.
        """
        guard, given = self._compiled.guard, () if p is None else self._signals.read("The parameters", p, given=True)
        readings, parameters = (
            _values("The readings", y, self._names[0]),
            _values("The parameters", given, self._names[1]),
        )
        proposal = np.array(_values("The input wanted", wanted, self._signals.inputs.names))
        u, self.status = guard.period(self.memory, np.array(readings), np.array(parameters), proposal)
        if not self.intervened and not self._signals.inputs.contains(proposal):  # Rounding brought it inside.
            self.memory[-1] = Intervention.CLAMPED
        return u if self.intervened else proposal

    @property
    def intervened(self) -> Intervention:
        """The `Intervention` of the last `guard`. It is false only if the input wanted was passed as it was."""
        return Intervention(0 if self._compiled.formula.guard is None else int(self.memory[-1]))

    def __reduce__(self) -> tuple[Any, ...]:
        return Run, (self._compiled,), {"memory": self.memory.copy(), "status": self.status}


def _values(what: str, given: Any, names: tuple[str, ...]) -> Array:
    """Unlike most arguments, these need not be finite."""
    if type(given) is np.ndarray and given.shape == (len(names),) and given.dtype == np.float64:
        return given
    values = np.atleast_1d(arrays.floats(what, arrays.by_name(what, given, names)))
    if values.shape != (len(names),):
        raise Error(f"{what} must be one number for each of {list(names)}, but have shape {values.shape}.")
    return values
