"""The optimal control problem, its solvers, robust design and the safe learning MPC."""

from typing import TYPE_CHECKING

from gpcontrol import lazy
from gpcontrol.mpc._law import Labels, Law, Outcome

if TYPE_CHECKING:
    from gpcontrol.mpc._condition import Condition
    from gpcontrol.mpc._nominal import MPC
    from gpcontrol.mpc._predictive import Nlp, Plan
    from gpcontrol.mpc._robust import RobustMPC
    from gpcontrol.mpc._teacher import Teacher
    from gpcontrol.mpc.safe import SafeLearningMPC

__all__ = ["MPC", "Condition", "Labels", "Law", "Nlp", "Outcome", "Plan", "RobustMPC", "SafeLearningMPC", "Teacher"]

__getattr__ = lazy.exports(
    __name__,
    {
        "_condition": ("Condition",),
        "_nominal": ("MPC",),
        "_predictive": ("Nlp", "Plan"),
        "_robust": ("RobustMPC",),
        "_teacher": ("Teacher",),
        "safe": ("SafeLearningMPC",),
    },
)
