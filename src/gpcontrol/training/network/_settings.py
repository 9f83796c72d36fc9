"""Every number that decides how a network is trained. None of them bears on what a certificate claims.

Distances are in half-ranges of the limits, unless a comment says otherwise.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpcontrol.teachers import AbstractTeacher

MAX_ARGUMENTS, MAX_INPUTS = 256, 16
"""The largest problem that training takes on. Past it, the sizes below would be too small to expect much of."""


@dataclass(frozen=True)
class NetworkSettings:
    """The policy of training, in the order in which it comes into play."""

    # The teacher's plans. Descent needs no labels, so these need only bring the network near.
    plans_per_argument: int = 130
    fewest_plans: int = 400
    most_plans: int = 2000

    # The normalisation.
    useless_rest: float = 5e-3  # With a steady state that is further off, the law is left to find its own rest.
    usual_share: float = 0.98  # This share of the plans' steps has features within ±1 ...
    least_spread: float = 0.1  # ... unless that would magnify a signal which hardly varies.
    unseen_variance: float = 2e-4  # The share of the previews' variance that their components may leave out.
    most_components: int = 48  # Each costs the firmware a weight for each entry of the preview, and for each unit.
    preview_fade: float = 0.05  # The end of a preview counts this much beside its beginning, as it moves inputs less.
    preview_room: float = 1.5  # A preview is unlike those drawn if it goes this many times as far as any of them.
    preview_samples: int = 20_000

    # The margins from the limits. Wider ones make broken limits rarer, and runs along a limit dearer.
    narrowest_margin: float = 0.006
    widest_margin: float = 0.02

    # Imitation.
    imitation_steps: int = 1500
    imitation_batch: int = 256
    imitation_rate: float = 6e-3
    plan_decay: float = 0.7  # A later step of a plan looks less far ahead. Its weight is decay ** step + floor.
    plan_floor: float = 0.05
    softness: float = 0.02  # Errors below this count by their square, and larger ones by their size.
    beyond: float = 0.05  # A saturated label asks for this much more, so that small errors still saturate.
    near_rest: float = 0.02  # The teacher's gain at rest is asked for at this distance, in features ...
    gain_weight: float = 0.02  # ... and doubling that gain weighs like this share of the cost.

    # Correction: labelling states on the network's own runs, and imitating again.
    stalling: float = 0.05  # It is needed while more than this share of the runs never arrive,
    failing: float = 0.5  # or, on a task that does not end, while more than this share fail,
    dear: float = 0.1  # or if runs cost this share more than the plans. A descent that adds as much shows a jump.
    most_corrections: int = 5
    planless_corrections: int = 2  # A teacher without plans shows no runs, so it always gets these.
    early_growths: int = 2  # So many times the network also grows, as it may be too small to imitate the law at all.
    guidance: float = 0.1  # The weight that imitation keeps in descent, once the teacher has had to show the way.
    imitation_per_descent: int = 6  # Where the law jumps, each step of descent comes with so many of imitation ...
    gentle: float = 0.1  # ... and is this share of its usual size.

    # The window: the steps of a run that descent differentiates. Longer ones see further, and have wilder slopes.
    shortest_window: int = 10
    longest_window: int = 200
    hurry: float = 0.003  # The share by which a window's terminal cost may overstate what is left of its runs.
    shortest_tail: int = 20  # On a task that does not end, at least so many steps follow a window to show its effects.
    long_run: int = 10  # Such a task is judged over so many of the teacher's horizons, if it is no mission.
    paced_runs: int = 256

    # Descent. Larger batches give steadier steps, and fewer of them in the same time.
    batch: int = 64
    mistake_repeats: int = 8  # Each remembered mistake is practised so often between two searches. Such runs are short.
    descent_rate: float = 7e-3
    longest_slope: float = 100.0  # Of one run's loss in its state. Shorter is steadier, and heeds broken limits less.
    least_cost: float = 0.3  # A run's cost counts relative to its own size plus this share of the usual one.
    leak: float = 0.1  # A saturated input keeps this share of its slope if that leads inwards, so that it can return.
    fence: float = 1.5  # A run that has left its limits is held this far out, so that its numbers stay finite.
    momentum: float = 0.9  # How much of the past the mean gradient remembers,
    memory: float = 0.99  # and its squares. More is smoother, and slower to adapt.
    warm_up: int = 40
    steps_per_turn: int = 50  # Between two searches for the optimiser's axes, which cost as much as several steps.

    # The search for hard starts.
    steps_per_search: int = 100
    searched: int = 5000  # New starts in a search,
    searched_steps: int = 150_000  # the steps in all of those that it follows on a task that does not end,
    followed: int = 256  # and how many it follows to their end on any other.
    parents: int = 64  # While fewer new starts than this are hard, the hardest so many are varied,
    children: int = 16  # each so many times,
    variation: float = 0.1  # by this share of how far each state usually is from its rest.
    remembered: int = 3000
    remembered_failures: int = 400
    close: float = -0.5  # In margins past a limit: a run beyond this is hard,
    hopeless: float = 1.5  # and one beyond this most likely began where nothing could save it.
    urgency: float = 0.3  # The weight on missing the goal, for a run that was seen to stall.

    # Validation.
    failures_at_risk: int = 30  # It simulates enough starts for this many failures at the risk, within these bounds.
    fewest_runs: int = 5000
    most_runs: int = 1_000_000
    suspects: int = 600  # The most solves that it spends,
    enough_failures: int = 50  # and the failures after which it knows enough.
    grace_room: float = 1.25  # A mission's grace is this many times the longest excursion from its goal.
    compared_solves: int = 2000  # Spent once on the teacher's own long runs, to compare costs with.

    # Rounds. Each size of network has about half as many weights again as the one before.
    sizes: tuple[tuple[int, int], ...] = (
        (8, 8), (16, 8), (24, 16), (32, 24), (48, 32), (64, 48), (96, 64), (128, 96), (192, 128),
    )  # fmt: skip
    units_per_argument: float = 2.4  # A law has a few kinks for each argument ...
    largest_first_size: int = 4  # ... but a large plant's are few, and a network grows if it must.
    steps_per_argument: int = 400
    brief_steps: int = 500  # Where no run comes near a limit, descent starts with so few, doubled while that pays.
    longer: float = 1.5  # Each round takes this many times the steps of the last,
    most_steps: int = 12_000
    first_penalty: float = 1.5  # The weight of the margins beside the cost. A heavier one makes descent noisier.
    heavier: float = 2.0
    most_penalty: float = 12.0
    rounds_per_size: int = 2  # A size gets this many rounds,
    paying: float = 2.0  # and more while each divides the failures by this much.
    draft_risk: float = 0.01  # A risk above this asks for a draft, with a shorter first round and no paring down.

    # When a network is good enough, in shares of the risk and of the teacher's cost.
    aim: float = 0.55  # A smaller share trains for longer, and needs a shorter test.
    aim_with_solves: float = 0.25  # With watched figures, each trial of that test costs a solve.
    good_cost: float = 0.004
    worthwhile: float = 0.0015  # The least fall in the cost that is worth another round,
    high_cost: float = 0.05  # though above this cost the search ends only once a larger size has gained none.
    most_cheapenings: int = 3
    nearly_as_cheap: float = 0.005  # What descent can be expected to take away after imitation, without more units.
    price_of_fewer: float = 0.002  # What a smaller size may cost.
    worth_growing: float = 0.2  # The share of the extra cost that a larger size must save, unless the user bounds it.


FEWEST_UNITS = sum(NetworkSettings.sizes[0])


def survey_size(teacher: AbstractTeacher, settings: NetworkSettings | None = None) -> int:
    """How many feasible starts to imitate."""
    settings = settings or NetworkSettings()
    return int(np.clip(settings.plans_per_argument * len(teacher.start), settings.fewest_plans, settings.most_plans))
