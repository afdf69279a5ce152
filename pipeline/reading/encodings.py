"""The fixed rule that turns a user's rows into numbers. It comes from public files alone."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from pipeline.reading.code_levels import levels_of
from pipeline.reading.options import FALSE, TRUE, Codes, bare_number, codes_of, fold_value

Kind = Literal["table", "vectors", "images"]
IDENTIFYING = ("name", "type", "categories", "open_ended", "limits")
MAX_CATEGORIES = 100
LARGEST_FRACTION = 3  # a column whose values go above this holds 12% as 12, and not as 0.12


@dataclass(frozen=True)
class Column:
    """A cell becomes one float32: its number, its date in days, or its category's index; NaN if missing."""

    name: str
    type: Literal["number", "date", "category"]
    # Any other value gets the next index. A stated boolean names its 0 and 1.
    categories: tuple[str, ...] = ()
    open_ended: bool = False  # many public values fall outside the categories too
    limits: tuple[float, ...] = ()  # the lowest and highest value, where a schema states them
    looks_like_text: bool = field(default=False, compare=False)
    # 12% is 12, since the public values are on that scale.
    in_points: bool = field(default=False, compare=False)
    # Of the public rows: a low and a high value, and the share missing.
    usual: tuple[float, ...] = field(default=(), compare=False)
    is_yes_no: bool = field(default=False, compare=False)  # the public cells are those words
    # The public file's codes with their value labels, where it has the labels' values.
    value_labels: Codes = field(default=(), compare=False)
    limit_is_missing: bool = False  # <10 has no value, instead of the value 10
    in_ticks: bool = False  # a duration counts its file's own unit of time, instead of seconds
    has_levels: bool = False  # a code that is not listed counts as its finest listed level
    unit: str = ""  # that a cell may have before or after its number, such as kg
    # Amounts such as -$5 or (5.50), and times such as 20:24, have no value.
    basic_numbers: bool = field(default=False, compare=False)

    def codes_by_number(self) -> dict[str, int]:
        """Map each category that is a number, without its padding zeros, to its index.

        Categories that only those zeros tell apart are left out.
        """
        numbers = [bare_number(category) for category in self.categories]
        counts = Counter(numbers)
        return {number: code for code, number in enumerate(numbers) if number and counts[number] == 1}

    def category_of(self, value: str) -> int:
        """Return the index of a folded value that is not missing. An unknown one gets the next index."""
        exact, by_number = self._indices
        found = exact.get(value, by_number.get(bare_number(value) or ""))
        if found is not None:
            return found
        levels = levels_of(value) if self.has_levels else ()
        return next((exact[level] for level in levels if level in exact), len(exact))

    @functools.cached_property
    def _indices(self) -> tuple[dict[str, int], dict[str, int]]:
        return {value: index for index, value in enumerate(self.categories)}, self.codes_by_number()

    def read_codes(self) -> tuple[dict[str, str], set[str]]:
        """For a file with no value labels, return each code's label and the codes that are refused.

        Where one label's code is another's value, as with grades 1 to 5 on codes 0 to 4, no code is read.
        """
        labels = dict(self.value_labels)
        digits: dict[str, str] = {}
        if self.type == "number":
            digits = dict.fromkeys(TRUE, "1") | dict.fromkeys(FALSE, "0")
        values = {code: digits.get(fold_value(label), fold_value(label)) for code, label in labels.items()}
        if all(value == code or code not in values.values() for code, value in values.items()):
            return labels, set()
        return {}, labels.keys() - set(map(fold_value, labels.values()))

    def text(self, value: float) -> str:
        """Format a converted cell as a person would write it."""
        if np.isnan(value):
            return "(missing)"
        if self.type == "category":
            return (*self.categories, "(other)")[int(value)]
        if self.type == "date":
            moment = np.datetime64(round(float(value) * 86_400), "s")
            return str(moment).removesuffix("T00:00:00").replace("T", " ")
        return np.format_float_positional(np.float32(value), trim="-")


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """How each row of an input becomes an array of one fixed shape."""

    kind: Kind
    shape: tuple[int, ...]  # of a converted row; images are uint8, height x width, or with 3 channels last
    columns: tuple[Column, ...] = ()
    value_range: tuple[float, ...] | None = None  # black and white in images that are not 8-bit
    missing: Codes = ()  # declared codes
    texts: tuple[tuple[str, int], ...] = ()  # each one's name and width. They are packed after the columns

    @property
    def is_plain_table(self) -> bool:
        """Whether it is a table with no free text."""
        return self.kind == "table" and not self.texts

    @property
    def names(self) -> list[str]:
        return [*(column.name for column in self.columns), *(name for name, _ in self.texts)]

    def with_texts(self, texts: tuple[tuple[str, int], ...]) -> "Encoding":
        """Return the encoding with these text columns, each a name and a width, and a shape to fit."""
        cells = len(self.columns) + sum(width for _, width in texts)
        return dataclasses.replace(self, shape=(cells,), texts=texts)

    def missing_codes(self, column: str) -> set[str]:
        """Return the declared codes for missing that apply to this column."""
        return codes_of(self.missing, column)

    def with_missing(self, codes: Codes) -> "Encoding":
        """Return the encoding with these codes for missing as well as its own."""
        return dataclasses.replace(self, missing=tuple(sorted({*self.missing, *codes})))

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def identity(self) -> dict[str, Any]:
        """Return the fields that identify a charge.

        The rest change only the parsed values, which have their own digests.
        """
        columns = [{name: getattr(column, name) for name in IDENTIFYING} for column in self.columns]
        stated = {"kind": self.kind, "shape": self.shape, "columns": columns, "value_range": self.value_range}
        if self.texts:
            return stated | {"texts": self.texts}
        return stated

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Encoding":
        # A model that was stored before those spellings were read must predict as it did.
        earlier: dict[str, Any] = {"basic_numbers": True}
        columns = tuple(Column(**earlier | _with_tuples(column)) for column in stored["columns"])
        pairs = {name: tuple(map(tuple, stored.get(name, ()))) for name in ("missing", "texts")}
        nested: dict[str, Any] = {"columns": columns, **pairs}
        return cls(**_with_tuples(stored) | nested)


def _with_tuples(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}
