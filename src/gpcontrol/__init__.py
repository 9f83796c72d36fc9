"""Distil a robust MPC into a tiny certified controller, and forecast closed loops on partly known plants."""

from typing import TYPE_CHECKING

from gpcontrol import lazy
from gpcontrol.errors import Error

if TYPE_CHECKING:
    from gpcontrol import interop
    from gpcontrol._load import load
    from gpcontrol.distillation import CertificationError, Controller, distill, verify
    from gpcontrol.forecasting import LQR, LearningLQR, UncertainPlant, backtest, compare_learning, forecast
    from gpcontrol.gp import kernels
    from gpcontrol.mpc import MPC, RobustMPC, SafeLearningMPC, Teacher
    from gpcontrol.plant import Plant, read_log

__all__ = [
    "LQR",
    "MPC",
    "CertificationError",
    "Controller",
    "Error",
    "LearningLQR",
    "Plant",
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
    "read_log",
    "verify",
]

__getattr__ = lazy.exports(
    __name__,
    {
        "_load": ("load",),
        "distillation": ("CertificationError", "Controller", "distill", "verify"),
        "forecasting": ("LQR", "LearningLQR", "UncertainPlant", "backtest", "compare_learning", "forecast"),
        "gp": ("kernels",),
        "interop": (),
        "mpc": ("MPC", "RobustMPC", "SafeLearningMPC", "Teacher"),
        "plant": ("Plant", "read_log"),
    },
)


def __dir__() -> list[str]:
    return __all__
