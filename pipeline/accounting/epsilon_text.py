"""Epsilons as text, rounded towards safety."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal


def epsilon_text(epsilon: float) -> str:
    """A cost, never shown below the true one."""
    return _three_decimals(epsilon, ROUND_CEILING)


def allowance_text(epsilon: float) -> str:
    """What is left, or a lower bound, never shown above the true one."""
    return _three_decimals(epsilon, ROUND_FLOOR)


def _three_decimals(value: float, rounding: str) -> str:
    return f"{Decimal(repr(float(value))).scaleb(3).to_integral_value(rounding).scaleb(-3):.3f}"
