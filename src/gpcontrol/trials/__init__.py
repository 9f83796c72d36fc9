"""What training and certification share: where runs are tried, and the teacher's stored answers."""

from typing import TYPE_CHECKING

from gpcontrol import lazy

if TYPE_CHECKING:
    from gpcontrol.trials._causes import cause
    from gpcontrol.trials._goal_margin import with_goal_margin
    from gpcontrol.trials._labeller import Labeller, OutOfSolvesError
    from gpcontrol.trials._pool import LabelPool
    from gpcontrol.trials._ranges import describe, locate, narrowed, refuse_pinned_loads
    from gpcontrol.trials._rehearsal import MAX_STEPS, STAY, Policy, Rehearsal, closed_loop, rehearse, run_length
    from gpcontrol.trials._setup import Outcomes, TrialSetup, observer_for
    from gpcontrol.trials._starts import Starts
    from gpcontrol.trials._store import Ledger
    from gpcontrol.trials._survey import feasible_starts, survey
else:
    __getattr__ = lazy.exports(__name__)
