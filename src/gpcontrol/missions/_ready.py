"""The three ready kinds of mission. Each draws its parameters within the plant's limits, or within narrower ones."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.missions._generator import MissionGenerator
from gpcontrol.plant import Limits, Plant, Signals

Names = str | Sequence[str] | Limits

MAX_STEPS = 100_000
# A smooth path is a sum of this many sines. Their frequencies reach this factor beyond those that its bounds suggest.
_SINES, _BEYOND = 3, 2


def steps(plant: Plant, names: Names, *, steps: int, hold: int | tuple[int, int] | None = None) -> MissionGenerator:
    """Make missions in which parameters jump from one uniform random value to the next, each at its own times.

    Args:
        plant: The plant whose parameters move.
        names: One parameter's name, a list of names, or `{name: (low, high)}` for ranges narrower than the limits.
        steps: The length of a mission, from 2 to 100,000 steps.
        hold: For how many steps a value is held: one number, or `(least, most)`. By default it is from a quarter to a
            half of the mission.

    Returns:
        A function for `missions=`.

    Examples:
        >>> jumps = gpc.missions.steps(tracking, "target", steps=6, hold=3)
        >>> jumps(np.random.default_rng(0), 1)["target"].round(2)
        array([[1.46, 1.46, 1.46, 0.9 , 0.9 , 0.9 ]])
    """
    box, length = _box(plant, names), _length(steps)
    if hold is None:
        hold = max(length // 4, 1), max(length // 2, 1)
    pair = list(hold) if isinstance(hold, Sequence | np.ndarray) else [hold, hold]
    if len(pair) != 2:
        raise Error(f"hold must be a number of steps, or (least, most), not {hold!r}.")
    least = arrays.count("hold, in steps,", pair[0])
    most = arrays.count("The longest hold, in steps,", pair[1], least=least)
    if least >= length:
        raise Error(f"With hold={hold!r}, nothing jumps in a mission of {length} steps. Shorten the hold.")

    def jumps(rng: np.random.Generator, n: int, low: float, high: float) -> Array:
        count = -(-length // least)
        ends = np.minimum(np.cumsum(rng.integers(least, most + 1, (n, count)), axis=1), length)
        return np.repeat(rng.uniform(low, high, n * count), np.diff(ends, prepend=0).ravel()).reshape(n, length)

    return MissionGenerator(plant, lambda rng, n: {name: jumps(rng, n, *pair) for name, pair in box.limits.items()})


def smooth(
    plant: Plant,
    names: Names,
    *,
    steps: int,
    speed: float | Mapping[str, float],
    acceleration: float | Mapping[str, float] | None = None,
) -> MissionGenerator:
    """Make missions in which parameters follow smooth paths: sums of three random sines about a random middle.

    Args:
        plant: The plant whose parameters move.
        names: One parameter's name, a list of names, or `{name: (low, high)}` for ranges narrower than the limits.
        steps: The length of a mission, from 2 to 100,000 steps.
        speed: A bound on how fast a path moves, in the parameter's units per unit of the plant's time. It is one
            number, or a dict by name.
        acceleration: A bound on a path's second derivative, given likewise. By default a path at full speed can turn
            within a quarter of its range.

    Returns:
        A function for `missions=`.

    Examples:
        >>> paths = gpc.missions.smooth(tracking, "target", steps=100, speed=0.05)
        >>> paths(np.random.default_rng(0), 3)["target"].shape
        (3, 100)
    """
    box, times = _box(plant, names), plant.dt * np.arange(_length(steps))
    speeds = _bounds("speed", speed, box)
    turns = 2 * speeds**2 / box.radius if acceleration is None else _bounds("acceleration", acceleration, box)

    def paths(rng: np.random.Generator, n: int, i: int) -> Array:
        bounds = np.array([box.radius[i], speeds[i], turns[i]])
        # A sine that fills the range meets the bound on its speed at the first, and that on both bounds at the second.
        corners = np.log([bounds[1] / bounds[0], bounds[2] / bounds[1]])
        rates = np.exp(rng.uniform(corners.min() - np.log(_BEYOND), corners.max() + np.log(_BEYOND), (n, _SINES)))
        needs = rates ** np.arange(3)[:, None, None] / bounds[:, None, None]
        sizes = rng.random((n, _SINES)) / needs.max(axis=0)
        sizes *= np.sqrt(rng.random((n, 1))) / (needs * sizes).sum(axis=2, keepdims=True).max(axis=0)
        middle = box.centre[i] + (bounds[0] - sizes.sum(axis=1)) * rng.uniform(-1, 1, n)
        waves = np.sin(rates[..., None] * times + rng.uniform(0, 2 * np.pi, (n, _SINES, 1)))
        return np.clip(middle[:, None] + np.einsum("nk,nkt->nt", sizes, waves), box.low[i], box.high[i])

    return MissionGenerator(plant, lambda rng, n: {name: paths(rng, n, i) for i, name in enumerate(box.names)})


def recorded(plant: Plant, table: Any, *, steps: int, every: int = 1) -> MissionGenerator:
    """Make missions from stretches of a record, each of which begins at a random row.

    A certificate on such missions is about this record alone.

    Args:
        plant: The plant whose parameters move.
        table: A dict of arrays or a DataFrame, with a row for each step. The columns that are named as parameters move,
            and those that are named as states give the start. Other columns are ignored, and so is each stretch that
            has a NaN.
        steps: The length of a mission, from 2 to 100,000 steps.
        every: A mission begins only at a multiple of this many rows, such as 24 for midnight in a table of hours.

    Returns:
        A function for `missions=`.

    Examples:
        >>> days = gpc.missions.recorded(tracking, {"target": [1.0, 1.1, 1.2, 1.5, 1.6, 1.7]}, steps=3, every=3)
        >>> days(np.random.default_rng(0), 1)
        {'target': array([[1.5, 1.6, 1.7]])}
    """
    length, every = _length(steps), arrays.count("every", every)
    signals, labels = _checked(plant).parameters + plant.states, arrays.labels(table) or []
    if not set(labels) & set(plant.parameters.names):
        raise Error(
            f"The table must be a dict or a DataFrame with a column for some of the parameters "
            f"{list(plant.parameters.names)}, but its columns are {labels}."
        )
    box = signals.only([name for name in signals.names if name in labels])
    columns = {name: arrays.floats(f"The table's {name!r}", table[name]) for name in box.names}
    if len(shapes := {values.shape for values in columns.values()}) > 1 or len(shapes.pop()) != 1:
        found = {name: values.shape for name, values in columns.items()}
        raise Error(f"The table's columns must each have one number for each row, but their shapes are {found}.")
    for (name, values), (low, high) in zip(columns.items(), box.limits.values(), strict=True):
        for row in np.flatnonzero((values < low) | (values > high))[:1]:
            raise Error(
                f"The table has {name} = {values[row]:.9g} in row {row}, which is not within its limits {(low, high)}. "
                "Widen them, or put NaN there to leave that row out."
            )
    spans = {name: length if name in plant.parameters.names else 1 for name in columns}
    firsts = np.arange(0, (rows := len(columns[box.names[0]])) - length + 1, every)
    for name, values in columns.items():
        gaps = np.append(0, np.cumsum(np.isnan(values)))
        firsts = firsts[gaps[firsts + spans[name]] == gaps[firsts]]
    if len(firsts) < 2:
        raise Error(
            f"The table's {rows} rows hold {len(firsts)} whole stretch(es) of {length} steps, which leaves nothing to "
            "draw. Give a longer table, or fewer steps. For a lap that repeats, give it twice."
        )

    def stretches(rng: np.random.Generator, n: int) -> dict[str, Array]:
        first = rng.choice(firsts, n)
        whole = first[:, None] + np.arange(length)
        return {name: values[whole if spans[name] > 1 else first] for name, values in columns.items()}

    return MissionGenerator(plant, stretches)


def _checked(plant: Plant) -> Plant:
    if not isinstance(plant, Plant):
        raise Error(f"The first argument must be the gpcontrol.Plant whose parameters move, not {plant!r}.")
    return plant


def _box(plant: Plant, names: Names) -> Signals:
    parameters = _checked(plant).parameters
    listed = [names] if isinstance(names, str) or not np.iterable(names) else list(names)
    if not listed or any(name not in parameters.names for name in listed):
        raise Error(f"Only parameters move during a mission. Name some of {list(parameters.names)}, not {listed}.")
    box = parameters.only(list(dict.fromkeys(listed)))
    return box.within("The range", names) if isinstance(names, Mapping) else box


def _length(steps: int) -> int:
    return arrays.count("steps", steps, least=2, most=MAX_STEPS)


def _bounds(what: str, value: Any, box: Signals) -> Array:
    bounds = arrays.magnitudes(what, value, box.names)
    if not bounds.all():
        raise Error(f"{what} must be positive for each of {list(box.names)}, not {value!r}.")
    return bounds
