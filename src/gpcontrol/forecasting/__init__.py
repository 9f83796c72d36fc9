"""Forecasts of closed loops on partly known plants."""

from gpcontrol.forecasting._comparison import Comparison, compare_learning
from gpcontrol.forecasting._forecast import forecast
from gpcontrol.forecasting._lqr import LQR, LearningLQR
from gpcontrol.forecasting._model import UncertainPlant
from gpcontrol.forecasting._result import Forecast, Rate
from gpcontrol.forecasting.identification import backtest

__all__ = [
    "LQR",
    "Comparison",
    "Forecast",
    "LearningLQR",
    "Rate",
    "UncertainPlant",
    "backtest",
    "compare_learning",
    "forecast",
]
