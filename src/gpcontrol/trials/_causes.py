"""Naming what makes runs go wrong, by taking each suspect out of the trials in turn. This is advice, and no claim."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator

import numpy as np

from gpcontrol.trials._setup import TrialSetup, observer_for

# A suspect is the cause if no more than this share of the trouble is left without it.
_LEFT = 0.5


def cause(setup: TrialSetup, trouble: Callable[[TrialSetup], float]) -> str:
    """Sentences with each suspect whose absence takes most of the `trouble` away, and its remedy. "" if none does.

    There may be two, as where noise does harm only because of a delay.
    """
    suspects = list(_suspects(setup))
    if not suspects or not (usual := trouble(setup)):
        return ""
    left = sorted((trouble(without), order, words) for order, (without, words) in enumerate(suspects))
    found = [words for remaining, _, words in left if remaining <= _LEFT * usual]
    return " ".join(f"{which} cause is {words}." for which, words in zip(("The", "Another"), found, strict=False))


def _suspects(setup: TrialSetup) -> Iterator[tuple[TrialSetup, str]]:
    """Each is the setup without it, and its words. Of two that explain as much, the first is named."""
    teacher, model, plant = setup.teacher, setup.model, setup.model.plant
    if (tighter := plant.rate_limits < teacher.plant.rate_limits).any():
        free = copy.copy(plant)
        free.rate_limits = teacher.plant.rate_limits
        rates = {plant.inputs.names[k]: float(plant.rate_limits[k]) for k in np.flatnonzero(tighter)}
        yield (
            setup.changed(model=model.replace(plant=free)),
            f"the model's rate limit, which the teacher does not plan for. Give its plant rate_limits={rates} too",
        )
    for name in model.drawn:
        if name not in teacher.plant.parameters.names:
            others = setup.stepped.only([load for load in setup.stepped.names if load != name])
            yield (
                setup.changed(pinned={name: model.drawn_means[name]}, stepped=others),
                f"{name!r}, which the model draws and the teacher does not take. Keep it as a parameter of the "
                "teacher's plant, so that the observer estimates it",
            )
    if setup.stepped:
        yield (
            setup.changed(stepped=setup.stepped.only([])),
            f"the steps of the loads {setup.stepped.limits}, which the loop cannot follow in time. State narrower "
            "ranges in loads=, or leave the plant more room within its limits",
        )
    noises = {"measurement_std": "measurement noise", "noise_std": "process noise"}
    noises |= {"sensor_offset_std": "offset of the sensors", "offset_std": "offset of the dynamics"}
    for field, kind in noises.items():
        if (sizes := getattr(model, field)).any():
            yield (
                setup.changed(model=model.replace(**{field: 0 * sizes})),
                f"the {kind}, {field}, which is too large for these limits and this goal. Check its size and its "
                "units, or give the loop more room",
            )
    if plant.delay:
        prompt = copy.copy(plant)
        prompt.delay = 0
        at_once = model.replace(plant=prompt)
        yield (
            setup.changed(model=at_once, observer=observer_for(teacher, at_once)),
            f"the delay of {plant.delay} steps, over which the plant strays further than can be predicted. Shorten "
            "the delay, or lessen the noise and what is unknown",
        )
