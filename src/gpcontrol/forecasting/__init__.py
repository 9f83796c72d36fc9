"""Forecasts of closed loops on partly known plants."""

from gpcontrol.forecasting._forecast import forecast
from gpcontrol.forecasting._model import UncertainPlant
from gpcontrol.forecasting._result import Forecast, Rate
from gpcontrol.forecasting.identification import backtest

__all__ = ["Forecast", "Rate", "UncertainPlant", "backtest", "forecast"]
