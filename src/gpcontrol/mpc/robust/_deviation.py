"""How far one step's input error and disturbance can push a later plan from the one before it.

Everything is scaled. `error` (nu,) bounds the input error and `disturbance` (nz,) what is added to the state.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import casadi as ca
import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.expr import evaluate
from gpcontrol.mpc._cost import weakest_mode
from gpcontrol.mpc._system import System
from gpcontrol.mpc.robust._bounding import Bounder, Largest, Score
from gpcontrol.mpc.robust._condition import ROUNDING, Condition
from gpcontrol.mpc.robust._contraction import MAX_TUBE_STATES, TubeFeedback, box_norm, contracting_feedback
from gpcontrol.mpc.robust._jumps import find_jump, switches
from gpcontrol.mpc.robust._search import maximise
from gpcontrol.teachers import SAMPLES

# Keeps a bound that has exploded finite.
_VAST = 1e50
# Control counts as lost where the inputs have lost this share of their effect at the equilibrium.
_LOST = 0.97
_EXACT = "exactly, as the model is linear"
_PROVED = "by interval arithmetic over the whole box, so it is proved"
_SAMPLED = f"from Jacobians at {SAMPLES:,} sampled points of the box and a local search, which is not a proof"


class Slopes:
    """The Jacobians in `(z, u)` of the step and of the limited quantities, over the whole box.

    Attributes:
        step, limited: The largest size of each entry, (nz, nz + nu) and (n_limited, nz + nu).
        points: Samples of the box, with the places of those largest sizes among them.
        method: How those sizes were found, in words.
    """

    def __init__(self, system: System, anchors: Sequence[Array]) -> None:
        self.system = system
        z, u, p = system.symbols()
        both = ca.vertcat(z, u)
        model = ca.vertcat(system.step(z, u, p), system.limited(z, u, p))
        jacobian = ca.jacobian(model, both)
        self._function = system.function("slopes", jacobian.T)
        self.points = np.vstack([np.hstack(anchors), system.samples()])
        largest, where = maximise(lambda at: np.abs(evaluate(self._function, *system.split(at))[0]), self.points)
        if not np.isfinite(largest).all():
            raise Error(
                f"The model has no finite slope at {system.describe(where[largest.argmax()])}, so no bound on the "
                "effect of an input error exists. Narrow the limits, or smooth the model there."
            )
        if (point := find_jump(system, model)) is not None:
            defined = np.isfinite(system.function("model", model)(*system.split(point[None])).full()).all()
            place = system.describe(point)
            fault = f"jumps near {place}, or is infinitely steep" if defined else f"is undefined near {place}"
            raise Error(
                f"The model {fault}, so no bound on the effect of an input error exists. Smooth it there (np.tanh for "
                "np.sign), narrow the limits, or use MPC."
            )
        # Slopes bound nothing across a jump, and the search above can miss a tiny one. So a switch bars a proof.
        self._switched = bool(switches(system, model).numel())
        self._bounder, self._shape = None, jacobian.shape
        if not jacobian.is_constant():
            self._bounder = Bounder(system.function("bounded", jacobian.T, model), jacobian.shape)
        self._linear = self._bounder is None and not self._switched
        found = self._refined(lambda middle, radius: (np.abs(middle) + radius).reshape(len(middle), -1), largest, where)
        sizes, self.method = self.chosen(found)
        self.points = np.vstack([self.points, np.unique(found.where, axis=0)])
        self.step, self.limited = np.split(sizes.reshape(self._shape), [system.nz])
        if found.bound is None:  # Other scores would be no easier, and the peaks that it found are among the points.
            self._bounder = None

    def largest(self, score: Score) -> Largest:
        """The largest of each score of the two Jacobians, stacked, over the box."""

        def sampled(points: Array) -> Array:
            jacobians = np.concatenate(self.at(points), axis=1)
            return score(jacobians, np.zeros((1, *self._shape)))

        return self._refined(score, *maximise(sampled, self.points))

    def chosen(self, found: Largest) -> tuple[Array, str]:
        """The sizes to design with, and how they were checked."""
        if found.bound is None:
            return found.seen, _EXACT if self._linear else _SAMPLED
        return found.bound, _PROVED

    def _refined(self, score: Score, seen: Array, where: Array) -> Largest:
        found = Largest(seen, where, None) if self._bounder is None else self._bounder.largest(score, seen, where)
        return found._replace(bound=None) if self._switched else found

    def why_no_tube(self) -> str:
        """Where in the box a single feedback fails, and what to try."""
        if self.system.nz > MAX_TUBE_STATES:
            return (
                f"A tube is sought for at most {MAX_TUBE_STATES} states, counting previous inputs, and there are "
                f"{self.system.nz}. Shorten the horizon, reduce the model, or use MPC."
            )
        at_rest = self.at(self.points[:1])[0]
        grip = min(weakest_mode(at_rest)[0][0], 1)
        loss, place = self._worst(lambda step: 1 - np.minimum(weakest_mode(step)[0] / grip, 1))
        if loss > _LOST:
            return (
                f"Control is lost near {place}: there the inputs hardly reach a mode that does not decay by itself. "
                "Narrow the limits to keep clear of that, or use MPC."
            )
        place = self._worst(lambda step: np.linalg.norm(step - at_rest, axis=(1, 2)))[1]
        return (
            "No single feedback was found that makes them shrink everywhere within the limits. The slopes differ most "
            f"from those at the equilibrium at {place}. Narrow the limits there, shorten the horizon, or use MPC."
        )

    def _worst(self, score: Callable[[Array], Array]) -> tuple[float, str]:
        """The largest score of the step's Jacobians, and the signals that must leave the equilibrium to reach it."""
        (worst,), (point,) = maximise(lambda at: score(self.at(at)[0])[:, None], self.points)
        rest = self.points[0]
        for i in range(len(point)):
            trial = np.where(np.arange(len(point)) == i, rest, point)
            if score(self.at(trial[None])[0])[0] >= _LOST * worst:
                point = trial
        return worst, self.system.describe(point, apart_from=rest)

    def at(self, points: Array) -> list[Array]:
        """Both Jacobians at points (n, nz + nu + np): (n, nz, nz + nu) and (n, n_limited, nz + nu)."""
        (values,) = evaluate(self._function, *self.system.split(points))
        values = np.nan_to_num(values, nan=_VAST, posinf=_VAST, neginf=-_VAST)
        return np.split(values.reshape(len(points), *self._shape), [self.system.nz], axis=1)


