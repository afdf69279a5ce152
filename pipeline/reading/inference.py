"""Deciding a column's type and categories from the public file."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa

from pipeline.reading import cells
from pipeline.reading.encodings import LARGEST_FRACTION, MAX_CATEGORIES, Column
from pipeline.reading.options import fold_value, missing_among

FEW_VALUES = 30  # a mixed column with no more than these is a list of codes, such as 1, 2, 3+
ODD_SHARE = 0.05
LETTERED_CODE = r"^[a-z]{1,2}\d[\d.]*[a-z]{0,2}$"  # V57, among diagnoses such as 250.83
CODE_NAME = re.compile(r"(?:^|.*[_.])(?:code|cd|icd\d*)|.+[_.]id")
PLACE_CODE_NAME = re.compile(r"(?:.*[_.])?(?:zip|zip_?code|post(?:al)?_?code|fips|plz)\d?")
PADDED_CODE = r"^0\d{4,}$"  # no quantity is written with a leading zero
# Among cells with a unit, those that are amounts. A word before a whole number, as in "ward 12", is a name.
AMOUNT = rf"^[\d.+<>=≤≥-]|{cells.CURRENCY}|^[^\d ]+ [\d.,]*\d[.,]\d"
COMMON_UNIT = 0.9  # of the cells, for a column to be numbers in that unit


def infer_column(name: str, counts: Mapping[str, int], codes: Collection[str], stated: str | None) -> Column:
    """Infer a public column's type and categories.

    `counts` says how often each text occurs, and `codes` which of them are missing. `stated` is "number" or
    "category" where the user or the file's format says which it is.
    """
    counts = {text: count for text, count in counts.items() if not codes or fold_value(text) not in codes}
    clean = cells.cleaned(pa.array(list(counts), pa.string()))
    weights = np.array(list(counts.values()))
    is_present = ~cells.has_no_value(clean)
    present = clean.filter(pa.array(is_present))
    weights = weights[is_present]
    if len(present) == 0 or stated == "category":
        return _categories(name, counts)

    unit = ""
    if stated or len(present) > FEW_VALUES:  # a few values, such as "36 months", do as well as categories
        unit = _common_unit(present, weights, is_stated=bool(stated))
    values = np.fmin(*cells.read_numbers(present, uses_decimal_point=False, in_points=True, unit=unit))
    if stated or (_are_numbers(present, weights, values) and not _are_codes(name, present, weights, values)):
        plain = np.abs(values[~cells.matching(present, "%$") & ~np.isnan(values)])
        in_points = bool(len(plain) and np.median(plain) > LARGEST_FRACTION)
        is_yes_no = bool((cells.is_yes_or_no(present) | np.isnan(values)).all())
        return Column(name, "number", in_points=in_points, is_yes_no=is_yes_no, unit=unit)
    dates = [cells.looks_like_a_date(text) for text in present.to_pylist()]
    if np.average(dates, weights=weights) > 0.5:
        return Column(name, "date")
    return _categories(name, counts)


def _common_unit(present: pa.Array, weights: np.ndarray, *, is_stated: bool) -> str:
    """Return the unit of nearly all the cells that have one if most cells look like amounts, or else ""."""
    units = cells.units_of(present)
    is_amount = (units != "") & (is_stated | cells.matching(present, AMOUNT))
    if weights[is_amount].sum() < weights.sum() / 2:
        return ""
    names, places = np.unique(units[units != ""], return_inverse=True)
    totals = np.bincount(places, weights[units != ""])
    return str(names[totals.argmax()]) if totals.max() >= COMMON_UNIT * totals.sum() else ""


def _are_numbers(present: pa.Array, weights: np.ndarray, values: np.ndarray) -> bool:
    """Return whether few enough cells fail to be numbers. `weights` counts the rows with each text."""
    total = weights.sum()
    odd = weights[np.isnan(values)].sum()
    forgiven = 1 if total > 3 else 0
    if odd <= max(forgiven, ODD_SHARE * total):
        return True
    return odd < total / 2 and len(present.unique()) > FEW_VALUES


def _are_codes(name: str, present: pa.Array, weights: np.ndarray, values: np.ndarray) -> bool:
    """Return whether cells that can be read as numbers are shown by their column not to be quantities."""
    is_odd = np.isnan(values)
    is_limit = cells.matching(present, cells.LIMIT)
    is_word = cells.is_yes_or_no(present)
    if (is_word | is_odd).all():  # No, Steady, Up
        return len(set(values[is_word])) < 2 or weights[is_odd].sum() > 1
    is_below = cells.matching(present, "^=?[<≤≦⩽]")
    both_sides = np.intersect1d(values[is_limit & is_below], values[is_limit & ~is_below])
    if (is_limit | is_odd).all() or (len(both_sides) and len(present) <= FEW_VALUES):  # <50, >=50
        return True
    if np.count_nonzero(is_odd & cells.matching(present, LETTERED_CODE)) > 1:
        return True
    if PLACE_CODE_NAME.fullmatch(name) or cells.matching(present, PADDED_CODE).any():
        return True
    is_listed = len(present) <= min(MAX_CATEGORIES, weights.sum() / 10) and not (values[~is_odd] % 1).any()
    return bool(is_listed and CODE_NAME.fullmatch(name))


def _categories(name: str, written: Mapping[str, int]) -> Column:
    """Return a column of the commonest folded values, given how often each text was written."""
    counts: Counter[str] = Counter()
    for text, count in written.items():
        counts[fold_value(text)] += count
    blanks = missing_among(counts)
    ranked = sorted(counts.keys() - blanks, key=lambda value: (-counts[value], value))
    # Among many values, one that occurs once is a name or an id, and teaches nothing.
    kept = [value for value in ranked[:MAX_CATEGORIES] if counts[value] > 1 or len(ranked) <= FEW_VALUES]
    repeated = sum(counts[value] for value in kept if counts[value] > 1)
    is_open = repeated <= 0.9 * sum(counts[value] for value in ranked)
    is_wordy = sum(value.count(" ") > 2 or len(value) > 40 for value in ranked) > len(ranked) / 2
    return Column(
        name, "category", tuple(sorted(kept)), open_ended=is_open, looks_like_text=is_open and is_wordy
    )
