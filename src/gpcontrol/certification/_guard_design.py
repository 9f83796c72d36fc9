"""Designing a controller's guard, from training runs alone.

The guard aims to keep the plant behind bounds that lie inside the check's, by a *buffer* for each limit. Under hostile
pilots a real run still *intrudes* beyond those bounds: by rounding, by noise, by the error of the estimate and by what
the model does not know. The buffers grow until they are wider than the intrusions, so that such a run stays where the
check accepts it. Nothing here is a guarantee: `_guarded` tests the result afresh.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.certification._hostile import Flown, HostileRuns
from gpcontrol.controller import CompiledGuard, Formula, Guard
from gpcontrol.loop import Period

# The least buffer, as a share of a limit's size. It is ten times the check's, as pilots seek the edge out.
_FLOOR = 1e-3
# A buffer is this many times the intrusion that was seen, since a test meets rarer runs.
_SAFETY = 1.25
# The steps of all the runs of one round, and the most rounds.
_ROUND_STEPS, _ROUNDS = 60_000, 8
# The intrusions of this share of the risk are left out, or a few wild runs would set the buffers.
_IGNORED = 0.25
# A plant can also be lost far from any limit, as where an input can only just hold it. The law is slow to come back
# from near there, so while runs go on breaking, the look-ahead is left this share of its steps.
_HASTE = 0.85


class GuardDesign:
    """The guard for `formula`, which has a check. `formula` has the design as it stands, for the runs `hostile`."""

    def __init__(self, hostile: HostileRuns, formula: Formula, rng: np.random.Generator) -> None:
        assert formula.check is not None
        setup, self._checked, self._check, self._rng = hostile.setup, formula, formula.check, rng
        self.hostile, self._plant, self._latest = hostile, setup.model.plant, formula.check.latest
        self._rates = np.minimum(self._plant.rate_limits, setup.teacher.plant.rate_limits)
        states, on_input = formula.signature.states, Period(self._plant).on_input
        self._on_input = np.append(np.zeros(2 * len(states), bool), on_input)
        self._own = np.concatenate([-states.low, states.high, np.zeros(len(on_input))])
        self._buffers = np.zeros(len(self._own))
        self._compiled = CompiledGuard(self.formula)

        # A guard that passes nothing shows how much room the law's own runs have where they end.
        alone = self._round(replace(self._guard, margins=self._guard.margins + 4 * hostile.limits[1]))
        ends = self._quantities(alone)[~alone.runs.failed, -1]
        self._room = np.full(len(self._own), np.inf)
        if len(ends):
            self._room = np.maximum(self._own - self._check.margins[-1] - np.median(ends, axis=0), 0)
        # The step itself keeps a constraint on the input, with no room to spare.
        self._floor = np.minimum(_FLOOR * hostile.limits[1], self._room / 2) * ~self._on_input
        self._buffers, self.is_exact = self._floor, False

    @property
    def _guard(self) -> Guard:
        ahead = self._check.margins + self._buffers * ~self._on_input
        at_once = self._check.margins[0] + self._buffers * self._on_input
        return Guard(np.vstack([ahead, at_once]), self._latest, self._rates)

    @property
    def formula(self) -> Formula:
        return replace(self._checked, guard=self._guard)

    def tune(self, risk: float) -> None:
        """Choose the buffers. If none cover unannounced changes and leave the plant room, those are left out."""
        if not self._settles(risk) and self.hostile.changes:
            self.hostile = replace(self.hostile, changes=False)
            self._buffers, self._latest = self._floor, self._check.latest
            self._settles(risk)

    def _settles(self, risk: float) -> bool:
        for number in range(_ROUNDS):
            deepest, broken = self._intrusions(self._round(self._guard))
            if not len(broken):
                return False
            intrusions = np.quantile(deepest, 1 - _IGNORED * risk, axis=0, method="higher")
            breaks, covered = broken.mean() > _IGNORED * risk, np.all(intrusions <= self._buffers)
            self.is_exact = not number and bool(covered)
            self._buffers = np.maximum(self._buffers, _SAFETY * intrusions)
            if self.hostile.changes and np.any((self._buffers > self._room) & ~self._on_input):
                return False
            if not breaks and (number or covered):
                return True
            if number > 1:
                self._hasten()
        return False

    def tighten(self) -> None:
        """Be more careful after a failed test."""
        self._buffers = np.maximum(_SAFETY**2 * self._buffers, np.minimum(4 * self._floor, self._room / 2))
        self._hasten()

    def _hasten(self) -> None:
        self._latest = max(int(_HASTE * self._latest), self._check.earliest, min(self._check.stay, self._latest))

    def _round(self, guard: Guard) -> Flown:
        return self.hostile.flown(self._compiled, guard, self._rng, _ROUND_STEPS // self.hostile.steps, whole=True)

    def _quantities(self, flown: Flown) -> Array:
        """What is limited (n, steps, n_limits), at each step that has an input."""
        x, u = flown.runs.states[:, :-1], flown.runs.inputs
        p = flown.starts.over(x.shape[1])[:, :, : len(self._plant.parameters)]
        if self._check.constraints:
            return np.concatenate([-x, x, self._plant.constraint_values(np.nan_to_num(x), np.nan_to_num(u), p)], axis=2)
        return np.concatenate([-x, x], axis=2)

    def _intrusions(self, flown: Flown) -> tuple[Array, NDArray[np.bool_]]:
        """Of each run that counts, and in which the pilot had a say before any limit broke.

        Returns:
            Its deepest intrusions (n, n_limits) from then until it broke a limit, and whether it did (n,).
        """
        quantities, begun, since = self._quantities(flown), flown.entries["begun"], flown.entries["obeyed"]
        broken = ~np.all(quantities <= self.hostile.limits[0], axis=2)
        obeyed = np.arange(broken.shape[1]) > since[:, None] + self._plant.delay
        counts = obeyed & (np.cumsum(broken, axis=1) - broken == 0)
        beyond = quantities - (self._own - self._check.margins[0] - self._buffers)
        deepest = np.max(beyond, axis=1, where=counts[:, :, None] & np.isfinite(beyond), initial=0.0)
        rows = (since >= 0) & (begun <= self.hostile.wait) & counts.any(axis=1)
        return deepest[rows], np.any(broken & counts, axis=1)[rows]

    def margins(self) -> Array:
        """How far (n_limits,) inside the plant's limits the guard aims to stay, at the least."""
        return np.asarray(self.hostile.limits[0] - self._own + self._check.margins[0] + self._buffers)
