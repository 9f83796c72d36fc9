"""The layout of a controller's argument. Nothing else knows where anything lies in one.

An argument is made of named *blocks*:

- `states`;
- `parameters`, at their present values;
- `preview`, the later values of those parameters that are known ahead;
- `previous`, the inputs that were applied last, if the law depends on them.

The states come first and the previous inputs last. Between them stand the parameters in the plant's order, each one
followed by its later values, so that a preview is one row that firmware can copy.

Every method takes NumPy arrays with any leading axes, and CasADi columns.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.plant._signals import Signals

_FURTHEST = 10_000


class Blocks(NamedTuple):
    """The parts of a controller's argument. Any but the states may be empty.

    Attributes:
        states: The states, `(..., n_states)`.
        parameters: The present values of the parameters, `(..., n_parameters)`.
        preview: All the later values of the first parameter that has a preview, and then those of the next.
        previous: The inputs that were applied last, `(..., n_inputs)`.
    """

    states: Any
    parameters: Any
    preview: Any
    previous: Any


@dataclass(frozen=True, eq=False)
class Signature:
    """What a controller is called with, and what it drives. Each teacher and each controller has one.

    The argument holds the states, then the parameters, and then the previous inputs if the controller reads them. A
    parameter with a preview is followed by its later values, named like `target[+1]`.

    Attributes:
        dt: The time step.
        states: The names and limits of the states.
        parameters: The names and limits of the parameters.
        inputs: The names and limits of the inputs that the controller computes.
        previous: Whether the argument holds the previous inputs.
        preview: The names of the parameters that are known ahead, in the order of `parameters`.
        ahead: How many later values each of those has.

    Examples:
        >>> previewing = gpc.MPC(tracking, horizon=2, Q=1, R=1, move_penalty=1, preview=["target"],
        ...                      equilibrium=lambda p: {"level": p[0]})
        >>> previewing.signature.arguments.names
        ('level', 'target', 'target[+1]', 'target[+2]', 'previous inflow')
    """

    dt: float
    states: Signals
    parameters: Signals
    inputs: Signals
    previous: bool
    preview: tuple[str, ...] = ()
    ahead: int = 0

    def __post_init__(self) -> None:
        known = sorted(set(self.preview), key=self.parameters.index) if self.ahead else []
        vars(self).update(preview=tuple(known), ahead=self.ahead if known else 0)

    @functools.cached_property
    def _layout(self) -> list[tuple[str, str, Signals, int]]:
        """For each entry of an argument: its block, its name, and the box and the place that hold its limits."""
        entries = [("states", name, self.states, i) for i, name in enumerate(self.states.names)]
        for i, name in enumerate(self.parameters.names):
            later = range(1, self.ahead + 1) if name in self.preview else ()
            entries.append(("parameters", name, self.parameters, i))
            entries += [("preview", f"{name}[+{k}]", self.parameters, i) for k in later]
        if self.previous:
            entries += [("previous", f"previous {name}", self.inputs, i) for i, name in enumerate(self.inputs.names)]
        return entries

    @functools.cached_property
    def arguments(self) -> Signals:
        """The name and the limits of each entry of the argument, as `Signals`."""
        low, high = np.reshape([(box.low[i], box.high[i]) for *_, box, i in self._layout], (-1, 2)).T.copy()
        low.flags.writeable = high.flags.writeable = False
        return Signals(tuple(name for _, name, *_ in self._layout), low, high)

    @functools.cached_property
    def places(self) -> dict[str, NDArray[np.intp]]:
        """The indices of each block's entries."""
        return {block: np.flatnonzero([entry[0] == block for entry in self._layout]) for block in Blocks._fields}

    @functools.cached_property
    def given_places(self) -> NDArray[np.intp]:
        """The indices of the parameters and their previews, in the order of the firmware's array `p`."""
        return np.union1d(self.places["parameters"], self.places["preview"])

    @property
    def given(self) -> Signals:
        """The entries of that array."""
        return self.arguments.only([self.arguments.names[i] for i in self.given_places])

    @property
    def leads(self) -> list[tuple[str, int]]:
        """For each of those entries, its parameter's name and how many steps ahead it is."""
        return [(name, k) for name in self.parameters.names for k in range(1 + self.ahead * (name in self.preview))]

    @functools.cached_property
    def previewed(self) -> NDArray[np.intp]:
        """The index among the parameters of each one that has a preview."""
        return np.array([self.parameters.index(name) for name in self.preview], np.intp)

    def blocks(self, arguments: Any) -> Blocks:
        """Split arguments into their parts.

        Args:
            arguments: An array `(..., n_args)`.

        Returns:
            Copies of the states, the present parameters, the preview and the previous inputs.
        """
        self._check_size(arguments)
        return Blocks(*(_take(arguments, self.places[block]) for block in Blocks._fields))

    def argument(self, states: Any, parameters: Any, previous: Any = None, preview: Any = None) -> Any:
        """Join parts into arguments. The leading axes of the parts broadcast.

        Args:
            states: The states, `(..., n_states)`.
            parameters: The present values of the parameters, `(..., n_parameters)`.
            previous: The previous inputs, `(..., n_inputs)`. A signature that has none ignores them.
            preview: The later values of the parameters, as `blocks` gives them. By default the parameters stand still.

        Returns:
            The arguments, `(..., n_args)`.
        """
        if preview is None:
            preview = _take(parameters, np.repeat(self.previewed, self.ahead))
        if self.previous and previous is None:
            raise Error(f"This argument ends with the previous inputs {list(self.inputs.names)}. Pass previous=.")
        parts = Blocks(states, parameters, preview, previous)._asdict()
        used = [block for block, places in self.places.items() if len(places) or block == "states"]
        order = np.argsort(np.concatenate([self.places[block] for block in used]))
        self._check_size(joined := _stack([parts[block] for block in used]))
        return _take(joined, order)

    def _check_size(self, arguments: Any) -> None:
        if not _is_symbolic(arguments) and (shape := np.shape(arguments))[-1:] != (len(self._layout),):
            raise Error(f"An argument has a number for each of {list(self.arguments.names)}, but the shape is {shape}.")

    def with_given(self, states: Any, given: Any, previous: Any = None) -> Any:
        """The same from the parameters and their previews as the firmware's array `p` holds them."""
        return _stack([states, given, previous] if self.previous else [states, given])

    def updated(self, arguments: Any, **blocks: Any) -> Any:
        """`arguments` with other values in the blocks that are named."""
        return self.argument(**self.blocks(arguments)._replace(**blocks)._asdict())

    def later(self, steps: int = 1) -> NDArray[np.intp]:
        """For each entry, the one that takes its place so many steps later, if each preview's last value is held."""
        sources = np.arange(len(self._layout))
        for first in self.places["parameters"][self.previewed]:
            sources[first : first + self.ahead + 1] = first + np.minimum(np.arange(self.ahead + 1) + steps, self.ahead)
        return sources

    def at_step(self, arguments: Any, step: int) -> Any:
        """The parameters (..., n_parameters) that `arguments` foresee so many steps ahead."""
        return _take(arguments, self.later(step)[self.places["parameters"]])

    def over_horizon(self, arguments: Array) -> Array:
        """Read from arguments how the parameters are expected to move.

        Args:
            arguments: An array `(..., n_args)`.

        Returns:
            All parameters now and at each step of the preview, `(..., ahead + 1, n_parameters)`.
        """
        self._check_size(arguments)
        return np.take(arguments, self._places_ahead, axis=-1)

    @functools.cached_property
    def _places_ahead(self) -> NDArray[np.intp]:
        steps = np.arange(self.ahead + 1)[:, None] * np.isin(self.parameters.names, self.preview)
        return np.asarray(self.places["parameters"] + steps)

    def window(self, schedule: Array, step: int | NDArray[np.intp]) -> dict[str, Array]:
        """The blocks `parameters` and `preview` at a `step`, or one (n,) for each, of runs with this `schedule`.

        That has the shape (n, steps, n_parameters). Past its end the last values are held.
        """
        times = np.minimum(np.reshape(step, (-1, 1)) + np.arange(self.ahead + 1), schedule.shape[1] - 1)
        seen = schedule[np.arange(len(schedule))[:, None], times]
        later = seen[:, 1:, self.previewed].transpose(0, 2, 1).reshape(len(schedule), len(self.places["preview"]))
        return {"parameters": seen[:, 0], "preview": later}

    def read(self, what: str, value: Any, *, given: bool = False) -> Any:
        """What a user passed as an argument, or with `given` as the parameters, in the order of its entries.

        By name, a preview is a number or a sequence from now on: its last entry is held, and extra ones are ignored.
        """
        names = (self.given if given else self.arguments).names
        if isinstance(value, Mapping) and self.preview and not any(f"{name}[+1]" in value for name in self.preview):
            plain = [name for name in names if name.rpartition("[+")[0] not in self.preview]
            if set(value) != set(plain):
                raise Error(f"{what} must name exactly {plain}, not {list(value)}. Use those names, or pass an array.")
            return np.concatenate([self._row(what, name, value[name]) for name in plain])
        return arrays.by_name(what, value, names)

    def _row(self, what: str, name: str, value: Any) -> Array:
        values, length = np.atleast_1d(arrays.floats(f"{what}: {name!r}", value)), self.ahead * (name in self.preview)
        if values.ndim > 1 or not len(values) or (len(values) > 1 and not length):
            kind = "a number, or a sequence of its values from now on" if length else "one number, as it has no preview"
            raise Error(f"{what}: {name!r} must be {kind}, but has shape {values.shape}.")
        return values.take(np.arange(length + 1), mode="clip")

    def to_json(self) -> dict[str, Any]:
        boxes = {kind: getattr(self, kind).to_json() for kind in ("states", "parameters", "inputs")}
        preview = {"preview": list(self.preview), "ahead": self.ahead} if self.preview else {}
        return {"dt": self.dt, "previous": self.previous, **boxes, **preview}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Signature:
        states, parameters, inputs = (Signals.from_json(content[kind]) for kind in ("states", "parameters", "inputs"))
        ahead = arrays.count("The length of a preview", content.get("ahead", 0), least=0, most=_FURTHEST)
        dt, preview = arrays.positive("dt", content["dt"]), tuple(content.get("preview", ()))
        return cls(dt, states, parameters, inputs, bool(content["previous"]), preview, ahead)


def _is_symbolic(values: Any) -> bool:
    return type(values).__module__.startswith("casadi")


def _take(values: Any, indices: NDArray[np.intp]) -> Any:
    return values[indices.tolist(), 0] if _is_symbolic(values) else np.take(values, indices, axis=-1)


def _stack(parts: list[Any]) -> Any:
    if any(map(_is_symbolic, parts)):
        import casadi as ca

        return ca.vertcat(*parts)
    if all(np.ndim(part) == 1 for part in parts):  # The common call of a controller in Python, at the least cost.
        return np.concatenate(parts)
    shape = np.broadcast_shapes(*(np.shape(part)[:-1] for part in parts))
    return np.concatenate([np.broadcast_to(part, (*shape, np.shape(part)[-1])) for part in parts], axis=-1)
