"""Any table as a header and chunks of text, whatever it was saved as."""

import contextlib
import csv
import datetime
import functools
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.errors import UserError
from pipeline.reading.options import ReadOptions, fold_name
from pipeline.reading.parquet import column_text, is_plain

EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
PARQUET_SUFFIXES = (".parquet", ".pq")
SEPARATORS = ("\t", ";", "|", ",")  # on a tie the earlier wins, so a decimal comma splits nothing
TOTALS = ("total", "totals", "total:", "grand_total", "sum")
LINE_BREAK = re.compile(r"\r\n?|\n")
SAMPLE_ROWS = 100
CHUNK_CELLS = 1_000_000

Row = tuple[int, list[str]]  # its line number, and its cells
Chunk = tuple[np.ndarray, list[pa.Array]]  # line numbers, and the text of the wanted columns


@dataclass(frozen=True)
class Sheet:
    name: str
    header: list[str]  # folded
    chunks: Callable[[Sequence[int]], Iterator[Chunk]]
    uses_decimal_point: bool = True  # as comma-separated and typed formats do; others may go either way
    row_word: str = "line"
    is_frame: bool = False  # then pandas has already interpreted its cells
    opaque: Collection[int] = ()  # columns that cannot be had as text

    def place(self, line: int) -> str:
        return f"{self.row_word} {line} of {self.name}"


def open_sheet(path: Path, options: ReadOptions, expected: Collection[str]) -> Sheet:
    """`expected` names columns that the header should have, which tells it from any titles above."""
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return _parquet(path, options)
    if path.suffix.lower() in EXCEL_SUFFIXES:
        rows = _excel_rows(path, options.sheet)
        return sheet_of_rows(str(path), lambda: iter(rows), expected, row_word="row")

    separator = separator_of(path, options)

    def split(width: int) -> Sheet:
        rows = functools.partial(delimited_rows, path, options, separator, width)
        return sheet_of_rows(str(path), rows, expected, uses_decimal_point=separator == ",")

    return split(0) if options.multiline_cells or options.former else split(len(split(0).header))


