"""Forecasts of closed loops on partly known plants."""

from typing import TYPE_CHECKING

from gpcontrol import lazy
from gpcontrol.forecasting._comparison import Comparison, compare_learning
from gpcontrol.forecasting._forecast import forecast
from gpcontrol.forecasting._result import Forecast, Rate

if TYPE_CHECKING:
    from gpcontrol.forecasting._plot import draw_forecast
else:
    __getattr__ = lazy.exports(__name__)
