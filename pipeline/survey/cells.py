"""The private table as a survey reads it: one row of each unit, and each cell by a fixed rule.

So one unit cannot change how another is read, which is rule 9 of docs/explanation/privacy.md.
"""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from pipeline.reading import cells as text_rules
from pipeline.reading.columns import ColumnReader, column_readers
from pipeline.reading.encodings import Column, Encoding
from pipeline.reading.inference import AMOUNT, PADDED_CODE
from pipeline.reading.options import MARKERS, ReadOptions, Roles, fold_value
from pipeline.reading.sheets import Written
from pipeline.reading.units import unit_id
from pipeline.storage.digests import digest_array
from pipeline.survey.histogram import CellKind

LETTERED_CODE = r"^([a-z]{1,3}\d[a-z\d.]{0,7}|\d{1,4}[a-z])$"  # E11.9, V57, 4a
STARTS_AS_A_NUMBER = r"^[^<>=≤≥a-z]*\d"
MAYBE_DATE = r"^.{0,40}\d.{0,40}$"


@dataclass(frozen=True, eq=False, repr=False)
class Cells:
    """One private column. `rows` points into the other arrays, which have an item for each distinct text."""

    rows: np.ndarray
    texts: pa.Array
    kinds: np.ndarray
    numbers: np.ndarray  # NaN where there is none
    units: np.ndarray  # that each number is written with, or ""
    days: np.ndarray
    missing: set[str]  # declared codes

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        """The number of rows that have each text."""
        return np.bincount(self.rows, minlength=len(self.kinds))

    @functools.cached_property
    def words(self) -> list[str]:
        """Each text folded, so that no spelling of a value is ever published. A declared code is blank."""
        folded = map(fold_value, self.texts.to_pylist())
        return ["" if word in self.missing else word for word in folded]

    @functools.cached_property
    def hashes(self) -> np.ndarray:
        """A 64-bit hash of each text's value, which is the same in any format and spelling."""
        values = np.fmin(self.numbers_in(""), self.days).astype(np.float64)
        hashes = pd.util.hash_array(values)
        is_word = np.isnan(values) & (self.kinds != CellKind.BLANK)
        words = map(fold_value, self.texts.filter(pa.array(is_word)).to_pylist())
        hashes[is_word] = pd.util.hash_array(np.array(list(words), object), categorize=False)
        return hashes

    def numbers_in(self, unit: str) -> np.ndarray:
        """Return the numbers that have this unit or none, with NaN for the others."""
        return np.where((self.units == "") | (self.units == unit), self.numbers, np.nan)

    def only(self, kept: np.ndarray) -> "Cells":
        """Return the column with only these rows, and only the texts that they use."""
        used, rows = np.unique(self.rows[kept], return_inverse=True)
        return Cells(
            rows=rows,
            texts=self.texts.take(used),
            kinds=self.kinds[used],
            numbers=self.numbers[used],
            units=self.units[used],
            days=self.days[used],
            missing=self.missing,
        )


@dataclass(frozen=True, eq=False, repr=False)
class SurveyedRows:
    """The columns of a private table, with one row of each unit.

    A stored type, such as pandas' category, is no part of it: one more row can change that.
    """

    columns: Mapping[str, Cells]  # the features and the label
    labels: Cells | None  # of every row
    times: Cells | None  # of follow-up, where the label has one
    digest: str  # of all the rows, in any order and format
    options: ReadOptions  # with the way in which the file writes numbers and dates, where cells settled it

    @property
    def count(self) -> int:
        return len(next(iter(self.columns.values())).rows)

    @classmethod
    def of(cls, table: Written, roles: Roles, options: ReadOptions, stated: Encoding) -> Self:
        """Read every column both as numbers and as dates, and keep one row of each unit.

        `stated` has the codes for missing, and any columns of a schema.
        """
        names = [name for name in table.columns if name != roles.unit]
        known = {column.name: column for column in stated.columns}
        each_way = tuple(
            _as_type(known.get(name), name, kind) for name in names for kind in ("number", "date")
        )
        encoding = Encoding(kind="table", shape=(), columns=each_way, missing=stated.missing)
        readers = column_readers(encoding, table.sheet, options)
        pairs = dict(zip(names, zip(readers[::2], readers[1::2], strict=True), strict=True))
        kinds = {name: _start_reading(table, name, *pair) for name, pair in pairs.items()}
        # Only now is it settled how ambiguous cells are read, since any column may hold the evidence.
        columns = {
            name: _cells(table, name, kinds[name], *pair, stated.missing_codes(name))
            for name, pair in pairs.items()
        }
        times = columns.pop(roles.time or "", None)

        hashes = np.zeros(len(table.lines), np.uint64)
        for name, each in columns.items():
            salt = pd.util.hash_array(np.array(["" if name == roles.label else name], object))
            hashes += pd.util.hash_array(each.hashes ^ salt)[each.rows]
        kept = np.arange(len(hashes))
        if roles.unit:
            kept, unit_hashes = _one_row_each(table.columns[roles.unit], hashes, roles)
            hashes = hashes + unit_hashes
        decimal, date_order = (each.convention.settle() for each in readers[:2] if each.convention)
        return cls(
            columns={name: each.only(kept) for name, each in columns.items()},
            labels=columns.get(roles.label or ""),
            times=times.only(kept) if times else None,
            digest=digest_array(np.sort(hashes)),
            options=dataclasses.replace(options, decimal=decimal, date_order=date_order),
        )

    @classmethod
    def empty(cls, names: list[str]) -> Self:
        """Return these columns with no rows, as a study's coordinator has them."""
        none = np.empty(0, np.int64)
        cells = Cells(none, pa.array([], pa.string()), none, np.empty(0), none, np.empty(0), set())
        return cls(dict.fromkeys(names, cells), None, None, "", ReadOptions())