def sheet_of_rows(
    name: str, rows: Callable[[], Iterator[Row]], expected: Collection[str], **style: Any
) -> Sheet:
    def filled() -> Iterator[Row]:
        return (row for row in rows() if "".join(row[1]).strip())

    sample = [cells for _, cells in itertools.islice(filled(), SAMPLE_ROWS)]
    if not sample:
        raise UserError(f"{name} is empty. It needs a header and some rows.")
    position = _header_position(sample, expected)
    header = sample[position]
    while not header[-1].strip():
        header.pop()

    def chunks(wanted: Sequence[int]) -> Iterator[Chunk]:
        # Files that were joined end to end repeat their header.
        body = (row for row in itertools.islice(filled(), position + 1, None) if row[1] != header)
        while chunk := list(itertools.islice(body, max(1, CHUNK_CELLS // len(header)))):
            for line, cells in chunk:
                if len(cells) != len(header) and (
                    len(cells) < len(header) or "".join(cells[len(header) :]).strip()
                ):
                    raise UserError(
                        f"There are {len(cells)} cells in {sheet.place(line)}, "
                        f"but {len(header)} in the header. "
                        "Fix or remove it."
                    )
            *earlier, last = (fold_name(cells[0]) for _, cells in chunk[-SAMPLE_ROWS:])
            if last in TOTALS and earlier and last not in earlier:
                raise UserError(f"There is a row of totals in {sheet.place(chunk[-1][0])}. Remove it.")
            columns = [pa.array([cells[index] for _, cells in chunk], pa.string()) for index in wanted]
            yield np.array([line for line, _ in chunk]), columns

    sheet = Sheet(name, [fold_name(cell) for cell in header], chunks, **style)
    return sheet


def separator_of(path: Path, options: ReadOptions, candidates: Sequence[str] = SEPARATORS) -> str:
    with _text(path, options) as lines:
        sample = list(itertools.islice(filter(str.strip, lines), SAMPLE_ROWS))
    return max(candidates, key=lambda candidate: _evenly_split_rows(sample, candidate))


def delimited_rows(path: Path, options: ReadOptions, separator: str, width: int = 0) -> Iterator[Row]:
    """Given the header's `width`, it refuses a cell that seems to have swallowed rows."""
    with _text(path, options) as lines:
        # Strict, because a quote that is never closed would swallow the rows after it.
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        line = 1
        try:
            for cells in reader:
                if reader.line_num > line and width and _holds_rows(cells, separator, width):
                    raise UserError(
                        f"One quoted cell covers lines {line} to {reader.line_num} of {path}, which look "
                        "like separate rows.\nRemove its stray quotation mark or, if it really holds those "
                        "lines, add --multiline-cells."
                    )
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise UserError(
                f"Cannot read line {line} of {path}: {error}. Check its quotation marks."
            ) from error


def _holds_rows(cells: list[str], separator: str, width: int) -> bool:
    """Two stray quotation marks make one cell of all that lies between them."""
    for index, cell in enumerate(cells):
        first, *inside = (part.count(separator) + 1 for part in LINE_BREAK.split(cell))
        if inside:
            *middle, last = inside
            ends = index + first, last + len(cells) - index - 1
            if min(ends) >= width or max(middle, default=0) >= width:
                return True
    return False


def cell_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    return value.isoformat() if isinstance(value, datetime.date) else str(value)


@contextlib.contextmanager
def _text(path: Path, options: ReadOptions) -> Iterator[Iterable[str]]:
    try:
        with path.open(encoding=options.encoding or "utf-8-sig", newline="") as file:
            yield file
    except UnicodeError as error:
        raise UserError(
            f"{path} is not {options.encoding or 'UTF-8'} text. Give its encoding with --encoding, such as "
            "cp1252 or utf-16, or save it as UTF-8."
        ) from error


def _evenly_split_rows(lines: list[str], separator: str) -> float:
    with contextlib.suppress(csv.Error):
        widths = Counter(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
        most = max((count for width, count in widths.items() if width > 1), default=0)
        # A table of one column has no separator, and is read as comma-separated.
        return most if most > len(lines) / 3 else (separator == ",") / 2
    return 0


def _header_position(sample: list[list[str]], expected: Collection[str]) -> int:
    matches = [len(set(map(fold_name, cells)) & set(expected)) for cells in sample]
    if max(matches):
        return matches.index(max(matches))
    filled = [sum(bool(cell.strip()) for cell in cells) for cells in sample]
    usual, width = statistics.median_high(filled), statistics.median_low(map(len, sample))
    # A header may leave one name blank, above the row numbers.
    fits = (
        count >= usual - 1 and count > usual / 2 and len(cells) >= width - 1
        for count, cells in zip(filled, sample, strict=True)
    )
    return next(index for index, fit in enumerate(fits) if fit)


def _excel_rows(path: Path, wanted: str | None) -> list[Row]:
    import python_calamine

    try:
        book = python_calamine.CalamineWorkbook.from_path(path)
        sheets = {name: book.get_sheet_by_name(name) for name in book.sheet_names}
    except python_calamine.CalamineError as error:
        raise UserError(f"Cannot read {path} as a workbook: {error}. Save it again, or as CSV.") from error
    names = [name for name, sheet in sheets.items() if sheet.height]
    if len(names) > 1:
        chosen = [name for name in names if fold_name(name) == fold_name(wanted or "")]
        if not chosen:
            raise UserError(f"{path} has several sheets: {', '.join(names)}. Choose one with --sheet.")
        names = chosen
    values = sheets[names[0]].to_python(skip_empty_area=False) if names else []
    return [(number, [cell_text(cell) for cell in row]) for number, row in enumerate(values, 1)]


def _parquet(path: Path, options: ReadOptions) -> Sheet:
    import pyarrow.parquet

    as_text = (lambda column: column.cast(pa.string())) if options.former else column_text

    @contextlib.contextmanager
    def explained() -> Iterator[None]:
        try:
            yield
        except pa.ArrowException as error:
            raise UserError(f"Cannot read {path}: {error}. Save it again with plain columns only.") from error

    with explained():
        file = pyarrow.parquet.ParquetFile(path)
    names = file.schema_arrow.names

    def chunks(wanted: Sequence[int]) -> Iterator[Chunk]:
        first = 1
        with explained():
            for batch in file.iter_batches(
                max(1, CHUNK_CELLS // len(names)), columns=[names[i] for i in wanted]
            ):
                columns = [as_text(batch[names[index]]).fill_null("") for index in wanted]
                yield np.arange(first, first + len(batch)), columns
                first += len(batch)

    opaque = [index for index, kind in enumerate(file.schema_arrow.types) if not is_plain(kind)]
    return Sheet(str(path), [fold_name(name) for name in names], chunks, row_word="row", opaque=opaque)
