"""Simulation of single starts. It says where a proof is worth trying and what it leaves out, and proves nothing."""

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.controller import Controller
from gpcontrol.loop import ClosedLoop, Runs, scenario_at
from gpcontrol.model import UncertainPlant
from gpcontrol.parallel import Workers
from gpcontrol.teachers import AbstractTeacher

# Overshoot is measured in this many steps that come nearest to a limit, and in as many that are drawn.
_STEPS_LOOKED_INTO = 10_000


class Simulation:
    """Runs of the compiled controller on the model of `teacher`."""

    def __init__(self, controller: Controller, teacher: AbstractTeacher, pool: Workers) -> None:
        self._feedback, self._teacher, self._pool = controller.feedback(), teacher, pool

    def ends(self, starts: Array, steps: int, *, disturbed: bool) -> tuple[Array, NDArray[np.bool_]]:
        """Where runs from `starts` (n, n_args) end, and whether each kept its limits. One that did not stays put."""
        runs = self._runs(starts, steps, disturbed=disturbed, verdicts_only=True)
        last = self._teacher.signature.updated(starts, states=runs.states[:, -1], previous=runs.inputs[:, -1])
        return np.where(runs.failed[:, None], starts, last), ~runs.failed

    def overshoot(self, starts: Array, steps: int) -> Array:
        """The most (n_states,) by which runs from `starts` (n, n_args) were seen to pass a limit between samples."""
        plant, runs = self._teacher.plant, self._runs(starts, steps, disturbed=True, verdicts_only=False)
        nearness = np.abs((runs.states - plant.states.centre) / plant.states.radius).max(axis=2)
        order = np.argsort(-np.fmax(nearness[:, :-1], nearness[:, 1:]), axis=None)
        drawn = np.random.default_rng(0).choice(order, _STEPS_LOOKED_INTO)
        run, step = np.unravel_index(np.union1d(order[:_STEPS_LOOKED_INTO], drawn), runs.inputs.shape[:2])
        p = self._teacher.signature.blocks(starts).parameters[run]
        return np.asarray(plant.overshoot(runs.states[run, step], runs.inputs[run, step], p).max(axis=0))

    def _runs(self, starts: Array, steps: int, *, disturbed: bool, verdicts_only: bool) -> Runs:
        teacher = self._teacher
        scenario = scenario_at(teacher.signature, starts, steps, teacher.disturbance * disturbed)
        model = UncertainPlant(teacher.plant)
        loop = ClosedLoop(model, self._feedback, scenario, seed=(0,), verdicts_only=verdicts_only)
        return loop.run(len(starts), self._pool)
