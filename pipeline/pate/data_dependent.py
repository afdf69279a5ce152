"""Renyi cost of one noisy step, given the votes (arXiv:1802.08908). Every result here is private.

`logq` is the logarithm of a bound on the chance that the step misses its likeliest outcome. Costs have
one row per query and one column per order.
"""

import math

import numpy as np
import scipy
from numpy.typing import ArrayLike

from pipeline.privacy.accounting.renyi import as_orders


def log1mexp(x: np.ndarray) -> np.ndarray:
    """Return ln(1 - e^x) for x <= 0, accurately at both ends."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(x < -math.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def gaps(counts: ArrayLike) -> np.ndarray:
    """Return the top class's lead over each other class, as queries x (classes - 1)."""
    ascending = np.sort(np.asarray(counts, dtype=np.float64), axis=-1)
    return ascending[..., -1:] - ascending[..., :-1]


def union_bound(log_chances: np.ndarray) -> np.ndarray:
    """Return logq from the log of each rival class's chance of overtaking the top one.

    It is capped at ln(1 - 1/m), since the likeliest of m outcomes has a chance of at least 1/m.
    """
    nb_outcomes = log_chances.shape[-1] + 1
    return np.minimum(scipy.special.logsumexp(log_chances, axis=-1), math.log1p(-1 / nb_outcomes))


def gaussian_logq(counts: ArrayLike, sigma: float) -> np.ndarray:
    """Return GNMax's logq for each query. A rival overtakes with chance Phi(-gap / (sqrt(2) sigma))."""
    return union_bound(scipy.special.log_ndtr(-gaps(counts) / (math.sqrt(2) * sigma)))


def gaussian_rdp(logq: ArrayLike, sigma: float, orders: ArrayLike) -> np.ndarray:
    """Return the cost of a GNMax answer: Theorem 6 where its premises hold, and the worst case elsewhere."""
    logq = np.asarray(logq, dtype=np.float64)[..., None]
    orders = as_orders(orders)
    worst_case = orders / sigma**2
    with np.errstate(all="ignore"):
        # The bound uses two higher orders, u1 and u2. e2 is the worst-case cost at u2.
        u2 = sigma * np.sqrt(-logq)
        u1 = u2 + 1
        e2 = u2 / sigma**2
        applies = (
            (u2 > 1) & (orders < u1) & (logq + e2 < 0) & (logq <= (u2 - 1) * e2 - u2 * np.log(u1 / (u2 - 1)))
        )
    cost = np.where(applies, np.minimum(theorem_6(logq, sigma, orders), worst_case), worst_case)
    return np.where(np.isneginf(logq), 0.0, cost)


def theorem_6(logq: np.ndarray, sigma: float, orders: np.ndarray | float) -> np.ndarray:
    """Evaluate the bound's formula alone. It means nothing where the premises in `gaussian_rdp` fail."""
    with np.errstate(all="ignore"):
        u2 = sigma * np.sqrt(-logq)
        log_likely = log1mexp(logq)
        log_x = log_likely - log1mexp((logq + u2 / sigma**2) * (1 - 1 / u2))
        log_y = (u2 + 1) / sigma**2 - logq / u2
        return np.logaddexp(log_likely + (orders - 1) * log_x, logq + (orders - 1) * log_y) / (orders - 1)


def log_answer_chance(top: ArrayLike, threshold: float, sigma: float) -> np.ndarray:
    """Return the log of the chance that `top` + N(0, sigma^2) reaches the threshold."""
    return scipy.special.log_ndtr((np.asarray(top, dtype=np.float64) - threshold) / sigma)


def threshold_rdp(top: ArrayLike, threshold: float, sigma: float, orders: ArrayLike) -> np.ndarray:
    """Return the cost of the noisy threshold test.

    Its sensitivity is 1 against GNMax's sqrt(2), so it costs what GNMax would with sqrt(2) times the noise.
    """
    logq = scipy.special.log_ndtr(-np.abs(np.asarray(top, dtype=np.float64) - threshold) / sigma)
    return gaussian_rdp(logq, math.sqrt(2) * sigma, orders)


def laplace_logq(counts: ArrayLike, scale: float) -> np.ndarray:
    """Return LNMax's logq for each query.

    A rival overtakes with chance (2 + g) / (4 e^g), where g = gap / scale.
    """
    leads = gaps(counts) / scale
    return union_bound(np.log((2 + leads) / 4) - leads)


def laplace_worst_case_rdp(scale: float, orders: ArrayLike) -> np.ndarray:
    """Return the cost that follows from LNMax being pure (2 / scale)-DP.

    It is looser than LaplaceCost, and is what the papers use.
    """
    epsilon = 2 / scale
    return np.minimum(epsilon**2 * as_orders(orders) / 2, epsilon)


def laplace_rdp(logq: ArrayLike, scale: float, orders: ArrayLike) -> np.ndarray:
    """Return the cost of an LNMax answer.

    The bound needs q <= 1 / (1 + e^epsilon), for the pure epsilon. The 2017 code's q < 1/2 is unsound.
    """
    logq = np.asarray(logq, dtype=np.float64)[..., None]
    orders = as_orders(orders)
    epsilon = 2 / scale
    with np.errstate(all="ignore"):
        log_likely = log1mexp(logq)
        likely = log_likely + (orders - 1) * (log_likely - log1mexp(logq + epsilon))
        bound = np.logaddexp(likely, logq + (orders - 1) * epsilon) / (orders - 1)
    applies = logq <= -np.logaddexp(0, epsilon)
    return np.minimum(np.where(applies, bound, np.inf), laplace_worst_case_rdp(scale, orders))
