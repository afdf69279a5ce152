"""Unit ids: which spellings are one person."""

import unicodedata

from pipeline.errors import UserError
from pipeline.reading.base import Loaded
from pipeline.reading.options import ReadOptions, Roles, fold_value, tidy_value


def unit_id(text: str, roles: Roles) -> str:
    """As text, never as an inferred type."""
    return _as_written(text) if roles.unit_case == "sensitive" else fold_value(text)


def unit_ids(loaded: Loaded, roles: Roles, options: ReadOptions) -> list[str]:
    """Two people under one id would move a sum twice as far as one, and one under two ids likewise."""
    texts, blanks = loaded.units or [], options.blanks
    may_merge = roles.unit_case is not None or options.former
    # Plain digits are their own id.
    ids = {
        text: unit_id(text, roles)
        for text in dict.fromkeys(texts)
        if not text.isdigit() or not text.isascii()
    }
    plain = set(texts) - ids.keys() if ids else set()
    first_spellings: dict[str, str] = {}
    for text, found in ids.items():
        if found.casefold() in blanks:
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
