"""Finding out why a controller is not certified, by asking the teacher. What is found is advice, and never a claim.

Each enquiry keeps within the solves that are left, and says nothing if they are too few.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from gpcontrol.arrays import Array
from gpcontrol.teachers import Outcome
from gpcontrol.trials import Labeller, LabelPool, rehearse

# More places make a finding surer, and each costs a solve for every step or halving.
_PLACES = 4
# A change that survives this many halvings is too sharp for float32 to tell from a jump.
_HALVINGS = 24
_NEIGHBOURS = 12


class OwnRuns(NamedTuple):
    """The `share` of its runs on which the teacher itself fails, and the `words` that say how and what to do."""

    share: float
    words: str


def own_runs(labeller: Labeller, starts: Array, steps: int, solves: int) -> OwnRuns | None:
    """Run the teacher's own loop from a few of the `starts` (n, n_args) of failed runs, in at most `solves` solves."""
    teacher = labeller.teacher
    starts = starts[: min(_PLACES, solves // (steps + 2))]
    if not len(starts):
        return None
    labeller.progress.stage("Following the teacher's own runs", steps * len(starts))
    runs = rehearse(teacher, lambda arguments: labeller(arguments).inputs, starts, steps, seed=0)
    if not runs.failed.any():
        return OwnRuns(
            0.0, f"The teacher's own loop succeeds from the {len(starts)} such starts tried, on its own exact model."
        )
    first = np.flatnonzero(runs.failed)[0]
    end = runs.arguments[-1, first]
    place, labels = teacher.start.describe(end), labeller(end[None])
    if not runs.broken[first]:
        fault = (
            f"does not end {teacher.goal}: after {steps:,} steps it is at {place}. Allow more steps if it is only slow, "
            "or else change the teacher or its goal"
        )
    elif labels.outcomes[0] == Outcome.SOLVED or not teacher.plant.states.contains(teacher.signature.split(end)[0]):
        fault = f"breaks a limit or constraint at {place}. Make the teacher keep a margin from it, or narrow start="
    elif labels.outcomes[0] == Outcome.INFEASIBLE:
        fault = f"reaches {place}, where it is infeasible. Make it look further ahead, or narrow start="
    else:
        fault = f"reaches {place}, where its solve fails ({labels.reason}). Mend it there"
    return OwnRuns(
        float(runs.failed.mean()),
        f"The teacher's own loop fails from {runs.failed.sum()} of the {len(starts)} such starts tried, so copying it "
        f"better will not help. From {teacher.start.describe(starts[first])} it {fault}.",
    )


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
    near = KDTree(pool.arguments / radius).query(misses / radius, k=min(_NEIGHBOURS, len(pool.arguments)))[1]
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
