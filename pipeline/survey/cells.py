"""The private table as a survey reads it: one row of each unit, and each cell by a fixed rule (rule 9)."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from pipeline.reading import cells as text_rules
from pipeline.reading.columns import ColumnReader, column_readers
from pipeline.reading.encodings import Column, Encoding
from pipeline.reading.options import MARKERS, ReadOptions, Roles, fold_value
from pipeline.reading.sheets import Written
from pipeline.reading.units import unit_id
from pipeline.storage.digests import digest_array
from pipeline.survey.histogram import Kind

LETTERED_CODE = r"^([a-z]{1,3}\d[a-z\d.]{0,7}|\d{1,4}[a-z])$"  # E11.9, V57, 4a
MAYBE_DATE = r"^.{0,40}\d.{0,40}$"


@dataclass(frozen=True, eq=False, repr=False)
class Cells:
    """One column. `rows` points into the other arrays, which have an item for each distinct text."""

    rows: np.ndarray
    texts: pa.Array
    kinds: np.ndarray
    numbers: np.ndarray  # NaN where there is none
    days: np.ndarray
    missing: set[str]  # declared codes

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.rows, minlength=len(self.kinds))

    @functools.cached_property
    def words(self) -> list[str]:
        """Folded, so that no spelling of a value is ever published. A declared code is blank."""
        folded = map(fold_value, self.texts.to_pylist())
        return ["" if word in self.missing else word for word in folded]

    @functools.cached_property
    def marks(self) -> np.ndarray:
        """A 64-bit hash of each text's value, which is the same in any format and spelling."""
        values = np.fmin(self.numbers, self.days).astype(np.float64)
        marks, is_word = pd.util.hash_array(values), np.isnan(values) & (self.kinds != Kind.BLANK)
        words = map(fold_value, self.texts.filter(pa.array(is_word)).to_pylist())
        marks[is_word] = pd.util.hash_array(np.array(list(words), object), categorize=False)
        return marks

    def only(self, kept: np.ndarray) -> "Cells":
        used, rows = np.unique(self.rows[kept], return_inverse=True)
        return Cells(
            rows, self.texts.take(used), self.kinds[used], self.numbers[used], self.days[used], self.missing
        )


@dataclass(frozen=True, eq=False, repr=False)
class SurveyedRows:
    columns: Mapping[str, Cells]
    labels: Cells | None  # of every row
    digest: str  # of all the rows, in any order and format
    conventions: dict[str, str]  # how the file writes its numbers and dates
    coded: frozenset[str] = frozenset()  # the columns that its format marks as categories

    @property
    def count(self) -> int:
        return len(next(iter(self.columns.values())).rows)

    @classmethod
    def of(cls, table: Written, roles: Roles, options: ReadOptions, stated: Encoding) -> Self:
        """`stated` has the codes for missing, and any columns of a schema."""
        names = [name for name in table.columns if name != roles.unit]
        known = {column.name: column for column in stated.columns}
        each_way = tuple(
            known[name] if name in known and known[name].type == kind else Column(name, kind)
            for name in names
            for kind in ("number", "date")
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
        hashes = np.zeros(len(table.lines), np.uint64)
        for name, each in columns.items():
            salt = pd.util.hash_array(np.array(["" if name == roles.label else name], object))
            hashes += pd.util.hash_array(each.marks ^ salt)[each.rows]
        kept = np.arange(len(hashes))
        if roles.unit:
            kept, unit_hashes = _one_row_each(table.columns[roles.unit], hashes, roles)
            hashes = hashes + unit_hashes
        decimal, date_order = (each.convention.settle() for each in readers[:2] if each.convention)
        return cls(
            {name: each.only(kept) for name, each in columns.items()},
            columns.get(roles.label or ""),
            digest_array(np.sort(hashes)),
            {"decimal": decimal, "date_order": date_order},
            frozenset(table.sheet.categorical),
        )

    @classmethod
    def empty(cls, names: list[str]) -> Self:
        """Those of a study's coordinator."""
        none = np.empty(0, np.int64)
        cells = Cells(none, pa.array([], pa.string()), none, np.empty(0), np.empty(0), set())
        return cls(dict.fromkeys(names, cells), None, "", {})


def _start_reading(table: Written, name: str, numbers: ColumnReader, dates: ColumnReader) -> np.ndarray:
    """Gives the readers each text that some row has. Returns each text's kind, if it has no value."""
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
    return np.select([text_rules.has_no_value(clean), is_code], [Kind.BLANK, Kind.CODE], Kind.WORD)


def _cells(
    table: Written, name: str, kinds: np.ndarray, number: ColumnReader, date: ColumnReader, missing: set[str]
) -> Cells:
    column, labels = table.columns[name], table.sheet.value_labels.get(name)
    numbers, days, texts = number.finish(), date.finish(), column.dictionary
    if labels:
        shown = (
            text if fold_value(text) in missing else labels.get(text, text) for text in texts.to_pylist()
        )
        texts = pa.array(shown, pa.string())
    clean = text_rules.cleaned(texts)
    # Yes, no, bands such as <50 and value labels can be read as numbers, but they suggest categories.
    is_quantity = ~np.isnan(numbers) & text_rules.matching(clean, r"^[^<>=≤≥\pL]*\d") & ~np.isinf(numbers)
    is_declared = np.isnan(numbers) & np.isnan(days) & bool(missing)
    is_declared &= text_rules.has_no_value(clean, missing) | text_rules.matching(
        clean, text_rules.PLAIN_NUMBER
    )
    found = {
        Kind.BLANK: is_declared,
        Kind.DATE: ~np.isnan(days),
        Kind.PERCENTAGE: is_quantity & text_rules.matching(clean, "%$"),
        Kind.WHOLE: is_quantity & (numbers % 1 == 0),
        Kind.FRACTION: is_quantity,
    }
    kinds = np.select(list(found.values()), list(found), kinds)
    return Cells(column.indices.to_numpy(), texts, kinds, numbers, days, missing)


def _one_row_each(ids: pa.DictionaryArray, hashes: np.ndarray, roles: Roles) -> tuple[np.ndarray, np.ndarray]:
    """Each unit's row with the lowest hash, which no other unit affects. Also hashes each row's id."""
    names = np.array([unit_id(text, roles) for text in ids.dictionary.to_pylist()], object)
    is_blank = np.array([name.casefold() in MARKERS for name in names])[rows := ids.indices.to_numpy()]
    units = pd.factorize(names)[0][rows]
    order = np.lexsort((hashes, units))
    first = order[np.append(True, np.diff(units[order]) != 0)]
    return first[~is_blank[first]], pd.util.hash_array(names, categorize=False)[rows]
