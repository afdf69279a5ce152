"""A table of numbers from a .npy file, or from text as NumPy, pandas, R or a spreadsheet saves it."""

import functools
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pipeline.errors import UserError
from pipeline.reading.options import ReadOptions, fold_name, fold_value

MAX_BYTES = {"npy": 2_000_000_000, "text": 200_000_000}
NUMBER = re.compile(r"[+-]?((\d+(\.\d*|,\d+)?|\.\d+)(e[+-]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
NAME = re.compile(r"(# ?)?(?!(na|null|none)$)[^\W\d]+( [^\W\d]+)*", re.IGNORECASE)
THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
EVERY_VOTE = "Every teacher must vote on every query, so count any other answer as one fixed class."
ROW_NAME_HEADERS = {"", "row", "index", "id", "query", "query_id", "teacher", "teacher_id", "unnamed:_0"}


@dataclass(frozen=True, eq=False)
class Grid:
    """The numbers in a file, with what a message needs to point at one of its rows."""

    path: Path
    values: np.ndarray = field(repr=False)
    lines: list[int] | None = None  # where each row stands in a text file
    header: list[str] | None = None  # the folded name of each column, if a text file has them

    def place(self, row: int) -> str:
        """Say where this row is, for a message."""
        position = f"row {row} (from 0)" if self.lines is None else f"line {self.lines[row]}"
        return f"{position} of {self.path}"

    def without_first_row(self) -> "Grid":
        lines = None if self.lines is None else self.lines[1:]
        return Grid(self.path, self.values[1:], lines)


def read_grid(path: Path, encoding: str | None, words: Mapping[str, int] | None = None) -> Grid:
    """Read the numbers in a file. Text may also have titles, a header and row names, which are left out.

    A cell that is one of the folded `words` counts as that word's number.
    """
    words = words or {}
    kind = "npy" if path.suffix.lower() == ".npy" else "text"
    try:
        if path.stat().st_size > MAX_BYTES[kind]:
            raise UserError(
                f"{path} is over the limit of {MAX_BYTES[kind] // 10**6:,} MB. Keep only the rows asked."
            )
        options = ReadOptions(encoding=encoding)
        grid = _read_npy(path, words) if kind == "npy" else _read_text(path, options, words)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    if grid.values.size == 0:
        raise UserError(f"{path} holds no numbers. Give a table of them, as .npy or CSV.")
    return grid


def _read_npy(path: Path, words: Mapping[str, int]) -> Grid:
    try:
        values = np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except (ValueError, EOFError) as error:
        raise UserError(
            f"{path} is not a complete .npy file of numbers. Save it again with numpy.save."
        ) from error
    if words and values.dtype.kind in "bifUS":
        values = _numbered(path, values, words)
    if values.dtype.kind not in "biuf":
        raise UserError(
            f"{path} holds {values.dtype} values, not numbers. Save it with an integer or float type."
        )
    return Grid(path, values)


def _numbered(path: Path, values: np.ndarray, words: Mapping[str, int]) -> np.ndarray:
    """Return the number of each word in an array. An array of other numbers stays as it is."""
    distinct, positions = np.unique(values, return_inverse=True)
    cells = distinct.astype(str).tolist()
    unknown = [cell for cell in cells if fold_value(cell) not in words]
    if not unknown:
        return np.array([words[fold_value(cell)] for cell in cells], np.int64)[positions].reshape(
            values.shape
        )
    if values.dtype.kind in "US":
        raise UserError(f"{path} holds {unknown[0]!r}, which is not a class. {EVERY_VOTE}")
    return values


def _read_text(path: Path, options: ReadOptions, words: Mapping[str, int]) -> Grid:
    from pipeline.reading.formats.delimited import delimited_rows, separator_of

    lines = delimited_rows(path, options, separator_of(path, options, is_grid=True))
    rows = {number: cells for number, written in lines if (cells := _trimmed(written))}
    if words:
        numbered = functools.cache(lambda cell: str(words.get(fold_value(cell), cell)))
        rows = {number: list(map(numbered, cells)) for number, cells in rows.items()}
    # The table starts at the first line that is numbers, apart from a name in front. Before it come titles.
    width = _usual_width(list(rows.values()))
    start = next((number for number, cells in rows.items() if _is_data(cells, width)), None)
    if start is None:
        return Grid(path, np.empty((0, 0)))
    body = {number: cells for number, cells in rows.items() if number >= start}
    above = [cells for number, cells in rows.items() if number < start]
    if width == 1 and above and not NAME.fullmatch(" ".join(above[-1])):
        # With one column, only its look tells a header from a damaged first value.
        raise UserError(
            f"{path} has {' '.join(above[-1])!r} above its numbers, which is not a header. Fix or remove it."
        )
    header = _column_names(above[-1] if above else [], width)
    columns = _value_columns(header, list(body.values()), width)
    values = np.empty((len(body), len(columns)))
    for row, (number, cells) in enumerate(body.items()):
        if len(cells) != width:
            raise UserError(
                f"Line {number} of {path} has {len(cells)} cells where the others have {width}. "
                "Fix or remove it."
            )
        values[row] = [
            _number(cells[column], f"Line {number} of {path}, column {column + 1},", is_class=bool(words))
            for column in columns
        ]
    return Grid(path, values, list(body), [header[column] for column in columns] if header else None)


def _column_names(header: list[str], width: int) -> list[str] | None:
    """Return the folded names in the line above the numbers, if it has one for each column."""
    names = [fold_name(cell.lstrip("# ")) for cell in header]
    return names if len(names) == width else None


def _trimmed(cells: list[str]) -> list[str]:
    """Strip each cell, and drop the empty ones at the end."""
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _usual_width(rows: list[list[str]]) -> int:
    """Return the commonest number of cells among the rows that hold a number."""
    widths = Counter(len(cells) for cells in rows if any(NUMBER.fullmatch(cell) for cell in cells))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _is_data(cells: list[str], width: int) -> bool:
    """Return whether these cells are a row of the table, and not a title or a header.

    A damaged first row still counts, so that it is reported instead of being skipped as a title.
    """
    if cells and fold_name(cells[0].lstrip("# ")) in ROW_NAME_HEADERS and _counts_up(cells[1:]):
        return False  # a header that numbers its columns
    numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in cells)
    if numbers == 1:
        return len(cells) == 1 or len(cells) == width == 2
    return numbers > 1


