"""The safe learning MPC."""

from gpcontrol.learning.safe._controller import SafeLearningMPC, SafeRun
