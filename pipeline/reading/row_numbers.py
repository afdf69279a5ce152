"""Telling row numbers and serial ids from quantities, by how seldom their values repeat.

When c people have a whole-number quantity within a stretch of w values, about c - w (1 - exp(-c / w)) of them
repeat another's value by chance, and more where values are rounded. A row number never repeats.
"""

import numpy as np

FEWEST_EXPECTED_REPEATS = 12  # a quantity then has none with a chance of exp(-12)
FEWEST_ROWS = 20
ROWS_A_STRETCH = 50


def expected_repeats(people: np.ndarray, widths: np.ndarray) -> float:
    """Return the repeats expected by chance, over stretches with so many people and possible values.

    >>> round(expected_repeats(np.array([700.0]), np.array([1000.0])))
    197
    """
    return float((people + widths * np.expm1(-people / widths)).sum())


def are_row_numbers(values: np.ndarray) -> bool:
    """Return whether these values, one for each unit and in the file's order, only number the units.

    >>> incomes = np.random.default_rng(0).integers(0, 10**6, 100)
    >>> are_row_numbers(np.arange(1.0, 101)), are_row_numbers(incomes)
    (True, False)
    """
    if len(values) < FEWEST_ROWS or np.isnan(values).any() or (values % 1).any():
        return False
    ordered = np.unique(values)
    if len(ordered) < len(values):
        return False
    if np.array_equal(ordered, values) or np.array_equal(ordered[::-1], values):
        return True
    stretches = np.array_split(ordered, max(1, len(ordered) // ROWS_A_STRETCH))
    people = np.array([len(each) for each in stretches], np.float64)
    widths = np.array([each[-1] - each[0] + 1 for each in stretches], np.float64)
    return expected_repeats(people, widths) >= FEWEST_EXPECTED_REPEATS
