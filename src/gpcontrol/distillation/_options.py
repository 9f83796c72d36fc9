"""What the options of `distill` mean for a teacher, and those that are refused before the work starts."""

from __future__ import annotations

import numpy as np

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.certification import MAX_SOLVES, Request
from gpcontrol.distillation import _match_inputs
from gpcontrol.errors import Error
from gpcontrol.gp import Kernel
from gpcontrol.native import C_TYPES
from gpcontrol.teachers import AbstractTeacher
from gpcontrol.training import network
from gpcontrol.training.kernel import MAX_ARGUMENTS

_TRAINING_SOLVES = 2500
# With more arguments than this, a tolerance that the design chose is never within reach.
_WORTH_TRYING = 6


def matches(teacher: AbstractTeacher, match: str, for_inputs: list[str]) -> list[str]:
    """What to hold the controller to, and what to go over to. `for_inputs` are the options that only "inputs" has."""
    if not isinstance(match, str) or match not in ("auto", "inputs", "runs"):
        raise Error(f'match must be "auto", "inputs" or "runs", not {match!r}.')
    if match == "runs" and for_inputs:
        raise Error(
            f'{for_inputs[0]} is for match="inputs", which fits the teacher\'s inputs. Leave out one of the two.'
        )
    if match != "auto":
        return [match]
    if for_inputs or teacher.tolerance_stated:
        return ["inputs"]
    return ["runs"] if teacher.tolerance is None or len(teacher.start) > _WORTH_TRYING else ["inputs", "runs"]


def check_size(teacher: AbstractTeacher, match: str, kernel: Kernel | None) -> None:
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
    if match == "runs" and (arguments > network.MAX_ARGUMENTS or inputs > network.MAX_INPUTS):
        raise Error(
            f"The controller would have {arguments} arguments and {inputs} inputs, and training on runs takes at most "
            f"{network.MAX_ARGUMENTS} and {network.MAX_INPUTS}. Use a smaller model, or split the plant."
        )


def check_budget(
    request: Request, teacher: AbstractTeacher, max_solves: int, limit: int, steps: int | None, share: float
) -> None:
    """Refuse a budget that cannot pay for the cheapest test, when at most this `share` of the starts is feasible."""
    if request.match == "runs":
        before, allowed = min(int(network.survey_size(teacher) / share), limit // 3), len(teacher.plant.inputs) - 1
    elif teacher.tolerance is None:
        before, allowed = limit, len(teacher.plant.inputs) - 1
    else:
        before, allowed = int(_match_inputs.validation_trials(request.risk) / share), 0
    test = request.design(teacher, 1, allowed, steps or 1).solves(share)
    if before + test > max_solves:
        scarce = f", as at most {share:.0%} of the start box is feasible" if share < 0.99 else ""
        remedy = "Raise max_solves, or allow" if before + test < MAX_SOLVES else f"Its limit is {MAX_SOLVES:,}: allow"
        raise Error(
            f"At risk {request.risk:g} the test needs at least {test:,} solves and training {before:,}{scarce}, but "
            f"max_solves is {max_solves:,}. {remedy} more risk."
        )


def training_limit(teacher: AbstractTeacher, training_solves: int | None, max_solves: int, whole_run: bool) -> int:
    if teacher.tolerance is not None:
        if training_solves is not None:
            raise Error("training_solves is for a teacher with no tolerance. With one, set max_solves.")
        return max_solves
    if whole_run:
        raise Error("whole_run needs a teacher with a tolerance.")
    if training_solves is None:
        return min(_TRAINING_SOLVES, max_solves // 2)
    return arrays.count("training_solves", training_solves, least=30, most=max_solves)


def check_precision(teacher: AbstractTeacher, precision: str, tolerance: Array | None) -> None:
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
