"""Regular expressions, in RE2's syntax, for every cell that the readers fold to a given value."""

import functools
import re
import unicodedata
from collections.abc import Iterable

from pipeline.reading.options import fold
from pipeline.storage.csv_files import FORMULA

SPACE = r"[\s\v\x1c-\x1f\x85\p{Z}]"
LONGEST_LIGATURE = 4


def cell_pattern(values: Iterable[str], numbers: Iterable[str] = ()) -> str:
    """Return a pattern for every cell that folds to one of the values, with any space around it.

    `numbers` also match with any zeros before and after them.
    """
    alternatives = []
    for value in sorted(values):
        is_integer = re.fullmatch(r"[+-]?\d+", value)
        zero_fraction = "(?:[.,]00?)?" if is_integer else ""
        alternatives.append(_text_mark(value) + _spelling(value) + zero_fraction)
    for number in numbers:
        trailing_zeros = "0*" if "." in number else r"(?:\.0*)?"
        alternatives.append(f"0*{_spelling(number)}{trailing_zeros}")
    return f"{SPACE}*(?:{'|'.join(alternatives)}){SPACE}*"


def _text_mark(value: str) -> str:
    """Match the apostrophe that keeps a spreadsheet from running a cell, and that the readers ignore."""
    return "'*" if re.match(FORMULA, value) else ""


def _spelling(value: str) -> str:
    """Match each way to write a folded value, where one character may stand for several, as ß for ss."""
    parts = []
    while value:
        prefixes = (value[:length] for length in range(LONGEST_LIGATURE, 1, -1))
        piece = next((prefix for prefix in prefixes if prefix in _unfolded()), value[0])
        pattern = "".join(map(_letter, piece))
        if len(piece) > 1:
            pattern = f"(?:{pattern}|{_one_of(_unfolded()[piece])})"
        parts.append(pattern)
        value = value[len(piece) :]
    return "".join(parts)


def _letter(letter: str) -> str:
    if letter == " ":
        return f"{SPACE}+"
    whole = _one_of(letter + _unfolded().get(letter, ""))
    decomposed = unicodedata.normalize("NFD", letter)
    if decomposed == letter:
        return whole
    return f"(?:{whole}|{''.join(map(_letter, decomposed))})"


def _one_of(characters: str) -> str:
    escaped = (each if each.isalnum() else rf"\x{{{ord(each):x}}}" for each in characters)
    return f"[{''.join(escaped)}]"


@functools.cache
def _unfolded() -> dict[str, str]:
    """Map a text to the other characters that fold to it: capitals, full-width forms, ß for ss, ² for 2."""
    found: dict[str, str] = {}
    for character in map(chr, range(0x10000)):
        folded = fold(character)
        if folded and folded != character:
            found[folded] = found.get(folded, "") + character
    return found
