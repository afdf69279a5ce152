"""Any table as a header and chunks of text, whatever it was saved as, and finding that header."""

import datetime
import itertools
import re
import statistics
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import UserError
from pipeline.reading.cells import per_cell, where_all
from pipeline.reading.options import ReadOptions, fold_name

TOTALS = ("total", "totals", "total:", "grand_total", "sum")
IMPORT_ID = r"""^\{["']ImportId"""  # as each cell of Qualtrics' third header row starts
VALUE = re.compile(r"[-_+<>]?\d[\d_.,:/]*")
RULE = r"^\s*(:?[-=]+:?)?\s*$"
SAMPLE_ROWS = 100
CHUNK_CELLS = 1_000_000

Row = tuple[int, list[str]]  # its line number, and its cells
Chunk = tuple[np.ndarray, list[pa.DictionaryArray]]  # line numbers, and the text of the wanted columns
Pieces = Callable[[int, int], Iterable[Chunk | list[Row]]]  # from a line on, given the header's width


@dataclass(frozen=True)
class Sheet:
    """A table of any format, as text. `chunks(positions)` reads those columns, some rows at a time."""

    name: str
    header: list[str]  # folded
    chunks: Callable[[Sequence[int]], Iterator[Chunk]]
    uses_decimal_point: bool = True  # as comma-separated and typed formats do; others may go either way
    row_word: str = "line"
    ticks_a_second: Mapping[str, int] = field(default_factory=dict)  # of the columns that hold durations
    categorical: Collection[str] = ()  # columns of numbers that the format itself marks as categories
    opaque: Collection[int] = ()  # columns that cannot be had as text
    value_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # by column, then by code
    notes: tuple[str, ...] = ()  # on its layout

    def place(self, line: int) -> str:
        """Say where a line is, for messages."""
        return f"{self.row_word} {line} of {self.name}"


class Written(NamedTuple):
    """Whole columns as they were written, before anything is known of their types."""

    sheet: Sheet  # for its name and its style
    lines: np.ndarray
    columns: dict[str, pa.DictionaryArray]


def no_chunks(wanted: Sequence[int]) -> Iterator[Chunk]:
    """Stand in for `Sheet.chunks` in a sheet that has no rows to give."""
    return iter(())


def sheet_of_rows(
    name: str,
    rows: Iterable[Row],
    pieces: Pieces,
    expected: Collection[str],
    options: ReadOptions,
    *,
    uses_decimal_point: bool = True,
    row_word: str = "line",
) -> Sheet:
    """Make a Sheet of a format that comes row by row, and may have titles above its header.

    Only the first of `rows` are read, to find the header. The rows below it come from `pieces`.
    """
    filled = (row for row in itertools.islice(rows, 1000 * SAMPLE_ROWS) if "".join(row[1]).strip())
    sample = list(itertools.islice(filled, SAMPLE_ROWS))
    if not sample:
        raise UserError(f"{name} is empty. It needs a header and some rows.")
    header, body, notes = _layout(name, sample, expected, options)
    has_header = not body or body[0] is not sample[0]
    has_row_names = _has_row_names(header, body)
    if has_row_names:
        header = ["", *header]

    def chunks(wanted: Sequence[int]) -> Iterator[Chunk]:
        if not body:
            return
        first_line, _ = body[0]
        tail: list[tuple[int, str]] = []  # the first cell of each of the last rows, with its line
        for piece in pieces(first_line, len(header)):
            lines, columns = _transposed(piece, sheet) if isinstance(piece, list) else piece
            if not has_header:
                _check_no_header((lines, columns), sheet)
            lines, columns = _data_rows((lines, list(map(_unindented, columns))), header)
            _check_layout((lines, columns), sheet, has_row_names)
            firsts = zip(lines[-SAMPLE_ROWS:], columns[0][-SAMPLE_ROWS:].to_pylist(), strict=True)
            tail = [*tail, *((line, fold_name(cell)) for line, cell in firsts)][-SAMPLE_ROWS:]
            if len(lines):
                yield lines, [columns[index] for index in wanted]
        if len(tail) > 1 and tail[-1][1] in TOTALS and all(cell != tail[-1][1] for _, cell in tail[:-1]):
            raise UserError(f"There is a row of totals in {sheet.place(tail[-1][0])}. Remove it.")

    sheet = Sheet(
        name,
        [fold_name(cell) for cell in header],
        chunks,
        uses_decimal_point=uses_decimal_point,
        row_word=row_word,
        notes=tuple(notes),
    )
    return sheet


