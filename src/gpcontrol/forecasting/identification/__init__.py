"""Fitting an uncertain plant to logs, checking it on runs that it has not seen, and saving it."""

from gpcontrol.forecasting.identification._backtest import backtest
from gpcontrol.forecasting.identification._files import load_model, save_model
from gpcontrol.forecasting.identification._fit import check, fit, summary
from gpcontrol.forecasting.identification._posterior import Constant, FittedPosterior
from gpcontrol.forecasting.identification._verdict import Backtest, Calibration, Replay

__all__ = [
    "Backtest",
    "Calibration",
    "Constant",
    "FittedPosterior",
    "Replay",
    "backtest",
    "check",
    "fit",
    "load_model",
    "save_model",
    "summary",
]
