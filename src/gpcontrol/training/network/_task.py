"""What a network is trained to do, and over how many steps.

Most tasks end: a run arrives in the goal, and a *window* from its start holds nearly all of its cost. Missions and
tasks with no goal are *continuing*. Their windows begin anywhere along a long run, and each is followed by a *tail*
that shows what its inputs lead to. Without it, the last steps of a window would teach the law to neglect the future.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.loop import Period
from gpcontrol.teachers import AbstractTeacher
from gpcontrol.training.network._engine import Engine
from gpcontrol.training.network._network import Network
from gpcontrol.training.network._settings import NetworkSettings
from gpcontrol.trials import MAX_STEPS, Starts, TrialSetup

# A run is given four times as long while that lets this share more of them arrive.
_LATE = 0.02


@dataclass(frozen=True)
class Task:
    """Runs are the rows of the engine's loop.

    Attributes:
        feasible, failed: Runs from starts where the teacher is feasible, and those of them that once failed.
        feasible_share: Of the starts that the teacher draws.
        window, tail: The steps of a run that descent learns from, and those that follow them.
        patience: The steps of a whole run.
        everywhere: Whether the law must also cope wherever another controller may take the plant.
    """

    settings: NetworkSettings
    engine: Engine
    feasible: Array
    failed: Array
    feasible_share: float
    window: int
    tail: int
    patience: int
    everywhere: bool = False

    @classmethod
    def first(
        cls, settings: NetworkSettings, engine: Engine, feasible: Array, feasible_share: float, everywhere: bool
    ) -> Task:
        setup, feasible = engine.loop.setup, feasible.astype(engine.precision)
        teacher, window, tail = setup.teacher, setup.teacher.horizon, 0
        patience = 2 * window + 40 + setup.least_steps
        if teacher.mission_steps or not teacher.goal:
            window = tail = int(np.clip(window, settings.shortest_tail, settings.longest_window // 2))
            patience = setup.steps or 1
        return cls(settings, engine, feasible, feasible[:0], feasible_share, window, tail, patience, everywhere)

    @property
    def setup(self) -> TrialSetup:
        return self.engine.loop.setup

    @property
    def teacher(self) -> AbstractTeacher:
        return self.setup.teacher

    @property
    def continuing(self) -> bool:
        return self.tail > 0

    def rows(self, starts: Starts, rng: np.random.Generator) -> Array:
        """The runs from these starts."""
        return self.engine.rows(starts, rng)

    def rows_at(self, arguments: Array, rng: np.random.Generator) -> Array:
        """Runs from `arguments` (n, n_args), whose parameters follow their preview and then stand still."""
        return self.rows(self.setup.starts_at(arguments, rng, held=True), rng)

    def draw(self, count: int, rng: np.random.Generator) -> Starts:
        """Those of `count` new starts that are within the limits."""
        return _admitted(self.teacher, self.setup.draw(rng, count))

    def varied(self, starts: Starts, rng: np.random.Generator) -> Starts:
        """Several starts near each of these, with the same plant and mission."""
        normalisation, settings = self.engine.loop.aims.normalisation, self.settings
        signature, starts = normalisation.signature, starts[np.repeat(np.arange(len(starts)), settings.children)]
        x, usual = signature.blocks(starts.arguments).states, normalisation.usual.states
        arguments = signature.updated(starts.arguments, states=rng.normal(x, settings.variation * usual))
        return _admitted(self.teacher, replace(starts, arguments=arguments))

    def paced(self, network: Network) -> Task:
        """With the window and the patience that the network's runs call for."""
        settings, teacher, steps = self.settings, self.teacher, self.setup.steps
        starts = self.feasible[: settings.paced_runs]
        if teacher.mission_steps:
            return self
        if self.continuing:
            # A batch, or a car on a finite road, cannot go on for long. Then the stated steps are all that there is.
            long = min(max(steps or 1, settings.long_run * self.window), MAX_STEPS)
            lasts = self.engine.simulate(network, starts, long).broken.mean() <= settings.failing
            return replace(self, patience=long if lasts else steps or 1)
        runs = self.engine.simulate(network, starts, length := steps or self.patience)
        while not steps and runs.stalled.mean() > _LATE and length < MAX_STEPS // 2:
            longer = self.engine.simulate(network, starts, length := min(4 * length, MAX_STEPS // 2))
            if np.mean(~longer.failed) > np.mean(~runs.failed) + _LATE:
                runs = longer
            elif np.mean(~runs.failed) > 0.5:
                break
        arrivals = runs.arrives[runs.arrives <= runs.steps]
        usual, slow = steps or 2 * teacher.horizon + 20, self.patience / 2 - 10
        if len(arrivals) > len(starts) / 2:
            usual, slow = np.quantile(arrivals, [0.6, 0.95])
        longest = settings.longest_window
        window = int(min(max(usual, teacher.horizon, settings.shortest_window), longest, steps or np.inf))
        patience = steps or int(min(2 * max(slow, window, self.setup.least_steps / 2) + 20, MAX_STEPS))
        window = self._unhurried(network, starts[~runs.failed], window, min(patience, longest))
        return replace(self, window=window, patience=patience)

    def _unhurried(self, network: Network, starts: Array, window: int, longest: int) -> int:
        """The `window`, lengthened until its terminal cost no longer overstates what the rest of the runs cost.

        A terminal cost that proves stability is often far above that. An MPC plans afresh before it gets there, but a
        law that is trained on it hurries to be done by the end of the window, and pays for that.
        """
        whole = self.engine.simulate(network, starts, longest).cost
        allowed = whole.sum() + self.settings.hurry * np.abs(whole).sum()
        while window < longest and self.engine.simulate(network, starts, window).cost.sum() > allowed:
            window = min(window + 1 + window // 5, longest)
        return window

    def remembering(self, failed: Array) -> Task:
        """With these runs among those that once failed."""
        return replace(self, failed=np.vstack([failed, self.failed])[: self.settings.remembered_failures])


def anywhere(setup: TrialSetup, count: int, rng: np.random.Generator) -> Starts:
    """Up to `count` starts whose states lie between the teacher's starts and anywhere within its limits."""
    starts, teacher = setup.draw(rng, count), setup.teacher
    x, share = teacher.signature.blocks(starts.arguments).states, np.minimum(2 * rng.random((count, 1)), 1)
    arguments = teacher.signature.updated(
        starts.arguments, states=x + share * (teacher.plant.states.sample(rng, count) - x)
    )
    return _admitted(teacher, replace(starts, arguments=arguments))


def _admitted(teacher: AbstractTeacher, starts: Starts) -> Starts:
    plant, blocks = teacher.plant, teacher.signature.blocks(starts.arguments)
    inside, on_state = plant.states.contains(blocks.states), ~Period(plant).on_input
    if on_state.any():
        values = plant.constraint_values(blocks.states, plant.inputs.centre, blocks.parameters)
        inside &= np.all(values[:, on_state] <= 0, axis=1)
    return starts if inside.all() else starts[inside]
