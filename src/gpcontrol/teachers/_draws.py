"""The runs that every claim is about: where they start, and how their parameters move.

A *start* is the first argument of a run. It is uniform in a box, or comes from the user's `start=` function. A
*mission* is a start together with a *schedule*, the values of the parameters at each step. The user's `missions=`
function gives a part of that by name, and the rest is drawn as a start is, and stands still.

The claims need independent draws. What can be seen of that is checked once, on draws from fixed seeds.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpcontrol import arrays, storage
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.plant import Limits, Plant, Signals, Signature, at_rest, pasts

Draw = Callable[[np.random.Generator, int], Any]
DrawMissions = Callable[[np.random.Generator, int], Mapping[str, Any]]

# A function is checked on this many draws, and they stand for it in a fingerprint.
_FIXED_STARTS, _FIXED_MISSIONS = 1024, 128
# Missions are drawn in batches of about this many steps, which bounds the memory that the user's function takes.
_BATCH_STEPS = 2**18


@dataclass(frozen=True)
class Missions:
    """Missions that a teacher has drawn, as `draw_missions` returns them.

    Attributes:
        arguments: The controller's argument at the start of each run, `(n, n_args)`.
        schedule: The parameters at each step of each run, `(n, steps, n_parameters)`. Past the end of a schedule, its
            last values are held.
    """

    arguments: Array
    schedule: Array


class Draws:
    """The distribution that a teacher's `start=` and `missions=` state.

    Attributes:
        box: Holds every start.
        standing: Whether the starts are those of a plant with lags that has stood still.
        named, moving: The signals that the missions give, and the parameters among them that move.
        steps: The length of a mission, or None if nothing moves.
        fixed: Draws that are the same in every process, or None if the starts are uniform in their box.
    """

    def __init__(
        self, plant: Plant, signature: Signature, start: Limits | Draw | None, missions: DrawMissions | None
    ) -> None:
        self._plant, self._signature, self._missions = plant, signature, missions
        self._plain = dataclasses.replace(signature, preview=())
        self._limits, self._start = self._plain.arguments, start if callable(start) else None
        narrowed = {} if start is None or callable(start) else start
        self._box = self._limits.within("start", narrowed)

        self._shapes = {} if missions is None else self._first_shapes(missions)
        self.named = tuple(name for name in self._limits.names if name in self._shapes)
        self.moving = tuple(name for name in self.named if self._shapes[name])
        self.steps = self._shapes[self.moving[0]][0] if self.moving else None
        for name in set(self.named) & set(narrowed):
            raise Error(f"start= and missions= both give {name!r}. Leave it out of one of them.")

        past = {past.name for past in pasts(plant.lags)}
        self.standing = bool(past) and self._start is None and not {*narrowed, *self.named} & past
        if self.standing:
            limits = self._box.limits | plant.inputs.limits
            self._box = self._box.within("start", {past.name: limits[past.signal] for past in pasts(plant.lags)})
        self.box = Signals(signature.arguments.names, *self._held(np.array([self._box.low, self._box.high])))

        if self._start is not None:
            self._check_start()
        if missions is not None:
            self._check_missions()
        count = _FIXED_STARTS if missions is None else _FIXED_MISSIONS
        uniform = self._start is None and missions is None and not self.standing
        self.fixed = None if uniform else self.missions(np.random.default_rng(0), count)

    @property
    def digest(self) -> str:
        """Tells one distribution from another, by its fixed draws."""
        drawn = [] if self.fixed is None else [self.fixed.arguments, self.fixed.schedule]
        return storage.digest(self.box.to_json(), *drawn)

    def starts(self, rng: np.random.Generator, count: int) -> Array:
        """The arguments (count, n_args) of `missions` for the same `rng`, without the memory for their schedules."""
        return np.vstack([np.empty((0, len(self.box))), *(batch.arguments for batch in self._batches(rng, count))])

    def missions(self, rng: np.random.Generator, count: int) -> Missions:
        """If nothing moves, their schedule has one step."""
        arguments = np.empty((count, len(self.box)))
        schedule, done = np.empty((count, self.steps or 1, len(self._plant.parameters))), 0
        for batch in self._batches(rng, count):
            rows = slice(done, done := done + len(batch.arguments))
            arguments[rows], schedule[rows] = batch.arguments, batch.schedule
        return Missions(arguments, schedule)

    def _batches(self, rng: np.random.Generator, count: int) -> Iterator[Missions]:
        size = max(count, 1) if self.steps is None else max(_BATCH_STEPS // self.steps, _FIXED_MISSIONS)
        return (self._batch(rng, min(size, count - done)) for done in range(0, count, size))

    def _batch(self, rng: np.random.Generator, count: int) -> Missions:
        """A user's draws are shuffled, so that a test which stops early sees a fair sample of any drawn in groups."""
        plant = self._plant
        starts = self._box.sample(rng, count) if self._start is None else rng.permutation(self._started(rng, count))
        given = {}
        if self._missions is not None:
            given, order = self._given(rng, count), rng.permutation(count)
            given = {name: values[order].reshape(count, -1) for name, values in given.items()}
        for name, values in given.items():
            starts[:, self._limits.index(name)] = values[:, 0]
        x, p, _, previous = self._plain.blocks(starts)
        if self.standing:  # Past values drawn each by itself would describe leaps that no plant makes.
            x = at_rest(plant, x[:, : len(plant.own_states)], plant.inputs.sample(rng, count))
        schedule = np.repeat(p[:, None], self.steps or 1, axis=1)
        for name in self.moving:
            schedule[:, :, plant.parameters.index(name)] = given[name]
        return Missions(self._signature.argument(x, previous=previous, **self._signature.window(schedule, 0)), schedule)

    def _held(self, starts: Array) -> Array:
        """Whole arguments from starts without a preview."""
        x, p, _, previous = self._plain.blocks(starts)
        return np.asarray(self._signature.argument(x, p, previous))

    def _started(self, rng: np.random.Generator, count: int) -> Array:
        """The checked answer of `start=`."""
        limits, answer = self._limits, _called("start=", self._start, rng, count)
        starts = arrays.floats("The starts that start= draws", arrays.by_name("start=", answer, limits.names))
        if starts.shape != (count, len(limits)):
            raise Error(
                f"start=(rng, {count}) must return the shape ({count}, {len(limits)}), with a column for each of "
                f"{list(limits.names)}, not {starts.shape}."
            )
        for start in starts[~limits.contains(starts)][:1]:
            raise Error(f"start= drew {limits.describe(start)}. Each start must lie within the limits {limits.limits}.")
        return starts

    def _check_start(self) -> None:
        first, again, other = (self._started(np.random.default_rng(seed), _FIXED_STARTS) for seed in (0, 0, 1))
        if not np.array_equal(first, again):
            raise Error(
                "start= gave different starts for the same seed. Draw them with the rng that it is given alone."
            )
        # A few distinct starts may come equally often by chance, and a single one always does.
        if len(np.unique(first, axis=0)) > _FIXED_STARTS // 16 and np.array_equal(*np.sort([first, other], axis=1)):
            raise Error(
                "start= gave the same starts for another seed, so a test would repeat the training. Draw them with the "
                "rng that it is given: for recorded starts, use rng.choice(starts, n)."
            )

    def _first_shapes(self, missions: DrawMissions) -> dict[str, tuple[int, ...]]:
        """The shape of one mission's values for each name. The count is small and odd, unlike most lengths."""
        if not callable(missions):
            raise Error(
                f"missions must be a function of (rng, n), such as one from gpcontrol.missions, not {missions!r}."
            )
        shapes = {name: values.shape[1:] for name, values in self._answer(np.random.default_rng(0), 7).items()}
        if len(lengths := {shape[0]: name for name, shape in shapes.items() if shape}) > 1:
            found = " and ".join(f"{steps} steps of {name!r}" for steps, name in lengths.items())
            raise Error(f"missions= gave {found}. All that moves must have the same number of steps.")
        return shapes

    def _given(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        """The checked answer of `missions=`, which must have the names and the length of its first."""
        given = self._answer(rng, count)
        if (shapes := {name: values.shape[1:] for name, values in given.items()}) != self._shapes:
            then, now = ({name: ("n", *shape) for name, shape in found.items()} for found in (self._shapes, shapes))
            raise Error(f"missions= gave the shapes {then}, and then {now}. Its names and steps must not change.")
        return given

    def _answer(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        answer, limits, given = _called("missions=", self._missions, rng, count), self._limits.limits, {}
        if not isinstance(answer, Mapping) or not answer:
            kind = "an empty one" if isinstance(answer, Mapping) else f"a {type(answer).__name__}"
            raise Error(f"missions= must return a dict with arrays for some of {list(limits)}, not {kind}.")
        for name, value in answer.items():
            if name not in limits:
                raise Error(f"missions= gave {name!r}, which is not one of {list(limits)}.")
            values = given[name] = arrays.floats(f"The values of {name!r} that missions= draws", value)
            may_move, (low, high) = name in self._plant.parameters.names, limits[name]
            if values.shape[:1] != (count,) or values.ndim > 1 + may_move or not values.size:
                shapes = f"({count}, steps) if it moves, or ({count},)" if may_move else f"({count},), for its start"
                raise Error(f"missions=(rng, {count}) must give {name!r} the shape {shapes}, not {values.shape}.")
            if not low <= values.min() <= values.max() <= high:
                place = tuple(np.argwhere(~((values >= low) & (values <= high)))[0])
                raise Error(
                    f"missions= drew {name} = {values[place]:.9g}{f' at step {place[1]}' if place[1:] else ''}, which "
                    f"is not within its limits {limits[name]}. Keep it within them, as np.clip does, or widen them."
                )
        return given

    def _check_missions(self) -> None:
        first, again, other = (self._given(np.random.default_rng(seed), _FIXED_MISSIONS) for seed in (0, 0, 1))
        if not all(np.array_equal(first[name], again[name]) for name in first):
            raise Error(
                "missions= gave different missions for the same seed. Draw them with the rng that it is given alone."
            )
        if all(np.array_equal(first[name], other[name]) for name in first):
            raise Error(
                "missions= gave the same missions for another seed, so a test would repeat the training. Draw them "
                "with the rng that it is given. For one known path, draw where on it each mission begins, as "
                "gpcontrol.missions.recorded does for a table that is longer than a mission."
            )
        for name, values in first.items():
            if np.all(values == values[0]) and np.all(other[name] == other[name][0]) and np.any(values != other[name]):
                raise Error(
                    f"missions= drew {name!r} once and gave it to all n missions, but they must be independent. Draw "
                    "n values, as rng.uniform(low, high, n) does."
                )


def _called(what: str, function: Any, rng: np.random.Generator, count: int) -> Any:
    try:
        return function(rng, count)
    except Error:
        raise
    except Exception as error:
        raise Error(
            f"{what} raised {type(error).__name__}: {error}. It is called with a NumPy Generator and a count."
        ) from error
