"""Converting a file's cells by their column's type."""

import functools
import itertools
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from pipeline.errors import UserError
from pipeline.reading import cells
from pipeline.reading.base import FEW_ROWS, ColumnWarning
from pipeline.reading.encodings import Column, Encoding
from pipeline.reading.options import (
    DATE_ORDERS,
    DECIMALS,
    MISSING_FEATURE,
    ReadOptions,
    fold,
    fold_value,
    numeric_codes,
)
from pipeline.reading.sheets import Sheet

WRITE_LABELS = "Export its value labels in place of its codes."
WANTED = {
    "number": "a number",
    "date": "a date with a four-digit year",
    "category": "one of the known categories",
}


class AmbiguousCell(UserError):
    """A cell can be read in two ways, and the columns that were read do not show which is meant."""


@dataclass
class Convention:
    """Which of two ways a file writes its numbers, or its dates.

    Only cells that can be read one way count as evidence, and conflicting evidence stops the run. So two
    files that differ by one unit, and are both accepted, have all their other cells read alike.
    """

    ways: tuple[str, ...]
    flag: str
    stated: str | None
    assumed: str | None = None
    shown: set[str] = field(default_factory=set)
    first_ambiguous: str | None = None

    def settle(self) -> str | None:
        """Return the way to read the ambiguous cells, or None if there are none and no way was stated."""
        if self.stated or self.first_ambiguous is None:
            return self.stated
        candidates = set(self.shown)
        if self.assumed:
            candidates.add(self.assumed)
        if len(candidates) != 1:
            choices = " or ".join(f"{self.flag} {way}" for way in self.ways)
            raise AmbiguousCell(
                f"{self.first_ambiguous}, which can be read two ways. Say which with {choices}."
            )
        return candidates.pop()


