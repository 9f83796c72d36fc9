"""Where the rollouts of a forecast start: at a point, in a box, or as a function draws them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.loop import Scenario
from gpcontrol.model import UncertainPlant
from gpcontrol.plant import at_rest

Starts = ArrayLike | Mapping[str, Any] | Callable[[np.random.Generator, int], Any]

_SEARCH_STEPS = 4


def starts_of(model: UncertainPlant, x0: Starts, scenario: Scenario, rng: np.random.Generator, count: int) -> Array:
    """One state `(n_states,)`, or one for each of `count` rollouts.

    Past values that `x0` leaves out are those of a plant that has stood still: under the scenario's previous input if
    that was given, and else under the input that holds it there.
    """
    names = model.plant.states.names
    if callable(x0):
        states = _drawn(model, x0(rng, count), count)
    elif isinstance(x0, Mapping):
        states = _named(model, x0, rng, count)
    else:
        whole = model.lags and arrays.floats("x0", x0).size == len(names)
        states = arrays.vector("x0", x0, names if whole else model.own_states)
    if states.shape[-1] == len(names):
        return states
    before = scenario.previous if scenario.previous_is_given else _holding_input(model, states, scenario)
    return at_rest(model.plant, states, before)


def starting_at(model: UncertainPlant, x0: Array) -> UncertainPlant:
    """The model, with its doubt of the start as it is for a forecast from `x0` `(..., n_states)`.

    A fit's doubt of what an unlogged state means does not touch a run that starts as the logs did. So that doubt is at
    most how far `x0` is from their start. What the user gave as `start_std` stays. For a start of their own, it also
    replaces how the logged starts varied.
    """
    if model.posterior is None or model.origin is None:
        return model
    std, hidden = model.start_std.copy(), model.posterior.effects.hidden
    usual, given = [start.value for start in model.posterior.starts.values()], model.origin.start_std[hidden]
    distance = np.abs(np.atleast_2d(x0)[:, hidden] - usual).max(axis=0)
    std[hidden] = np.minimum(std[hidden], np.maximum(distance, given))
    stated = tuple(hidden[(distance > 0) & (given > 0)].tolist())
    return model.replace(start_std=std, posterior=replace(model.posterior, stated=stated))


def _holding_input(model: UncertainPlant, x: Array, scenario: Scenario) -> Array:
    """The input `(..., n_inputs)` under which the states `x` move least, by Gauss-Newton steps."""
    plant, own = model.mean_plant, x.shape[-1]
    inputs, p = plant.inputs, scenario.schedule[0, [scenario.names.index(name) for name in plant.parameters.names]]

    def motion(u: Array) -> Array:
        return (plant.step(at_rest(plant, x, u), u, p)[..., :own] - x) / plant.states.radius[:own]

    u, nudges = np.tile(inputs.centre, (*x.shape[:-1], 1)), 1e-4 * np.diag(inputs.radius)
    for _ in range(_SEARCH_STEPS):
        here = motion(u)
        slopes = np.stack([motion(u + nudge) - here for nudge in nudges], axis=-1)
        u = np.clip(u - (np.linalg.pinv(slopes) @ here[..., None])[..., 0] @ nudges, inputs.low, inputs.high)
    return u


def _named(model: UncertainPlant, x0: Mapping[str, Any], rng: np.random.Generator, count: int) -> Array:
    """Each state is a number, or uniform between two. An unlogged one may be left to start as it did in the logs."""
    usual = {} if model.posterior is None else {name: start.value for name, start in model.posterior.starts.items()}
    edges: tuple[dict[str, float], dict[str, float]] = {}, {}
    for name, value in (usual | dict(x0)).items():
        pair = arrays.floats(f"x0 for {name!r}", value)
        if pair.shape not in ((), (2,)) or pair.flat[0] > pair.flat[-1]:
            raise Error(f"x0 for {name!r} must be a number, or (low, high) with the lower first, not {value!r}.")
        edges[0][name], edges[1][name] = pair.flat[0], pair.flat[-1]
    names = model.own_states if set(x0) <= set(model.own_states) else model.plant.states.names
    low, high = (arrays.vector("x0", edge, names) for edge in edges)
    return low if np.array_equal(low, high) else rng.uniform(low, high, (count, len(names)))


def _drawn(model: UncertainPlant, result: Any, count: int) -> Array:
    what, names = "What x0(rng, n) returns", model.own_states
    states = arrays.floats(what, arrays.by_name(what, result, names))
    states = states[:, None] if states.ndim == 1 else states
    if states.shape not in ((count, len(names)), (count, len(model.plant.states))) or not np.isfinite(states).all():
        raise Error(
            f"x0(rng, n) must return n finite rows with a column for each of {list(names)}. For n = {count} it "
            f"returned shape {states.shape}."
        )
    return states
