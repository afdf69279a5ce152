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
    """`numbers` also match with any zeros before and after them."""
    spelt = [
        _text_mark(value) + _spelling(value) + ("(?:[.,]00?)?" if re.fullmatch(r"[+-]?\d+", value) else "")
        for value in sorted(values)
    ]
    padded = [f"0*{_spelling(number)}" + ("0*" if "." in number else r"(?:\.0*)?") for number in numbers]
    return f"{SPACE}*(?:{'|'.join([*spelt, *padded])}){SPACE}*"


def _text_mark(value: str) -> str:
    """The apostrophe that keeps a spreadsheet from running a cell, and that the readers ignore."""
    return "'*" if re.match(FORMULA, value) else ""


def _spelling(value: str) -> str:
    parts = []
    while value:
        piece = next(
            (value[:n] for n in range(LONGEST_LIGATURE, 1, -1) if value[:n] in _unfolded()), value[0]
        )
        letters = "".join(map(_letter, piece))
        parts.append(f"(?:{letters}|{_one_of(_unfolded()[piece])})" if len(piece) > 1 else letters)
        value = value[len(piece) :]
    return "".join(parts)


def _letter(letter: str) -> str:
    if letter == " ":
        return f"{SPACE}+"
    whole = _one_of(letter + _unfolded().get(letter, ""))
    marks = unicodedata.normalize("NFD", letter)
    return whole if marks == letter else f"(?:{whole}|{''.join(map(_letter, marks))})"


def _one_of(characters: str) -> str:
    escaped = (each if each.isalnum() else rf"\x{{{ord(each):x}}}" for each in characters)
    return f"[{''.join(escaped)}]"


@functools.cache
def _unfolded() -> dict[str, str]:
    """The other characters that fold to a text: capitals, full-width forms, ß for ss, ² for 2."""
    found: dict[str, str] = {}
    for character in map(chr, range(0x10000)):
        if (folded := fold(character)) and folded != character:
            found[folded] = found.get(folded, "") + character
    return found
