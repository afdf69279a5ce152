"""Deciding a column's type from the public file, and converting a file's cells by it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from pipeline.errors import UserError
from pipeline.reading import cells
from pipeline.reading.encodings import Column
from pipeline.reading.options import DATE_ORDERS, DECIMALS, ReadOptions, bare_number, fold_value
from pipeline.reading.sheets import Sheet

MAX_CATEGORIES = 100
FEW_VALUES = 30  # a mixed column with no more than these is a list of codes, such as 1, 2, 3+
ODD_SHARE = 0.05
WANTED = {
    "number": "a number",
    "date": "a date with a four-digit year",
    "category": "one of the public categories",
}


def infer_column(name: str, text: pa.Array, options: ReadOptions, *, as_category: bool) -> Column:
    clean = cells.cleaned(text)
    present = clean.filter(pa.array(~cells.has_no_value(clean)))
    if len(present) and not as_category:
        numbers = np.count_nonzero(~np.isnan(np.fmax(*cells.read_numbers(present, uses_decimal_point=False))))
        nearly_all = len(present) - numbers <= max(len(present) > 3, ODD_SHARE * len(present))
        if nearly_all or (numbers > len(present) / 2 and len(present.unique()) > FEW_VALUES):
            return Column(name, "number")
        if cells.for_each_distinct(present, cells.looks_like_a_date).mean() > 0.5:
            return Column(name, "date")

    counts: Counter[str] = Counter()
    for entry in text.value_counts().to_pylist():
        counts[fold_value(entry["values"])] += entry["counts"]
    ranked = sorted(
        (value for value in counts if value not in options.missing), key=lambda value: (-counts[value], value)
    )
    # Among many values, one that occurs once is a name or an id, and teaches nothing.
    kept = [value for value in ranked[:MAX_CATEGORIES] if counts[value] > 1 or len(ranked) <= FEW_VALUES]
    repeated = sum(counts[value] for value in kept if counts[value] > 1)
    is_open = repeated <= 0.9 * sum(counts[value] for value in ranked)
    return Column(name, "category", tuple(sorted(kept)), open_ended=is_open)


@dataclass
class Convention:
    """Which of two ways a file writes its numbers, or its dates.

    Only cells that can be read one way count as evidence, and any doubt stops the run. So two files that
    differ by one unit, and are both accepted, have all their other cells read alike.
    """

    ways: tuple[str, ...]
    flag: str
    stated: str | None
    assumed: str | None = None
    shown: set[str] = field(default_factory=set)
    first_doubt: str | None = None

    def settle(self) -> str:
        if self.stated or self.first_doubt is None:
            return self.stated or self.ways[0]
        candidates = self.shown | ({self.assumed} if self.assumed else set())
        if len(candidates) != 1:
            choices = " or ".join(f"{self.flag} {way}" for way in self.ways)
            raise UserError(f"{self.first_doubt}, which can be read two ways. Say which with {choices}.")
        return candidates.pop()


class ColumnReader:
    """Converts one column, a chunk at a time."""

    def __init__(
        self, column: Column, sheet: Sheet, convention: Convention | None, options: ReadOptions
    ) -> None:
        self.column, self._sheet, self._convention, self._options = column, sheet, convention, options
        self._codes = {value: code for code, value in enumerate(column.categories)}
        self._by_number = {} if options.former and not sheet.is_frame else column.codes_by_number()
        self._chunks: list[np.ndarray] = []
        self._second_readings: list[tuple[np.ndarray, np.ndarray]] = []  # for each chunk: where, and what
        self.present = self.unreadable = 0
        self.first_unreadable = ""

    def add(self, lines: np.ndarray, text: pa.Array) -> None:
        if self._convention is None:
            values = cells.for_each_distinct(text, self._code)
            present, unreadable = ~np.isnan(values), values == len(self._codes)
        else:
            clean = cells.cleaned(text)
            values = self._read_both_ways(lines, clean, self._convention)
            present = ~cells.has_no_value(clean)
            unreadable = present & np.isnan(values)
        if unreadable.any() and not self.unreadable:
            self.first_unreadable = self._example(lines, text, unreadable)
        self.present += int(present.sum())
        self.unreadable += int(unreadable.sum())
        self._chunks.append(as_finite_float32(values))

    def finish(self) -> np.ndarray:
        tolerated = 10 if self.column.type == "category" else 1  # a short file may well have a few new values
        if self.unreadable > max(tolerated, self.present / 2) and not self.column.open_ended:
            raise UserError(
                f"{self.first_unreadable}, which is not {WANTED[self.column.type]}, "
                "and most of the column is "
                "like it.\nWrite it as the public file or schema does, "
                "or name it in --ignore or --categorical."
            )
        if self._convention and self._convention.settle() == self._convention.ways[1]:
            for chunk, (where, second) in zip(self._chunks, self._second_readings, strict=True):
                chunk[where] = second
        chunks, self._chunks, self._second_readings = self._chunks, [], []
        return np.concatenate(chunks)

    def _code(self, text: str) -> float:
        value = fold_value(text)
        if value in self._codes:
            return self._codes[value]
        if value in self._options.missing:
            return np.nan
        return self._by_number.get(bare_number(value) or "", len(self._codes))

    def _read_both_ways(self, lines: np.ndarray, text: pa.Array, convention: Convention) -> np.ndarray:
        if self.column.type == "date":
            first, second = cells.read_dates(text)
        else:
            first, second = cells.read_numbers(text, uses_decimal_point=self._sheet.uses_decimal_point)
        fits_first, fits_second = ~np.isnan(first), ~np.isnan(second)
        for way, only_this_way in zip(
            convention.ways, (fits_first & ~fits_second, fits_second & ~fits_first), strict=True
        ):
            if only_this_way.any():
                convention.shown.add(way)
        doubtful = fits_first & fits_second & (first != second)
        if doubtful.any() and convention.first_doubt is None:
            convention.first_doubt = self._example(lines, text, doubtful)
        self._second_readings.append((doubtful, as_finite_float32(second[doubtful])))
        return np.where(fits_first, first, second)

    def _example(self, lines: np.ndarray, text: pa.Array, where: np.ndarray) -> str:
        row = int(where.argmax())
        return (
            f"Column {self.column.name!r} in {self._sheet.place(lines[row])} has {text[row].as_py()[:60]!r}"
        )


def column_readers(columns: Iterable[Column], sheet: Sheet, options: ReadOptions) -> list[ColumnReader]:
    """They share the file's conventions, so that one column's evidence settles another's doubt."""
    numbers = Convention(
        DECIMALS, "--decimal", options.decimal, "point" if sheet.uses_decimal_point else None
    )
    conventions = {"number": numbers, "date": Convention(DATE_ORDERS, "--date-order", options.date_order)}
    return [ColumnReader(column, sheet, conventions.get(column.type), options) for column in columns]


def as_finite_float32(values: np.ndarray) -> np.ndarray:
    """With one bit pattern for missing and one for zero, since rows are hashed."""
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = values.astype(np.float32) + np.float32(0)
    narrow[~np.isfinite(narrow)] = np.nan
    return narrow
