"""Controllers that are designed from a model and run as they are: `LQR`, and two that learn as they run."""

from gpcontrol.learning._lqr import LQR, LearningLQR
from gpcontrol.learning._regulator import Regulator
from gpcontrol.learning.safe import SafeLearningMPC
