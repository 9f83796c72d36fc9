"""A certificate's table of signals: where each started, the limits that it keeps, and where it must end."""

import itertools
from collections.abc import Callable, Iterable, Mapping

from gpcontrol.controller._figures import distance, inner_range, outer_range, point, rounded_down
from gpcontrol.controller._findings import Findings
from gpcontrol.layout import WIDEST_NAME, Table

# A column's cells, by the names of their signals.
Column = Mapping[str, str]

_NOISES = {
    "measurement_std": "Sensor noise",
    "sensor_offset_std": "Sensor offset",
    "noise_std": "Process noise",
    "offset_std": "Process offset",
}


def signal_tables(c: Findings) -> list[Table]:
    """One table, or else two: one for the task, and one for what the firmware knows and the noise."""
    task, sensing = _task(c), _sensing(c)
    names = list(dict.fromkeys(itertools.chain(*task.values(), *sensing.values())))
    if (whole := _table("Signals", names, task | sensing)).fits or not sensing:
        return [whole]
    return [_table("Signals", names, task), _table("Sensors and noise", names, sensing)]


def _table(title: str, names: list[str], columns: Mapping[str, Column]) -> Table:
    """Empty rows and columns are left out, and neighbours that are alike in every column share a row."""
    columns = {heading: column for heading, column in columns.items() if column}
    rows: list[list[str]] = []
    for before, name in itertools.pairwise(["", *names]):
        cells = [column.get(name, "") for column in columns.values()]
        alike = cells == [column.get(before, "") for column in columns.values()]
        if not any(cells):
            continue
        # A name with a comma keeps a row to itself, where it cannot pass for two.
        if alike and "," not in before + name and len(shared := f"{rows[-1][0]}, {name}") <= WIDEST_NAME:
            rows[-1][0] = shared
        else:
            rows.append([name, *cells])
    return Table(["Signal", *columns], rows, title=title)


def _task(c: Findings) -> dict[str, Column]:
    limits = c.model["limits"] if c.model else c.signature.states.limits if c.signature else {}
    limits = limits | (c.signature.inputs.limits if c.signature else {})
    margin = c.model["slack"] if c.model else {}
    stated = c.goal_parts["distances"] if c.goal_parts else {}
    distances = {name: size + margin.get(name, 0) for name, size in stated.items()}
    rest = {name: point(value, *c.start[name]) for name, value in (c.rest or {}).items()}
    return {
        "Start": {
            name: "anywhere" if not c.custom_start and ends == tuple(limits.get(name, ())) else inner_range(*ends)
            for name, ends in c.start.items()
        },
        "Limits": {name: outer_range(*ends) for name, ends in limits.items()},
        "At rest": dict.fromkeys(distances, "free") | rest,
        "Goal": _column(distances, lambda size: f"rest +/- {distance(size)}"),
        "Goal margin": _column(margin, distance),
        "Guard margin": _guard_margins(c, limits),
        "Disturbance": _column(c.disturbance, lambda size: f"+/- {rounded_down(size, 4)}"),
    }


def _guard_margins(c: Findings, names: Iterable[str]) -> Column:
    margins = c.guard["margins"] if c.guard else {}
    return {
        name: f"{margins[f'least {name}']:.3g} low, {margins[f'greatest {name}']:.3g} high"
        for name in names
        if f"least {name}" in margins
    }


def _sensing(c: Findings) -> dict[str, Column]:
    if not c.model:
        return {}
    periods = c.model.get("sample_every", {})
    known = _each(c.model["outputs"], "read") | _column(periods, lambda steps: f"read every {steps} steps")
    known |= _each(c.model["estimated"], "estimated") | _each(c.model["given"], "told")
    return {"Value is": known} | {heading: _column(c.model[key], "{:.3g}".format) for key, heading in _NOISES.items()}


def _column(sizes: Mapping[str, float], written: Callable[[float], str]) -> dict[str, str]:
    return {name: written(size) for name, size in sizes.items() if size}


def _each(names: Iterable[str], cell: str) -> dict[str, str]:
    return dict.fromkeys(names, cell)
