"""Finding numbers such as -9999 that probably stand for missing, and were not declared."""

import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pipeline.errors import UserError
from pipeline.reading.encodings import Column, Encoding
from pipeline.reading.options import Codes, codes_of, numeric_codes

CODE = re.compile(r"-[1-9]|-?(?:[7-9]|9+[5-9]|9{2,}\.9+|66+|77+|88+|99\d\d9*)|-(?:([1-5])\1+|9+\d|1000+)")
PLACEHOLDER_DAYS = np.array(
    [
        "1899-12-30",
        "1899-12-31",
        "1900-01-01",
        "1800-01-01",
        "1753-01-01",
        "9999-09-09",
        "9999-01-01",
        "9999-12-31",
    ],
    "datetime64[D]",
).astype(np.float32)
FAR = 3  # times the range of the other values
# A code in the private rows must fill this share and this many of them, so that one odd cell stops nothing.
PRIVATE_SHARE = 0.01
PRIVATE_ROWS = 20


class Suspect(NamedTuple):
    """A value that may be a code for missing, with the number of rows that have it."""

    column: str
    code: str
    rows: int
    is_likely: bool  # or it only stands a little apart


def suspects(encoding: Encoding, x: np.ndarray, declined: Codes) -> Iterator[Suspect]:
    """Yield the numbers and dates in `x` that look like codes for missing, except the `declined` ones."""
    for index, column in enumerate(encoding.columns):
        if column.type == "category":
            continue
        accepted = codes_of(declined, column.name)
        cells = x[:, index]
        values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
        for value, rows, is_likely in _apart(column, values, counts):
            if column.text(value) not in accepted and value not in numeric_codes(accepted):
                yield Suspect(column.name, column.text(value), rows, is_likely)


def refuse_likely(found: list[Suspect], where: str, *, is_private: bool) -> None:
    """Stop the run if any of these suspects is likely to be a code.

    A release holds the codes of --missing, so one from the private rows is sent to another flag.
    """
    likely = [each for each in found if each.is_likely]
    if not likely:
        return
    names = list(dict.fromkeys(each.column for each in likely))
    codes = list(dict.fromkeys(each.code for each in likely))
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    # A small code may well be a real value in another column.
    stated = ",".join(
        dict.fromkeys(each.code if len(each.code) > 3 else f"{each.column}:{each.code}" for each in likely)
    )
    flag = "--private-missing" if is_private else "--missing"
    published = " (--missing is for codes that you could publish.)" if is_private else ""
    raise UserError(
        f"{', '.join(codes)} in {where} (column {', '.join(names[:5])}{more}) looks like a code for missing, "
        f"and would be read as a value.\nAdd {flag}={shlex.quote(stated)} if it is one, or "
        f"--not-missing={shlex.quote(stated)} if it is a real value.{published}"
    )


def _apart(column: Column, values: np.ndarray, counts: np.ndarray) -> Iterator[tuple[float, int, bool]]:
    """Yield each code at either end of a column's sorted values, its count, and whether it is likely."""

    def is_code(value: float) -> bool:
        if column.type == "date":
            return value in PLACEHOLDER_DAYS
        return bool(CODE.fullmatch(column.text(value)))

    # The real values are narrowed down to values[start:end].
    start, end = 0, len(values)
    while start < end and is_code(values[start]) and (values[start] < 0):
        start += 1
    # 7 and 8 on a scale to 8 are values, and in 1, 2, 7, 8 they are codes.
    while end > start and is_code(values[end - 1]):
        end -= 1
    while start < end < len(values) and values[end] - values[end - 1] <= 1:
        end += 1
    if column.limits:
        low, high = column.limits
    elif end - start > 1:
        low, high = values[[start, end - 1]].tolist()
    else:
        return
    if not low < high:
        return

    for index in (*range(start), *range(end, len(values))):
        value = float(values[index])
        rows = int(counts[index])
        gap = max(low - value, value - high) / (high - low)
        if gap <= 0 or rows < (1 if abs(value) >= 99 else 3):
            continue
        is_spike = start < end and end - start > 4 and rows > 3 * counts[start] + 2
        is_alone = value < 0 <= low and (column.limits or values[start - 1] < low - 1 or is_spike)
        if gap >= FAR or is_alone or column.limits or (column.type == "date" and gap >= 1):
            yield value, rows, True
        elif gap >= 0.5 and rows >= 3:
            yield value, rows, False
