"""Designing a controller's check, from training runs alone.

The check runs the law on the expected model, in the controller's precision. A real run differs from that, and each
limit gets a margin for it, of two parts:

    margin = floor + reach × spread.

The *floor* covers rounding. The *spread* is how far runs on the bench, with their disturbance, noise and drawn plants,
were seen to stray from the look-ahead by each stage. The *reach* is one number, chosen so that the starts whose runs
broke a limit are refused. Nothing here is a guarantee: `_accepted` tests the result on fresh starts.
"""

from __future__ import annotations

from dataclasses import replace

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.controller import STAGES, Check, CompiledCheck, CompiledFormula
from gpcontrol.observer import expected
from gpcontrol.parallel import Workers
from gpcontrol.trials import Starts, TrialSetup

# The runs that are followed step by step: at most this many, with about this many steps in all.
_FOLLOWED, _FOLLOWED_STEPS = 1000, 200_000
# The last stage's floor, as a share of how far a limited quantity varies. A larger one refuses more starts that graze.
_FLOOR = 1e-4
# The spread is this quantile of the runs' distances from their look-ahead. A higher one follows a few wild runs.
_QUANTILE = 0.99
_REACHES = np.linspace(0, 3, 31)
# The reach is this many times what training called for, since a test meets rarer runs.
_SAFETY = 1.25
# A reach of up to 1 is taken although no run called for it, while it refuses at most this share of the starts.
_FREE = 5e-4
_FEWEST_STARTS, _MOST_STARTS = 20_000, 1_000_000
# A run may pass through the goal. A longer stay tells more of those from runs that remain, and takes longer.
_STAY = 3
# The share of a claim's steps that the look-ahead may use, which leaves the rest to a run that is disturbed.
_LATEST = 0.8


