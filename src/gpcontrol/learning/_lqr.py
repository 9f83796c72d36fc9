"""Linear-quadratic controllers, fixed and learning.

Each is one expression from its memory and its argument to its input and its next memory. Python evaluates that
expression, and a forecast compiles it.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable
from dataclasses import replace

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.expr import evaluate
from gpcontrol.gp import Kernel
from gpcontrol.gp.kernels import Linear
from gpcontrol.learning._belief import Belief, belief_of, known_plant
from gpcontrol.learning._calls import Call, function
from gpcontrol.learning._regulator import ARGUMENT, Regulator, Target, arguments_of
from gpcontrol.loop import Feedback, recursive_feedback
from gpcontrol.model import UncertainPlant
from gpcontrol.plant import Plant, Signature

_REDUNDANT = 1e-6


class LQR:
    """The linear-quadratic regulator `u = u_rest - gain (x - x_rest)`, held within the limits and rate limits.

    Args:
        plant: A `Plant`, or an `UncertainPlant` whose known part is used. It is linearised at the target.
        Q: The weights on the states' distance from the target, in your units: a matrix, its diagonal, one number, or a
            dict by name.
        R: The same for the inputs.
        target: Where to hold the plant: a whole state, or a dict that maps some states and inputs each to a number or
            to the name of a parameter. By default it is the plant's equilibrium. When parameters move the target, the
            equilibrium follows and the gain stays.

    Attributes:
        gain: The feedback gain, `(n_inputs, n_states)`.
        signature: The layout of the argument: the states, then any parameters, then the previous inputs if their rates
            are limited.

    Examples:
        >>> lqr = gpc.LQR(plant, Q=1, R=1, target={"level": 1})
        >>> lqr([1.0]).round(3), lqr.gain.round(2)
        (array([0.5]), array([[0.69]]))
    """

    def __init__(self, plant: Plant | UncertainPlant, *, Q: ArrayLike, R: ArrayLike, target: Target = None) -> None:
        self.regulator = regulator = Regulator(known_plant(plant), Q, R, target)
        self.signature, self.gain = regulator.signature, regulator.gain
        argument, x, p, previous = arguments_of(self.signature)
        u = regulator.saturated(regulator.input_at(x, regulator.rest_at(p)), previous)
        self.recursion = function("recursion", [ca.SX(0, 1), argument], [u, ca.SX(0, 1)])
        self._feedback = recursive_feedback(self.signature, self.recursion, np.empty(0))

    def __call__(self, argument: ArrayLike) -> Array:
        """Compute the input.

        Args:
            argument: One argument `(n_args,)` or a batch `(n, n_args)`, in order or by name.

        Returns:
            The input `(n_inputs,)`, or `(n, n_inputs)` for a batch.
        """
        names = self.signature.arguments.names
        values = arrays.floats(ARGUMENT, arrays.by_name(ARGUMENT, argument, names))
        if values.ndim != 2:
            return self(arrays.vector(ARGUMENT, values, names)[None])[0]
        if values.shape[1] != len(names) or not np.isfinite(values).all():
            raise Error(f"Each row of the controller's argument needs one finite number for each of {list(names)}.")
        return evaluate(self.recursion, np.empty((len(values), 0)), values)[0]

    def feedback(self) -> Feedback:
        return self._feedback


class LearningLQR:
    """An LQR for the known plant plus what it has learnt of the unknown dynamics so far.

    It keeps a sparse Gaussian process for each state, on a few points around the target, and updates it at every step.
    Then it moves its equilibrium and its gain one step towards those of the learnt model.

    Args:
        model: The controller's own `UncertainPlant`, which need not be the one that it is forecast on.
        Q: As for `LQR`.
        R: As for `LQR`.
        target: As for `LQR`. When learning moves the equilibria, the signals of a dict are held without offset. For a
            whole state, the controller takes the equilibrium that costs least under `Q` and `R`.

    Attributes:
        signature: The layout of the argument, as for `LQR`.

    Examples:
        >>> leaky = gpc.UncertainPlant(plant, kernel=gpc.kernels.SquaredExponential(std=0.03), noise_std=0.002)
        >>> run, x = gpc.LearningLQR(leaky, Q=1, R=1, target={"level": 1}).start(), np.array([1.0])
        >>> for _ in range(50):
        ...     x = plant.step(x, run(x)) - 0.03  # The real tank leaks.
        >>> x.round(2)
        array([1.])
    """

    def __init__(self, model: UncertainPlant, *, Q: ArrayLike, R: ArrayLike, target: Target = None) -> None:
        belief = belief_of(model)
        self.regulator = Regulator(belief.plant, Q, R, target)
        self.signature, self._belief = self.regulator.signature, belief
        self.recursion, self.memory = _learning_recursion(self.regulator, belief, self.signature, hears=False)

    def start(self, rng: np.random.Generator | None = None) -> Callable[[ArrayLike], Array]:
        """Begin a run, which knows only what the model knew.

        Args:
            rng: The random generator that `forecast` passes to every controller. This one does not use it.

        Returns:
            A function from the argument `(n_args,)` to the input `(n_inputs,)`. Call it once at each step.
        """
        call, memory, names = Call(self.recursion), self.memory.copy(), self.signature.arguments.names

        def run(argument: ArrayLike) -> Array:
            u, memory[:] = call(memory, arrays.vector(ARGUMENT, argument, names))
            return u.copy()

        return run

    def feedback(self) -> Feedback:
        return recursive_feedback(self.signature, self.recursion, self.memory)

    def hearing_inputs(self) -> LearningLQR:
        """Adapt the controller to a plant that may get another input than it asks for, as behind a guard.

        Returns:
            A copy whose argument ends with the inputs that the plant really got last, and which learns from those.
        """
        hearing = copy.copy(self)
        hearing.signature = replace(self.signature, previous=True)
        hearing.recursion, hearing.memory = _learning_recursion(
            self.regulator, self._belief, hearing.signature, hears=True
        )
        hearing.memory[0] = self.memory[0]
        return hearing

    def without_learning(self) -> LearningLQR:
        """Switch learning off, for a comparison.

        Returns:
            A copy that never adds to its model.
        """
        frozen = copy.copy(self)
        frozen.memory = np.append(0.0, self.memory[1:])
        return frozen


class _Residual:
    """One state's residual, as a weighted sum of whitened kernel functions plus a remainder that counts as noise."""

    def __init__(self, kernel: Kernel, candidates: Array) -> None:
        self._kernel, self._points = kernel, candidates[:0]
        self._whiten = np.empty((0, 0))
        for point in candidates[:, None]:
            features, remainder = self._features(point)
            if remainder[0] > _REDUNDANT * kernel.diagonal(point)[0]:
                row = np.append(-features[0] @ self._whiten, 1) / np.sqrt(remainder[0])
                self._whiten = np.vstack([np.pad(self._whiten, ((0, 0), (0, 1))), row])
                self._points = np.vstack([self._points, point])
        size = len(self._points)
        self.weights, self.doubt = ca.SX.sym("weights", size), ca.SX.sym("doubt", ca.Sparsity.lower(size))

    def initial(self, points: Array, values: Array, variances: Array) -> list[Array]:
        """The mean of the weights and the lower triangle of their covariance, after these observations."""
        features, remainder = self._features(points)
        weighted = features.T / (variances + remainder)
        doubt = linalg.inv(np.eye(len(weighted)) + weighted @ features)
        return [doubt @ weighted @ values, doubt[np.triu_indices(len(doubt))]]

    def updated(self, z: ca.SX, value: ca.SX, noise: float, trust: ca.SX) -> list[ca.SX]:
        """The same after one more observation, if `trust` is 1: a step of a Kalman filter."""
        features = ca.sparsify(ca.DM(self._whiten)) @ self._covariances(z)
        remainder = ca.fmax(self._kernel.expression(z, z) - ca.sumsqr(features), 0)
        direction = ca.tril2symm(self.doubt) @ features
        gain = direction * (trust / (ca.dot(features, direction) + remainder + noise))
        doubt = self.doubt - ca.tril(gain @ direction.T)
        return [self.weights + gain * (value - ca.dot(features, self.weights)), doubt.nz[:]]

    def mean(self, z: ca.SX, weights: ca.SX) -> ca.SX:
        return ca.dot(ca.sparsify(ca.DM(self._whiten)).T @ weights, self._covariances(z))

    def _covariances(self, z: ca.SX) -> ca.SX:
        return ca.vertcat(*(self._kernel.expression(z, point) for point in self._points))

    def _features(self, points: Array) -> tuple[Array, Array]:
        features = self._kernel(points, self._points) @ self._whiten.T
        return features, np.maximum(self._kernel.diagonal(points) - np.sum(features**2, axis=1), 0)


