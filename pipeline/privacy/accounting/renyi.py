"""Turning a curve of Renyi costs into an epsilon."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

ORDERS = np.concatenate([np.arange(2, 101, 0.5), np.logspace(math.log10(100), math.log10(500), 100)])
# The papers' grid above suits epsilons from about 0.05 to 10. This one suits any.
WIDE_ORDERS = np.concatenate([np.arange(11, 20) / 10, ORDERS, np.round(np.geomspace(550, 20_000, 40))])


class Conversion(NamedTuple):
    """The least epsilon that a curve of Renyi costs gives, and the order that gives it."""

    epsilon: float
    order: float


def as_orders(values: ArrayLike) -> np.ndarray:
    """Return the values as an array of Renyi orders, which must be finite and above 1."""
    orders = np.asarray(values, dtype=np.float64)
    if not np.all(np.isfinite(orders) & (orders > 1)):
        raise ValueError("Renyi orders must be finite and greater than 1.")
    return orders


def classic_epsilon(rdp: np.ndarray, delta: float, orders: np.ndarray = ORDERS) -> Conversion:
    """Return the least of rdp + log(1 / delta) / (order - 1) over the orders.

    This is the papers' conversion, and the only one that is valid for a realised, data-dependent cost.
    """
    return _least(rdp - math.log(delta) / (orders - 1), orders)


def improved_epsilon(rdp: np.ndarray, delta: float, orders: np.ndarray = ORDERS) -> Conversion:
    """Convert worst-case costs by the tighter bound of Balle et al. 2020."""
    return _least(np.maximum(0, rdp + improved_overhead(orders, delta)), orders)


def improved_overhead(orders: np.ndarray, delta: float) -> np.ndarray:
    """Return what the improved conversion adds to the Renyi cost at each order."""
    return np.log1p(-1 / orders) - np.log(delta * orders) / (orders - 1)


def _least(epsilons: np.ndarray, orders: np.ndarray) -> Conversion:
    best = int(np.argmin(epsilons))
    return Conversion(float(epsilons[best]), float(orders[best]))
