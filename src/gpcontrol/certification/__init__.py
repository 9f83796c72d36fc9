"""Testing a frozen controller on fresh samples, and writing its certificate."""

from typing import TYPE_CHECKING

from gpcontrol import lazy

if TYPE_CHECKING:
    from gpcontrol.certification._accepted import stated_check_risk
    from gpcontrol.certification._attempts import Attempts, Candidate, Request
    from gpcontrol.certification._claims import MAX_SOLVES, TrialResults, watched_claims
    from gpcontrol.certification._evidence import Evidence, Loops, Slices
    from gpcontrol.certification._own_runs import first_runs
    from gpcontrol.certification._verdict import CertificationError, Interrupted, Verdict
    from gpcontrol.certification._verify import check_teacher, verify
else:
    __getattr__ = lazy.exports(__name__)
