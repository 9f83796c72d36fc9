"""Finite-sample bounds, as pure functions."""

from gpcontrol.stats._binomial import risk_bound, risk_interval, trials_needed
from gpcontrol.stats._regions import (
    Ellipsoid,
    Tube,
    chebyshev_ellipsoid,
    chebyshev_radius,
    chebyshev_risk,
    chebyshev_samples_needed,
    conformal_samples_needed,
    conformal_tube,
    sample_moments,
    winsorised_mean,
)
