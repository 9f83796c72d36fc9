"""Designing a controller's check, from training runs alone.

The check runs the law on the expected model, in the controller's precision. A real run differs from that, and each
limit gets a margin for it, of two parts:

    margin = floor + reach × spread.

The *floor* covers rounding. The *spread* is how far runs after a takeover, with their disturbance, noise, drawn plants
and errors of the estimate, were seen to stray from the look-ahead by each stage. The *reach* is one number, the least
at which hardly any accepted run breaks a limit. Nothing here is a guarantee: `_accepted` tests the result afresh.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.certification._takeovers import Takeovers
from gpcontrol.controller import STAGES, Check, CompiledCheck, CompiledFormula, Formula
from gpcontrol.loop import Period
from gpcontrol.observer import expected, never_undefined
from gpcontrol.trials import TrialSetup

# The runs that are followed step by step: at most this many, with about this many steps in all.
_FOLLOWED, _FOLLOWED_STEPS = 1500, 200_000
# For those steps, a period of more operations is compiled sooner than it is interpreted.
_MOST_INTERPRETED = 800
# The last stage's floor, as a share of how far a limited quantity varies. A larger one refuses more starts that graze.
_FLOOR = 1e-4
# The spread is this quantile of the runs' distances from their look-ahead. A higher one follows a few wild runs.
_QUANTILE = 0.99
_REACHES = (0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 4.5)
# The reach is this many times what training called for, since a test meets rarer runs.
_SAFETY = 1.25
# It is this many times that again, if that refuses at most this share of what healthy runs visit. Wider margins make a
# pass likelier, and the claim less dependent on how the plant was driven before.
_AMPLE, _FREE = 2.0, 1e-3
# A run may pass through the goal. A longer stay tells more of those from runs that remain, and takes longer.
_STAY = 3
# The share of a claim's steps that the look-ahead may use, which leaves the rest to a run that is disturbed.
_LATEST = 0.8


class CheckDesign:
    """The check for `controller`, which is to guard these `takeovers`. `formula` has the design as it stands."""

    def __init__(self, takeovers: Takeovers, controller: CompiledFormula, rng: np.random.Generator) -> None:
        setup, steps, self._controller = takeovers.setup, takeovers.steps, controller
        teacher, plant = setup.teacher, setup.model.plant
        self._signature, on_input = teacher.signature, Period(plant).on_input
        whole, self._advance, shipped, ode = _model(setup)
        self._states, self._constraints = len(plant.states), len(on_input)
        symbols = whole.sx_in()
        self._judged = ca.Function("judged", symbols, [ca.densify(whole(*symbols)[self._states :, 0])])
        arguments, states = takeovers.followed(controller, rng, int(np.clip(_FOLLOWED_STEPS // steps, 32, _FOLLOWED)))
        visited = self._run_ahead(arguments, steps)
        ahead, arrived = self._look(visited)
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
            real = self._look(self._signature.updated(visited[:, good], states=states[:, good]))[0]
            self._spread = wanted * _by_stage(np.abs(real - ahead[:, good]))
        # The model's limits may be wider than those that the teacher plans within, which margins are measured from.
        own = teacher.plant.states
        self._wider = limits - np.concatenate([-own.low, own.high, np.zeros(len(on_input))])
        self._reach, self._healthy = 1.0, functools.partial(_healthy, setup, controller, steps, rng)

        timing = _timing(arrived & kept, good, self._signature.ahead, ends_at_rest=not teacher.goal_stated)
        self._check = Check(self._signature, shipped, self._floor, *timing, ode=ode)

    @property
    def formula(self) -> Formula:
        margins = self._floor + self._reach * self._spread - self._wider
        return replace(self._controller.formula, check=replace(self._check, margins=margins))

    @property
    def is_exact(self) -> bool:
        """Whether real runs differ from the look-ahead by no more than rounding."""
        return bool(np.all(self._spread <= self._floor[-1] / 10 + 1e-30))

    def tune(self, broken_share: Callable[[Formula], float], aim: float) -> None:
        """Choose the least reach at which the `broken_share` of the accepted runs is within the `aim`.

        If there is none, the margins are not to blame for all, and it is the least that does nearly as well as any.
        """
        shares: list[float] = []
        for reach in () if self.is_exact else _REACHES:
            self._reach = reach
            shares.append(broken_share(self.formula))
            if shares[-1] <= aim:
                break
        if shares:
            enough = aim if min(shares) <= aim else 2 * min(shares)
            self._reach = _SAFETY * _REACHES[int(np.argmax(np.array(shares) <= enough))]
            self._widen_if_free()

    def _widen_if_free(self) -> None:
        healthy = self._healthy()

        def accepted() -> float:
            formula = self.formula
            assert formula.check is not None
            return float(np.sum(CompiledCheck(formula, formula.check)(healthy) == 0) / max(len(healthy), 1))

        needed, before = self._reach, accepted()
        self._reach = _AMPLE * needed
        if accepted() < before - _FREE:
            self._reach = needed

    def tighten(self, *, margins: bool) -> None:
        """Be more careful after a failed test: with the `margins` if runs broke a limit, and about the arrival."""
        check, self._floor, self._reach = self._check, 4 * self._floor, self._reach * (_SAFETY if margins else 1)
        if check.earliest < check.latest:
            self._check = replace(check, stay=min(2 * check.stay, max(check.latest // 3, check.stay)))

    def _run_ahead(self, arguments: Array, steps: int) -> Array:
        """The arguments (steps + 1, n, n_args) that the look-ahead visits."""
        signature, visited = self._signature, [arguments]
        for _ in range(steps):
            u = self._controller(visited[-1])
            x = self._advance(np.hstack([visited[-1], u]))
            visited.append(signature.updated(visited[-1][:, signature.later()], states=x, previous=u))
        return np.array(visited)

    def _look(self, arguments: Array) -> tuple[Array, Array]:
        """The limited quantities (..., n_limits) at `arguments` (..., n_args), and whether each has arrived."""
        flat, x = arguments.reshape(-1, arguments.shape[-1]), self._signature.blocks(arguments).states
        results = expr.evaluate(self._judged, flat, self._controller(flat))[0]
        constraints, arrival = np.split(results.reshape(*x.shape[:-1], results.shape[1]), [self._constraints], axis=-1)
        return np.concatenate([-x, x, constraints], axis=-1), np.all(arrival <= 0, axis=-1)


def _model(setup: TrialSetup) -> tuple[ca.Function, Callable[[Array], Array], expr.Graph, expr.Integrator | None]:
    """One period of the expected plant, with no sensors and no delay.

    It comes whole, as the next states for rows of an argument and an input, and as `Check.model` and `Check.ode`.
    """
    teacher, model = setup.teacher, setup.model
    plant, names = model.plant, teacher.plant.parameters.names
    argument, u, _ = teacher.symbols()
    x, own, *_ = teacher.signature.blocks(argument)
    # A parameter that the law does not take has its typical value. The spread covers what that leaves out.
    values = dict(zip(plant.parameters.names, plant.parameters.centre, strict=True)) | model.drawn_means
    values |= dict(zip(names, own.elements(), strict=True))
    p = ca.vertcat(ca.SX(0, 1), *(values[name] for name in plant.parameters.names))
    mean = expected(model, names)
    period = Period(plant.with_sensors(), mean.step)
    arrival, action = period.arrive(x, u, p), period.act(x, u, ca.SX(0, 1), u, p)
    constraints = [(action if on_input else arrival).constraints[i] for i, on_input in enumerate(period.on_input)]

    def outlook(following: ca.SX) -> ca.Function:
        results = ca.vertcat(following, *constraints, setup.arrival(argument))
        return ca.Function("outlook", [argument, u], [ca.densify(results)], {"cse": True})

    whole, ode, state = outlook(action.following), plant.ode, ca.SX.sym("state", x.numel())
    both = ca.vertcat(argument, u)
    if whole.n_instructions() > _MOST_INTERPRETED:
        step = plant.looped_step(never_undefined)
        following = ca.densify(step(x, u, p) + mean.addition(x, u))
        advance = expr.compiled(ca.Function("advance", [both], [following]), [step])
    else:
        interpreted = ca.Function("advance", [both], [ca.densify(action.following)])
        advance = lambda rows: expr.evaluate(interpreted, rows)[0]  # noqa: E731
    if ode is None:
        return whole, advance, expr.to_graph(whole), None
    rk4, nodes = ode.method == "rk4", [ca.SX.sym("nodes", 2 * x.numel())] if ode.iterations else []
    equations = (ode.rhs if rk4 else ode.newton if nodes else ode.substep)(state, u, p, *nodes)
    function = ca.Function("equations", [state, argument, u, *nodes], [ca.densify(equations)], {"cse": True})
    integrator = expr.Integrator(expr.to_graph(function), ode.dt, ode.substeps, rk4, ode.iterations)
    return whole, advance, expr.to_graph(outlook(mean.addition(x, u))), integrator


def _healthy(setup: TrialSetup, controller: CompiledFormula, steps: int, rng: np.random.Generator) -> Array:
    """True arguments (n, n_args) of runs from the teacher's starts that keep their limits, early and late."""
    signature, starts = setup.teacher.signature, setup.draw(rng, int(np.clip(_FOLLOWED_STEPS // steps, 32, _FOLLOWED)))
    runs = setup.loop(controller.feedback, starts, steps, int(rng.integers(2**63)))(range(len(starts)))
    rows, when = np.arange(len(starts)), (steps ** rng.random(len(starts))).astype(int)
    window = signature.window(starts.over(steps + signature.ahead + 1)[:, :, setup.own], when)
    later = signature.argument(runs.states[rows, when], previous=runs.inputs[rows, when - 1], **window)
    return np.vstack([starts.arguments[~runs.failed], later[~runs.failed]])


def _by_stage(distances: Array) -> Array:
    """The spread (STAGES, n_limits), from the runs' distances (steps + 1, n, n_limits). It never shrinks."""
    each = np.quantile(np.nan_to_num(distances, posinf=0), _QUANTILE, axis=1)
    spread = np.zeros((STAGES, distances.shape[2]))
    np.maximum.at(spread, [Check.stage(step) for step in range(len(each))], each)
    return np.maximum.accumulate(spread, axis=0)


def _timing(arrived: Array, good: NDArray[np.bool_], ahead: int, *, ends_at_rest: bool) -> tuple[int, int, int]:
    """`stay`, `earliest` and `latest` of a `Check`, from when runs had `arrived` (steps + 1, n) and which were `good`.

    Arriving ends the look-ahead only where the goal is a place of rest, and once a preview `ahead` has passed. In a
    goal such as a speed, a car still runs out of road, so there it goes on for all the steps.
    """
    arrived = arrived & (np.arange(len(arrived)) >= ahead)[:, None]
    steps, count = len(arrived) - 1, np.cumsum(arrived, axis=0)
    streaks = count - np.maximum.accumulate(np.where(arrived, 0, count), axis=0)
    stay = max(_STAY, 2 * int(streaks[:, ~good].max(initial=0)))
    if not ends_at_rest or stay > steps // 3 or ahead + stay > steps:
        return 1, steps, steps
    slowest = steps - int(streaks[-1, good].min(initial=steps))
    earliest = ahead + stay if ahead else 0
    return stay, earliest, min(max(int(_LATEST * steps), slowest + 2 * stay, earliest), steps)
