"""The safe MPC's Gaussian processes: exact regression on a fixed number of remembered transitions."""

import casadi as ca
import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.learning._belief import Belief
from gpcontrol.learning._calls import Call, function


class SymbolicPosterior:
    """Mean and variance as functions `(z, knowledge)`, so that one solver serves whatever has been learnt.

    `knowledge` holds the points, and for each learnt state the weights and the inverse covariance of their values.
    """

    def __init__(self, belief: Belief, size: int) -> None:
        self.belief, self.size = belief, size
        n, width = len(belief.noise), belief.points.shape[1]
        z, points = ca.SX.sym("z", width), ca.SX.sym("points", width, size)
        weights, inverses = ca.SX.sym("weights", size, len(belief.kernels)), []
        mean, variance, rows = ca.SX(n, 1), ca.SX(n, 1), []
        for column, (state, kernel) in enumerate(belief.kernels.items()):
            k = ca.vertcat(*(kernel.expression(z, points[:, j]) for j in range(size)))
            inverse, prior = ca.SX.sym("inverse", size, size), kernel.expression(z, z)
            mean[state] = ca.dot(k, weights[:, column])
            explained = ca.dot(k, 2 * (ca.tril(inverse, False) @ k) + ca.diag(inverse) * k)
            variance[state] = ca.fmax(prior - explained, 0)
            inverses.append(ca.vec(inverse))
            rows.append(ca.vertcat(k, prior))
        knowledge = ca.vertcat(ca.vec(points), ca.vec(weights), *inverses)
        self.mean = function("mean", [z, knowledge], [mean])
        self.variance = function("variance", [z, knowledge], [variance])
        self.covariances = function("covariances", [z, ca.vec(points)], [ca.vertcat(*rows)])


class Transitions:
    """The transitions that one run remembers. When it is full, the one that the others predict best goes."""

    def __init__(self, posterior: SymbolicPosterior) -> None:
        self._covariances, self._states = Call(posterior.covariances), list(posterior.belief.kernels)
        self._size, self._count = posterior.size, 0
        learnt, slots = len(self._states), self._size + 1  # The last slot holds the newest point until one goes.
        self._points = np.zeros((slots, posterior.belief.points.shape[1]))
        self._values, self._noise = np.zeros((2, learnt, slots))
        self._gram = np.zeros((learnt, slots, slots))
        self.knowledge = np.zeros(posterior.mean.nnz_in(1))

    def add(self, point: Array, values: Array, variances: Array) -> None:
        """Learn the residuals `values` (n_states,), seen with `variances` (n_states,) at `point`."""
        size, slot, gram = self._size, self._count, self._gram
        row = self._covariances(point, self._points[:size].ravel())[0].reshape(-1, size + 1)
        self._points[slot], self._values[:, slot] = point, values[self._states]
        self._noise[:, slot] = variances[self._states]
        gram[:, slot, :slot] = gram[:, :slot, slot] = row[:, :slot]
        gram[:, slot, slot] = row[:, size] + self._noise[:, slot]
        if slot == size:
            # A diagonal entry of the inverse is one over the variance of that value given all the others.
            surprise = -np.log(np.diagonal(np.linalg.inv(gram), axis1=1, axis2=2) * self._noise).sum(axis=0)
            gone = int(surprise.argmin())
            self._points[gone] = self._points[size]
            for table in (self._values, self._noise, gram, gram.transpose(0, 2, 1)):
                table[:, gone] = table[:, size]
        self._count = count = min(slot + 1, size)
        inverse = np.zeros((len(gram), size, size))
        inverse[:, :count, :count] = np.linalg.inv(gram[:, :count, :count])
        weights = inverse @ self._values[:, :size, None]
        self.knowledge = np.concatenate([self._points[:size].ravel(), weights.ravel(), inverse.ravel()])
