"""Tools for finding where a teacher's closed loop comes to rest."""

from collections.abc import Callable

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.teachers._protocol import AbstractTeacher, Labels
from gpcontrol.teachers._samples import box_samples


class Interpolant:
    """A costly function `find`, from scaled parameters (n, dimension) to (n, m), known from its values at some points.

    The middle is one of them. They are doubled until the new ones were all predicted within `accuracy` (m,), which
    makes it `accurate`, or until `most` have been drawn.
    """

    def __init__(self, find: Callable[[Array], Array], dimension: int, accuracy: Array, most: int) -> None:
        self._points = np.zeros((1, dimension))
        self._values, self.accurate = find(self._points), not dimension
        count = 12 + 4 * dimension
        while not self.accurate and (len(self._points) == 1 or count <= most):
            # The samples only grow, and those on the corners repeat.
            drawn = box_samples(dimension, count)
            new = drawn[np.sort(np.unique(drawn, axis=0, return_index=True)[1])][len(self._points) - 1 :]
            found = find(new)
            self.accurate = len(self._points) > 1 and bool(np.all(np.abs(self(new) - found) <= accuracy))
            self._points, self._values = np.vstack([self._points, new]), np.vstack([self._values, found])
            from scipy.interpolate import RBFInterpolator

            self._spline = RBFInterpolator(self._points, self._values, kernel="cubic")
            count *= 2

    def __call__(self, p: Array) -> Array:
        return np.asarray(self._spline(p)) if p.size else np.repeat(self._values[:1], len(p), axis=0)


def closed_step(law: AbstractTeacher, points: Array, parameters: Array) -> tuple[Array, Labels]:
    """The next points `(x, previous u)` of the undisturbed loop, even past a limit, and NaN where it has no input."""
    x, previous = np.hsplit(points, [len(law.plant.states)])
    labels = law.label(law.signature.join(x, parameters, previous))
    return np.hstack([law.plant.step(x, labels.inputs, parameters), labels.inputs]), labels
