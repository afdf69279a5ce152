"""Searching and rounding that always land on the safe side of a privacy bound."""

from collections.abc import Callable
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal


def boundary(holds: Callable[[float], bool], safe: float, unsafe: float, rtol: float = 1e-13) -> float:
    """Find, by bisection, the value nearest to `unsafe` at which the monotone condition still holds."""
    while abs(unsafe - safe) > rtol * max(abs(safe), abs(unsafe)):
        middle = (safe + unsafe) / 2
        if middle in (safe, unsafe):
            break
        if holds(middle):
            safe = middle
        else:
            unsafe = middle
    return safe


def round_up(value: float, digits: int) -> float:
    """Round towards infinity to this many significant digits."""
    return float(Context(prec=digits, rounding=ROUND_CEILING).plus(Decimal(repr(float(value)))))


def derived_noise(scale: float) -> float:
    """Round a noise scale up, so that it reads well and comes out the same on every machine."""
    return round_up(scale * (1 + 1e-9), digits=6)


def epsilon_text(epsilon: float) -> str:
    """Format a cost, rounding up so that it is never shown below the true one.

    >>> epsilon_text(0.9991), allowance_text(0.9999)
    ('1.000', '0.999')
    """
    return _three_decimals(epsilon, ROUND_CEILING)


def allowance_text(epsilon: float) -> str:
    """Format what is left, or a lower bound, rounding down so that it is never shown above the true one."""
    return _three_decimals(epsilon, ROUND_FLOOR)


def _three_decimals(value: float, rounding: str) -> str:
    return f"{Decimal(repr(float(value))).scaleb(3).to_integral_value(rounding).scaleb(-3):.3f}"
