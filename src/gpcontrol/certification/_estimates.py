"""Flagging an estimated parameter that lies where no trial drew it.

An estimate wanders about the true value, so the firmware's box holds the drawn range and all that healthy runs
estimate.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpcontrol.controller import CompiledFormula
from gpcontrol.plant import Signals
from gpcontrol.trials import TrialSetup, narrowed

# Where the loop tells little of a parameter, its estimate goes on wandering, so these runs are long.
_RUNS, _STEPS = 32, 3000
# The box reaches this many times as far from the middle of the drawn range as any estimate of those runs.
_ROOM = 2.0


def with_estimates_flagged(setup: TrialSetup, compiled: CompiledFormula) -> CompiledFormula:
    """`compiled`, with status 1 for an estimate far beyond those of healthy runs."""
    formula, signature = compiled.formula, compiled.formula.signature
    drawn = setup.ranges.only(() if setup.observer is None else setup.observer.estimated)
    if np.all(_ROOM * drawn.radius >= formula.box.only(drawn.names).radius):
        return compiled
    starts, reach = setup.draw(np.random.default_rng(0), _RUNS), drawn.radius
    columns = [len(signature.inputs) + formula.box.index(name) for name in drawn.names]
    for length in np.unique(np.geomspace(1, _STEPS, 12).astype(int)).tolist():
        scenario = replace(setup.scenario(starts, length), memory=np.zeros((_RUNS, 0)))
        runs = setup.loop_in(scenario, compiled.feedback, 0, verdicts_only=True)(range(_RUNS))
        estimates = runs.memory[~runs.failed][:, columns]
        reach = np.maximum(reach, np.abs(estimates - drawn.centre).max(axis=0, initial=0))
    wanted = Signals(drawn.names, drawn.centre - _ROOM * reach, drawn.centre + _ROOM * reach)
    return CompiledFormula(replace(formula, box=narrowed(formula.box, signature, wanted)))
