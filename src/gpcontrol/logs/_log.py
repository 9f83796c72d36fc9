"""One recorded run, on the plant's step."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import numpy as np
from numpy.typing import ArrayLike

from gpcontrol.arrays import Array
from gpcontrol.errors import Error


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """One recorded run of a plant, as `read_log` returns it.

    A run is made of *segments*, with gaps between them. Within a segment, each row is one step after the last. Nothing
    is known of what happened in a gap.

    Attributes:
        name: What messages and backtests call the run.
        dt: The time step.
        time: The time of each row since the first, `(rows,)`, in the plant's unit.
        states: The readings of the outputs that are states, `(rows, n_states)`. They are NaN where there is no reading,
            and for every other state.
        inputs: The mean input that was sent over the step that starts at each row, `(rows, n_inputs)`. The last row of
            a segment starts no step, and holds NaN.
        parameters: The parameters, `(rows, n_parameters)`, laid out like `inputs`. Those that the log lacks are NaN.
        segments: A slice of rows for each segment.
        signals: The names of the plant's states, of its inputs and of its parameters.
        output_names: The names of the plant's outputs.
        derived: The readings `(rows,)` of each output that does not bear a state's name, in a dict by name.
    """

    name: str
    dt: float
    signals: tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]
    time: Array
    states: Array
    inputs: Array
    parameters: Array
    segments: tuple[slice, ...]
    output_names: tuple[str, ...]
    derived: dict[str, Array]

    @property
    def outputs(self) -> Array:
        """All readings, `(rows, n_outputs)`. They are NaN where there is none."""
        return self.columns(self.output_names)

    def columns(self, names: Sequence[str]) -> Array:
        """Look up signals by name.

        Args:
            names: The names of some states, inputs, outputs or parameters.

        Returns:
            Their values, `(rows, len(names))`. A column that the log lacks is NaN.
        """
        names = [names] if isinstance(names, str) else names
        named = zip(chain(*self.signals), (*self.states.T, *self.inputs.T, *self.parameters.T), strict=True)
        known, missing = dict(named) | self.derived, np.full(len(self.time), np.nan)
        return np.reshape([known.get(name, missing) for name in names], (len(names), len(self.time))).T.copy()

    @property
    def steps(self) -> int:
        """The number of steps that the log shows, gaps left out."""
        return len(self.time) - len(self.segments)

    @property
    def digest(self) -> str:
        """Identifies the readings and inputs, whatever the file was called."""
        table = np.column_stack([self.states, *self.derived.values(), self.inputs])
        # Single precision sees the same run in a file that was saved again. It would not see a small movement of a
        # large value, so such columns are also taken from their least.
        least, most = np.fmin.reduce(table), np.fmax.reduce(table)
        moving = (table - least)[:, (least < most) & (most - least < 1e-4 * np.abs(most))]
        return hashlib.sha256(np.nan_to_num(np.hstack([table, moving])).astype("<f4").tobytes()).hexdigest()

    def with_parameters(self, **values: float) -> Log:
        """State the values of parameters that were known and constant throughout the run.

        Args:
            **values: One number for each such parameter, under its name.

        Returns:
            A copy of the log that has those values.
        """
        names = self.signals[2]
        parameters = self.parameters.copy()
        for name, value in values.items():
            if name not in names:
                raise Error(f"The plant has no parameter {name!r}. Choose from {list(names)}.")
            if not isinstance(value, int | float | np.number) or not np.isfinite(value):
                raise Error(f"{self.name}: give {name!r} one finite number, not {value!r}.")
            parameters[:, names.index(name)] = value
        return replace(self, parameters=parameters)

    def only(self, wanted: ArrayLike | slice) -> Log:
        """Keep some of the rows.

        Args:
            wanted: The indices of the rows, such as `range(500)`, a slice, or True or False for each row.

        Returns:
            A copy of the log, with a gap wherever rows were left out.

        Examples:
            >>> log.only([*range(10), *range(30, 40)])
            Log('test', 18 steps of 0.5, gaps: 4.5 to 15)
        """
        try:
            rows = np.unique(np.arange(len(self.time))[wanted if isinstance(wanted, slice) else np.asarray(wanted)])
        except IndexError as error:
            raise Error(
                f"{self.name} has {len(self.time):,} rows. Give the indices of some of them as whole numbers, or True "
                "or False for each."
            ) from error
        first = np.isin(rows, [segment.start for segment in self.segments]) | (np.diff(rows, prepend=-2) > 1)
        lone = first & np.roll(first, -1)
        rows, first = rows[~lone], first[~lone]
        edges = [*np.flatnonzero(first).tolist(), len(rows)]
        return replace(
            self,
            time=self.time[rows],
            states=self.states[rows],
            inputs=np.where(np.roll(first, -1)[:, None], np.nan, self.inputs[rows]),
            parameters=self.parameters[rows],
            derived={name: values[rows] for name, values in self.derived.items()},
            segments=tuple(slice(start, stop) for start, stop in pairwise(edges)),
        )

    def __repr__(self) -> str:
        gaps = [f"{self.time[a.stop - 1]:g} to {self.time[b.start]:g}" for a, b in pairwise(self.segments)]
        listed = ", ".join(gaps[:3]) + (f" and {len(gaps) - 3} more" if len(gaps) > 3 else "")
        return f"Log({self.name!r}, {self.steps} steps of {self.dt:g}, gaps: {listed or 'none'})"