class Deviation(ABC):
    """A bound on the difference between two plans, k steps after one was pushed."""

    name: str

    def __init__(self, slopes: Slopes, horizon: int) -> None:
        self._slopes, self._horizon, self._n = slopes, horizon, slopes.system.nz
        self._methods = {slopes.method}

    @property
    def method(self) -> str:
        """How the weakest of the sizes behind this bound was checked."""
        return _SAMPLED if _SAMPLED in self._methods else self._slopes.method

    def _sizes(self, score: Score) -> Array:
        sizes, method = self._slopes.chosen(self._slopes.largest(score))
        self._methods.add(method)
        return sizes

    def tightening(self, error: Array, disturbance: Array) -> Array:
        """By how much to narrow each limit at steps 0 to horizon - 1. Shape (horizon, n_limited)."""
        direct = self._slopes.limited[:, self._n :] @ error
        return np.cumsum(np.vstack([direct, self._spread(error, disturbance)[:-1]]), axis=0)

    @abstractmethod
    def _spread(self, error: Array, disturbance: Array) -> Array:
        """The difference in each limited quantity, 0 to horizon - 1 steps after the pushed state."""

    @abstractmethod
    def last(self, error: Array, disturbance: Array, root: Array) -> float:
        """The difference in the state at the end of the earlier plan, in the norm |root δz|."""

    def conditions(self) -> list[Condition]:
        """What this bound rests on."""
        return []


class Componentwise(Deviation):
    """The same inputs are applied to both plans, and d⁺ = |A| d bounds each state's difference."""

    name = "lipschitz"

    def _states(self, error: Array, disturbance: Array) -> Array:
        a, b = np.hsplit(self._slopes.step, [self._n])
        bounds = [b @ error + disturbance]
        for _ in range(self._horizon - 1):
            bounds.append(np.minimum(a @ bounds[-1], _VAST))
        return np.array(bounds)

    def _spread(self, error: Array, disturbance: Array) -> Array:
        return self._states(error, disturbance) @ self._slopes.limited[:, : self._n].T

    def last(self, error: Array, disturbance: Array, root: Array) -> float:
        return float(box_norm(root * self._states(error, disturbance)[-1]))


