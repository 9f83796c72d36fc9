"""Any function as a law to distil."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from gpcontrol import arrays, storage
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.mpc._law import Labels, Law, Outcome
from gpcontrol.mpc._rest import Interpolant
from gpcontrol.mpc._solver import interruptible
from gpcontrol.mpc._system import physical, scaled
from gpcontrol.plant import Limits, Plant, Signals

_AT_REST = 1e-6
_SETTLING_STEPS = 1000
# Rests are interpolated if this many of them predict others within this share of `settle`. Otherwise each is found.
_MOST_RESTS, _ACCURACY = 400, 0.1
_REMEMBERED = 200_000


class Teacher(Law):
    """A control law given as a function from the argument (n_args,) to an input, or to None where it is infeasible.

    Raising, or returning something that is not a finite input within the limits, counts as a failed solve. The answer
    must depend on the argument alone.

    Args:
        tolerance: The input error to certify, a number or one per input. Without it the error is only measured.
        previous: Whether the argument ends with the previous inputs. It does if the plant has rate limits.
        equilibrium: The state at which the law holds the plant, or a function from the parameters to it. By default it
            is found from the law.
        settle: How near that state a run must end, for each state. By default 2.5% of the state's range.
        cost: A function of the state and the input, to compare closed loops by. By default the sum of their squared
            distances from the equilibrium, in half-ranges.
        disturbance: The bound on what is added to each state at each step.
        start: Narrower limits for the arguments from which runs start, as `{name: (low, high)}`.
        cache_key: Your word that the law is the one that last had this key, so that its stored answers may be reused.
            Change it whenever the function, or anything that it reads, changes. Without it, each call starts afresh.
    """

    def __init__(
        self,
        law: Callable[[Array], Any],
        plant: Plant,
        *,
        tolerance: Any = None,
        previous: bool = False,
        equilibrium: Any = None,
        settle: Any = None,
        cost: Callable[[Array, Array], float] | None = None,
        disturbance: Any = None,
        start: Limits | None = None,
        cache_key: str | None = None,
    ) -> None:
        super().__init__(plant, previous=previous, tolerance=tolerance, disturbance=disturbance, start=start)
        if not callable(law):
            raise Error(f"law must be a function from the argument to an input, not {law!r}.")
        if cache_key is not None and not (isinstance(cache_key, str) and cache_key):
            raise Error(f'cache_key must be text that names this version of the law, such as "v3", not {cache_key!r}.')
        self.law, self.cache_key = law, cache_key
        self._equilibrium, self._cost = equilibrium, cost
        self._found: dict[bytes, Array] = {}
        self._settle = 0.05 * plant.states.radius
        if settle is not None:
            given = arrays.magnitudes("settle", settle, plant.states.names)
            self._settle = np.where(given > 0, given, self._settle)

    def label(self, arguments: Array) -> Labels:
        limits = self.plant.inputs
        outcomes, inputs = (
            np.full(len(arguments), Outcome.SOLVED, np.int8),
            np.full((len(arguments), len(limits)), np.nan),
        )
        slack = 1e-4 * limits.radius  # Solvers overstep a bound a little.
        low, high, reason = limits.low - slack, limits.high + slack, ""
        for row, argument in enumerate(arguments):
            try:
                with interruptible():
                    answer = self.law(argument.copy())
                if answer is None:
                    outcomes[row] = Outcome.INFEASIBLE
                    continue
                u = np.asarray(arrays.by_name("Its answer", answer, limits.names), dtype=float).reshape(-1)
                if u.shape == low.shape and ((u >= low) & (u <= high)).all():
                    inputs[row] = u
                    continue
                fault = f"it returned {answer!r}, which is not an input within {limits.limits}"
            except Exception as error:
                fault = f"it raised {type(error).__name__}: {error}"
            outcomes[row], reason = Outcome.FAILED, reason or fault
        return Labels(outcomes, np.clip(inputs, limits.low, limits.high), reason)

    def steady_state(self, parameters: Array) -> tuple[Array, Array]:
        n, parameters = len(self.plant.states), arrays.floats("parameters", parameters)
        rest = self._rests(at := scaled(self._parameters, parameters))
        if len(self._found) > _REMEMBERED:
            self._found = {}
        for row in np.flatnonzero((np.abs(at) > 1 + 1e-9).any(axis=1) | (not self._rests.accurate)):
            if (key := parameters[row].tobytes()) not in self._found:
                self._found[key] = self._find_rest(parameters[row], rest[row])
            rest[row] = self._found[key]
        x = np.array([self._given(p) for p in parameters]) if callable(self._equilibrium) else rest[:, :n]
        return x.reshape(len(parameters), n), np.clip(rest[:, n:], self.plant.inputs.low, self.plant.inputs.high)

    def settled(self, arguments: Array) -> NDArray[np.bool_]:
        x, p, _ = self.signature.split(arguments)
        return np.asarray(np.all(np.abs(x - self.steady_state(p)[0]) <= self._settle, axis=1))

    @property
    def goal(self) -> str:
        return self._goal_near_rest(dict(zip(self.plant.states.names, self._settle, strict=True)))

    def stage_cost(self, arguments: Array, inputs: Array) -> Array:
        x, p, _ = self.signature.split(arguments)
        if self._cost is not None:
            return np.array([float(self._cost(*pair)) for pair in zip(x, inputs, strict=True)])
        offsets = np.hstack([x, inputs]) - np.hstack(self.steady_state(p))
        return np.sum((offsets / (self.plant.states + self.plant.inputs).radius) ** 2, axis=1)

    @property
    def fingerprint(self) -> str | None:
        return None if self.cache_key is None else storage.digest("Teacher", dict(self.statement), self.cache_key)

    def _given(self, p: Array) -> Array:
        point = self._equilibrium(p) if callable(self._equilibrium) else self._equilibrium
        return arrays.vector("equilibrium", point, self.plant.states.names)

    @functools.cached_property
    def _parameters(self) -> Signals:
        """The parameters with which runs start."""
        _, (low, high), _ = self.signature.split(np.array([self.start.low, self.start.high]))
        return Signals(self.plant.parameters.names, low, high)

    @functools.cached_property
    def _rests(self) -> Interpolant:
        """The steady state and input over those parameters, since finding one costs many calls of the law."""
        box = self._parameters
        middle = self._find_rest(box.centre, None)

        def find(points: Array) -> Array:
            return np.array([self._find_rest(p, middle) for p in physical(box, points)])

        accuracy = np.full(len(middle), np.inf)
        if self._equilibrium is None:
            accuracy[: len(self._settle)] = _ACCURACY * self._settle
        return Interpolant(find, len(box), accuracy, _MOST_RESTS)

    def _find_rest(self, p: Array, guess: Array | None) -> Array:
        """A state and input, as one vector, that the closed loop maps to themselves."""
        plant, n = self.plant, len(self.plant.states)
        box = plant.states + plant.inputs
        reasons: list[str] = []

        def following(w: Array) -> Array:
            labels = self.label(self.signature.join(w[:n], p, w[n:])[None])
            if labels.outcomes[0] != Outcome.SOLVED:
                reasons.append(f"At {plant.states.describe(w[:n])}, {labels.reason or 'it returned None'}")
            return np.append(plant.step(w[:n], labels.inputs[0], p), labels.inputs[0])

        def drift(point: Array) -> Array:
            w = box.centre + box.radius * np.clip(point, -1, 1)
            return np.nan_to_num((following(w) - box.centre) / box.radius - point, nan=10.0)

        pinned = {} if self._equilibrium is None else dict(zip(plant.states.names, self._given(p), strict=True))
        try:
            w = np.concatenate(plant.equilibrium(pinned, parameters=p)) if pinned or guess is None else guess
        except Error:
            if not pinned:
                raise
            w = np.append(self._given(p), plant.inputs.centre)  # A rounded set-point.
            return np.append(w[:n], np.nan_to_num(following(w)[n:]))
        if pinned:
            return w
        for start in (w, *box.sample(np.random.default_rng(0), 3)):
            for step in range(_SETTLING_STEPS):
                point = (start - box.centre) / box.radius
                if step % 200 == 0:
                    if np.abs(drift(point)).max() <= _AT_REST * 1e-3:
                        return start
                    root = optimize.least_squares(drift, point, max_nfev=20, xtol=1e-12, gtol=1e-12)
                    if np.abs(root.fun).max() <= _AT_REST and np.abs(root.x).max() <= 1 + _AT_REST:
                        return box.centre + box.radius * np.clip(root.x, -1, 1)
                if not box.contains(start := following(start)):
                    break
        at = f" at {plant.parameters.describe(p)}" if len(p) else ""
        fault = f" The law gave no input on the way. {reasons[0]}." if reasons else ""
        raise Error(
            f"Found no equilibrium at which the teacher holds the plant{at}.{fault} Give one with equilibrium=."
        )
