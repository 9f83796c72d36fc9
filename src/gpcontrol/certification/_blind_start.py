"""Whether runs are lost before the observer has converged, and which start box would do. This is advice, and no claim.

A run begins blind: the idle input acts over the delay, and the observer needs a few readings to tell the whole state.
A start from which the teacher is feasible may be beyond saving by then.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.certification._own_runs import OwnRuns
from gpcontrol.controller import CompiledFormula, Formula
from gpcontrol.observer import design_observer
from gpcontrol.plant import Signals
from gpcontrol.teachers import Outcome
from gpcontrol.trials import Labeller, TrialSetup

# The failed runs that are looked into, at two solves each, and the share of them that makes the blind start the cause.
_SUSPECTS, _TELLING = 200, 0.5
# A box is tried on enough runs for this many failures at the risk, and passes at this share of them.
_FAILURES_AT_RISK, _MOST_RUNS, _AIM = 20, 200_000, 0.25
# A face moves in by this share of the box at a time. The box is then tried afresh, at most so often.
_SLICE, _TRIES = 0.04, 6


def blind_start(setup: TrialSetup, labeller: Labeller, formula: Formula, steps: int, risk: float) -> OwnRuns | None:
    """The share of the failed runs that were lost while blind, and the words for it. None unless they are most."""
    teacher, observer, rng = setup.teacher, setup.observer, np.random.default_rng(0)
    assert observer is not None
    blind = observer.delay + math.ceil(len(observer.states + observer.estimated) / len(observer.outputs))
    labeller.progress.stage("Following runs that failed")
    compiled, count = setup.compile(formula), min(int(_FAILURES_AT_RISK / risk), _MOST_RUNS, setup.batch)
    starts = setup.draw(rng, count)
    suspects, then = [], []
    for arguments, runs in setup.followed(setup.loop(compiled.feedback, starts, max(steps, blind), 0), starts):
        kept = setup.model.plant.states.contains(runs.states[:, 1 : blind + 1]).all(axis=1)
        suspects.append(runs.failed | ~(setup.has_grace | setup.arrived(arguments[:, -1])))
        then.append(np.where(kept[:, None], arguments[:, blind - 1], np.nan))
    rows = np.flatnonzero(np.concatenate(suspects))[: min(10 * _SUSPECTS, labeller.spare // 2)]
    rows = rows[labeller(starts.arguments[rows]).outcomes == Outcome.SOLVED][:_SUSPECTS]
    later = np.vstack(then)[rows]
    lost = np.isnan(later).any(axis=1)
    lost[~lost] = labeller(later[~lost]).outcomes == Outcome.INFEASIBLE
    if not len(rows) or lost.mean() < _TELLING:
        return None
    words = (
        f"Of {len(rows)} failed runs that were followed, {lost.sum()} were lost in their first {blind} steps, before "
        "the observer had converged: by then they had broken a limit, or stood where the teacher is infeasible. "
    )
    if observer.delay:
        words += f"The delay takes {observer.delay} of those steps. "
    box = None if teacher.custom_start else _box_that_would_do(setup, labeller, formula, steps, risk, rng)
    if box is None:
        remedy = "Start nearer to rest, add a sensor" + ", or shorten the delay" * bool(observer.delay)
        return OwnRuns(float(lost.mean()), f"{words}{remedy}.")
    shown = ", ".join(f"{name!r}: ({low:g}, {high:g})" for name, (low, high) in box.limits.items())
    return OwnRuns(float(lost.mean()), words + f"In simulation, start={{{shown}}} would do.")


def _box_that_would_do(
    setup: TrialSetup, labeller: Labeller, formula: Formula, steps: int, risk: float, rng: np.random.Generator
) -> Signals | None:
    """A box of states from which this law's runs fail rarely enough, with the observer that it would then get."""
    teacher, count = setup.teacher, min(int(_FAILURES_AT_RISK / risk), _MOST_RUNS, setup.batch)
    box = teacher.start.only(teacher.plant.states.names)
    for _ in range(_TRIES):
        starts = setup.draw(rng, count)
        states = box.sample(rng, count)
        starts = replace(starts, arguments=teacher.signature.updated(starts.arguments, states=states))
        observer = design_observer(setup.model, teacher.signature, start=box, disturbance=teacher.disturbance)
        compiled = CompiledFormula(replace(formula, observer=observer))
        failed = setup.failures(compiled, starts, steps, int(rng.integers(2**63)), labeller.workers)
        if failed.mean() <= _AIM * risk:
            return box
        box = _peeled(box, states, failed)
    return None


def _peeled(box: Signals, states: Array, failed: NDArray[np.bool_]) -> Signals:
    """Cut away the slice that is richest in failures, until none is left or few starts are (Friedman and Fisher)."""
    bounds, least = np.array([box.low, box.high]), len(states) // 20
    while failed.any() and len(states) > least:
        inner = bounds + _SLICE * np.outer([1, -1], bounds[1] - bounds[0])
        slices = np.array([states < inner[0], states > inner[1]])
        # Where no slice holds a failure, the face that is nearest to one moves.
        nearness = np.array([inner[0] - states[failed].min(axis=0), states[failed].max(axis=0) - inner[1]])
        richness = slices[:, failed].sum(axis=1) + 1e-3 * nearness / (bounds[1] - bounds[0])
        side, column = np.unravel_index(richness.argmax(), richness.shape)
        bounds[side, column] = inner[side, column]
        states, failed = states[~slices[side, :, column]], failed[~slices[side, :, column]]
    units = 10 ** np.floor(np.log10((bounds[1] - bounds[0]) / 20))
    inwards = np.array([np.ceil(bounds[0] / units - 1e-9), np.floor(bounds[1] / units + 1e-9)]) * units
    return Signals(box.names, *np.clip(inwards, box.low, box.high))
