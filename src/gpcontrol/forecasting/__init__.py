"""Forecasts of closed loops on partly known plants."""

from typing import TYPE_CHECKING

from gpcontrol import lazy
from gpcontrol.forecasting._comparison import Comparison, compare_learning
from gpcontrol.forecasting._forecast import forecast
from gpcontrol.forecasting._result import Forecast, Rate

if TYPE_CHECKING:
    from gpcontrol.forecasting._plot import draw_forecast

__all__ = ["Comparison", "Forecast", "Rate", "compare_learning", "draw_forecast", "forecast"]

__getattr__ = lazy.exports(__name__, {"_plot": ("draw_forecast",)})