class ColumnReader:
    """Converts one column, a chunk at a time, and each distinct text of a chunk once.

    Give every chunk of every column to `add` before calling any `finish`, since a later cell may settle how
    earlier ones are read. A column of categories has no `convention`.
    """

    def __init__(
        self, column: Column, sheet: Sheet, convention: Convention | None, missing: set[str], is_lenient: bool
    ) -> None:
        self._is_lenient = is_lenient
        self.column = column
        self.convention = convention
        self._sheet = sheet
        self._missing = missing
        self._labels = sheet.value_labels.get(column.name, {})
        # A file with no value labels of its own is read by those of the public file.
        self._public_labels: dict[str, str] = {}
        self._refused: set[str] = set()
        if not self._labels:
            self._public_labels, self._refused = column.read_codes()
        self._codes = {value: code for code, value in enumerate(column.categories)}
        self._code_of = functools.lru_cache(10_000)(self._code)
        self._chunks: list[np.ndarray] = []
        # For the ambiguous cells: their chunk, their places in it, and their values read the other way.
        self._second_readings: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._present = self._unreadable = 0
        self._first_unreadable = ("", 0)

    def readings(self, text: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each text's value one way, its value the other way, and whether it is filled in."""
        text = self._with_labels(text)
        if self.convention is None:
            values = np.array(list(map(self._code_of, text.to_pylist())), np.float64)
            return values, values, ~np.isnan(values)
        clean = cells.cleaned(text)
        present = ~cells.has_no_value(clean, self._missing)
        if self.column.limit_is_missing:
            present &= ~cells.matching(clean, cells.LIMIT)
        if self.column.type == "date":
            first, second = cells.read_dates(clean)
        else:
            first, second = cells.read_numbers(
                clean,
                uses_decimal_point=self._sheet.uses_decimal_point,
                in_points=self.column.in_points,
                unit=self.column.unit,
                is_basic=self.column.basic_numbers,
            )
        if self.column.is_yes_no:  # 2 is kept for `finish` to refuse
            kept = (0, 1) if self._is_lenient else (0, 1, 2)
            first, second = (np.where(np.isin(each, kept), each, np.nan) for each in (first, second))
        if self.column.in_ticks:
            ticks = self._sheet.ticks_a_second.get(self.column.name, 1)
            first, second = first * ticks, second * ticks
        return np.where(present, first, np.nan), np.where(present, second, np.nan), present

    def add(self, lines: np.ndarray, text: pa.DictionaryArray) -> None:
        """Convert a chunk of cells, and note what it shows of the convention. `lines` are for messages."""
        rows = text.indices.to_numpy()
        counts = np.bincount(rows, minlength=len(text.dictionary))
        first, second, present = self.readings(text.dictionary)
        fits_first, fits_second = (~np.isnan(values) & (counts > 0) for values in (first, second))
        values = np.where(fits_first, first, second)
        self._chunks.append(as_finite_float32(values)[rows])

        def example(where: np.ndarray) -> tuple[str, int]:
            row = int(where[rows].argmax())
            return text[row].as_py()[:60], lines[row]

        if self._refused:
            is_code = np.isin(list(map(fold_value, text.dictionary.to_pylist())), list(self._refused))
            is_code &= counts > 0
            if is_code.any():
                raise UserError(
                    f"{self._quoted(*example(is_code))}, a code of the public file. {WRITE_LABELS}"
                )
        other_category = len(self._codes)
        unreadable = (present & np.isnan(values)) if self.convention else (values == other_category)
        if counts[unreadable].any() and not self._unreadable:
            self._first_unreadable = example(unreadable)
        self._present += int(counts[present].sum())
        self._unreadable += int(counts[unreadable].sum())

        convention = self.convention
        if convention is None:
            return
        if (fits_first & ~fits_second).any():
            convention.shown.add(convention.ways[0])
        if (fits_second & ~fits_first).any():
            convention.shown.add(convention.ways[1])
        ambiguous = fits_first & fits_second & (first != second)
        if ambiguous.any():
            convention.first_ambiguous = convention.first_ambiguous or self._quoted(*example(ambiguous))
            where = ambiguous[rows]
            self._second_readings.append((self._chunks[-1], where, as_finite_float32(second)[rows[where]]))

    def finish(self) -> np.ndarray:
        """Return the whole column as float32, with its ambiguous cells settled and NaN for missing."""
        tolerated = 10 if self.column.type == "category" else 1  # a short file may well have a few new values
        may_stop = not (self._is_lenient or self.column.open_ended)
        if may_stop and self._unreadable > max(tolerated, self._present / 2):
            raise UserError(
                f"{self._quoted(*self._first_unreadable)}, which is not {WANTED[self.column.type]}, and most "
                "of the column is like it.\nWrite it as the model expects, "
                "or name it in --ignore or --categorical."
            )
        if self.convention and self.convention.settle() == self.convention.ways[1]:
            for chunk, where, second in self._second_readings:
                chunk[where] = second
        values = np.concatenate(self._chunks)
        self._chunks = []
        self._second_readings = []
        if self.convention and self._missing:
            values[np.isin(values, missing_values(self.column, self._missing))] = np.nan
        if may_stop:
            self._check_not_coded(values)
        return values

    def _check_not_coded(self, values: np.ndarray) -> None:
        """Refuse the codes 1 and 2 where the public rows have yes and no, or 0 and 1."""
        is_flag = self.column.is_yes_no or self.column.usual[:2] == (0, 1)
        if not (is_flag and (values == 2).any()):
            return
        is_coded = len(values) >= FEW_ROWS and np.isin(values[~np.isnan(values)], (1, 2)).all()
        if self.column.is_yes_no or is_coded:
            raise UserError(
                f"Column {self.column.name!r} in {self._sheet.name} has the code 2, where the public "
                f"rows have only yes and no, or 0 and 1. {WRITE_LABELS}"
            )

    def warning(self) -> ColumnWarning | None:
        """Return a warning about the cells that could not be read, if there were any."""
        if not self._unreadable or self.column.open_ended:
            return None
        text, line = self._first_unreadable
        if self.column.type == "category":
            treated_as = "unknown"
            remedy = "Check the spelling, unless they are just rare"
        else:
            treated_as = "missing"
            remedy = "Correct them, or give --categorical"
        finding = (
            f"{text!r} in {self._sheet.place(line)} is not {WANTED[self.column.type]}. "
            f"Such cells ({self._unreadable:,} in all) count as {treated_as}"
        )
        return ColumnWarning(self.column.name, finding, remedy, self._unreadable / self._present)

    def _code(self, text: str) -> float:
        """A file's code stands for its value label, unless the public rows have the code itself."""
        values = [fold_value(each) for each in (self._labels.get(text), text) if each is not None]
        if self._missing.intersection(values):
            return np.nan
        # A release from an earlier version may list a category with its escapes, such as '+ve.
        spellings = (*values[:-1], fold(text), values[-1])
        if known := next((value for value in spellings if value in self._codes), None):
            return self._codes[known]
        if MISSING_FEATURE.intersection(values):
            return np.nan
        return self.column.category_of(values[-1])

    def _with_labels(self, text: pa.Array) -> pa.Array:
        """A code gives way to its label if the public file's did, or if that label is itself a value."""
        labels = self._public_labels
        if self._labels and self.column.type != "category":
            clean = cells.cleaned(pa.array(list(self._labels.values()), pa.string()))
            is_value = ~np.isnan(cells.read_numbers(clean, uses_decimal_point=True, in_points=True)[0])
            is_flag = not self.column.usual or self.column.usual[1] <= 1  # or the public rows have 1 and 2
            is_used = is_value & (is_flag | ~cells.is_yes_or_no(clean)) | bool(self.column.value_labels)
            labels = dict(itertools.compress(self._labels.items(), is_used))
        labels = {code: label for code, label in labels.items() if code not in self._missing}
        if not labels:
            return text
        return pa.array([labels.get(fold_value(each), each) for each in text.to_pylist()], pa.string())

    def _quoted(self, text: str, line: int) -> str:
        return f"Column {self.column.name!r} in {self._sheet.place(line)} has {text!r}"


def column_readers(encoding: Encoding, sheet: Sheet, options: ReadOptions) -> list[ColumnReader]:
    """Return a reader for each of the encoding's columns.

    They share the file's conventions, so that one column's evidence settles another's ambiguous cells.
    """
    assumed = "point" if sheet.uses_decimal_point else None
    conventions = {
        "number": Convention(DECIMALS, "--decimal", options.decimal, assumed),
        "date": Convention(DATE_ORDERS, "--date-order", options.date_order),
    }
    return [
        ColumnReader(
            column,
            sheet,
            conventions.get(column.type),
            encoding.missing_codes(column.name),
            options.is_lenient,
        )
        for column in encoding.columns
    ]


def missing_values(column: Column, codes: Collection[str]) -> np.ndarray:
    """Return the declared codes as converted values, so that any spelling of one is missing."""
    if column.type == "date":
        return as_finite_float32(cells.read_dates(pa.array(list(codes), pa.string()))[0])
    return numeric_codes(codes)


def as_finite_float32(values: np.ndarray) -> np.ndarray:
    """Cast to float32, with one bit pattern for zero and one NaN for all that is not finite.

    Rows are hashed, so equal values must have equal bytes.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = values.astype(np.float32) + np.float32(0)
    narrow[~np.isfinite(narrow)] = np.nan
    return narrow
