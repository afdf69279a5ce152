"""Unit ids: which spellings are one person."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable

from pipeline.errors import UserError
from pipeline.reading.base import Loaded
from pipeline.reading.options import MARKERS, Roles, fold_value, tidy_value

# These words always mean a person. The others may also head a flag or a category, as "student" does.
SURELY_PERSON = "patient|pat|subject|subj|person|individual|participant|respondent|user|customer|client"
PERSON = (
    f"{SURELY_PERSON}|pt|member|beneficiary|bene|record|case|account|student|employee|author|donor|mother"
    "|child|nhs|medical_?record"
)
NUMBER = "id|ids|identifier|no|nr|nbr|num|number|key"
PERSON_ID = re.compile(
    rf"(?:.*[_.])?(?:(?:{PERSON})[_.]?(?:{NUMBER})|(?:{NUMBER})[_.]?(?:{PERSON})|mrn|usubjid|ssn|seqn)"
)
FULL_NAME = re.compile(rf"{SURELY_PERSON}|(?:(?:{PERSON}|full)[_.]?)?name|(?:.*[_.])?e_?mail(?:[_.]?address)")
PART_OF_NAME = re.compile(
    r"(?:.*[_.])?(?:(?:first|last|given|family|middle|maiden|sur|fore|nick|f|l)[_.]?name|initials)"
)
OTHER_ID = re.compile(rf"{PERSON}|groups|.*[_.](?:{NUMBER})|[a-z]?id|(?:study|unique|uu|gu)id")
NUMBERED_TIME = re.compile(rf"(?:.*[_.])?(?:date|time|hour|day|week|month|quarter|year)[_.](?:{NUMBER})")
# A column such as ward_id is a short list of codes. Ids are many, and each has few rows.
FEWEST_OTHER_IDS = 20
MOST_ROWS_AN_ID = 50
FEWEST_PEOPLE = 5  # a column named "patient" with fewer values says what kind of person a row is about


def is_named_for_a_person(name: str) -> bool:
    """Return whether a column's folded name says that its cells identify people.

    >>> [is_named_for_a_person(name) for name in ("patient", "mrn", "last_name", "drug_name", "student")]
    [True, True, True, False, False]
    """
    return any(pattern.fullmatch(name) for pattern in (PERSON_ID, FULL_NAME, PART_OF_NAME))


def may_be_a_person(name: str) -> bool:
    """Return whether the name is a word such as "donor", whose column may hold people or kinds of people."""
    return bool(re.fullmatch(f"{PERSON}|id", name))


def may_be_id(name: str) -> bool:
    """Return whether a column with this folded name could hold ids of people."""
    if NUMBERED_TIME.fullmatch(name):
        return False
    return any(pattern.fullmatch(name) for pattern in (PERSON_ID, FULL_NAME, OTHER_ID))


def has_repeated_id(name: str, cells: Iterable[str]) -> bool:
    """Return whether the column's name and cells suggest that one person has several rows."""
    if not may_be_id(name):
        return False
    counts = {text: count for text, count in Counter(map(fold_value, cells)).items() if text not in MARKERS}
    rows = sum(counts.values())
    if rows == len(counts):
        return False
    if PERSON_ID.fullmatch(name):
        return True
    if _are_mostly_fractions(counts):
        return False
    if name.endswith("name"):  # a few strangers share a name
        return len(counts) >= FEWEST_PEOPLE and rows > 1.25 * len(counts)
    if FULL_NAME.fullmatch(name) or name == "id":
        return len(counts) >= FEWEST_PEOPLE
    if may_be_a_person(name):
        return len(counts) >= FEWEST_OTHER_IDS
    return len(counts) >= max(FEWEST_OTHER_IDS, rows / MOST_ROWS_AN_ID)


def _are_mostly_fractions(texts: Collection[str]) -> bool:
    """Such a column is a measurement, whatever it is called."""
    return sum(bool(re.fullmatch(r"-?\d*[.,]\d+", text)) for text in texts) > len(texts) / 2


def repeated_id(name: str, place: str) -> UserError:
    """Return the error for an id that repeats. Where each row has epsilon 1, a person with ten has 14.4."""
    return UserError(
        f"Values of {name!r} repeat in {place}, so a person may have several rows, and each further row "
        f"weakens their guarantee.\nGive --unit {name} to protect people, or --protect-rows if rows are "
        "meant."
    )


def unit_id(text: str, roles: Roles) -> str:
    """Return an id in the form that is compared. It is always text, and never an inferred type."""
    return _as_written(text) if roles.unit_case == "sensitive" else fold_value(text)


def unit_ids(loaded: Loaded, roles: Roles) -> list[str]:
    """Return each row's unit id, and refuse blanks and spellings that may or may not be one person.

    Two people under one id would move a sum twice as far as one, and one under two ids likewise.
    """
    texts = loaded.units or []
    may_merge = roles.unit_case is not None
    # Plain digits are their own id.
    ids = {
        text: unit_id(text, roles)
        for text in dict.fromkeys(texts)
        if not text.isdigit() or not text.isascii()
    }
    plain = set(texts) - ids.keys() if ids else set()
    first_spellings: dict[str, str] = {}
    for text, found in ids.items():
        if found.casefold() in MARKERS:
            raise UserError(
                f"The {roles.unit} in {loaded.place(texts.index(text))} is blank. "
                "Fill it in, or remove the row."
            )
        first = found if found in plain else first_spellings.setdefault(found, text)
        if first != text and not may_merge and _as_written(first) != _as_written(text):
            raise UserError(
                f"The {roles.unit} {text.strip()!r} in {loaded.place(texts.index(text))} differs from "
                f"{first.strip()!r} only by the case or form of its letters.\nGive --unit-case sensitive "
                "if such ids are different people, or --unit-case insensitive if they are the same."
            )
    return list(map(ids.get, texts, texts))


def _as_written(text: str) -> str:
    return unicodedata.normalize("NFC", tidy_value(text))
