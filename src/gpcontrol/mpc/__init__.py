"""The optimal control problem, its solvers, robust design and the safe learning MPC."""

from gpcontrol.mpc._law import Labels, Law, Outcome

__all__ = ["Labels", "Law", "Outcome"]
