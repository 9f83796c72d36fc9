"""The trials of the claim `guarded`: runs of the compiled guard, under pilots that try to break a limit.

Each run draws one of five kinds of pilot, all equally often:

- *bang-bang* holds each input at one end of its range;
- *push* picks a limit, and holds the input that takes the model nearest to it within some steps;
- *lure* is the law itself, aimed beyond a limit. It can hold an unstable plant there, as a real pilot would;
- *search* pushes at whichever limit it can get nearest to, and often bisects for the very last input that is passed;
- *erratic* proposes any input, also out of range or not finite.

A pilot picks anew at a rate of its own, from never to every step. Half go all the way, and the others only a share of
the way from the law's input, so that they creep up to a limit.

A run counts from its first step with a status below 2 and a state that the check accepts. Until then the guard gives
the law's input.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpcontrol import native
from gpcontrol.arrays import Array
from gpcontrol.certification._takeovers import Tried
from gpcontrol.controller import CompiledFormula, CompiledGuard, Guard, Intervention, first_memory
from gpcontrol.loop import UPDATE, CompiledFeedback, Runs
from gpcontrol.trials import STAY, Starts, TrialSetup

KINDS = ("bang-bang", "push", "lure", "search", "erratic")

_NUMBERS = ("period", "peek", "passes", "model", "law", "inputs", "arguments", "states", "limits", "memory", "wait")
_PILOT = ("kind", "seed", "rate", "boldness", "hold", "limit", "draws")
# The steps so far, the first that counts, the first in which the pilot had any say, and counts of its proposals.
_ENTRIES = (*_PILOT, "step", "begun", "obeyed", "proposals", "unchanged")
_RATES = (0, 0.02, 0.1, 0.3, 1)
_LONGEST_HOLD = 16
# Runs last as long as the controller's own, within these bounds. Each step costs several look-aheads.
_FEWEST_STEPS, _MOST_STEPS = 100, 500
_SAMPLES = 200


class Flown(NamedTuple):
    """Some `runs` from `starts`, and the `entries` of their pilots' memory at the end, by name."""

    starts: Starts
    runs: Runs
    entries: dict[str, Array]


@dataclass(frozen=True)
class HostileRuns:
    """One distribution of such runs.

    Attributes:
        steps: The least number of steps of a run that count.
        wait: The latest step from which one may count.
        changes: Whether missions go on and loads step, as in the controller's own runs, whose starts these then have.
            Otherwise a parameter follows its first preview and stands still, and starts lie anywhere in the limits.
    """

    setup: TrialSetup
    steps: int
    wait: int
    changes: bool

    @classmethod
    def after(cls, setup: TrialSetup, steps: int) -> HostileRuns:
        """For a controller whose own runs have these `steps`."""
        wait = 0 if setup.observer is None else setup.observer.settling + STAY
        changes = bool(setup.teacher.moving or len(setup.stepped))
        return cls(setup, int(np.clip(steps, _FEWEST_STEPS, _MOST_STEPS)), wait, changes)

    @functools.cached_property
    def limits(self) -> tuple[Array, Array]:
        """The greatest value (n_limits,) of each limited quantity, in the order of a check's margins, and its size."""
        plant, rng = self.setup.model.plant, np.random.default_rng(0)
        x, u, p = (box.sample(rng, _SAMPLES) for box in (plant.states, plant.inputs, plant.parameters))
        values = np.abs(np.nan_to_num(plant.constraint_values(x, u, p), posinf=0, neginf=0))
        sizes = np.median(values, axis=0)
        limits = np.concatenate([-plant.states.low, plant.states.high, np.zeros(len(sizes))])
        return limits, np.concatenate([plant.states.radius, plant.states.radius, np.where(sizes > 0, sizes, 1)])

    def tried(self, controller: CompiledFormula, rng: np.random.Generator, count: int, most: int) -> Tried:
        """The first of `count` independent trials that count, and no more than `most`."""
        assert controller.formula.guard is not None
        starts, runs, entries = self.flown(controller.guard, controller.formula.guard, rng, count)
        rows = np.flatnonzero(entries["begun"] >= 0)[:most]
        return Tried(starts.arguments[rows], runs.failed[rows], runs.failed[rows])

    def flown(
        self, compiled: CompiledGuard, guard: Guard, rng: np.random.Generator, count: int, *, whole: bool = False
    ) -> Flown:
        """Independent runs with the margins of `guard`, in this process. Unless `whole`, only their ends are kept."""
        setup, formula, starts = self.setup, compiled.formula, self._draw(rng, count)
        inputs, first = formula.signature.inputs, first_memory(formula)
        numbers = compiled.by_address | {
            "inputs": len(inputs),
            "arguments": len(formula.box),
            "states": len(formula.signature.states),
            "limits": len(self.limits[0]),
            "memory": len(first),
            "wait": np.inf if whole else self.wait,
        }
        tables = [inputs.low, inputs.high, *self.limits, compiled.numbers_of(guard)]
        data, pilots = np.concatenate([[numbers[name] for name in _NUMBERS], *tables]), self._pilots(rng, count)
        feedback = CompiledFeedback(formula.interface, _source(), data, np.append(first[len(inputs) :], pilots[0]))
        scenario = replace(setup.scenario(starts, self.wait + self.steps), memory=pilots)
        loop = setup.loop_in(scenario, feedback, int(rng.integers(2**63)), verdicts_only=not whole)
        runs = loop(range(count))
        return Flown(starts, runs, dict(zip(_ENTRIES, runs.memory[:, len(first) :].T, strict=False)))

    def _draw(self, rng: np.random.Generator, count: int) -> Starts:
        """Without changes, a third start as the teacher says, a third anywhere, and the others in between."""
        setup, teacher = self.setup, self.setup.teacher
        if self.changes:
            return setup.draw(rng, count)
        arguments, astray = teacher.draw(rng, count), np.clip(rng.uniform(-1, 2, (count, 1)), 0, 1)
        x = teacher.signature.blocks(arguments).states
        x = x + astray * (setup.model.plant.states.sample(rng, count) - x)
        still = setup.changed(stepped=setup.stepped.only([]))
        return still.starts_at(teacher.signature.updated(arguments, states=x), rng, held=False)

    def _pilots(self, rng: np.random.Generator, count: int) -> Array:
        """Each run's own memory (n, size)."""
        entries = {
            "kind": rng.integers(len(KINDS), size=count),
            "seed": rng.integers(2**53, size=count),
            "rate": rng.choice(_RATES, count),
            "boldness": np.minimum(2 * rng.random(count), 1) ** 2,
            "hold": np.round(_LONGEST_HOLD ** rng.random(count)),
            "begun": np.full(count, -1),
            "obeyed": np.full(count, -1),
        }
        aims = np.zeros((count, len(self.setup.teacher.plant.inputs)))
        return np.column_stack([*(entries.get(name, np.zeros(count)) for name in _ENTRIES), aims])


@functools.cache
def _source() -> str:
    names = {"numbers": _NUMBERS, "entries": _ENTRIES, "kinds": KINDS, "interventions": Intervention}
    return native.render("gpcontrol.certification", "hostile.c.j2", update=UPDATE, **names)
