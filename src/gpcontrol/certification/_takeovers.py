"""The trials of the claim `accepted`: moments at which the manual's rule trusts the loop, and the runs that follow.

The rule is `status < 2` and a check that accepts `s.argument`. A *takeover* puts it to the use that firmware does. The
plant starts anywhere from the teacher's starts to its limits. A *pilot* drives it for a random time, while the shipped
update only listens. From then on the rule is asked at every step, and at its first yes the loop takes over.

A pilot adds to the law's input a random share of the way to an input of its own, so pilots range from the loop itself
to a hand on the controls. Without an observer the argument is the state, and there is no past: the check is asked at
once.

No look-ahead can know of a change that comes unannounced. So in these runs loads stand still, as do parameters that
have no preview, and a parameter that has one stays at the last value which the check saw.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpcontrol import native
from gpcontrol.arrays import Array
from gpcontrol.controller import CompiledCheck, CompiledFormula
from gpcontrol.loop import UPDATE, CompiledFeedback, Period, Runs
from gpcontrol.trials import STAY, Starts, TrialSetup

_NUMBERS = ("update", "checks", "bounds", "stay", "earliest", "latest", "inputs", "arguments", "memory", "counting")
_ENTRIES = ("first", "last", "boldness", "switch", "step", "taken", "asked", "trusted")
# The steps of healthy runs at which the rule is asked, to measure how often it trusts them.
_HEALTHY_STEPS = 4000


class Tried(NamedTuple):
    """The `arguments` (n, n_args) that were accepted, whose runs were `broken`, and those that `failed` in any way."""

    arguments: Array
    broken: NDArray[np.bool_]
    failed: NDArray[np.bool_]


@dataclass(frozen=True)
class Takeovers:
    """One distribution of takeovers.

    Attributes:
        steps: The least number of steps that follow each.
        wait: The latest step of one. With 0, the check is given the true argument at the start.
        anywhere: Whether they start anywhere, or only where the teacher does, as in certificates before format 3.
    """

    setup: TrialSetup
    steps: int
    wait: int = 0
    anywhere: bool = True

    @classmethod
    def after(cls, setup: TrialSetup, steps: int, grace: int) -> Takeovers:
        """For a controller whose runs have these `steps` and this `grace`.

        A mission is followed for as long as its preview lasts, and the loop then needs to settle.
        """
        teacher = setup.teacher
        if teacher.mission_steps:
            steps = min(steps, teacher.signature.ahead + max(grace, teacher.horizon) + 2 * STAY)
        return cls(
            setup,
            steps,
            0 if setup.observer is None else setup.observer.settling + max(teacher.horizon, STAY),
        )

    def tried(self, controller: CompiledFormula, rng: np.random.Generator, count: int, most: int) -> Tried:
        """The first of `count` independent trials that the controller's check accepts, and no more than `most`."""
        setup, steps, (starts, pilots) = self.setup, self.wait + self.steps, self._draw(rng, count)
        seed = int(rng.integers(2**63))
        if self.wait:
            runs = self._run(controller, controller.check, starts, pilots, steps, seed)
            taken, arguments = self._taken(runs)
            rows = np.flatnonzero((taken >= 0) & ~self._by_the_pilot(runs, taken))[:most]
        else:
            starts = starts[np.flatnonzero(controller.check(starts.arguments) == 0)[:most]]
            if not len(starts):
                return Tried(starts.arguments, np.empty(0, bool), np.empty(0, bool))
            runs = setup.loop(controller.feedback, starts, steps, seed, verdicts_only=True)(range(len(starts)))
            rows, arguments = np.arange(len(starts)), starts.arguments
        # A mission's goal need not be kept at any one step, so only its limits are claimed.
        failed = runs.failed if setup.teacher.mission_steps else runs.failed | ~setup.ended_in_goal(runs, starts, steps)
        return Tried(arguments[rows], runs.failed[rows], failed[rows])

    def followed(self, controller: CompiledFormula, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        """Takeovers that no check guards: their arguments (n, n_args), and the true states (steps + 1, n, n_states).

        Those begin at the step that the argument foresees, which is after the delay.
        """
        setup, (starts, pilots), seed = self.setup, self._draw(rng, count), int(rng.integers(2**63))
        if not self.wait:
            runs = setup.loop(controller.feedback, starts, self.steps, seed)(range(count))
            return starts.arguments, runs.states.swapaxes(0, 1)
        plant = setup.model.plant
        runs = self._run(controller, None, starts, pilots, self.wait + plant.delay + self.steps, seed)
        taken, arguments = self._taken(runs)
        kept = np.logical_and.accumulate(plant.states.contains(runs.states), axis=1)
        rows = np.flatnonzero((taken >= 0) & kept[np.arange(count), taken])
        return arguments[rows], runs.states[rows, taken[rows] + plant.delay + np.arange(self.steps + 1)[:, None]]

    def trusted_share(self, controller: CompiledFormula, steps: int) -> float | None:
        """Of the steps of the certificate's own runs that keep their limits, from the first with a status below 2."""
        starts = self.setup.draw(rng := np.random.default_rng(0), max(_HEALTHY_STEPS // steps, 16))
        pilots = self._pilots(rng, np.zeros(len(starts), int), np.zeros(len(starts), int))
        runs = self._run(controller, controller.check, starts, pilots, steps, 0, counting=True)
        asked, trusted = (self._entry(runs, name)[~runs.failed].sum() for name in ("asked", "trusted"))
        return float(trusted / asked) if asked else None

    def _draw(self, rng: np.random.Generator, count: int) -> tuple[Starts, Array]:
        """A third start as the teacher says, a third anywhere in the limits, and the others in between."""
        setup, signature = self.setup, self.setup.teacher.signature
        starts = setup.changed(stepped=setup.stepped.only([])).draw(rng, count)
        astray = np.clip(rng.uniform(-1, 2, (count, 1)), 0, 1) * self.anywhere
        x, _, _, previous = signature.blocks(starts.arguments)
        x = x + astray * (setup.model.plant.states.sample(rng, count) - x)
        first, last = rng.integers(self.wait + 1, size=count), np.full(count, self.wait)
        if starts.schedule is None:
            starts = replace(starts, arguments=signature.updated(starts.arguments, states=x))
            return starts, self._pilots(rng, first, last)
        if signature.preview:  # What the check sees must be known before the run, so the rule is asked only once.
            first = last = rng.integers(
                0 if setup.observer is None else min(setup.observer.settling, self.wait), last + 1
            )
        begin = rng.integers(starts.schedule.shape[1], size=count) * (astray[:, 0] > 0)
        seen = (last + setup.model.plant.delay + signature.ahead)[:, None] * np.isin(setup.names, signature.preview)
        times = begin[:, None, None] + np.minimum(np.arange(seen.max() + 1)[:, None], seen[:, None])
        schedule = np.take_along_axis(starts.schedule, np.minimum(times, starts.schedule.shape[1] - 1), axis=1)
        arguments = signature.argument(x, previous=previous, **signature.window(schedule[:, :, setup.own], 0))
        return Starts(arguments, schedule[:, 0], starts.realisations, schedule), self._pilots(rng, first, last)

    def _pilots(self, rng: np.random.Generator, first: NDArray[np.int_], last: NDArray[np.int_]) -> Array:
        """Each run's own memory (n, size). Its pilot aims at one input and then at another."""
        teacher, count = self.setup.teacher, len(first)
        entries = {"first": first, "last": last, "taken": np.full(count, -1), "switch": rng.uniform(0, last + 1)}
        entries["boldness"] = np.minimum(1.2 * rng.random(count), 1) ** 2
        columns = [entries.get(name, np.zeros(count)) for name in _ENTRIES]
        targets = [teacher.plant.inputs.sample(rng, count) for _ in range(2)]
        return np.column_stack([*columns, *targets, np.zeros((count, len(teacher.start)))])

    def _run(
        self,
        controller: CompiledFormula,
        check: CompiledCheck | None,
        starts: Starts,
        pilots: Array,
        steps: int,
        seed: int,
        *,
        counting: bool = False,
    ) -> Runs:
        """In this process, since the C is called by its address. Only runs without a `check` are kept whole."""
        shipped, library, inputs = controller.feedback, controller.library, len(controller.formula.signature.inputs)
        numbers = {
            "update": int(library.ffi.cast("uintptr_t", library.lib.update)),
            "inputs": inputs,
            "arguments": len(controller.formula.box),
            "memory": inputs + len(shipped.memory),
            "counting": counting,
            **({} if check is None else check.by_address),
        }
        data = [[numbers.get(name, 0) for name in _NUMBERS], self.setup.model.plant.rate_limits, shipped.numbers]
        memory = np.append(shipped.memory, pilots[0])
        feedback = CompiledFeedback(shipped.signature, _source(), np.concatenate(data), memory)
        scenario = replace(self.setup.scenario(starts, steps), memory=pilots)
        return self.setup.loop_in(scenario, feedback, seed, verdicts_only=check is not None)(range(len(starts)))

    def _entry(self, runs: Runs, name: str) -> Array:
        teacher = self.setup.teacher
        return runs.memory[:, _ENTRIES.index(name) - len(_ENTRIES) - 2 * len(teacher.plant.inputs) - len(teacher.start)]

    def _taken(self, runs: Runs) -> tuple[NDArray[np.int_], Array]:
        """The step (n,) of each takeover, or -1 if there was none, and the argument (n, n_args) then."""
        return self._entry(runs, "taken").astype(int), runs.memory[:, -len(self.setup.teacher.start) :]

    def _by_the_pilot(self, runs: Runs, taken: NDArray[np.int_]) -> NDArray[np.bool_]:
        """The runs in which an input of the pilot's, still on its way, broke a constraint on the input."""
        plant = self.setup.model.plant
        on_input = Period(plant).on_input
        broken = runs.broken[:, runs.broken.shape[1] - len(on_input) :][:, on_input].any(axis=1)
        return np.asarray(broken & (runs.ended < taken + plant.delay))


@functools.cache
def _source() -> str:
    return native.render("gpcontrol.certification", "takeover.c.j2", update=UPDATE, numbers=_NUMBERS, entries=_ENTRIES)
