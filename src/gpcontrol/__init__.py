"""Distil a robust MPC into a tiny certified controller, and forecast closed loops on partly known plants."""

from typing import TYPE_CHECKING

from gpcontrol import lazy
from gpcontrol.errors import Error

if TYPE_CHECKING:
    from gpcontrol import interop, missions
    from gpcontrol._load import load
    from gpcontrol.certification import CertificationError, Interrupted, verify
    from gpcontrol.controller import Controller
    from gpcontrol.distillation import distill
    from gpcontrol.forecasting import compare_learning, forecast
    from gpcontrol.gp import kernels
    from gpcontrol.identification import backtest
    from gpcontrol.learning import LQR, LearningLQR, SafeLearningMPC
    from gpcontrol.logs import read_log
    from gpcontrol.model import UncertainPlant
    from gpcontrol.mpc import MPC, RobustMPC
    from gpcontrol.plant import Plant
    from gpcontrol.proof import Proof, prove
    from gpcontrol.teachers import Teacher
else:
    __getattr__ = lazy.exports(__name__)

__all__ = [
    "LQR",
    "MPC",
    "CertificationError",
    "Controller",
    "Error",
    "Interrupted",
    "LearningLQR",
    "Plant",
    "Proof",
    "RobustMPC",
    "SafeLearningMPC",
    "Teacher",
    "UncertainPlant",
    "backtest",
    "compare_learning",
    "distill",
    "forecast",
    "interop",
    "kernels",
    "load",
    "missions",
    "prove",
    "read_log",
    "verify",
]


def __dir__() -> list[str]:
    return __all__
