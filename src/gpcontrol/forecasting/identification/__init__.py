"""Fitting an uncertain plant to logs, checking it on runs that it has not seen, and saving it."""

from gpcontrol.forecasting.identification._backtest import backtest
from gpcontrol.forecasting.identification._files import load_model, model_text, save_model
from gpcontrol.forecasting.identification._fit import backtested, check, fit
from gpcontrol.forecasting.identification._posterior import Constant, FittedPosterior
from gpcontrol.forecasting.identification._summary import fit_tables, summary
from gpcontrol.forecasting.identification._verdict import Backtest, Calibration, Replay

__all__ = [
    "Backtest",
    "Calibration",
    "Constant",
    "FittedPosterior",
    "Replay",
    "backtest",
    "backtested",
    "check",
    "fit",
    "fit_tables",
    "load_model",
    "model_text",
    "save_model",
    "summary",
]
