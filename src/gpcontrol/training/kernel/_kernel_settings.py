"""Every number that decides how a kernel law is trained. None of them bears on what a certificate claims.

Errors are in units of the student's scale, which is the tolerance if there is one. Distances are in half-ranges of the
start box.
"""

from __future__ import annotations

from dataclasses import dataclass

from gpcontrol.teachers import AbstractTeacher
from gpcontrol.training.kernel._loss import Loss

MAX_ARGUMENTS = 26
"""The most that a fit takes with its own basis. With more, one point alone has over `most_unknowns` numbers."""

# With a tolerance, a jump in the law must not spoil the fit elsewhere. Without one, the largest error counts.
_FEWEST_MISSES, _SMALLEST_WORST = Loss(outlier=1.2, prior=0.02), Loss(outlier=20.0, prior=10.0)


@dataclass(frozen=True)
class KernelSettings:
    """The policy of training, in the order in which it comes into play. The defaults are for a stated tolerance."""

    # The first labels.
    survey_per_argument: int = 100  # Uniform ones.
    rests_per_parameter: int = 100  # Steady states, drawn from a box that is ...
    rest_stretch: float = 1.2  # ... this much too wide, so that some lie on the limits, which users will ask for too.
    rest_emphasis: float = 50.0  # Errors count so many times there. More leaves less offset, and takes points.
    around_rest_per_argument: int = 25
    around_rest_decades: tuple[float, float] = (-2.7, -0.5)  # Their distances from a rest, as powers of ten.

    # Symmetry. A law is taken as odd if the mirror images of some labels agree with it.
    mirrored: tuple[int, int] = (4, 100)  # A few are tried first, so that an ordinary law costs next to nothing.
    symmetric: float = 0.02
    suspects: int = 8  # In each round so many of the worst labels are mirrored too, and the law is unfolded ...
    lopsided: float = 0.5  # ... if one is this far off.

    # Saturation.
    saturated: float = 0.05  # A label this near a limit means "at least". A miss at rest below this is shifted away.
    alike: float = 0.01  # Extreme labels this alike reveal a limit of the teacher's own ...
    witnesses: int = 5  # ... if there are so many, and one in so many of all. Else a smooth extreme would pass for one.
    labels_per_witness: int = 500

    # What a fit aims at.
    loss: Loss = _FEWEST_MISSES
    target: float = 0.65  # This error leaves a margin for states that the fit has not seen.
    aim_quantile: float = 0.995  # Without a tolerance, the scale is this quantile of the fit's own errors ...
    finest_aim: float = 4e-4  # ... within these shares of each input's half-range.
    coarsest_aim: float = 0.03

    # How many points a round may add. More would save rounds, but spend points on errors that no new label confirms.
    new_points: int = 12
    new_share: float = 0.25  # Of the points that there are, on top of those.
    fewest_new: int = 2  # These are allowed however few the labels.
    labels_per_unknown: int = 2
    points_per_extra_label: int = 30  # A large fit is chasing fine detail, and needs more labels for each unknown.
    points_per_new: int = 6  # Between two sweeps, one is added for so many. Faster growth ends with more points.
    fewest_to_recycle: int = 10  # A point placed among few labels is often of no use later. So from this size on ...
    recycled: float = 0.2  # ... this share is placed anew in each round.

    # Placing a new point.
    neighbours: int = 3000  # It is judged on so many labels. More judge wide shapes better, and take longer.
    kink_neighbours: tuple[int, ...] = (5, 25, 100)  # For each argument: few see a sharp bend, many see past scatter.
    same_kink: float = 0.3  # A neighbour lies on the same kink if it has this share of the error.
    widths: tuple[float, ...] = (1.0, 0.4, 0.15, 0.06, 0.02)  # The shapes that are tried. Descent refines them.
    thinness: tuple[float, ...] = (3, 10)  # Their ratios of length to width.
    saturated_weight: float = 0.1  # Of a label met by saturation. A new point may spoil it, but often has room not to.
    caution: float = 0.7  # It gets this share of its best weight, since those added beside it take on the same errors.

    # Groups and samples. A descent costs the cube of its unknowns, so it gets some points and some labels at a time.
    most_unknowns: int = 400  # A larger group lets more points make up for each other, and takes longer for each.
    overlap_labels: int = 3000  # Points are grouped by how they overlap on so many labels.
    moved_already: float = 0.2  # A point that has been in a group counts for this share of its overlap.
    sample_per_unknown: int = 10  # Fewer labels are quicker, until steps fit the sample and not the rest.
    least_sample: int = 1500
    idle: float = 0.03  # A label with no error is still sampled, as if its squared error were this ...
    idle_saturated: float = 0.01  # ... or this, if it is met by saturation.
    anywhere: float = 0.2  # The part of a sample that ignores the points, beside one that they share equally.

    # Descent. The damping rises faster than it falls, so that it does not swing between long steps and short ones.
    descent_steps: int = 8  # Points are added between descents, so it does not pay to converge.
    tries: int = 8  # So many steps in vain end a descent.
    first_damping: float = 1.0
    damping_if_accepted: float = 0.25
    damping_if_rejected: float = 5.0
    damping_if_singular: float = 10.0
    least_stride: float = 5  # A unit step changes a weight by half of itself plus this, so that a small one can move.
    most_stretch: float = 2  # The most that one step changes the logarithm of a point's own width ...
    most_shared_stretch: float = 1  # ... and of a given kernel's length scale.

    # Validation.
    enough_misses: int = 20  # It stops early once it has seen so many.
    rehearsals: int = 400  # The fewest closed loops that it follows.

    # The labels that a round adds, beside the uniform ones of validation.
    growth: float = 1 / 4  # As a share of those so far ...
    largest_batch: int = 12_000  # ... up to this many.
    on_runs: float = 1 / 8  # The share of them that lies on runs.
    per_failed_run: int = 20
    before_failure: float = 0.7  # The share of a failed run's labels that is counted back from its end.
    failed_run_emphasis: float = 2.0
    on_disputes: float = 1 / 2  # The share that lies where the last two fits disagree.
    candidates_per_dispute: int = 20
    most_doubt: float = 2  # A larger disagreement counts no more.
    disputes_near_faces: bool = False  # Whether half of the candidates crowd towards the faces of the box.
    worst_error: float = 1.5  # Labels are also added near those with errors, and a larger error counts no more.
    near_error_decades: tuple[float, float] = (-0.3, 0.7)  # Their distances in local spacings, as powers of ten.

    # When to test, and when to give up.
    most_luck: int = 5  # A test allows as many failures as it is attempts old, up to this ...
    most_failures: int = 300  # ... or up to this, once training has cost as much as the test would.
    promising: float = 0.25  # Above this share of the risk a short test is likely to fail, and costs several rounds.
    rehearsed_failures: int = 100  # So many of a failed test's runs are trained on.
    patience: int = 8  # Rounds without a gain, after which more are not expected to bring one ...
    patience_when_full: int = 2  # ... and the same once no more points are allowed.
    telling_points: int = 40  # A tolerance is out of reach if so many points still miss it ...
    far_off: float = 10  # ... on this many times the risk ...
    far_off_by: float = 0.02  # ... or on this much more than the risk.
    fewer_points: int = 10  # So is one that so many points miss ...
    hopeless: float = 0.4  # ... on this much more. Each further round would cost a thousand solves.
    as_safe: float = 0.02  # Without a tolerance the latest fit is taken, unless this share more of its runs fail.

    @classmethod
    def of(cls, teacher: AbstractTeacher) -> KernelSettings:
        """Under a tolerance a miss is a miss, wherever it is.

        Without one the budget is fixed, and the largest errors set the bound. They lie where no label is yet, often
        near the faces, and small rounds find them best. Labels are then too few to keep large weights in check.
        """
        if teacher.tolerance is not None:
            return cls()
        return cls(
            survey_per_argument=50,
            loss=_SMALLEST_WORST,
            growth=1 / 8,
            on_runs=1 / 4,
            on_disputes=1,
            most_doubt=10,
            disputes_near_faces=True,
        )


def survey_size(teacher: AbstractTeacher) -> int:
    """How many feasible starts the first fit is made to."""
    return KernelSettings.of(teacher).survey_per_argument * len(teacher.start)
