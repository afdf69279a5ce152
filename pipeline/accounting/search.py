"""Bisection that always lands on the safe side of a privacy bound."""

from collections.abc import Callable
from decimal import ROUND_CEILING, Context, Decimal


def boundary(holds: Callable[[float], bool], safe: float, unsafe: float, rtol: float = 1e-13) -> float:
    """The value nearest to `unsafe` at which the monotone condition still holds."""
    while abs(unsafe - safe) > rtol * max(abs(safe), abs(unsafe)):
        middle = (safe + unsafe) / 2
        if middle in (safe, unsafe):
            break
        safe, unsafe = (middle, unsafe) if holds(middle) else (safe, middle)
    return safe


def round_up(value: float, digits: int) -> float:
    """Round towards infinity to this many significant digits."""
    return float(Context(prec=digits, rounding=ROUND_CEILING).plus(Decimal(repr(float(value)))))
