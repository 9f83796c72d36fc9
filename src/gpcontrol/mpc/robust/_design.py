"""Choosing a robust MPC's tolerance, tightening and terminal ingredients, and checking them. Everything is scaled."""

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.expr import evaluate
from gpcontrol.mpc._cost import Cost, linearisation, regulator
from gpcontrol.mpc._system import System
from gpcontrol.mpc.robust._condition import ROUNDING, Condition
from gpcontrol.mpc.robust._contraction import TubeFeedback
from gpcontrol.mpc.robust._deviation import Componentwise, Deviation, DeviationTube, NormBalls, Slopes
from gpcontrol.mpc.robust._terminal import METHOD, LocalController

# A tolerance of our own choosing is at most this many half-ranges, and its tightening takes at most this share of the
# room between the steady state and any limit.
_LARGEST_DEFAULT, _DEFAULT_SHARE = 0.05, 0.5
# Below this share the Lipschitz design is good enough, and no tube is sought.
_COMFORTABLE = 0.25
# A tolerance below this many half-ranges is lost in the solver's own accuracy.
_SMALLEST = 1e-6
# The least tolerance, in half-ranges, that is chosen without being asked for.
USEFUL = 2e-4


@dataclass(frozen=True)
class Ingredients:
    """What the user fixed. `matrix` is the terminal cost's, and the radii are square roots of its form."""

    method: str
    lipschitz: Array | None
    limits: tuple[Array, Array] | None
    matrix: Array | None
    gain: Array | None
    inner: float | None
    outer: float | None

    @property
    def explicit(self) -> bool:
        """Whether something is fixed that the design cannot mend, so that a condition may fail."""
        return any(part is not None for part in (self.lipschitz, self.limits, self.matrix))


@dataclass(frozen=True)
class RobustDesign:
    """A plan keeps within `low` and `high` (horizon + 1, n_limited), and ends within the radius `inner`.

    After a push, the rest of that plan ends within `outer`. `share` is the most that tightening takes of any room.
    """

    error: Array
    deviation: Deviation
    local: LocalController
    low: Array
    high: Array
    inner: float
    outer: float
    share: float


