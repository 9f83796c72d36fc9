"""The robust design: an MPC whose guarantees survive a bounded input error, and the conditions that they rest on."""

from gpcontrol.mpc.robust._condition import Condition
from gpcontrol.mpc.robust._mpc import RobustMPC
