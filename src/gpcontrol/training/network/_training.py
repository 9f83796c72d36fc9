"""The rounds of labelling, training and checking that come before, and between, tests.

1. Imitate the teacher's plans, with fewer units if that is easy.
2. While the imitation's runs stall, or if there are no plans, label states on those runs and imitate again. No gradient
   leads out of a false equilibrium, but the teacher knows the way.
3. In each round, descend the closed loop's own cost and violations, and check the result.
4. If the first round leaves nothing to mend, do it again with fewer units, for as long as they do as well.

Where a law jumps, as between two ways round an obstacle, a slope says nothing of which way is better, and descent can
lose the better one. If a round shows that, the later ones imitate most of the time, and descend gently.

The weights after each stretch of training are stored, so that a run that resumes does not train for them again.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.controller import Formula
from gpcontrol.teachers import AbstractTeacher, Outcome
from gpcontrol.training.network import _checkup, _descent
from gpcontrol.training.network._checkup import Checkup
from gpcontrol.training.network._curriculum import Task
from gpcontrol.training.network._engine import Engine, Map
from gpcontrol.training.network._frame import Frame
from gpcontrol.training.network._lessons import Lesson, gain_at_rest
from gpcontrol.training.network._limits import Limits
from gpcontrol.training.network._network import Network
from gpcontrol.training.network._observed_world import observed_world
from gpcontrol.training.network._plans import Plans
from gpcontrol.training.network._schedule import DRAFT_RISK, Schedule
from gpcontrol.training.network._world import model_world
from gpcontrol.trials import MAX_STEPS, Labeller, TrialSetup

_IMITATION_STEPS = 1500
# Runs are labelled and imitated again while more than this share stalls, at most so often, and so often without plans.
_STALLING, _MOST_CORRECTIONS, _PLANLESS_CORRECTIONS = 0.05, 5, 2
# Runs that cost this share more than the plans are corrected too. A descent that adds as much shows that the law jumps.
_DEAR = 0.1
# So many of those times the network also grows, as it may be too small to imitate the law at all.
_EARLY_GROWTHS = 2
# The weight that imitation keeps during descent, once the teacher has had to show the way.
_GUIDANCE = 0.1
# Where the law jumps: the steps of imitation for each of descent, and the share of the usual step that descent takes.
_IMITATION_PER_DESCENT, _GENTLE = 6, 0.1
_REMEMBERED_FAILURES = 400
# An extra cost after imitation that descent can be expected to take away without more units.
_NEARLY_AS_CHEAP = 0.005
# The share by which fewer units may raise the cost of the runs. Each size down saves a third of the bytes and the time.
_PRICE_OF_FEWER = 0.002


def survey_size(law: AbstractTeacher) -> int:
    """How many feasible starts to imitate. Descent needs no labels, so these need only bring it near."""
    return int(np.clip(130 * len(law.start), 400, 2000))


class Training:
    """Holds the present `network`, which begins as an imitation of the teacher.

    `plans` (n, horizon, n_inputs) are the teacher's from `starts` (n, n_args). `steps` is the length of a run, if the
    user gave one.
    """

    def __init__(
        self,
        bench: TrialSetup,
        labeller: Labeller,
        starts: Array,
        plans: Array,
        feasible_share: float,
        *,
        seed: int,
        risk: float,
        precision: str,
        most_units: int,
        steps: int | None,
        spread: Map = map,
    ) -> None:
        law = self._law = labeller.teacher
        self._labeller, self._risk, self.steps = labeller, risk, steps
        rng = self._rng = np.random.default_rng([seed, 3])
        labeller.progress.stage("Compiling the model")
        self._plans = Plans.followed(law, starts, plans)
        frame = Frame.around(law, *self._plans.visited, rng)
        limits = Limits.kept_by(law, self._plans, frame, rng, law.plant)
        self._frame = frame = replace(frame, anchored=frame.anchored and limits.rests_inside)
        if bench.observer is not None:
            world = observed_world(bench, frame, limits, self._plans, rng)
        else:
            world = model_world(law, frame, limits, *self._plans.visited)
        engine = Engine(world, precision, rng, spread)
        self.task = Task(bench, limits, engine, starts, starts[:0], feasible_share, law.horizon, 2 * law.horizon + 40)
        self._planned = self._plans.cost(law, frame)
        self._taught = Lesson.of(law, self._plans, frame)
        self._gain = gain_at_rest(labeller, frame, starts, rng) if frame.anchored else []
        self._schedule = Schedule.first(len(law.start), most_units, risk)
        self.network = self._grown(self._empty())
        self._guided, self._jumps, self._least_steps = False, False, 0
        self._risks: list[float] = []
        self._imitate()
        self._shrink()

    def round(self) -> Checkup:
        """Train, and check the result."""
        before, progress = self.network, self._labeller.progress
        if not self._jumps:
            self._descend()
            if self._guided and self._run_cost(self.network) > (1 + _DEAR) * self._run_cost(before):
                self.network, self._jumps = before, True
        if self._jumps:
            self._correct(self._regretted(), survey_size(self._law) // 2)
            self._fit(_IMITATION_PER_DESCENT * self._schedule.steps)
            imitation = self.network
            self._descend()
            self.network = min(imitation, self.network, key=self._run_cost)
        progress.stage("Checking its runs")
        self.task = _checkup.paced(self.task, self.network, self.steps, self._rng)[0]
        formula = self.formula(self.network)
        risk, runs, failed, steps = _checkup.failures(
            self.task, self.network, formula, self._labeller, self._risk, self.steps, self._rng
        )
        self._remember(failed)
        self._risks.append(risk)
        steps = self.steps or max(steps, self._least_steps)
        return Checkup(self.network, formula, risk, runs, failed, steps, self._extra_cost())

    def fewest(self, first: Checkup, rounds: Callable[[], Checkup], suffices: Callable[[Checkup], bool]) -> Checkup:
        """Of the `first` round and of `rounds` on ever smaller networks, the last that `suffices` and is as cheap.

        A problem that has needed the teacher's guidance is not easy, and one without a cost cannot show what is lost.
        """
        if self._guided or self._law.objective is None or self._risk > DRAFT_RISK or not suffices(first):
            return first
        best, allowed = first, (1 + _PRICE_OF_FEWER) * self._run_cost(first.network)
        while self._schedule.size:
            kept = self._schedule, self.network, self.task, list(self._risks)
            self._start_smaller()
            if not (suffices(checkup := rounds()) and self._run_cost(checkup.network) <= allowed):
                self._schedule, self.network, self.task, self._risks = kept
                self._labeller.progress.say(f"Going back to {sum(best.network.units)} units")
                break
            best = checkup
        return best

    @property
    def would_grow(self) -> bool:
        """Whether another round for safety would take more units."""
        return self._schedule.harder(self._risks, safer=True).units != self._schedule.units

    def try_harder(self, *, safer: bool) -> None:
        """Prepare another round, which is to make the runs `safer`, or else cheaper."""
        self._schedule = self._schedule.harder(self._risks, safer=safer)
        self.network = self._grown(self.network)
        if safer and not self._jumps and len(failed := self.task.failed[:100]):
            runs = self.task.engine.simulate(self.network, self.task.starts(failed, self._rng), self.task.patience)
            if runs.stalled.any() or self._law.objective is None:
                self._correct(failed, min(20 * len(failed), survey_size(self._law) // 2))

    def learn_from(self, tried: Array, failed: Array, steps: int) -> None:
        """Take in a failed test: the starts (n, n_args) that it `tried`, and those whose run of `steps` `failed`."""
        self.task = replace(self.task, feasible=np.vstack([self.task.feasible, tried]))
        self._remember(failed)
        longer = self.task.engine.simulate(self.network, self.task.starts(failed, self._rng), min(2 * steps, MAX_STEPS))
        self._least_steps = max(self._least_steps, int(longer.arrives[~longer.failed].max(initial=0)))

    def formula(self, network: Network) -> Formula:
        law, limits, precision = self._law, self.task.limits, self.task.engine.precision
        rest = self._frame.resting(law.signature.arguments.centre[None])[0, len(law.plant.states) :]
        return Formula.of(
            self._frame.law(network, precision),
            law.plant,
            precision=precision,
            box=law.signature.arguments,
            rest=np.clip(rest, *limits.inputs),
            limits=limits.inputs,
            moves=limits.moves,
        )

    def _imitate(self) -> None:
        law, planless = self._law, self._law.horizon == 1
        for corrections in range(_MOST_CORRECTIONS + 1):
            self._fit(_IMITATION_STEPS * (1 if planless else 1 + corrections))
            self.task, stalling = _checkup.paced(self.task, self.network, self.steps, self._rng)
            cost = self._extra_cost() or 0.0
            astray = stalling > _STALLING or (cost > _DEAR and corrections < _EARLY_GROWTHS)
            if corrections == _MOST_CORRECTIONS or not (astray or (planless and corrections < _PLANLESS_CORRECTIONS)):
                return
            if astray and corrections < _EARLY_GROWTHS:
                self._schedule = self._schedule.larger()
                self.network = self._grown(self.network)
            if not corrections:  # The ends of the plans show how to arrive.
                self._taught = Lesson.of(law, self._plans, self._frame, whole=True)
            self._correct(self.task.feasible[:256], survey_size(law) // 2)

    def _shrink(self) -> None:
        """An easy law needs fewer units. Take a smaller size for as long as imitation alone does well with it."""
        kept = self._schedule, self.network
        while self._imitates_well():
            kept = self._schedule, self.network
            if not self._schedule.size:
                break
            self._start_smaller()
        self._schedule, self.network = kept

    def _start_smaller(self) -> None:
        self._schedule = self._schedule.smaller()
        self.network = self._grown(self._empty())
        self._fit(_IMITATION_STEPS)

    def _imitates_well(self) -> bool:
        task, cost = self.task, self._extra_cost()
        if cost is None or cost > _NEARLY_AS_CHEAP:
            return False
        return not task.engine.simulate(self.network, task.starts(task.feasible, self._rng), task.patience).failed.any()

    def _descend(self) -> None:
        task, schedule, progress, lessons = self.task, self._schedule, self._labeller.progress, list(self._gain)
        if self._law.objective is None or self._jumps:
            lessons.append(self._taught)
        elif self._guided:
            lessons.append(replace(self._taught, weight=_GUIDANCE))
        boldness = _GENTLE if self._jumps else 1.0
        progress.stage(f"Training {sum(schedule.units)} units on their closed loops", schedule.steps)
        self._train(
            lambda rng: _descent.descend(task, self.network, lessons, schedule, boldness, rng, progress),
            [*(lesson.examples for lesson in lessons), task.feasible, task.failed],
            [schedule.steps, schedule.penalty, boldness, task.window, task.patience, task.feasible_share],
        )

    def _run_costs(self, network: Network) -> Array:
        """What the whole runs from the plans' starts cost (n,). One that fails counts as the dearest."""
        starts = self.task.starts(self._plans.arguments[0], np.random.default_rng(0))
        runs = self.task.engine.simulate(network, starts, self.task.patience)
        return np.where(runs.failed, np.abs(runs.cost).max(), np.abs(runs.cost))

    def _run_cost(self, network: Network) -> float:
        return float(self._run_costs(network).mean())

    def _plan_costs(self) -> Array:
        """What runs cost (n,) that follow the teacher's plans, and are then finished by the network."""
        task, ends = self.task, self._plans.arguments[-1]
        steps = max(task.patience - self._law.horizon, 0)
        return self._planned + task.engine.simulate(self.network, task.starts(ends, self._rng), steps).cost

    def _regretted(self) -> Array:
        """The fifth of the plans' starts whose runs are dearest beside the plan."""
        regrets = self._run_costs(self.network) - self._plan_costs()
        return self._plans.arguments[0, np.argsort(-regrets)[: 1 + len(regrets) // 5]]

    def _fit(self, steps: int) -> None:
        progress, lessons = self._labeller.progress, [self._taught, *self._gain]
        progress.stage("Imitating the teacher", steps)
        self._train(
            lambda rng: _descent.imitate(self.task.engine, self.network, lessons, steps, rng, progress),
            [lesson.examples for lesson in lessons],
            [steps],
        )

    def _correct(self, starts: Array, count: int) -> None:
        """Label `count` states on the runs from `starts`: mostly early ones, and mostly on runs that fail."""
        law, rng, task, box = self._law, self._rng, self.task, self._law.signature.arguments
        count = min(count, self._labeller.spare // 4)
        self._labeller.progress.stage("Labelling states on its runs", count)
        runs = task.engine.simulate(self.network, task.starts(starts, rng), task.patience, record=True)
        ends = np.minimum(np.where(runs.broken, runs.breaks, runs.arrives + 5), task.patience)
        weights = 1.0 + 4 * runs.failed
        which = rng.choice(len(starts), count, p=weights / weights.sum())
        steps = (ends[which] * rng.random(count) ** 1.5).astype(int)
        arguments = self._frame.arguments(runs.visited[steps, which, : len(box)].astype(float))
        arguments = np.clip(arguments, box.low, box.high)
        labels = self._labeller(arguments, plans=True)
        if (solved := labels.outcomes == Outcome.SOLVED).any():
            plans = labels.inputs[:, None] if labels.plans is None else labels.plans
            self._taught += Lesson.of(
                law, Plans.followed(law, arguments[solved], plans[solved]), self._frame, whole=True
            )
            self._guided = True

    def _train(self, work: Callable[[np.random.Generator], Network], data: list[Array], settings: list[float]) -> None:
        """Replace the network by the result of `work`, which also depends on these `data` and `settings`."""
        seed = int(self._rng.integers(2**63))
        stored = self._labeller.store.trained(
            (seed, settings, self.task.bench.key, self.task.engine.source),
            [self.network.matrix, *data],
            lambda: {"matrix": work(np.random.default_rng(seed)).matrix},
        )
        self.network = replace(self.network, matrix=stored["matrix"])

    def _empty(self) -> Network:
        return Network.empty(len(self._law.start), len(self._law.plant.inputs), self.task.engine.precision)

    def _grown(self, network: Network) -> Network:
        points = self._taught.batches(1, 1000, self._rng)[0, :, : network.features]
        return network.grown(self._schedule.units, points, self._rng)

    def _remember(self, failed: Array) -> None:
        self.task = replace(self.task, failed=np.vstack([failed, self.task.failed])[:_REMEMBERED_FAILURES])

    def _extra_cost(self) -> float | None:
        """The plans are no test of it, but a network sees far too many other starts to learn these by heart."""
        law, plans, task = self._law, self._plans, self.task
        if law.objective is None or law.horizon == 1 or law.disturbance.any() or task.bench.observer:
            return None
        planned, steps = self._plan_costs(), max(task.patience, law.horizon)
        own = task.engine.simulate(self.network, task.starts(plans.arguments[0], self._rng), steps).cost
        return float((own.sum() - planned.sum()) / (np.abs(planned).sum() + 1e-300))
