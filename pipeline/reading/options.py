"""How to read a file, and when two spellings are the same thing."""

import codecs
import re
import unicodedata
from dataclasses import dataclass

from pipeline.errors import UserError, check_between, check_choice

DECIMALS = ("point", "comma")
DATE_ORDERS = ("dmy", "mdy")
UNIT_CASES = ("sensitive", "insensitive")
MISSING = frozenset(
    {"", "?", "-", "--", ".", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "\\n", "missing"}
)
# With all that pandas reads as missing, or a DataFrame would differ from its file.
MISSING_FEATURE = MISSING | {"none", "#n/a n/a", "#na", "-nan", "1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan"}
PADDED_NUMBER = re.compile(r"0{0,20}([0-9]{1,20})(?:(\.[0-9]{0,20}?)0{0,20})?")
WHOLE_DECIMAL = re.compile(r"([+-]?\d+)[.,]0{1,2}")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    sheet: str | None = None
    multiline_cells: bool = False  # even those whose lines look like rows
    former: bool = False  # as ledger format 1 read files, for what it paid for or released

    @property
    def missing(self) -> frozenset[str]:
        """The folded spellings of a feature's missing cell."""
        return MISSING if self.former else MISSING_FEATURE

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
    unit: str | None = None
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    image_size: int = 64  # the longest side that is kept
    unit_case: str | None = None  # whether letter case tells ids apart

    def __post_init__(self) -> None:
        if self.unit_case is not None:
            check_choice("--unit-case", self.unit_case, UNIT_CASES)
            if self.unit is None:
                raise UserError("--unit-case applies to the ids in --unit. Give that too, or leave it out.")
        check_between("--image-size", self.image_size, 8, 512)
        if self.label is not None and self.label == self.unit:
            raise UserError("--label and --unit name the same column. Give two different ones.")


def fold(text: str) -> str:
    """Without its padding, its letter case, or the choice between two ways to write an accent."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def fold_name(header: str) -> str:
    """ "Patient ID" and "patient_id" are one column."""
    return re.sub(r"[ _-]+", "_", fold(header.lstrip("\ufeff")))


def tidy_value(text: str) -> str:
    """A label or category as it is shown. 1.0 is 1, since one blank cell makes pandas write it so."""
    whole = WHOLE_DECIMAL.fullmatch(text.strip())
    return whole[1] if whole else " ".join(text.split())


def fold_value(text: str) -> str:
    return fold(tidy_value(text))


def bare_number(text: str) -> str | None:
    """A code such as 007 or 250.80, once pandas or a spreadsheet has taken it for a number."""
    match = PADDED_NUMBER.fullmatch(text)
    return match and f"{match[1]}{match[2] or ''}".removesuffix(".")
