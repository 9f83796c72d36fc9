"""What the options of `distill` mean for a teacher, and those that are refused before the work starts."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.certification import MAX_SOLVES, Request, check_teacher, stated_check_risk, watched_claims
from gpcontrol.distillation import _match_inputs
from gpcontrol.errors import Error
from gpcontrol.gp import Kernel
from gpcontrol.model import UncertainPlant
from gpcontrol.native import C_TYPES
from gpcontrol.teachers import AbstractTeacher
from gpcontrol.training import network
from gpcontrol.training.kernel import MAX_ARGUMENTS
from gpcontrol.trials import MAX_STEPS, TrialSetup, refuse_pinned_loads

MAX_POINTS = 10_000
MAX_STATES = 64
_TRAINING_SOLVES = 2500
# With more arguments than this, a tolerance that the design chose is never within reach.
_WORTH_TRYING = 6


@dataclass(frozen=True)
class Options:
    """Those that decide the result.

    Attributes:
        training_limit: The most solves that training may take.
        may_go_over: Whether a controller whose tolerance is out of reach is held to its runs instead.
        is_measurement: Whether the inputs are fitted with no tolerance, and the result is returned in any case.
    """

    request: Request
    check_risk: float | None
    kernel: Kernel | None
    max_points: int
    max_solves: int
    training_limit: int
    steps: int | None
    grace: int | None
    may_go_over: bool
    is_measurement: bool

    @classmethod
    def checked(
        cls,
        teacher: AbstractTeacher,
        *,
        match: str,
        risk: float,
        check_risk: float | None,
        confidence: float,
        seed: int,
        precision: str,
        kernel: Kernel | None,
        max_points: int,
        max_solves: int,
        steps: int | None,
        grace: int | None,
        max_excess: float | None,
        guard: bool,
        whole_run: bool,
        training_solves: int | None,
    ) -> Options:
        check_teacher(teacher)
        given = {"kernel": kernel is not None, "whole_run": whole_run, "training_solves": training_solves is not None}
        if not isinstance(guard, bool | np.bool_):
            raise Error(f"guard must be True or False, not {guard!r}. Pass your own controller to controller.guarding.")
        first, *fallback = _matches(teacher, match, [name for name in given if given[name]])
        if guard and fallback:  # A law that is fitted to inputs knows only the start box.
            first, fallback = fallback[0], []
        request = Request(
            arrays.probability("risk", risk),
            arrays.probability("confidence", confidence),
            arrays.count("seed", seed, least=0),
            precision,
            ("error", "closed_loop", *["whole_run"] * bool(whole_run), *watched_claims(teacher.watched)),
            first,
            None if max_excess is None else arrays.positive("max_excess", max_excess),
            bool(guard),
        )
        fewest = network.FEWEST_UNITS if first == "runs" else 1
        max_points = arrays.count("max_points", max_points, least=fewest, most=MAX_POINTS)
        max_solves = arrays.count("max_solves", max_solves, least=30, most=MAX_SOLVES)
        steps = teacher.mission_steps if steps is None else steps
        steps = None if steps is None else arrays.count("steps", steps, most=MAX_STEPS)
        options = cls(
            request,
            stated_check_risk(check_risk),
            kernel,
            max_points,
            max_solves,
            _training_limit(teacher, training_solves, max_solves, whole_run) if first == "inputs" else max_solves,
            steps,
            None if grace is None else _grace(teacher, grace, steps),
            may_go_over=bool(fallback) and max_points >= network.FEWEST_UNITS,
            is_measurement=first == "inputs" and teacher.tolerance is None,
        )
        _check_precision(teacher, precision, request.tolerance(teacher))
        _check_size(teacher, first, kernel)
        options.check_budget(teacher, 1.0)
        return options

    def setup(self, teacher: AbstractTeacher, model: UncertainPlant | None) -> TrialSetup:
        """The trials, before their goal has its margin."""
        if self.steps is None and not teacher.goal:
            raise Error("With goal=False nothing says when a run is over. Pass steps=, the length of the task.")
        setup = TrialSetup(teacher, teacher.model if model is None else model, steps=self.steps, grace=self.grace)
        if "whole_run" in self.request.claims and setup.observer is not None:
            raise Error("whole_run is about the teacher's exact model. Leave it out with model=, outputs or a delay.")
        refuse_pinned_loads(teacher, setup.model, setup.ranges)
        return setup

    def check_budget(self, teacher: AbstractTeacher, share: float) -> None:
        """Refuse a budget that cannot pay for the cheapest test, when at most this `share` of starts is feasible."""
        request, limit, support = self.request, self.training_limit, len(teacher.plant.inputs) - 1
        if request.match == "runs":
            before, allowed = min(int(network.survey_size(teacher) / share), limit // 3), support
        elif teacher.tolerance is None:
            before, allowed = limit, support
        else:
            before, allowed = int(_match_inputs.validation_trials(request.risk) / share), 0
        test = request.design(teacher, 1, allowed, self.steps or 1).solves(share)
        if before + test > self.max_solves:
            scarce = f", as at most {share:.0%} of the start box is feasible" if share < 0.99 else ""
            remedy = "Raise max_solves, or" if before + test < MAX_SOLVES else f"Its limit is {MAX_SOLVES:,}:"
            raise Error(
                f"At risk {request.risk:g} the test needs at least {test:,} solves and training {before:,}{scarce}, "
                f"but max_solves is {self.max_solves:,}. {remedy} allow more risk."
            )


def _grace(teacher: AbstractTeacher, grace: int, steps: int | None) -> int:
    grace = arrays.count("grace", grace, least=0, most=MAX_STEPS // 2)
    if not (teacher.watched or (teacher.mission_steps and teacher.goal)):
        raise Error("grace is for a teacher with watch=, or with missions= and a goal. Leave it out.")
    if steps is not None and grace > steps // 2:
        raise Error(
            f"grace={grace} excuses most of a run of {steps:,} steps, so the claims would mean nothing. It may be at "
            f"most {steps // 2:,}. Shorten it, or lengthen the runs."
        )
    return grace


def _matches(teacher: AbstractTeacher, match: str, for_inputs: list[str]) -> list[str]:
    """What to hold the controller to, and what to go over to. `for_inputs` are the options that only "inputs" has."""
    if not isinstance(match, str) or match not in ("auto", "inputs", "runs"):
        raise Error(f'match must be "auto", "inputs" or "runs", not {match!r}.')
    if match == "runs" and for_inputs:
        raise Error(
            f'{for_inputs[0]} is for match="inputs", which fits the teacher\'s inputs. Leave out one of the two.'
        )
    if teacher.signature.preview or teacher.mission_steps:
        if asked := ['match="inputs"'] * (match == "inputs") + for_inputs:
            moving = " and ".join(["preview="] * bool(teacher.signature.preview) + ["missions="] * bool(teacher.moving))
            raise Error(f'{asked[0]} cannot take a teacher with {moving}. Leave it out: match="runs" is made for that.')
        return ["runs"]
    if match != "auto":
        return [match]
    if for_inputs or teacher.tolerance_stated:
        return ["inputs"]
    return ["runs"] if teacher.tolerance is None or len(teacher.start) > _WORTH_TRYING else ["inputs", "runs"]


def _check_size(teacher: AbstractTeacher, match: str, kernel: Kernel | None) -> None:
    arguments, inputs = len(teacher.start), len(teacher.plant.inputs)
    if kernel is not None:
        if not isinstance(kernel, Kernel):
            raise Error(f"kernel must be built from gpcontrol.kernels, not {kernel!r}.")
        kernel.check(teacher.start.names)
    elif match == "inputs" and arguments > MAX_ARGUMENTS:
        raise Error(
            f"The controller would have {arguments} arguments, and a fit to the teacher's inputs takes at most "
            f'{MAX_ARGUMENTS}. Use a model with fewer states or parameters; match="runs" takes {network.MAX_ARGUMENTS}.'
        )
    states = len(teacher.plant.states)
    if match == "runs" and (arguments > network.MAX_ARGUMENTS or states > MAX_STATES or inputs > network.MAX_INPUTS):
        raise Error(
            f"The controller would have {arguments} arguments, {states} states and {inputs} inputs, and training on "
            f"runs takes at most {network.MAX_ARGUMENTS}, {MAX_STATES} and {network.MAX_INPUTS}. Use a smaller model, "
            "or split the plant between controllers."
        )


def _training_limit(teacher: AbstractTeacher, training_solves: int | None, max_solves: int, whole_run: bool) -> int:
    if teacher.tolerance is not None:
        if training_solves is not None:
            raise Error("training_solves is for a teacher with no tolerance. With one, set max_solves.")
        return max_solves
    if whole_run:
        raise Error("whole_run needs a teacher with a tolerance.")
    if training_solves is None:
        return min(_TRAINING_SOLVES, max_solves // 2)
    return arrays.count("training_solves", training_solves, least=30, most=max_solves)


def _check_precision(teacher: AbstractTeacher, precision: str, tolerance: Array | None) -> None:
    if precision not in C_TYPES:
        raise Error(f'precision must be "float32" or "float64", not {precision!r}.')
    kind, box = np.finfo(precision), teacher.start + teacher.plant.inputs
    finest = np.append(1e-3 * teacher.start.radius, 1e-3 * teacher.plant.inputs.radius)
    if tolerance is not None:
        finest[len(teacher.start) :] = tolerance / 4
    spacing = np.maximum(np.maximum(np.abs(box.low), np.abs(box.high)) * kind.eps, kind.tiny**0.75)
    for i in np.flatnonzero(spacing > finest):
        wider = 'Pass precision="float64", or measure' if precision == "float32" else "Measure"
        raise Error(
            f"{precision} is too coarse for {box.names[i]!r}: it has steps of {spacing[i]:.2g} there, and "
            f"{finest[i]:.2g} is needed. {wider} the signal from its operating point and in larger steps."
        )
