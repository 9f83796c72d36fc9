"""Nonlinear programs in stages, and the methods that solve them. Nothing here knows of plants or of teachers' tasks."""

from gpcontrol.mpc.solvers._integration import Integration
from gpcontrol.mpc.solvers._methods import NO_PLAN, QUIET_IPOPT, Method, Settings, Solvers
from gpcontrol.mpc.solvers._program import SLACK, Bounded, Program, Stage
from gpcontrol.mpc.solvers._stage_code import compiled
