"""How to read a file, and when two spellings are the same thing."""

import codecs
import functools
import re
import string
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from pipeline.errors import UserError, check_between, check_choice
from pipeline.storage.csv_files import unescaped

TRUE = ("true", "yes", "y")
FALSE = ("false", "no", "n")
DECIMALS = ("point", "comma")
DATE_ORDERS = ("dmy", "mdy")
UNIT_CASES = ("sensitive", "insensitive")
# The folded spellings of a missing label or id: words, spreadsheets' errors, and SPSS, Stata and SAS markers.
MARKERS = frozenset(
    {"", "?", "-", "--", ".", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "\\n", "missing"}
) | {
    *(f"#{error}!" for error in ("null", "div/0", "value", "ref", "num", "spill", "calc", "field", "error")),
    *("#name?", "#nv", "#n/d", "#n/b", "#wert!", "#zahl!", "#bezug!", "#valeur!", "#¡valor!", "#¡div/0!"),
    *("$sysmis", "sysmis", "._", *(f".{letter}" for letter in string.ascii_lowercase)),
}
# Those of a feature add all that pandas reads as missing, or a DataFrame would differ from its file.
MISSING_FEATURE = MARKERS | {"none", "#n/a n/a", "#na", "-nan", "1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan"}
PADDED_NUMBER = re.compile(r"0{0,20}([0-9]{1,20})(?:(\.[0-9]{0,20}?)0{0,20})?")
Codes = tuple[tuple[str, str], ...]  # each a column, or "" for all, and a folded value
WHOLE_DECIMAL = re.compile(r"([+-]?\d+)[.,]0{1,2}")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How a file is written, as far as the flags and any schema say."""

    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    sheet: str | None = None
    multiline_cells: bool = False  # even those whose lines look like rows
    missing_codes: Codes = ()
    stated_headers: tuple[tuple[str, ...], ...] = ()  # from a schema, for a file that has none
    part: str = "train"  # of a file that holds several
    is_lenient: bool = False  # no odd cell stops the reading, as something has been paid for already

    def __post_init__(self) -> None:
        for flag, value, choices in (
            ("--decimal", self.decimal, DECIMALS),
            ("--date-order", self.date_order, DATE_ORDERS),
        ):
            if value is not None:
                check_choice(flag, value, choices)
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise UserError(
                f"--encoding {self.encoding!r} is not known. Try cp1252, latin-1 or utf-16."
            ) from None


@dataclass(frozen=True, kw_only=True)
class Roles:
    """What the user said about the columns and images, with the names folded."""

    label: str | None = None
    time: str | None = None  # of follow-up, which is then part of the label
    unit: str | None = None
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    not_missing: Codes = ()  # values that only look like codes for missing
    image_size: int = 64  # the longest side that is kept
    unit_case: str | None = None  # whether letter case tells ids apart
    protect_rows: bool = False  # even where an id repeats

    def __post_init__(self) -> None:
        if self.unit_case is not None:
            check_choice("--unit-case", self.unit_case, UNIT_CASES)
            if self.unit is None:
                raise UserError("--unit-case applies to the ids in --unit. Give that too, or leave it out.")
        if self.protect_rows and self.unit:
            raise UserError("--protect-rows makes each row the unit, and --unit names another. Give one.")
        if twice := set(self.numeric).intersection([*self.outside, *self.categorical, *self.text]):
            raise UserError(f"--numeric names {min(twice)!r}, which another flag names too. Leave one out.")
        if twice := set(self.text).intersection([*self.outside, *self.categorical]):
            raise UserError(f"--text names {min(twice)!r}, which another flag names too. Leave one out.")
        check_between("--image-size", self.image_size, 8, 512)
        if self.label is not None and self.label == self.unit:
            raise UserError("--label and --unit name the same column. Give two different ones.")
        if self.time is not None and self.time in (self.label, self.unit):
            raise UserError(
                "--time names the follow-up, and --label whether it ended in the event. Give two columns."
            )

    @property
    def outside(self) -> set[str | None]:
        """The names of the columns that are not features."""
        return {self.label, self.time, self.unit, *self.ignore}


def fold(text: str) -> str:
    """Return text without its padding, its letter case, or the choice between two ways to write an accent."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


@functools.lru_cache(4096)  # finding a header folds the same cells for each separator
def fold_name(header: str) -> str:
    """Return a column's name in the form that is compared, with _ for each run of spaces and dashes.

    >>> fold_name(" Patient ID") == fold_name("patient_id")
    True
    """
    return re.sub(r"[ _-]+", "_", fold(unescaped(header.lstrip("\ufeff"))))


def tidy_value(text: str) -> str:
    """Return a label or category as it is shown. 1.0 is 1, since one blank cell makes pandas write it so."""
    text = unescaped(text)
    whole = WHOLE_DECIMAL.fullmatch(text.strip())
    return whole[1] if whole else " ".join(text.split())


def fold_value(text: str) -> str:
    """Return a label, category or id in the form that is compared."""
    if text.isascii() and text.isdigit():
        return text
    return fold(tidy_value(text))


def parse_codes(items: Iterable[str]) -> Codes:
    """Parse the items of a flag such as --missing: `-9999` is for every column, and `age:999` for one."""
    matches = (re.fullmatch(r"(?:([^:]*[^\W\d][^:]*):)?(.*)", item, re.DOTALL) for item in items)
    return tuple(sorted({(fold_name(each[1] or ""), fold_value(each[2])) for each in matches if each}))


def codes_of(codes: Codes, column: str) -> set[str]:
    """Return the codes that apply to this column."""
    return {code for name, code in codes if name in ("", column)}


def numeric_codes(codes: Iterable[str]) -> np.ndarray:
    """Return those of the codes that are plain numbers, as float32."""
    plain = (code for code in codes if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?[0-2]?\d)?", code))
    return np.array(list(map(float, plain)), np.float32)


def bare_number(text: str) -> str | None:
    """Return a code such as 007 or 250.80 as it is once pandas or a spreadsheet takes it for a number.

    Text that is no such number gives None.
    """
    match = PADDED_NUMBER.fullmatch(text)
    if match is None:
        return None
    return f"{match[1]}{match[2] or ''}".removesuffix(".")


def without_signs(blanks: frozenset[str], values: Iterable[str]) -> frozenset[str]:
    """Take - and -- out of the blanks if the public values have + or 2+, beside which a minus is a result."""
    if any(re.fullmatch(r"\d?\++", value) for value in values):
        return blanks - {"-", "--"}
    return blanks


def missing_among(values: Collection[str]) -> frozenset[str]:
    """Return the spellings of missing for a public column of categories with these folded values.

    Beside other words, None is an answer, as in "None, Normal, High".
    """
    has_words = any(re.search(r"[^\W\d_]", value) for value in set(values) - MISSING_FEATURE)
    blanks = without_signs(MISSING_FEATURE, values)
    return blanks - {"none"} if has_words else blanks