def _as_type(stated: Column | None, name: str, kind: Literal["number", "date"]) -> Column:
    if stated and stated.type == kind:
        return stated
    return Column(name, kind, unit=text_rules.ANY_UNIT)


def _start_reading(table: Written, name: str, numbers: ColumnReader, dates: ColumnReader) -> np.ndarray:
    """Give the readers each text that some row has, and return each text's kind in case it has no value."""
    column = table.columns[name]
    lines = np.full(len(column.dictionary), -1)
    lines[column.indices.to_numpy()[::-1]] = table.lines[::-1]
    texts = pa.compute.if_else(lines >= 0, column.dictionary, "")
    clean = text_rules.cleaned(texts)
    is_plain = text_rules.matching(clean, text_rules.PLAIN_NUMBER)
    maybe_dates = pa.compute.if_else(~is_plain & text_rules.matching(clean, MAYBE_DATE), texts, "")
    numbers.add(lines, pa.DictionaryArray.from_arrays(np.arange(len(texts), dtype=np.int32), texts))
    dates.add(lines, maybe_dates.dictionary_encode())
    is_code = ~is_plain & text_rules.matching(clean, LETTERED_CODE)
    return np.select(
        [text_rules.has_no_value(clean), is_code], [CellKind.BLANK, CellKind.CODE], CellKind.WORD
    )


def _cells(
    table: Written, name: str, kinds: np.ndarray, number: ColumnReader, date: ColumnReader, missing: set[str]
) -> Cells:
    """Finish reading a column, and settle the `Kind` of each of its texts."""
    column = table.columns[name]
    labels = table.sheet.value_labels.get(name)
    numbers = number.finish()
    days = date.finish()
    texts = column.dictionary
    if labels:
        shown = (
            text if fold_value(text) in missing else labels.get(text, text) for text in texts.to_pylist()
        )
        texts = pa.array(shown, pa.string())
    clean = text_rules.cleaned(texts)
    has_number = ~np.isnan(numbers)
    units = np.full(len(numbers), "", object)
    may_have_unit = (
        has_number & text_rules.matching(clean, r"\d") & ~text_rules.matching(clean, r"^[\d.,+-]+$")
    )
    units[may_have_unit] = text_rules.units_of(clean.filter(pa.array(may_have_unit)))
    # Yes, no and value labels can be read as numbers, but they suggest categories.
    is_quantity = has_number & (units == "") & text_rules.matching(clean, STARTS_AS_A_NUMBER)
    is_declared = np.zeros(len(numbers), bool)
    if missing:
        is_plain = text_rules.matching(clean, text_rules.PLAIN_NUMBER)
        may_be_code = is_plain | text_rules.has_no_value(clean, missing)
        is_declared = np.isnan(numbers) & np.isnan(days) & may_be_code
    # A cell has the first of these kinds that fits it.
    found = {
        CellKind.BLANK: is_declared,
        CellKind.DATE: ~np.isnan(days),
        CellKind.CODE: (kinds == CellKind.CODE) | text_rules.matching(clean, PADDED_CODE),
        CellKind.AMOUNT: (units != "") & text_rules.matching(clean, AMOUNT),
        CellKind.LIMIT: has_number & text_rules.matching(clean, text_rules.LIMIT),
        CellKind.PERCENTAGE: is_quantity & text_rules.matching(clean, "%$"),
        CellKind.WHOLE: is_quantity & (numbers % 1 == 0),
        CellKind.FRACTION: is_quantity,
    }
    kinds = np.select(list(found.values()), list(found), kinds)
    return Cells(column.indices.to_numpy(), texts, kinds, numbers, units, days, missing)


def _one_row_each(ids: pa.DictionaryArray, hashes: np.ndarray, roles: Roles) -> tuple[np.ndarray, np.ndarray]:
    """Return each unit's row with the lowest hash, which no other unit affects, and each row's id hashed."""
    names = np.array([unit_id(text, roles) for text in ids.dictionary.to_pylist()], object)
    rows = ids.indices.to_numpy()
    is_blank = np.array([name.casefold() in MARKERS for name in names])[rows]
    units = pd.factorize(names)[0][rows]
    order = np.lexsort((hashes, units))
    first = order[np.append(True, np.diff(units[order]) != 0)]
    return first[~is_blank[first]], pd.util.hash_array(names, categorize=False)[rows]
