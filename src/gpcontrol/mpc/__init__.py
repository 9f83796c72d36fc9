"""The optimal control problem, its solvers and the robust design."""

from typing import TYPE_CHECKING

from gpcontrol import lazy

if TYPE_CHECKING:
    from gpcontrol.mpc._nominal import MPC
    from gpcontrol.mpc._predictive import Nlp, Plan
    from gpcontrol.mpc.robust import Condition, RobustMPC
    from gpcontrol.mpc.solvers import QUIET_IPOPT
else:
    __getattr__ = lazy.exports(__name__)
