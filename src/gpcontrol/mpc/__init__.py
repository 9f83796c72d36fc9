"""The optimal control problem, its solvers and the robust design."""

from typing import TYPE_CHECKING

from gpcontrol import lazy
from gpcontrol.mpc._law import Labels, Law, Outcome

if TYPE_CHECKING:
    from gpcontrol.mpc._cost import weights
    from gpcontrol.mpc._nominal import MPC
    from gpcontrol.mpc._predictive import Nlp, Plan
    from gpcontrol.mpc._solver import QUIET_IPOPT, interruptible
    from gpcontrol.mpc._teacher import Teacher
    from gpcontrol.mpc.robust import Condition, RobustMPC

__all__ = [
    "MPC",
    "QUIET_IPOPT",
    "Condition",
    "Labels",
    "Law",
    "Nlp",
    "Outcome",
    "Plan",
    "RobustMPC",
    "Teacher",
    "interruptible",
    "weights",
]

__getattr__ = lazy.exports(
    __name__,
    {
        "_cost": ("weights",),
        "_solver": ("QUIET_IPOPT", "interruptible"),
        "_nominal": ("MPC",),
        "_predictive": ("Nlp", "Plan"),
        "robust": ("Condition", "RobustMPC"),
        "_teacher": ("Teacher",),
    },
)