class Designer:
    """Designs for input errors `scale * direction`, where the largest entry of `direction` (nu,) is 1."""

    def __init__(
        self,
        system: System,
        anchors: Sequence[Array],
        cost: Cost,
        horizon: int,
        direction: Array,
        disturbance: Array,
        given: Ingredients,
    ) -> None:
        self._system, self._anchors, self._cost, self._horizon = system, anchors, cost, horizon
        self._direction, self._disturbance, self._given = direction, disturbance, given
        (self._rest,) = evaluate(system.limited, *anchors)
        self._room = np.minimum(self._rest - system.low, system.high - self._rest).min(axis=0)
        if self._room.min() <= 1e-6:
            raise Error(
                f"The equilibrium lies on the limit of {system.names[self._room.argmin()]}, which leaves no room for "
                "an input error. Widen that limit, choose another equilibrium=, or use MPC."
            )
        self._slopes = Slopes(system, anchors)
        self._regulator = self._local_controller()
        self._open_loop = (
            Componentwise(self._slopes, horizon)
            if given.lipschitz is None
            else NormBalls(self._slopes, horizon, given.lipschitz)
        )

    def best(self, scale: float) -> RobustDesign | None:
        """The design that meets every condition with the least tightening."""
        found = []
        for deviation in self._deviations():
            if (design := self._attempt(deviation, scale)) is not None:
                found.append(design)
                if design.share <= _COMFORTABLE:
                    break
        return min(found, key=lambda design: design.share, default=None)

    def largest(self) -> float | None:
        """The largest scale that any design bears."""
        return _largest(lambda scale: any(self._attempt(each, scale) for each in self._deviations()), 1.0)

    def default(self) -> float | None:
        """The scale where none is given: all that given levels allow, or else what leaves a useful feasible set."""
        given = self._given
        if given.inner is not None and given.outer is not None:
            root, gap = self._regulator.feedback.root, given.outer - given.inner
            deviations = list(self._deviations())
            return _largest(
                lambda scale: any(d.last(scale * self._direction, self._disturbance, root) <= gap for d in deviations),
                1.0,
                precision=1e-9,
            )

        # What the disturbance takes by itself is not the tolerance's to spend.
        def comfortable(deviation: Deviation, scale: float) -> bool:
            taken = self._share(deviation.tightening(0 * self._direction, self._disturbance))
            design = self._attempt(deviation, scale)
            most = taken + _DEFAULT_SHARE * (1 - taken) if given.limits is None else 1
            return design is not None and design.share <= most

        return _largest(lambda scale: any(comfortable(each, scale) for each in self._deviations()), _LARGEST_DEFAULT)

    def as_given(self, scale: float) -> RobustDesign | None:
        """The user's ingredients, completed as well as they can be. None if they leave nothing to solve."""
        for deviation in self._deviations():
            error, local, given = scale * self._direction, self._regulator, self._given
            low, high, share = self._limits(deviation, error)
            push = deviation.last(error, self._disturbance, local.feedback.root)
            outer = given.outer or (given.inner + push if given.inner else local.largest_radius(low[-2], high[-2], 0))
            if outer is not None and (inner := given.inner or outer - push) > 0 and share < 1:
                return RobustDesign(error, deviation, local, low, high, inner, outer, share)
        return None

    @property
    def obstacle(self) -> str:
        """Why no tolerance works, and what to try."""
        given, calm = self._given, copy.copy(self)
        calm._disturbance = 0 * self._disturbance
        if self._disturbance.any() and calm.best(USEFUL) is not None:
            share, name = self._tightest(0)
            return (
                f"The disturbance alone takes {share:.0%} of the room to the limit of {name}, and must also fit in the "
                "terminal set. Lower it, widen the limits, or shorten the horizon."
            )
        if given.explicit:
            return "The given ingredients meet the conditions for none. Give tolerance= to see which of them fail."
        if given.method != "lipschitz" and self._tube is None:
            growing = "Without feedback, errors grow too much along the horizon. " if given.method == "auto" else ""
            return (growing or "A tube must make errors shrink. ") + self._slopes.why_no_tube()
        share, name = calm._tightest(USEFUL)
        fixed = ["design="] * (given.method != "auto") + ["terminal_gain="] * (given.gain is not None)
        return (
            f"An input error of {USEFUL / 2:.2%} of the range adds up to {share:.1%} of the room to the limit of "
            f"{name}, and must also fit in the terminal set. Widen that limit, change the horizon, "
            f"{''.join(f'leave out {option}, ' for option in fixed)}or use MPC."
        )

    def _tightest(self, scale: float) -> tuple[float, str]:
        """The largest share of any room that the better design takes, and the name of that limit."""
        taken = (each.tightening(scale * self._direction, self._disturbance)[-1] for each in self._deviations())
        shares = min((tightening / self._room for tightening in taken), key=np.max)
        return float(shares.max()), self._system.names[shares.argmax()]

    def terminal_cost(self, design: RobustDesign) -> Array:
        given = self._given.matrix
        return design.local.terminal_cost(design.outer, self._cost) if given is None else given

    def conditions(self, design: RobustDesign, matrix: Array) -> list[Condition]:
        """Every condition for recursive feasibility and input-to-state stability, with its margin."""
        system, local, error = self._system, design.local, design.error
        survey = local.survey(design.outer)
        push = design.deviation.last(error, self._disturbance, local.feedback.root)
        covered = self._covered(design.deviation, error, design.low, design.high)
        spare = np.minimum(survey.low - design.low[-2], design.high[-2] - survey.high) / self._room
        slopes = design.deviation.method
        rests = f"at {len(self._rest)} sampled values of the parameters, which is not a proof" if system.np else slopes

        def within(what: str, rows: Array) -> Condition:
            tightest = np.flatnonzero(rows)[spare[rows].argmin()]
            return Condition(f"{what} (tightest: {system.names[tightest]})", spare[tightest], METHOD)

        return [
            *design.deviation.conditions(),
            Condition("The tightening covers the effect of the input error and the disturbance", covered, slopes),
            Condition("The tightened limits leave room around the equilibrium", 1 - design.share, rests),
            Condition("A pushed plan ends in the outer set", 1 - (design.inner + push) / design.outer, slopes),
            within("The outer set lies within the tightened state limits", system.of_state),
            within("On the outer set, the local controller keeps to the tightened input limits", ~system.of_state),
            Condition(
                "The local controller takes the outer set into the terminal set",
                1 - survey.reach / design.inner,
                METHOD,
            ),
            Condition(
                "On the outer set, the terminal cost falls by at least the stage cost",
                local.cost_margin(design.outer, self._cost, matrix),
                METHOD,
            ),
        ]

    def _local_controller(self) -> LocalController:
        """The given controller and set, or else the regulator for the stage cost and its level sets."""
        step, limited = linearisation(self._system, self._anchors)
        system, given = self._system, self._given
        # The set must be bounded in every direction, and a rate limit calls for a gentler gain.
        moves = limited[system.nx + system.nu :][np.isfinite(system.low[system.nx + system.nu :])]
        hessian = self._cost.hessian + 1e-4 * np.eye(system.nz + system.nu) + 0.1 * moves.T @ moves
        gain, shape = regulator(step, hessian, system.box.names)
        if given.gain is not None:
            gain, lifted = given.gain, np.vstack([np.eye(system.nz), -given.gain])
            if np.abs(np.linalg.eigvals(step @ lifted)).max() >= 1:
                raise Error("terminal_gain does not stabilise the equilibrium. Its sign is that of u = -K x.")
            shape = linalg.solve_discrete_lyapunov((step @ lifted).T, lifted.T @ hessian @ lifted)
        shape = shape if given.matrix is None else given.matrix
        return LocalController(system, self._anchors, self._room, TubeFeedback(gain, linalg.cholesky(shape)))

    @functools.cached_property
    def _tube(self) -> tuple[DeviationTube, LocalController] | None:
        """Shaped for an error of fixed size, so that what works for one tolerance works for all that are smaller."""
        tube = DeviationTube.find(self._slopes, self._horizon, self._room, 0.02 * self._direction, self._disturbance)
        return None if tube is None else (tube, LocalController(self._system, self._anchors, self._room, tube.feedback))

    def _deviations(self) -> Iterator[Deviation]:
        if self._given.method != "tube":
            yield self._open_loop
        if self._given.method != "lipschitz" and self._tube is not None:
            yield self._tube[0]

    def _share(self, tightening: Array) -> float:
        return float(np.max(tightening[-1] / self._room))

    def _covered(self, deviation: Deviation, error: Array, low: Array, high: Array) -> float:
        """Each step's limits must lie within the last step's by as much as two plans can differ. The least to spare."""
        system, two_sided = self._system, np.isfinite(self._system.low)
        needed = np.diff(deviation.tightening(error, self._disturbance), axis=0, prepend=0)
        below = np.diff(np.vstack([system.low, low[:-1]])[:, two_sided], axis=0) - needed[:, two_sided]
        above = -np.diff(np.vstack([system.high, high[:-1]]), axis=0) - needed
        return float(min((below / self._room[two_sided]).min(), (above / self._room).min()))

    def _limits(self, deviation: Deviation, error: Array) -> tuple[Array, Array, float]:
        """The limits at each step, and the largest share of any room that they give up."""
        system, tightening = self._system, deviation.tightening(error, self._disturbance)
        low, high = system.low, system.high
        if self._given.limits is not None:  # those of moves and constraints are still ours to narrow
            low, high = (side[:-1] for side in self._given.limits)
            tightening[:, : system.nx + system.nu] = 0
        # The last state needs no tightening, because the terminal set lies within the limits of the step before.
        low, high = np.vstack([low + tightening, system.low]), np.vstack([high - tightening, system.high])
        left = np.minimum(self._rest - low.max(axis=0), high.min(axis=0) - self._rest).min(axis=0)
        return low, high, float(np.max(1 - left / self._room))

    def _attempt(self, deviation: Deviation, scale: float) -> RobustDesign | None:
        error, given = scale * self._direction, self._given
        low, high, share = self._limits(deviation, error)
        if share >= 1 or self._covered(deviation, error, low, high) < -ROUNDING:
            return None
        if given.inner or given.outer:
            push = deviation.last(error, self._disturbance, self._regulator.feedback.root)
            wide = given.outer or (given.inner or 0) + push
            inner = given.inner or wide - push
            valid = inner + push <= wide * (1 + ROUNDING) and self._regulator.admits(wide, low[-2], high[-2], inner)
            return RobustDesign(error, deviation, self._regulator, low, high, inner, wide, share) if valid else None
        candidates = [self._regulator]
        if (
            isinstance(deviation, DeviationTube)
            and self._tube is not None
            and given.matrix is None
            and given.gain is None
        ):
            candidates.append(self._tube[1])
        best, size = None, 0.0
        for local in candidates:
            push = deviation.last(error, self._disturbance, local.feedback.root)
            outer = local.largest_radius(low[-2], high[-2], push)
            # The regulator gives the truest terminal cost, so only a clearly larger set displaces it.
            if outer is not None and local.size(outer - push) > 1.25 * size:
                best = RobustDesign(error, deviation, local, low, high, outer - push, outer, share)
                size = local.size(outer - push)
        return best


def _largest(works: Callable[[float], bool], most: float, precision: float = 0.005) -> float | None:
    """The largest scale up to `most` that works, given that all smaller ones then work too."""
    if works(most):
        return most
    low, high = _SMALLEST, most
    if not works(low):
        return None
    while high > low * (1 + precision):
        middle = float(np.sqrt(low * high))
        low, high = (middle, high) if works(middle) else (low, middle)
    return low