def in_pieces(rows: Iterator[Row], width: int) -> Iterator[list[Row]]:
    """Batch rows of this width into lists of about CHUNK_CELLS cells."""
    while piece := list(itertools.islice(rows, max(1, CHUNK_CELLS // width))):
        yield piece


def only(chunk: Chunk, kept: np.ndarray) -> Chunk:
    """Return the chunk's rows where the mask `kept` is true."""
    if kept.all():
        return chunk
    lines, columns = chunk
    return lines[kept], [cells.filter(pa.array(kept)) for cells in columns]


def looks_like_values(names: Collection[str], share: float = 0.25) -> bool:
    """Return whether more than this share of the names look like numbers or dates."""
    return sum(bool(VALUE.fullmatch(fold_name(name))) for name in names) > share * len(names)


def cell_text(value: object) -> str:
    """Write a typed cell as text: a whole float with no decimals, and a date in ISO format."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    return value.isoformat() if isinstance(value, datetime.date) else str(value)


def _layout(
    name: str, sample: list[Row], expected: Collection[str], options: ReadOptions
) -> tuple[list[str], list[Row], list[str]]:
    """Find the header, and return it with the sample's rows below it and any notes."""
    matches = [len(set(map(fold_name, cells)).intersection(expected)) for _, cells in sample]
    position = matches.index(max(matches)) if max(matches) else _first_full_row(sample)
    header = list(sample[position][1])
    body = sample[position + 1 :]
    stated = next((names for names in options.stated_headers if len(names) == len(header)), None)
    if stated and not max(matches) and any(VALUE.fullmatch(fold_name(cell)) for cell in header):
        note = f"{name} has no header, so its columns are taken in the schema's order: {', '.join(stated)}."
        return list(stated), sample, [note]  # a sparse first row is a person's, not a title
    if max(matches) and not looks_like_values(header):
        _check_titles(name, sample[:position], header)
    for count, (_, cells) in enumerate(body[:2], 1):
        if all(re.match(IMPORT_ID, cell) for cell in cells if cell):
            return _trimmed(header), body[count:], [f"Skipped Qualtrics' extra header rows in {name}."]
    return _trimmed(header), body, []


def _check_titles(name: str, above: list[Row], header: list[str]) -> None:
    """Refuse a row of values above the header, where it would be skipped as a title."""
    for line, cells in above:
        if len(cells) == len(header) > 2 and all(map(str.strip, cells)) and looks_like_values(cells, 0.5):
            raise UserError(
                f"Line {line} of {name} looks like a row, but is above the header. Move or remove it."
            )


def _trimmed(header: list[str]) -> list[str]:
    return header[: max(index for index, cell in enumerate(header) if cell.strip()) + 1]


def _first_full_row(sample: list[Row]) -> int:
    """Return the position of the first row that is about as full as most, which a title is not."""
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in sample]
    usual = statistics.median_high(filled)
    width = statistics.median_low(len(cells) for _, cells in sample)
    # A header may leave one name blank, above the row numbers.
    fits = (
        count >= usual - 1 and count > usual / 2 and len(cells) >= width - 1
        for count, (_, cells) in zip(filled, sample, strict=True)
    )
    return next((index for index, fit in enumerate(fits) if fit), filled.index(max(filled)))


def _has_row_names(header: list[str], body: list[Row]) -> bool:
    """Return whether the rows start with names, above which R's write.table gives the header no cell."""
    longer = sum(len(cells) == len(header) + 1 and bool(cells[-1].strip()) for _, cells in body)
    return len(header) > 1 and longer > len(body) / 2


def _transposed(rows: list[Row], sheet: Sheet) -> Chunk:
    """Turn rows into a chunk of columns, and refuse a row with too few cells or too many."""
    width = len(sheet.header)
    rows = [row for row in rows if len(row[1]) == width or "".join(row[1]).strip()]
    for line, cells in rows:
        if len(cells) != width and (len(cells) < width or "".join(cells[width:]).strip()):
            if sheet.header[0] == "" and list(map(fold_name, cells)) == sheet.header[1:]:
                cells[:] = [""] * width  # a repeated header above row names
                continue
            raise UserError(
                f"There are {len(cells)} cells in {sheet.place(line)}, but {width} in the header. "
                "Fix or remove it."
            )
    columns: Iterable[tuple[str, ...]] = [()] * width
    if rows:
        columns = itertools.islice(zip(*(cells for _, cells in rows), strict=False), width)
    texts = [pa.array(cells, pa.string()).dictionary_encode() for cells in columns]
    return np.array([line for line, _ in rows], np.int64), texts


def _unindented(cells: pa.DictionaryArray) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(cells.indices, pc.ascii_ltrim(cells.dictionary, " "), safe=False)


def _is_blank(text: pa.Array) -> pa.Array:
    return pc.equal(pc.utf8_trim_whitespace(text), "")


def _data_rows(chunk: Chunk, header: list[str]) -> Chunk:
    """Drop blank rows, lines of dashes, and the header again, as files joined end to end have it."""
    _, columns = chunk
    blank = where_all(columns, lambda _, text: _is_blank(text))
    ruled = where_all(columns, lambda _, text: pc.match_substring_regex(text, RULE))
    if ruled.any():
        blank |= ruled & ~where_all(columns, lambda _, text: pc.less(pc.utf8_length(text), 2))
    names = [name.lstrip("\ufeff ") for name in header]
    repeated = where_all(columns, lambda index, text: pc.equal(pc.utf8_ltrim(text, "\ufeff"), names[index]))
    return only(chunk, ~(blank | repeated))


def _check_no_header(chunk: Chunk, sheet: Sheet) -> None:
    """Refuse a header among the rows of a file that was taken to have none.

    With fewer rows above it, it would be taken for the header, and those rows for titles.
    """
    lines, columns = chunk
    names = pa.array(sheet.header)

    def is_a_name(_: int, text: pa.Array) -> pa.Array:
        folded = pc.replace_substring_regex(pc.utf8_lower(pc.utf8_trim(text, "\ufeff \t")), "[ _-]+", "_")
        return pc.is_in(folded, names)

    found = where_all(columns, is_a_name)
    if found.any():
        raise UserError(
            f"There is a header in {sheet.place(lines[found][0])}, below rows. Move it to the top."
        )


def _check_layout(chunk: Chunk, sheet: Sheet, has_row_names: bool) -> None:
    """Whatever the first rows decided, a row that would be read another way without them stops the run."""
    lines, columns = chunk
    found = where_all(columns, lambda _, text: pc.match_substring_regex(text, f"{IMPORT_ID}|^$"))
    if found.any():
        raise UserError(
            f"There are Qualtrics header rows down to {sheet.place(lines[found][0])}. "
            "Keep only the first, at the top."
        )
    if not has_row_names:
        return
    found = per_cell(columns[-1], _is_blank)
    if found.any():
        raise UserError(
            f"The header is one cell short, so {sheet.place(lines[found][0])} either starts with a row name "
            "or ends with a spare separator. Give the header its missing cell."
        )
