"""Codes such as diagnoses, whose rare values are grouped under a coarser level that is common enough.

A level of a numbered code has ? for each unknown digit, as 42? does. A level of a lettered one ends in *.
"""

import re
import string

NUMBERED = re.compile(r"0*(\d{1,9})(?:\.\d*)?")
DEPTH = 3  # characters
FIRST_LEVELS = (
    *(digit + "?" * more for digit in string.digits for more in range(9) if digit != "0" or not more),
    *(f"{letter}*" for letter in string.ascii_lowercase),
)


def levels_of(value: str) -> list[str]:
    """Return the levels that a folded value falls under, from the finest to the coarsest.

    >>> levels_of("250.83"), levels_of("e11.9")
    (['250', '25?', '2??'], ['e11*', 'e1*', 'e*'])
    """
    if value.isascii() and (numbered := NUMBERED.fullmatch(value)):
        digits = numbered[1]
        coarser = range(min(DEPTH, len(digits) - 1), 0, -1)
        return [digits, *(digits[:known].ljust(len(digits), "?") for known in coarser)]
    if "a" <= value[:1] <= "z":
        return [f"{value[:known]}*" for known in range(min(DEPTH, len(value)), 0, -1)]
    return []


def finer_levels(level: str) -> list[str]:
    """Return the levels with one more known character.

    The list is fixed, so counting them reveals no value.
    """
    if level.endswith("*") and len(level) <= DEPTH:
        return [f"{level[:-1]}{character}*" for character in string.digits + string.ascii_lowercase]
    if re.fullmatch(rf"\d{{1,{DEPTH - 1}}}\?+", level):
        return [level.replace("?", digit, 1) for digit in string.digits]
    return []


def parent_level(value: str, listed: set[str]) -> str | None:
    """Return the finest of the listed levels that holds all of this value or level, if any does."""
    coarser = levels_of(value.removesuffix("*").replace("?", "0"))
    if value in coarser:
        coarser = coarser[coarser.index(value) + 1 :]
    return next((level for level in coarser if level in listed), None)


def level_pattern(level: str) -> str | None:
    """Return a regular expression for the cells under a level, or None if it is a value and no level."""
    if level.endswith("*") and len(level) <= DEPTH + 1:
        return rf"(?is)\s*{re.escape(level[:-1])}.*"
    if re.fullmatch(r"(0|[1-9]\d*)\?*", level):
        return r"\s*0*" + level.replace("?", r"\d") + r"(\.\d*)?\s*"
    return None
