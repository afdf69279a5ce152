"""Gaussian differential privacy: the exact trade between mu, epsilon and delta.

A mu-GDP mechanism is (epsilon, delta)-DP for delta = Phi(mu/2 - epsilon/mu) - e^epsilon Phi(-mu/2 -
epsilon/mu) (Dong, Roth and Su, arXiv:1905.02383).
"""

import math

import scipy

from pipeline.privacy.accounting.rounding import boundary


def gdp_delta(mu: float, epsilon: float) -> float:
    """Return the least delta for which a mu-GDP mechanism is (epsilon, delta)-DP."""
    if mu == 0:
        return 0.0
    log_first = scipy.special.log_ndtr(mu / 2 - epsilon / mu)
    log_second = epsilon + scipy.special.log_ndtr(-mu / 2 - epsilon / mu)
    return math.exp(log_first) * -math.expm1(min(0.0, log_second - log_first))


def gdp_epsilon(mu: float, delta: float) -> float:
    """Return the least epsilon for which a mu-GDP mechanism is (epsilon, delta)-DP, rounded up.

    >>> round(gdp_epsilon(1.0, 1e-5), 3)
    4.377
    """
    if gdp_delta(mu, 0.0) <= delta:
        return 0.0
    renyi_bound = mu**2 / 2 + mu * math.sqrt(-2 * math.log(delta))
    return boundary(lambda epsilon: gdp_delta(mu, epsilon) <= delta, safe=renyi_bound, unsafe=0.0)


def gdp_mu(epsilon: float, delta: float) -> float:
    """Return the largest mu that is still (epsilon, delta)-DP, rounded down.

    >>> round(gdp_mu(1.0, 1e-5), 3)
    0.268
    """
    too_large = 1.0
    while gdp_delta(too_large, epsilon) <= delta:
        too_large *= 2
    return boundary(lambda mu: gdp_delta(mu, epsilon) <= delta, safe=0.0, unsafe=too_large)
