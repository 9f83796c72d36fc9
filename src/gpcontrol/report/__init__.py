"""Plots and HTML."""

from typing import TYPE_CHECKING

from gpcontrol import lazy

if TYPE_CHECKING:
    from gpcontrol.report._distillation import distillation_files
    from gpcontrol.report._forecast import forecast_files

__all__ = ["distillation_files", "forecast_files"]

__getattr__ = lazy.exports(__name__, {"_distillation": ("distillation_files",), "_forecast": ("forecast_files",)})
