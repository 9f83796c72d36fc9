"""The safe learning MPC, and the parts that it shares with the other controllers that learn."""

from gpcontrol.mpc.safe._belief import Belief, belief_of, covariance, known_plant
from gpcontrol.mpc.safe._calls import Call, function
from gpcontrol.mpc.safe._controller import SafeLearningMPC
from gpcontrol.mpc.safe._regulator import Regulator, Target, arguments_of

__all__ = [
    "Belief",
    "Call",
    "Regulator",
    "SafeLearningMPC",
    "Target",
    "arguments_of",
    "belief_of",
    "covariance",
    "function",
    "known_plant",
]
