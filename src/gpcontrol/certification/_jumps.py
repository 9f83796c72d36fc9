"""Finding a jump in a teacher's law, which no continuous controller can follow. This is advice, and never a claim."""

import numpy as np
import scipy

from gpcontrol.arrays import Array
from gpcontrol.trials import Labeller, LabelPool

# More places make a finding surer, and each costs a solve for every halving.
_PLACES = 4
# A change that survives this many halvings is too sharp for float32 to tell from a jump.
_HALVINGS = 24
_NEIGHBOURS = 12


def jump(labeller: Labeller, pool: LabelPool, misses: Array, tolerance: Array) -> Array | None:
    """An argument (n_args,) near `misses` (n, n_args) at which the law jumps by more than `tolerance`, if one is found.

    Of the misses whose neighbours differ most, the way to the most unlike one is halved again and again, keeping the
    half that changes more.
    """
    rows = np.arange(min(_PLACES, labeller.spare // _HALVINGS, len(misses)))
    if not len(rows):
        return None

    def change(a: Array, b: Array) -> Array:
        return np.max(np.abs(a - b) / tolerance, axis=-1)

    radius = labeller.teacher.start.radius
    solved = scipy.spatial.KDTree(pool.arguments / radius)
    near = solved.query(misses / radius, k=min(_NEIGHBOURS, len(pool.arguments)))[1]
    changes = change(pool.inputs[near], pool.inputs[near[:, :1]])
    steepest = np.argsort(-changes.max(axis=1))[rows]
    pairs = np.array([near[steepest, 0], near[steepest, changes[steepest].argmax(axis=1)]])
    ends, inputs = pool.arguments[pairs], pool.inputs[pairs]
    for _ in range(_HALVINGS):
        middle = ends.mean(axis=0)
        answers = labeller(middle).inputs
        calmer = change(inputs, answers).argmin(axis=0)
        ends[calmer, rows], inputs[calmer, rows] = middle, answers
    # Where an end has no answer the change is NaN, which is no jump.
    return next(iter(ends[0, change(*inputs) > 1]), None)
