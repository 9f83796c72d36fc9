"""The shipped loop, one period at a time from Python."""

from typing import Any

import numpy as np

from gpcontrol import arrays, native
from gpcontrol.arrays import Array
from gpcontrol.controller._formula import Formula
from gpcontrol.controller._update import first_state
from gpcontrol.errors import Error


class Run:
    """One `NAME_state` of the exported C. Each call is a `NAME_update`, and returns the input (n_inputs,).

    Attributes:
        status: What the last update returned. It is 2 if a reading or a parameter was not finite, and so was skipped.
        memory: The whole state, as one vector.
    """

    def __init__(self, formula: Formula, library: native.Library) -> None:
        self._signals, self._arguments, self._library = formula.interface, len(formula.box), library
        self.memory = np.concatenate(first_state(formula))
        self.status = 0
        # Making a pointer costs more than an update, so each call copies through the same arrays.
        self._names = self._signals.states.names, self._signals.parameters.names
        self._buffers = [np.empty(len(names)) for names in (*self._names, self._signals.inputs.names)]
        self._pointers = [library.pointer(buffer) for buffer in self._buffers]

    @property
    def input(self) -> Array:
        """The last input (n_inputs,). If the plant got another, as under manual control, set this to it."""
        return self.memory[: len(self._signals.inputs)].copy()

    @input.setter
    def input(self, value: Any) -> None:
        self.memory[: len(self._signals.inputs)] = arrays.vector("input", value, self._signals.inputs.names)

    @property
    def argument(self) -> Array:
        """What the law was given last (n_args,), which is what `Controller.check` takes."""
        return self.memory[len(self._signals.inputs) :][: self._arguments].copy()

    def __call__(self, y: Any, p: Any = None) -> Array:
        (readings, parameters, u), library = self._buffers, self._library
        readings[:] = _values("The readings", y, self._names[0])
        if p is not None or len(parameters):
            parameters[:] = _values("The parameters", () if p is None else p, self._names[1])
        self.status = library.lib.update(library.ffi.NULL, library.pointer(self.memory), *self._pointers)
        return u.copy()


def _values(what: str, given: Any, names: tuple[str, ...]) -> Array:
    """Unlike most arguments, these need not be finite."""
    if type(given) is np.ndarray and given.shape == (len(names),) and given.dtype == np.float64:
        return given
    values = np.atleast_1d(arrays.floats(what, arrays.by_name(what, given, names)))
    if values.shape != (len(names),):
        raise Error(f"{what} must be one number for each of {list(names)}, but have shape {values.shape}.")
    return values