def _counts_up(cells: list[str]) -> bool:
    return any(cells == [str(first + offset) for offset in range(len(cells))] for first in (0, 1))


def _value_columns(names: list[str] | None, body: list[list[str]], width: int) -> list[int]:
    """Return the positions of all the columns but those that name the rows or hold only text."""
    if names and any(name.startswith("votes_") for name in names):  # as InspectVotes writes them
        return [column for column, name in enumerate(names) if name.startswith("votes_")]
    first = 1 if width > 1 and names and names[0] in ROW_NAME_HEADERS else 0
    whole = [cells for cells in body if len(cells) == width]
    return [
        column
        for column in range(first, width)
        if len(whole) < 2 or any(not cells[column] or NUMBER.fullmatch(cells[column]) for cells in whole)
    ]


def _number(cell: str, place: str, *, is_class: bool) -> float:
    if cell.isdecimal():
        return float(cell)
    if is_class and not NUMBER.fullmatch(cell):
        raise UserError(f"{place} holds {cell!r}, which is not a class. {EVERY_VOTE}")
    if not NUMBER.fullmatch(cell):
        raise UserError(f"{place} holds {cell!r}, which is not a number. Fix or remove it.")
    if THOUSANDS.fullmatch(cell):
        raise UserError(
            f"{place} holds {cell!r}, which may be thousands or decimals. Save plain whole numbers."
        )
    return float(cell.replace(",", "."))
