"""Plots and HTML."""

from typing import TYPE_CHECKING

from gpcontrol import lazy

if TYPE_CHECKING:
    from gpcontrol.report._backtest import backtest_files
    from gpcontrol.report._distillation import distillation_files
    from gpcontrol.report._forecast import forecast_files
    from gpcontrol.report._proof import PROOF_FILES, proof_files
else:
    __getattr__ = lazy.exports(__name__)

__all__ = ["backtest_files", "distillation_files", "forecast_files", "proof_files"]
