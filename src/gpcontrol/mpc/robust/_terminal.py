"""What a local controller does on the ellipsoids around the steady state. Everything is scaled."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from gpcontrol.arrays import Array
from gpcontrol.expr import evaluate
from gpcontrol.mpc._cost import Cost, linearisation
from gpcontrol.mpc._system import System
from gpcontrol.mpc.robust._contraction import TubeFeedback
from gpcontrol.mpc.robust._search import maximise
from gpcontrol.teachers import SAMPLES

METHOD = f"at {SAMPLES:,} sampled points of the set and by a local search, which is not a proof"
# The radii tried, as shares of the largest that the linearised limits allow.
_LADDER = 0.995 * 0.96 ** np.arange(200)
# The share of one step's progress that a design of our own leaves unused, for what the samples missed.
_RESERVE = 0.03


class Survey(NamedTuple):
    """The extremes over one ellipsoid: the radius one step later, how much a step can stretch the radius of any
    point within it, and the range (n_limited,) of each limited quantity."""

    reach: float
    stretch: float
    low: Array
    high: Array


class LocalController:
    """The law u = steady u - gain (z - steady z), on the sets |root (z - steady z)| <= radius.

    A point of such a set is a vector in the unit ball, followed by a number in [-1, 1] that picks the parameters.
    """

    def __init__(self, system: System, anchors: Sequence[Array], room: Array, feedback: TubeFeedback) -> None:
        self._system, self._anchors, self.feedback = system, anchors, feedback
        self._lift = feedback.lift
        self._drift = evaluate(system.step, *anchors)[0] - anchors[0]
        self._step, limited = linearisation(system, anchors)
        self._rate = float(feedback.rates(self._step[None])[0])
        rows = limited @ self._lift
        sizes = np.linalg.norm(rows, axis=1)
        self._sizes, self._widest = sizes, 1 / np.max(sizes / room)
        self._surveys: dict[float, Survey] = {}

        # Random directions, and those that are worst for the linearised plant, under every value of the parameters.
        rng = np.random.default_rng(0)
        directions = rng.standard_normal((SAMPLES, system.nz))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        directions[::2] *= rng.uniform(0.02, 1, (SAMPLES // 2, 1))
        slowest = np.linalg.svd(feedback.root @ self._step @ self._lift)[2][:1]
        worst = np.vstack([rows[sizes > 0] / sizes[sizes > 0, None], slowest, 0.02 * slowest])
        picks = np.linspace(-1, 1, len(anchors[0]))
        every = [np.column_stack([np.vstack([worst, -worst]), np.full(2 * len(worst), pick)]) for pick in picks]
        self._points = np.vstack([np.column_stack([directions, rng.uniform(-1, 1, SAMPLES)]), *every])

    def size(self, radius: float) -> float:
        """The geometric mean of the ellipsoid's half-axes."""
        return float(radius / np.exp(np.linalg.slogdet(self.feedback.root)[1] / self._system.nz))

    def survey(self, radius: float) -> Survey:
        if radius not in self._surveys:
            root = self.feedback.root

            def extremes(points: Array) -> Array:
                arguments, before, after, drift = self._move(points, radius)
                (limited,) = evaluate(self._system.limited, *arguments[:3])
                start, end, reach = (np.linalg.norm(part @ root.T, axis=1) for part in (before, after, after + drift))
                return np.column_stack([reach, end / start, -limited, limited])

            found = maximise(extremes, self._points, _project)[0]
            low, high = np.split(found[2:], 2)
            self._surveys[radius] = Survey(found[0], found[1], -low, high)
        return self._surveys[radius]

    def largest_radius(self, low: Array, high: Array, push: float) -> float | None:
        """The largest set within the limits (n_limited,) that one step takes at least `push` further in, if any."""
        (rest,) = evaluate(self._system.limited, *self._anchors)
        room, radii = np.minimum(rest - low, high - rest).min(axis=0), self._widest * _LADDER
        for radius in map(float, radii[np.all(np.outer(radii, self._sizes) < room, axis=1)]):
            if radius * (1 - self._rate) < push:  # even the linearised plant makes too little progress
                break
            if self.admits(radius, low, high, radius - push / (1 - _RESERVE)):
                return radius
        return None

    def admits(self, radius: float, low: Array, high: Array, reach: float) -> bool:
        """Whether the set lies within the limits (n_limited,), and one step takes all of it within `reach`."""
        survey = self.survey(radius)
        inside = np.all(survey.low >= low) and np.all(survey.high <= high)
        return bool(inside and survey.stretch < 1 and survey.reach <= reach)

    def terminal_cost(self, radius: float, cost: Cost) -> Array:
        """A matrix (nz, nz), in the user's units of cost, whose form falls by at least the stage cost on the set.

        It is the linearised loop's cost to go, plus as much of the set's own form as the nonlinearity calls for.
        """
        shape = self.feedback.root.T @ self.feedback.root
        lifted = self._lift @ self.feedback.root
        to_go = cost.unit * linalg.solve_discrete_lyapunov((self._step @ lifted).T, lifted.T @ cost.hessian @ lifted)
        base = np.zeros_like(shape) if cost.root else (1 + 2 * _RESERVE) * (to_go + to_go.T) / 2

        def needed(points: Array) -> Array:
            stage, (fall, own_fall) = self._falls(points, radius, cost, base, shape)
            return (((1 + _RESERVE) * stage - fall) / own_fall)[:, None]

        extra = max(float(maximise(needed, self._points, _project)[0][0]), 0) * (1 + _RESERVE)
        floor = 1e-6 * np.trace(to_go) / np.trace(shape)  # for directions that the stage cost does not see
        return base + ((extra**2 if cost.root else extra) + floor) * shape

    def cost_margin(self, radius: float, cost: Cost, matrix: Array) -> float:
        """The least share of the terminal cost's fall that is left after paying the stage cost."""

        def shortfall(points: Array) -> Array:
            stage, (fall,) = self._falls(points, radius, cost, matrix)
            return ((stage - fall) / np.maximum(np.maximum(np.abs(stage), np.abs(fall)), 1e-300))[:, None]

        return -float(maximise(shortfall, self._points, _project)[0][0])

    def _falls(self, points: Array, radius: float, cost: Cost, *matrices: Array) -> tuple[Array, list[Array]]:
        """The stage cost above that at rest, and how much the terminal cost of each matrix falls in one step."""
        arguments, before, after, _ = self._move(points, radius)
        _, _, p, steady_z, steady_u = arguments
        falls = []
        for matrix in matrices:
            values = np.array([np.sum(part @ matrix * part, axis=1) for part in (before, after)])
            falls.append(np.subtract(*(np.sqrt(values) if cost.root else values)))
        return cost(*arguments) - cost(steady_z, steady_u, p, steady_z, steady_u), falls

    def _move(self, points: Array, radius: float) -> tuple[list[Array], Array, Array, Array]:
        """The cost's arguments, the distance from rest before and after a step, and the drift of a rounded rest."""
        picks = np.rint((points[:, -1] + 1) / 2 * (len(self._drift) - 1)).astype(int)
        steady_z, steady_u, p = (anchor[picks] for anchor in self._anchors)
        before, change = np.hsplit(radius * points[:, :-1] @ self._lift.T, [self._system.nz])
        arguments = [steady_z + before, steady_u + change, p, steady_z, steady_u]
        after = evaluate(self._system.step, *arguments[:3])[0] - steady_z - self._drift[picks]
        return arguments, before, after, self._drift[picks]


def _project(points: Array) -> Array:
    """Into the unit ball, but clear of its centre, where ratios are lost to rounding."""
    lengths = np.linalg.norm(points[:, :-1], axis=1, keepdims=True)
    return np.hstack([points[:, :-1] * np.clip(lengths, 0.02, 1) / lengths, np.clip(points[:, -1:], -1, 1)])