class NormBalls(Componentwise):
    """The bound of Rose et al., from the user's Lipschitz constants in the maximum norm and in the user's units."""

    def __init__(self, slopes: Slopes, horizon: int, constants: Array) -> None:
        super().__init__(slopes, horizon)
        self._constants = constants

    def _states(self, error: Array, disturbance: Array) -> Array:
        system, (growth, effect) = self._slopes.system, self._constants
        first = effect * np.max(error * system.plant.inputs.radius) + np.max(disturbance * system.box.radius)
        with np.errstate(over="ignore"):
            bounds = first * np.minimum(growth ** np.arange(self._horizon), _VAST)[:, None] / system.box.radius
        if system.signature.previous:
            bounds[:, system.nx :] = 0
            bounds[0, system.nx :] = error
        return bounds

    def last(self, error: Array, disturbance: Array, root: Array) -> float:
        radius = self._slopes.system.box.radius
        lipschitz = np.sqrt(self._n) * np.linalg.norm(root / radius, 2)
        return float(lipschitz * np.max(self._states(error, disturbance)[-1] * radius))

    @functools.cached_property
    def _checked(self) -> tuple[Array, str]:
        """The largest slopes in the norm of the constants, and how they were checked."""
        system = self._slopes.system
        states, inputs = system.plant.states.radius, system.plant.inputs.radius

        def norms(middle: Array, radius: Array) -> Array:
            sizes = (np.abs(middle) + radius)[:, : system.nx] * states[:, None]
            blocks = sizes[:, :, : system.nx] / states, sizes[:, :, system.nz :] / inputs
            return np.column_stack([block.sum(axis=2).max(axis=1) for block in blocks])

        found, allowed = self._slopes.largest(norms), self._constants * (1 + ROUNDING)
        # A constant between what was seen and what was proved is neither refuted nor proved.
        if found.bound is not None and np.any((found.seen <= allowed) & (allowed < found.bound)):
            found = found._replace(bound=None)
        return self._slopes.chosen(found)

    @property
    def method(self) -> str:
        return self._checked[1]

    def conditions(self) -> list[Condition]:
        rows = zip(("L_f", "L_u"), ("state", "input"), self._constants, self._checked[0], strict=True)
        return [
            Condition(f"{name} = {given:g} bounds the slope in the {kind}", 1 - size / given, self.method)
            for name, kind, given, size in rows
        ]


class DeviationTube(Deviation):
    """The later plan steers back to the earlier one, so their difference shrinks by `rate` a step in one norm."""

    name = "tube"

    def __init__(self, slopes: Slopes, horizon: int, feedback: TubeFeedback) -> None:
        super().__init__(slopes, horizon)
        self.feedback = feedback
        self._first: dict[tuple[float, ...], float] = {}

        def sizes(middle: Array, radius: Array) -> Array:
            n, lift = self._n, feedback.lift
            spread = radius @ np.abs(lift)
            rates = feedback.rates(middle[:, :n]) + np.linalg.norm(np.abs(feedback.root) @ spread[:, :n], axis=(1, 2))
            return np.column_stack([rates, np.linalg.norm(np.abs(middle[:, n:] @ lift) + spread[:, n:], axis=2)])

        found = self._sizes(sizes)
        self.rate, self._widths = float(found[0]), found[1:]

    @classmethod
    def find(
        cls, slopes: Slopes, horizon: int, room: Array, error: Array, disturbance: Array
    ) -> "DeviationTube | None":
        """The tube that is narrowest beside `room` (n_limited,) for pushes of this kind, or None if there is none."""
        if slopes.system.nz > MAX_TUBE_STATES:
            return None
        step, limited = slopes.at(slopes.points)
        n, steepest = slopes.system.nz, np.linalg.norm(limited, axis=2).argmax(axis=0)
        rows = limited[steepest, np.arange(len(room))] / room[:, None]
        pushes = np.hstack([step[0, :, n:] * error, np.diag(disturbance)[:, disturbance > 0]])
        feedback = contracting_feedback(step, rows, pushes) if pushes.any() else None
        tube = None if feedback is None else cls(slopes, horizon, feedback)
        return tube if tube is not None and tube.rate < 1 else None

    def _radii(self, error: Array, disturbance: Array) -> Array:
        # The first radius is proportional to the pushes, so one search serves every size of one pattern.
        size = float(max(error.max(), disturbance.max())) or 1.0
        error, disturbance = error / size, disturbance / size

        def first(middle: Array, radius: Array) -> Array:
            n, root = self._n, self.feedback.root
            added = np.broadcast_to(np.diag(disturbance), (len(middle), n, n))
            pushes = np.concatenate([middle[:, :n, n:] * error, added], axis=2)
            return (box_norm(root @ pushes) + np.linalg.norm(np.abs(root) @ radius[:, :n, n:] @ error, axis=1))[:, None]

        if (key := tuple(np.append(error, disturbance).round(14))) not in self._first:
            self._first[key] = float(self._sizes(first)[0])
        return size * self._first[key] * self.rate ** np.arange(self._horizon)

    def _spread(self, error: Array, disturbance: Array) -> Array:
        return np.outer(self._radii(error, disturbance), self._widths)

    def last(self, error: Array, disturbance: Array, root: Array) -> float:
        return float(self._radii(error, disturbance)[-1] * np.linalg.norm(root @ np.linalg.inv(self.feedback.root), 2))

    def conditions(self) -> list[Condition]:
        name = f"Under the tube's feedback, differences shrink by {self.rate:.4f} a step"
        return [Condition(name, 1 - self.rate, self.method)]