class CheckDesign:
    """The check for `controller`, whose runs on `bench` have `steps` steps. `compiled` is the design as it stands."""

    def __init__(self, setup: TrialSetup, controller: CompiledFormula, steps: int, rng: np.random.Generator) -> None:
        self._setup, self._controller, self._steps = setup, controller, steps
        teacher, plant = setup.teacher, setup.model.plant
        self._model, on_input = _model(setup, rng)
        self._states, self._constraints = len(plant.states), len(on_input)
        symbols = self._model.sx_in()
        self._judged = ca.Function("judged", symbols, [ca.densify(self._model(*symbols)[self._states :, 0])])
        starts = setup.draw(rng, int(np.clip(_FOLLOWED_STEPS // steps, 16, _FOLLOWED)))
        ahead, arrived = self._look(self._run_ahead(starts.arguments))
        limits = np.concatenate([-plant.states.low, plant.states.high, np.zeros(len(on_input))])
        kept = np.logical_and.accumulate(np.all(ahead <= limits, axis=2), axis=0)
        good = kept[-1] & arrived[-1]

        # The step itself keeps a constraint on the input, with no room to spare.
        wanted = np.append(np.ones(2 * self._states), ~on_input)
        self._floor, self._spread = np.zeros((2, STAGES, len(limits)))
        if good.any():
            sizes = np.append(
                np.tile(plant.states.radius, 2), np.abs(ahead[:, good, 2 * self._states :]).max(axis=(0, 1))
            )
            room_at_the_end = (limits - ahead[-1, good]).min(axis=0)
            self._floor = np.outer(np.linspace(0, 1, STAGES), wanted * np.minimum(_FLOOR * sizes, room_at_the_end / 2))
            real = self._look(self._run_in_trials(starts[good], int(rng.integers(2**63))))[0]
            self._spread = wanted * _by_stage(np.abs(real - ahead[:, good]))
        # The model's limits may be wider than those that the teacher plans within, which margins are measured from.
        own = teacher.plant.states
        self._wider = limits - np.concatenate([-own.low, own.high, np.zeros(len(on_input))])
        self._reach = 1.0

        timing = _timing(arrived & kept, good, ends_at_rest=not teacher.goal_stated)
        check = Check(teacher.signature, expr.to_graph(self._model), self._margins(self._reach), *timing)
        self.compiled = CompiledCheck(controller.formula, check)

    @property
    def is_exact(self) -> bool:
        """Whether runs on the bench differ from the look-ahead by no more than rounding."""
        return bool(np.all(self._spread <= self._floor[-1] / 10 + 1e-30))

    def tune(self, risk: float, rng: np.random.Generator, workers: Workers) -> None:
        """Choose the reach. Runs are spent on the starts that some reach would refuse, so rare failures show."""
        if self.is_exact:
            return
        starts = self._setup.draw(rng, int(np.clip(1 / risk, _FEWEST_STARTS, _MOST_STARTS)))
        levels = self._levels(starts.arguments)
        doubtful = np.flatnonzero((levels >= 0) & (levels < _REACHES[-1]))
        needed = 0.0
        if len(doubtful):
            rows = np.resize(doubtful, max(len(starts) // 2, len(doubtful)))
            loop = self._setup.loop(
                self._controller.feedback, starts[rows], self._steps, int(rng.integers(2**63)), verdicts_only=True
            )
            needed = self._refusing(levels[rows][loop.run(len(rows), workers).failed])
        free = np.quantile(levels[levels >= 0], _FREE, method="lower") if np.any(levels >= 0) else 0.0
        self._set(max(needed, min(float(free), 1.0)), self.compiled.check.stay)

    def tighten(self, failed: Array) -> None:
        """Be more careful, since the runs from these accepted starts (n, n_args) failed."""
        levels = self._levels(failed)
        near = levels[levels < _REACHES[-1]]
        # If most were far from every limit, the fault is not the margin's.
        reach = self._refusing(near) if 2 * len(near) > len(levels) else self._reach
        self._floor = 4 * self._floor
        check = self.compiled.check
        self._set(reach, check.stay if check.earliest else min(2 * check.stay, max(check.latest // 3, check.stay)))

    def _refusing(self, levels: Array) -> float:
        return _SAFETY * (float(levels.max()) + _REACHES[1]) if len(levels) else 0.0

    def _set(self, reach: float, stay: int) -> None:
        self._reach = reach
        self.compiled = self.compiled.adjusted(replace(self.compiled.check, margins=self._margins(reach), stay=stay))

    def _margins(self, reach: float) -> Array:
        return np.asarray(self._floor + reach * self._spread - self._wider)

    def _levels(self, arguments: Array) -> Array:
        """The greatest reach (n,) at which each argument is accepted, or -1 if there is none."""

        def accepted(rows: NDArray[np.intp], reach: float) -> Array:
            return (
                self.compiled.adjusted(replace(self.compiled.check, margins=self._margins(reach)))(arguments[rows]) == 0
            )

        levels = np.where(accepted(np.arange(len(arguments)), _REACHES[-1]), _REACHES[-1], -1.0)
        rows = np.flatnonzero(levels < 0)
        for reach in _REACHES[:-1]:
            rows = rows[accepted(rows, reach)]
            levels[rows] = reach
        return levels

    def _run_ahead(self, arguments: Array) -> Array:
        """The arguments (steps + 1, n, n_args) that the look-ahead visits."""
        signature, visited = self._setup.teacher.signature, [arguments]
        for _ in range(self._steps):
            u = self._controller(visited[-1])
            x = expr.evaluate(self._model, visited[-1], u)[0][:, : self._states]
            visited.append(signature.join(x, signature.split(arguments)[1], u))
        return np.array(visited)

    def _run_in_trials(self, starts: Starts, seed: int) -> Array:
        """The same for runs on the bench. Only their states are the real ones, which is all that margins are about."""
        real = self._setup.loop(self._controller.feedback, starts, self._steps, seed)(range(len(starts)))
        arguments = np.repeat(starts.arguments[None], self._steps + 1, axis=0)
        arguments[..., : self._states] = real.states.swapaxes(0, 1)
        return arguments

    def _look(self, arguments: Array) -> tuple[Array, Array]:
        """The limited quantities (..., n_limits) at `arguments` (..., n_args), and whether each has arrived."""
        flat, x = arguments.reshape(-1, arguments.shape[-1]), arguments[..., : self._states]
        results = expr.evaluate(self._judged, flat, self._controller(flat))[0]
        constraints, arrival = np.split(results.reshape(*x.shape[:-1], results.shape[1]), [self._constraints], axis=-1)
        return np.concatenate([-x, x, constraints], axis=-1), np.all(arrival <= 0, axis=-1)


def _model(setup: TrialSetup, rng: np.random.Generator) -> tuple[ca.Function, NDArray[np.bool_]]:
    """The function that `Check.model` describes, and which of its constraints depend on the input."""
    teacher, model = setup.teacher, setup.model
    plant, box = model.plant, teacher.plant.parameters
    argument, u, _ = teacher.symbols()
    x, own, _ = teacher.split(argument)
    # A parameter that the law does not take has its typical value. The spread covers what that leaves out.
    values = dict(zip(plant.parameters.names, plant.parameters.centre, strict=True)) | model.drawn_means
    values |= dict(zip(box.names, own.elements(), strict=True))
    p = ca.vertcat(ca.SX(0, 1), *(values[name] for name in plant.parameters.names))
    constraints = plant.constraints(x, u, p)

    results = ca.vertcat(expected(model, box.names).step(x, u, p), constraints, setup.arrival(argument))
    on_input = np.array([ca.depends_on(row, u) for row in constraints.elements()], dtype=bool)
    return ca.Function("outlook", [argument, u], [ca.densify(results)], {"cse": True}), on_input


def _by_stage(distances: Array) -> Array:
    """The spread (STAGES, n_limits), from the runs' distances (steps + 1, n, n_limits). It never shrinks."""
    each = np.quantile(np.nan_to_num(distances, posinf=0), _QUANTILE, axis=1)
    spread = np.zeros((STAGES, distances.shape[2]))
    np.maximum.at(spread, [Check.stage(step) for step in range(1, len(each))], each[1:])
    return np.maximum.accumulate(spread, axis=0)


def _timing(arrived: Array, good: NDArray[np.bool_], *, ends_at_rest: bool) -> tuple[int, int, int]:
    """`stay`, `earliest` and `latest` of a `Check`, from when runs had `arrived` (steps + 1, n) and which were `good`.

    Arriving ends the look-ahead only where the goal is a place of rest. In a goal such as a speed, a car still runs out
    of road, so there it goes on for all the steps.
    """
    steps, count = len(arrived) - 1, np.cumsum(arrived, axis=0)
    streaks = count - np.maximum.accumulate(np.where(arrived, 0, count), axis=0)
    stay = max(_STAY, 2 * int(streaks[:, ~good].max(initial=0)))
    if not ends_at_rest or stay > steps // 3:
        return 1, steps, steps
    slowest = steps - int(streaks[-1, good].min(initial=steps))
    return stay, 0, min(max(int(_LATEST * steps), slowest + 2 * stay), steps)
