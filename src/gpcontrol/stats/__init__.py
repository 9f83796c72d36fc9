"""Finite-sample bounds, as pure functions."""

from gpcontrol.stats._binomial import failures_allowed, risk_bound, risk_interval, trials_needed

__all__ = ["failures_allowed", "risk_bound", "risk_interval", "trials_needed"]
