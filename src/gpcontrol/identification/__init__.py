"""Fitting an uncertain plant to logs, and checking it on runs that it has not seen."""

from gpcontrol.identification._backtest import backtest
from gpcontrol.identification._fit import backtested, check, fit
from gpcontrol.identification._history import after
