"""Exact (Clopper-Pearson) bounds on a probability, from independent trials whose number was fixed beforehand."""

import bisect

from scipy import special

from gpcontrol.errors import Error

_COUNTABLE = 2**53


def risk_bound(failures: int, trials: int, confidence: float) -> float:
    """An upper bound on the probability of failure that holds with the given confidence."""
    if failures >= trials:
        return 1.0
    return float(special.betainccinv(failures + 1, trials - failures, 1 - confidence))


def risk_interval(failures: int, trials: int, confidence: float) -> tuple[float, float]:
    """A two-sided interval for the probability of failure."""
    one_side = (1 + confidence) / 2
    return 1 - risk_bound(trials - failures, trials, one_side), risk_bound(failures, trials, one_side)


def trials_needed(risk: float, confidence: float, failures: int = 0) -> int:
    """The fewest trials in which this many failures still bound the probability by `risk`."""
    enough = failures + 1
    while risk_bound(failures, enough, confidence) > risk:
        enough *= 2
        if enough > _COUNTABLE:
            raise Error(f"No test can show risk {risk:g} with confidence {confidence!r}. Allow more risk or doubt.")
    return bisect.bisect_left(range(enough), True, key=lambda n: risk_bound(failures, n, confidence) <= risk)
