"""Unit ids: which spellings are one person."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from pipeline.errors import UserError
from pipeline.reading.base import Loaded
from pipeline.reading.options import MARKERS, Roles, fold_value, tidy_value

PERSON = (
    "patient|pat|pt|subject|subj|person|individual|participant|respondent|member|beneficiary|bene|record|case"
    "|user|customer|client|account|student|employee|author|donor|mother|child|nhs|medical_?record"
)
NUMBER = "id|ids|identifier|no|nr|nbr|num|number|key"
PERSON_ID = re.compile(
    rf"(?:.*[_.])?(?:(?:{PERSON})[_.]?(?:{NUMBER})|(?:{NUMBER})[_.]?(?:{PERSON})|mrn|usubjid|ssn|seqn)"
)
OTHER_ID = re.compile(rf"{PERSON}|groups|.*[_.](?:{NUMBER})|[a-z]?id|(?:study|unique|uu|gu)id")
# A column such as ward_id is a short list of codes. Ids are many, and each has few rows.
FEWEST_OTHER_IDS, MOST_ROWS_AN_ID = 20, 50


def may_be_id(name: str) -> bool:
    return bool(PERSON_ID.fullmatch(name) or OTHER_ID.fullmatch(name))


def has_repeated_id(name: str, cells: Iterable[str]) -> bool:
    counts = Counter(map(fold_value, cells)) if may_be_id(name) else Counter()
    sizes = [count for text, count in counts.items() if text not in MARKERS]
    is_many = len(sizes) >= max(FEWEST_OTHER_IDS, sum(sizes) / MOST_ROWS_AN_ID)
    return max(sizes, default=0) > 1 and bool(PERSON_ID.fullmatch(name) or is_many)


def repeated_id(name: str, place: str) -> UserError:
    """Where each row has epsilon 1, a person with ten has 14.4."""
    return UserError(
        f"Values of {name!r} repeat in {place}, so a person may have several rows, and each further row "
        f"weakens their guarantee.\nGive --unit {name} to protect people, or --protect-rows if rows are "
        "meant."
    )


def unit_id(text: str, roles: Roles) -> str:
    """As text, never as an inferred type."""
    return _as_written(text) if roles.unit_case == "sensitive" else fold_value(text)


def unit_ids(loaded: Loaded, roles: Roles) -> list[str]:
    """Two people under one id would move a sum twice as far as one, and one under two ids likewise."""
    texts, may_merge = loaded.units or [], roles.unit_case is not None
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