def _candidates(regulator: Regulator, kernel: Kernel) -> Array:
    """The target, a step to each side of it along each axis, and some of the places to which parameters move it."""
    box, parameters = regulator.box, regulator.parameters
    steps = box.radius / 4
    for k in itertools.chain(*kernel.terms):
        for axis, length in () if isinstance(k, Linear) else k.columns(len(box)):
            steps[axis] = min(steps[axis], length / 2)
    settings = parameters.centre + np.outer([-1, 1, -0.5, 0.5] if len(parameters) else [], parameters.radius)
    around = regulator.rest + np.vstack([np.zeros(len(box)), np.diag(steps), -np.diag(steps)])
    return np.vstack([around, regulator.rests(settings)])


def _learning_recursion(
    regulator: Regulator, belief: Belief, signature: Signature, *, hears: bool
) -> tuple[ca.Function, Array]:
    """The function `(memory, argument) -> (input, next memory)`, and the first memory, which begins with "learn?".

    One that `hears` keeps the last parameters in place of the state that it expects, which depends on the input heard.
    """
    n, size = len(belief.noise), len(regulator.box)
    argument, x, p, previous = arguments_of(signature)
    learns, started = ca.SX.sym("learns"), ca.SX.sym("started")
    last, kept, rest = ca.SX.sym("last", size), ca.SX.sym("kept", p.numel() if hears else n), ca.SX.sym("rest", size)
    visited = ca.vertcat(last[:n], previous) if hears else last
    expected = regulator.known(visited, kept) if hears else kept
    cost = ca.SX.sym("cost", n, n)
    residuals = {state: _Residual(kernel, _candidates(regulator, kernel)) for state, kernel in belief.kernels.items()}
    learnt = {
        state: residual.updated(visited, x[state] - expected[state], belief.noise[state], learns * started)
        for state, residual in residuals.items()
    }

    def step(z: ca.SX) -> ca.SX:
        means = (residuals[state].mean(z, learnt[state][0]) if state in learnt else 0 for state in range(n))
        return regulator.known(z, p) + ca.vertcat(*means)

    value, a, b = regulator.linearised(step, rest)
    gain = ca.solve(regulator.R + b.T @ cost @ b, b.T @ cost @ a)
    loop = a - b @ gain
    next_cost = ca.tril2symm(ca.tril(regulator.Q + gain.T @ regulator.R @ gain + loop.T @ cost @ loop))
    next_rest = regulator.towards_target(rest, p, gain, (value, a, b))
    # If the learnt model makes no sense, as in a run that is diverging, the known one takes over.
    sane = ca.sumsqr(ca.vertcat(ca.vec(next_cost), ca.vec(gain), ca.vec(a), value)) < 1e300
    next_cost, gain = ca.if_else(sane, next_cost, regulator.P), ca.if_else(sane, gain, regulator.gain)
    next_rest = ca.if_else(sane, next_rest, regulator.rest)
    u = regulator.saturated(regulator.input_at(x, next_rest, gain), previous)
    z = ca.vertcat(x, u)

    memory = [learns, started, last, kept, rest, ca.vec(cost)]
    following = [learns, 1, z, p if hears else regulator.known(z, p), next_rest, ca.vec(next_cost)]
    first = [
        np.array([1.0, 0.0]),
        regulator.rest,
        regulator.parameters.centre if hears else np.zeros(n),
        regulator.rest,
        regulator.P.ravel(),
    ]
    for state, residual in residuals.items():
        memory += [residual.weights, residual.doubt.nz[:]]
        following += learnt[state]
        first += residual.initial(belief.points, belief.values[:, state], belief.variances[:, state])
    arguments = [ca.vertcat(*memory), argument]
    return function("recursion", arguments, [u, ca.vertcat(*following)]), np.concatenate(first)
