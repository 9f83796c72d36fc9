"""The stages of training, composed into rounds.

1. Imitate the teacher's plans, with fewer units if that is easy.
2. While the imitation's runs go astray, or if there are no plans, label states on those runs and imitate again. No
   gradient leads out of a false equilibrium, but the teacher knows the way.
3. In each round, descend the closed loop's own cost and violations, and validate the result.
4. If the first round leaves nothing to mend, find the fewest units that do as well. They imitate the larger network,
   and descend only if that is not enough.
5. Once a network is safe enough, go on for as long as its cost is high and falls.

Where a law jumps, as between two ways round an obstacle, a slope says nothing of which way is better, and descent can
lose the better one. If a round shows that, the later ones imitate most of the time, and descend gently.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.controller import Formula
from gpcontrol.teachers import Outcome
from gpcontrol.training.network._aims import Aims
from gpcontrol.training.network._engine import Engine, Map
from gpcontrol.training.network._lessons import Lesson, gain_at_rest
from gpcontrol.training.network._network import Network
from gpcontrol.training.network._plans import Plans
from gpcontrol.training.network._rounds import Round
from gpcontrol.training.network._settings import NetworkSettings, survey_size
from gpcontrol.training.network._stages import Stages, Stand
from gpcontrol.training.network._task import Task, anywhere
from gpcontrol.training.network._training_loop import TrainingLoop
from gpcontrol.training.network._validation import Validation, validate
from gpcontrol.training.network._yardstick import LongRuns, PlannedCosts
from gpcontrol.trials import MAX_STEPS, Labeller, TrialSetup


class NetworkTrainer:
    """Begins with an imitation of the teacher's `plans` (n, horizon, n_inputs) from `starts` (n, n_args).

    Args:
        report: Is shown each round's validation.
        max_excess: The share by which the user allows runs to cost more than the teacher's, if they said.
        everywhere: Whether to train from anywhere within the limits too, as a guard needs.
        spread: Maps a function over parts of a batch, maybe on threads.

    Attributes:
        aim: The share of failed runs at which a network is safe enough to test.
    """

    def __init__(
        self,
        setup: TrialSetup,
        labeller: Labeller,
        starts: Array,
        plans: Array,
        feasible_share: float,
        *,
        seed: int,
        risk: float,
        precision: str,
        most_units: int,
        report: Callable[[Validation], None],
        max_excess: float | None = None,
        everywhere: bool = False,
        spread: Map = map,
        settings: NetworkSettings | None = None,
    ) -> None:
        teacher, rng = setup.teacher, np.random.default_rng([seed, 3])
        self.settings = settings = settings or NetworkSettings()
        self._labeller, self._risk, self._report, self._least_steps = labeller, risk, report, 0
        self._good_cost = min(settings.good_cost, np.inf if max_excess is None else max_excess / 2)
        self._worth_growing = settings.worth_growing if max_excess is None else 0.0
        self.aim = risk * (settings.aim_with_solves if teacher.watched else settings.aim)
        self._labels = survey_size(teacher, settings) // 2

        if everywhere:
            labeller.progress.stage("Surveying the teacher beyond its starts")
            far = anywhere(setup, min(4 * self._labels, labeller.spare // 8), rng).arguments
            labels = labeller(far, plans=True)
            assert labels.plans is not None
            solved = labels.outcomes == Outcome.SOLVED
            starts, plans = np.vstack([starts, far[solved]]), np.vstack([plans, labels.plans[solved]])
        labeller.progress.stage("Compiling the model")
        self._plans = Plans.followed(teacher, starts, plans)
        self._aims = aims = Aims.of(setup, self._plans, settings, rng)
        grace = (setup.longest_grace if setup.grace is None else setup.grace) if setup.has_grace else None
        engine = Engine(TrainingLoop(setup, aims, self._plans, settings), precision, rng, spread, grace)
        known = setup.starts_at(starts, rng, held=True)
        if teacher.mission_steps:  # An argument does not say how its mission goes on.
            known = setup.draw(rng, 2 * settings.followed)
            known = known[labeller(known.arguments).outcomes == Outcome.SOLVED]
        task = Task.first(settings, engine, engine.rows(known, rng), feasible_share, everywhere)
        gain = gain_at_rest(labeller, aims.normalisation, starts, settings, rng) if aims.normalisation.anchored else []
        self._stages, self._planned = Stages(labeller, gain, rng), PlannedCosts.of(task, self._plans, rng)
        self._comparable = teacher.objective is not None and setup.observer is None and not teacher.disturbance.any()
        self._yardstick: PlannedCosts | LongRuns | None = None
        if self._comparable and teacher.horizon > 1 and not task.continuing:
            self._yardstick = self._planned

        effort = Round.first(settings, len(aims.normalisation.plain.arguments), most_units, risk)
        empty = Network.empty(engine.loop.features, engine.loop.outputs, precision)
        stand = Stand(empty, task, Lesson.of(teacher, self._plans, aims.normalisation, settings), effort)
        stand = self._imitation(self._stages.resized(stand, effort))
        if self._comparable and task.continuing:
            self._yardstick = LongRuns.of(stand.task, labeller, rng)
        self._stand = self._shrunk(stand)

    @property
    def formula(self) -> Formula:
        """The present network, as it would ship."""
        return self._aims.formula(self._stand.network)

    @property
    def steps(self) -> int:
        """A length for its runs."""
        return self._stand.task.setup.steps or self._stand.task.patience

    def first(self, *, pare: Callable[[], bool]) -> Validation:
        """The first round, and then the smallest network that does as well, while the solves allow to `pare`.

        A problem that has needed the teacher's guidance is not easy, and one without a cost cannot show what is lost.
        """
        settings, stand = self.settings, self._trained(self._stand)
        hard = stand.guided or stand.task.teacher.objective is None or (stand.task.continuing and not self._yardstick)
        if hard or self._risk > settings.draft_risk:
            return self._adopted(stand, self._validated(stand))
        best, allowed = self._validated(stand, roughly=True), (1 + settings.price_of_fewer) * self._run_cost(stand)

        def is_good(validation: Validation) -> bool:
            return validation.risk <= self.aim / 2 and self._is_cheap(validation)

        def passed(smaller: Stand) -> Validation | None:
            validation = self._validated(smaller, roughly=True) if self._run_cost(smaller) <= allowed else None
            return validation if validation and is_good(validation) else None

        least = size = 0  # The smallest often does. If not, the sizes between are bisected.
        while least < stand.effort.size and is_good(best) and pare():
            smaller = self._stages.compressed(stand, size)
            if validation := passed(smaller) or passed(smaller := self._trained(smaller)):
                stand, best = smaller, validation
            else:
                self._labeller.progress.say(f"{sum(smaller.network.units)} units are too few")
                least = size + 1
            size = (least + stand.effort.size) // 2
        return self._adopted(stand, best if stand.task.setup.observer is None else self._validated(stand))

    def harder(self, *, safer: bool = True) -> Validation:
        """Another round, which is to make the runs `safer`, or else cheaper."""
        stand = self._stand
        stand, task = self._stages.resized(stand, stand.effort.harder(stand.risks, safer=safer)), stand.task
        if safer and not stand.jumps and len(failed := task.failed[:100]):
            stalled = task.engine.simulate(stand.network, failed, task.patience).stalled.any()
            if (stalled and not task.continuing) or task.teacher.objective is None:
                stand = self._stages.corrected(stand, failed, min(20 * len(failed), self._labels))
        return self._adopted(stand := self._trained(stand), self._validated(stand))

    def refined(self, safe: Validation) -> Validation:
        """From a network that is safe enough to test, one that is cheaper."""
        settings = self.settings
        for _ in range(settings.most_cheapenings):
            if self._is_cheap(safe):
                break
            cost, validation = safe.extra_cost or 0.0, self.harder(safer=False)
            gain = cost - (validation.extra_cost or 0.0) if validation.risk <= self.aim else 0.0
            grew = validation.network.units != safe.network.units
            price = grew * max(settings.price_of_fewer, self._worth_growing * cost)
            safe = validation if gain > price else safe
            if gain < max(price, settings.worthwhile) and (grew or cost < settings.high_cost):
                break
        return safe

    def learn_from(self, tried: Array, failed: Array, steps: int) -> None:
        """Take in a failed test: the starts (n, n_args) that it `tried`, and those whose run of `steps` `failed`."""
        task, rng = self._stand.task, self._stages.rng
        if task.teacher.mission_steps:  # The test does not say how those missions went on.
            return
        rows = task.rows_at(failed, rng)
        task = replace(task, feasible=np.vstack([task.feasible, task.rows_at(tried, rng)])).remembering(rows)
        longer = task.engine.simulate(self._stand.network, rows, min(2 * steps, MAX_STEPS))
        self._least_steps = max(self._least_steps, int(longer.arrives[~longer.failed].max(initial=0)))
        self._stand = replace(self._stand, task=task)

    def _imitation(self, stand: Stand) -> Stand:
        """Imitate, and correct for as long as the runs go astray."""
        settings, stages, teacher = self.settings, self._stages, stand.task.teacher
        planless = teacher.horizon == 1
        # Plans from the starts show little of a continuing task, and a teacher without plans shows no run at all.
        least = settings.planless_corrections if planless else int(stand.task.continuing)
        for corrections in range(settings.most_corrections + 1):
            stand = stages.paced(
                stages.imitated(stand, settings.imitation_steps * (1 if planless else 1 + corrections))
            )
            task, early = stand.task, corrections < settings.early_growths
            starts = task.feasible[: settings.paced_runs]
            runs = task.engine.simulate(stand.network, starts, task.patience)
            if task.continuing:
                astray = corrections >= least and runs.failed.mean() > settings.failing and planless
            else:
                dear = early and (self._extra_cost(stand) or 0.0) > settings.dear
                astray = dear or np.mean(runs.arrives > runs.steps) > settings.stalling
            if corrections == settings.most_corrections or not (astray or corrections < least):
                break
            if astray and early:
                stand = stages.resized(stand, stand.effort.larger())
            if not corrections and not task.continuing:  # The ends of the plans show how to arrive.
                whole = Lesson.of(teacher, self._plans, self._aims.normalisation, settings, whole=True)
                stand = replace(stand, taught=whole)
            stand = stages.corrected(stand, starts, self._labels)
        return stand

    def _shrunk(self, stand: Stand) -> Stand:
        """An easy law needs fewer units. Take a smaller size for as long as imitation alone does well with it."""

        def imitates_well(stand: Stand) -> bool:
            task, cost = stand.task, self._extra_cost(stand)
            cheap = cost is not None and cost <= self.settings.nearly_as_cheap
            return cheap and not task.engine.simulate(stand.network, task.feasible, task.patience).failed.any()

        kept = stand
        while imitates_well(stand):
            kept = stand
            if not stand.effort.size:
                break
            stand = self._stages.resized(stand, stand.effort.smaller(), afresh=True)
            stand = self._stages.imitated(stand, self.settings.imitation_steps)
        return kept

    def _trained(self, stand: Stand) -> Stand:
        """After the training of one round."""
        stages, settings = self._stages, self.settings
        if not stand.jumps:
            descended = self._descended(stand)
            lost_its_way = stand.guided and self._run_cost(descended) > (1 + settings.dear) * self._run_cost(stand)
            stand = replace(stand, jumps=True) if lost_its_way else descended
        if stand.jumps:
            regrets = self._run_costs(stand) - self._planned.finished(stand.task, stand.network)
            regretted = self._planned.starts[np.argsort(-regrets)[: 1 + len(regrets) // 5]]
            stand = stages.corrected(stand, regretted, self._labels)
            stand = stages.imitated(stand, settings.imitation_per_descent * stand.effort.steps)
            stand = min(stand, stages.descended(stand), key=self._run_cost)
        self._labeller.progress.stage("Checking its runs")
        return stages.paced(stand)

    def _validated(self, stand: Stand, *, roughly: bool = False) -> Validation:
        task, rng = stand.task, self._stages.rng
        validation = validate(task, stand.network, self._labeller, self._risk, rng, roughly=roughly)
        steps = task.setup.steps or max(validation.steps, self._least_steps)
        validation = replace(validation, steps=steps, extra_cost=self._extra_cost(stand))
        if not roughly or task.setup.observer is None:
            self._report(validation)
        return validation

    def _adopted(self, stand: Stand, validation: Validation) -> Validation:
        """Later rounds go on from this stand, and remember how it did."""
        task = stand.task.remembering(validation.failed_rows)
        self._stand = replace(stand, task=task, risks=(*stand.risks, validation.risk))
        return validation

    def _descended(self, stand: Stand) -> Stand:
        """Most steps of a round go into rare runs near a limit. A first round that has none stops when cost does."""
        settings, task, effort = self.settings, stand.task, stand.effort
        runs = task.engine.simulate(stand.network, task.feasible, task.patience)
        hard = runs.excess.max() > settings.close or runs.stalled.mean() > settings.stalling
        if hard or stand.risks or task.teacher.objective is None:
            return self._stages.descended(stand)
        steps, left, gain = min(settings.brief_steps, effort.steps), effort.steps, np.inf
        while left and gain > settings.good_cost:
            before = self._run_cost(stand)
            stand = self._stages.descended(replace(stand, effort=replace(effort, steps=steps)))
            gain, left = 1 - self._run_cost(stand) / (before + 1e-300), left - steps
            steps = min(2 * steps, left)
        return replace(stand, effort=effort)

    def _run_costs(self, stand: Stand) -> Array:
        """What the same whole runs cost (n,) under each network. One that fails counts as the dearest."""
        task = stand.task
        runs = task.engine.simulate(
            stand.network, task.feasible if task.continuing else self._planned.starts, task.patience
        )
        return np.where(runs.failed, np.abs(runs.cost).max(), np.abs(runs.cost))

    def _run_cost(self, stand: Stand) -> float:
        return float(self._run_costs(stand).mean())

    def _extra_cost(self, stand: Stand) -> float | None:
        return None if self._yardstick is None else self._yardstick.excess(stand.task, stand.network)

    def _is_cheap(self, validation: Validation) -> bool:
        return (validation.extra_cost or 0.0) <= self._good_cost
