"""The ranges that trials really draw, which may be far narrower than the limits that were stated.

A certificate prints them, and the firmware flags a parameter beyond them.
"""

from __future__ import annotations

from dataclasses import replace

import casadi as ca
import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.model import UncertainPlant
from gpcontrol.plant import Signals, Signature
from gpcontrol.teachers import AbstractTeacher

# What a function of the user's draws is measured on this many runs.
_DRAWS = 2000
# A measured range is widened a little and rounded, since more draws would go further. It is at least this many
# half-ranges wide.
_NARROWEST = 1e-3
# A fit has pinned a parameter if it leaves less than this share of the range that the teacher starts from.
_PINNED = 0.1


def drawn_ranges(teacher: AbstractTeacher, model: UncertainPlant) -> Signals:
    """The range of each entry of a start but the preview. That of a parameter covers whole runs."""
    limits, box = without_preview(teacher.signature), teacher.plant.parameters
    ends = teacher.start.only(limits.names).limits
    if teacher.custom_start:
        missions = teacher.draw_missions(np.random.default_rng(0), _DRAWS)
        seen = dict(zip(teacher.start.names, missions.arguments.T, strict=True))
        seen |= dict(zip(box.names, missions.schedule.T, strict=True))
        ends = {name: _rounded(seen[name].min(), seen[name].max(), ends[name]) for name in ends}
    if taken := [name for name in box.names if name in model.drawn and name not in teacher.moving]:
        drawn = model.drawn_ranges().limits
        ends |= {name: _rounded(*drawn[name], model.plant.parameters.limits[name]) for name in taken}
    return Signals.parse("ranges", ends)


def _rounded(low: float, high: float, limits: tuple[float, float]) -> tuple[float, float]:
    width = max(high - low, _NARROWEST * (limits[1] - limits[0]) / 2)
    digits = 2 - int(np.floor(np.log10(5 * width)))
    low, high = (round(float(value), digits) + 0.0 for value in (low - width / 20, high + width / 20))
    return max(low, limits[0]), min(high, limits[1])


def narrowed(box: Signals, signature: Signature, parameters: Signals) -> Signals:
    """A `box` of arguments, with some `parameters` and their previews held within narrower limits."""
    whole = signature.parameters
    ends = np.array([(whole.limits | parameters.limits)[name] for name in whole.names]).reshape(-1, 2).T
    low, high = signature.updated(np.array([box.low, box.high]), parameters=ends, preview=None)
    low, high = np.maximum(low, box.low), np.minimum(high, box.high)
    return Signals(box.names, np.where(low < high, low, box.low), np.where(low < high, high, box.high))


def refuse_pinned_loads(teacher: AbstractTeacher, model: UncertainPlant, ranges: Signals) -> None:
    """A teacher takes an unknown push in order to cancel it. If a fit has pinned it, no trial would try that."""
    plant = model.plant
    function = plant.function if plant.ode is None else plant.ode.rhs
    x, u, p = function.sx_in()
    for name in model.unknown:
        if name not in teacher.plant.parameters.names or name in teacher.moving:
            continue
        (low, high), stated = ranges.limits[name], teacher.start.limits[name]
        effect = ca.jacobian(function(x, u, p), p[plant.parameters.index(name)])
        if high - low < _PINNED * (stated[1] - stated[0]) and not ca.depends_on(effect, ca.vertcat(x, u)):
            raise Error(
                f"The teacher is designed for {name!r} from {stated[0]:g} to {stated[1]:g}, but the fit has pinned it "
                f"to its value in the logs, so trials would draw it only from {low:g} to {high:g}. If it is a load, "
                f"which may change, write loads={{{name!r}: {stated}}} in the model in place of unknown=. If it is a "
                "constant, design the teacher on model.mean_plant."
            )


def without_preview(signature: Signature) -> Signals:
    """The entries of an argument that a sentence names."""
    return replace(signature, preview=()).arguments


def locate(signature: Signature, arguments: Array) -> str:
    """Where `arguments` (n, n_args) are, in words."""
    return without_preview(signature).locate(np.delete(arguments, signature.places["preview"], axis=-1))


def describe(signature: Signature, argument: Array) -> str:
    """One argument (n_args,), in words."""
    return without_preview(signature).describe(np.delete(argument, signature.places["preview"]))
