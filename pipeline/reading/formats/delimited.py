"""CSV and other delimited text, compressed or not.

pyarrow splits a block whose every line is a whole, plainly quoted row. It forgives stray quotation marks,
by which one row could swallow others, so any other block goes to the strict csv module.
"""

import bz2
import contextlib
import csv
import gzip
import io
import itertools
import lzma
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pipeline.errors import UserError
from pipeline.reading.formats import SIGNATURES, TABLE_FORMATS, refuse_unread
from pipeline.reading.options import ReadOptions, fold_name
from pipeline.reading.sheets import SAMPLE_ROWS, Chunk, Row, Sheet, sheet_of_rows

if TYPE_CHECKING:
    from _csv import Reader

SEPARATORS = ("\t", ";", "|", ",", " ")  # on a tie the earlier wins, so a decimal comma splits nothing
DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
LINE_BREAK = re.compile(r"\r\n?|\n")
BLOCK_CHARACTERS = 8_000_000
BLOCK_CHARACTERS_PER_COLUMN = 12_000  # in a wide file, since each column of each block has a fixed cost
WIDEST = 5000  # columns, past which a block grows no more
MAX_LINE = 10_000_000
MAX_LINES = 30_000_000
MAX_CHARACTERS = 16_000_000_000


def open_sheet(path: Path, options: ReadOptions, expected: Collection[str]) -> Sheet:
    """Open a text file, with the separator that suits its first rows best."""
    separator = separator_of(path, options, expected)
    return sheet_of_rows(
        str(path),
        delimited_rows(path, options, separator),
        lambda start, width: _pieces(path, options, separator, start, width),
        expected,
        options,
        uses_decimal_point=separator == ",",
    )


def separator_of(
    path: Path, options: ReadOptions, expected: Collection[str] = (), *, is_grid: bool = False
) -> str:
    """Return the separator that shows the most expected names, or else splits the first rows most evenly."""

    def merits(separator: str) -> tuple[int, float]:
        rows: list[list[str]] = []
        with _text(path, options) as file, contextlib.suppress(csv.Error):
            lines = itertools.islice(_lines(file, path), 100 * SAMPLE_ROWS)
            filled = (
                cells for cells in _reader(lines, separator, strict=False) if any(map(str.strip, cells))
            )
            rows.extend(itertools.islice(filled, SAMPLE_ROWS))
        found = max((len(set(map(fold_name, cells)).intersection(expected)) for cells in rows), default=0)
        widths = _spaced(rows, is_grid) if separator == " " else list(map(len, rows))
        return found, _evenness(widths, separator)

    return max(SEPARATORS, key=merits)


def delimited_rows(path: Path, options: ReadOptions, separator: str) -> Iterator[Row]:
    """Yield each row's line number and cells, by the strict csv module."""
    with _text(path, options) as file:
        for line, _, cells in _records(_lines(file, path), path, separator, 1):
            yield line, list(filter(None, cells)) if separator == " " else cells


def _evenness(widths: list[int], separator: str) -> float:
    """Score a separator by the number of rows that it splits into the commonest number of cells."""
    most = max(Counter(width for width in widths if width > 1).values(), default=0)
    if most > len(widths) / 3:
        return most
    # A table of one column has no separator, and is read as comma-separated.
    return 0.5 if separator == "," else 0.0


def _spaced(rows: list[list[str]], is_grid: bool) -> list[int]:
    """Return the rows' widths if spaces separate their cells, or none if spaces seem not to.

    Aligned columns have several spaces between them, and a blank cell has two.
    """
    words = [list(filter(None, cells)) for cells in rows]
    if is_grid or not rows:
        return list(map(len, words))
    is_padding = sum(cells[0].endswith((",", ";", "|")) for cells in words) > len(words) / 3
    if is_padding or len(words[0]) < 2 or re.search("[,;|\t]", "".join(words[0])):
        return []
    usual = Counter(map(len, words)).most_common(1)[0][0]
    return [usual if len(cells) == usual else len(filled) for cells, filled in zip(rows, words, strict=True)]


def _pieces(
    path: Path, options: ReadOptions, separator: str, line: int, width: int
) -> Iterator[Chunk | list[Row]]:
    """Yield the file from this line on, a block at a time: as columns where pyarrow can, or else as rows."""
    with _text(path, options) as file:
        rest = _lines(file, path)
        size = 0
        is_padded = f"{separator} " in "".join(itertools.islice(rest, line - 1))
        block_size = max(BLOCK_CHARACTERS, min(width, WIDEST) * BLOCK_CHARACTERS_PER_COLUMN)
        while block := file.read(block_size):
            block += next(rest, "")
            count = block.count("\n")
            if not block.endswith("\n"):
                count += 1
            size += len(block)
            if size > MAX_CHARACTERS or line + count > MAX_LINES:
                raise UserError(f"{path} is over the limit of {MAX_LINES:,} lines or 16 GB. Use fewer rows.")
            if columns := _plain_columns(block, separator, width, count):
                lines = np.arange(line, line + len(columns[0]))
                line += len(lines)
                yield lines, columns
                continue
            own = list(io.StringIO(block, newline=""))
            rows = []
            end = line + len(own)
            # A quoted cell may run on past the block's end, into the rest of the file.
            for first, line, cells in _records(itertools.chain(own, rest), path, separator, line):  # noqa: B020
                if line > first + 1 and not options.multiline_cells:
                    is_tight = not is_padded and f"{separator} " not in own[first - end].partition('"')[0]
                    _check_swallowed(
                        cells, separator, width, is_tight, f"lines {first} to {line - 1} of {path}"
                    )
                if cells:
                    is_aligned = separator == " " and len(cells) != width
                    rows.append((first, list(filter(None, cells)) if is_aligned else cells))
                if line >= end:
                    break
            yield rows


def _plain_columns(block: str, separator: str, width: int, nb_lines: int) -> list[pa.Array] | None:
    """Split a block with pyarrow. Return None unless every line is a whole, plainly quoted row."""
    names = list(map(str, range(width)))
    content = f"{separator.join(names)}\n{block}".encode()
    cell = rf'(?:"(?:[^"\r\n]|"")*"|[^"{separator}\r\n]*)'
    whole = rf"^(?:{cell}[{separator}\r\n])*{cell}$"
    if '"' in block and not pc.match_substring_regex(pa.scalar(content), whole).as_py():
        return None
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(content),
            read_options=pyarrow.csv.ReadOptions(block_size=len(content) // 2 + 1_000_000),
            parse_options=pyarrow.csv.ParseOptions(delimiter=separator),
            convert_options=pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.dictionary(pa.int32(), pa.string())), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None
    has_blank_lines = len(table) != nb_lines
    if has_blank_lines:
        return None
    return [column.combine_chunks() for column in table.columns]


def _reader(lines: Iterable[str], separator: str, *, strict: bool) -> "Reader":
    csv.field_size_limit(max(MAX_LINE, csv.field_size_limit()))
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ", strict=strict)


def _records(
    lines: Iterable[str], path: Path, separator: str, start: int
) -> Iterator[tuple[int, int, list[str]]]:
    """Yield each record's first line, the line after its last, and its cells."""
    reader = _reader(lines, separator, strict=True)
    line = start
    try:
        for cells in reader:
            first = line
            line = start + reader.line_num
            yield first, line, cells
    except csv.Error as error:
        cause = "Check"
        if "limit" in str(error):
            cause = f"A cell may have {MAX_LINE:,} characters. If this has fewer, check"
        raise UserError(
            f"Cannot read line {line} of {path}: {error}. {cause} its quotation marks."
        ) from error


def _check_swallowed(cells: Sequence[str], separator: str, width: int, is_tight: bool, place: str) -> None:
    """Refuse a cell that seems to hold rows, as two stray quotation marks make one of all between them."""

    def fills(parts: list[str], wanted: int) -> bool:
        # A space after every separator is prose, if this file's rows have none.
        is_prose = is_tight and wanted > 1 and all(part[:1] == " " for part in parts[1:])
        return len(parts) >= wanted and not is_prose

    for index, cell in enumerate(cells):
        first, *inside = (part.split(separator) for part in LINE_BREAK.split(cell))
        if not inside or width == 1:  # a labelled file has two columns or more
            continue
        *middle, last = inside
        has_ends = fills(first, width - index) and fills(last, width - len(cells) + index + 1)
        if has_ends or any(fills(parts, width) and not "".join(parts[width:]).strip() for parts in middle):
            raise UserError(
                f"One quoted cell covers {place}, which look like separate rows.\nRemove its stray "
                "quotation mark or, if it really holds those lines, add --multiline-cells."
            )


def _lines(file: IO[str], path: Path) -> Iterator[str]:
    while line := file.readline(MAX_LINE):
        if len(line) == MAX_LINE:
            raise UserError(f"{path} has a line over the limit of {MAX_LINE:,} characters. Shorten it.")
        yield line


@contextlib.contextmanager
def _text(path: Path, options: ReadOptions) -> Iterator[IO[str]]:
    try:
        with _bytes(path) as file:
            _refuse_binary(path, file.read(1000), options)
        with io.TextIOWrapper(_bytes(path), options.encoding or "utf-8-sig", newline="") as text:
            yield text
    except UnicodeError as error:
        raise UserError(
            f"{path} is not {options.encoding or 'UTF-8'} text. Give its encoding with --encoding, such as "
            "cp1252 or utf-16, or save it as UTF-8."
        ) from error
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
        raise UserError(f"Cannot read {path}: {error}. Check that it is whole, or save it again.") from error


def _bytes(path: Path) -> IO[bytes]:
    ending = path.suffix.lower()
    inner = path.stem
    if ending in DECOMPRESSORS:
        _refuse_packed(path, inner)
        return DECOMPRESSORS[ending](path)
    if ending != ".zip":
        return path.open("rb")
    with zipfile.ZipFile(path) as archive:
        files = [name for name in archive.namelist() if not re.search(r"(^|/)(\.|__MACOSX|$)", name)]
        if len(files) != 1:
            raise UserError(
                f"{path} holds {len(files):,} files. Unpack it, and give one table or one folder."
            )
        _refuse_packed(path, files[0])
        return archive.open(files[0])


def _refuse_packed(path: Path, inner: str) -> None:
    refuse_unread(path, inner)
    if Path(inner).suffix.lower() in (*TABLE_FORMATS, ".npz"):
        raise UserError(f"{path} holds {inner!r}, and only text is read while compressed. Unpack it.")


def _refuse_binary(path: Path, start: bytes, options: ReadOptions) -> None:
    """Refuse a binary file as such, or it would be blamed on its encoding."""
    is_wide = start[:2] in (b"\xff\xfe", b"\xfe\xff") or re.search("16|32", options.encoding or "")
    name = next((name for signature, name in SIGNATURES.items() if start.startswith(signature)), None)
    if not is_wide and (name or len(re.findall(rb"[\x01-\x06]", start)) > 2):
        raise UserError(
            f"{path} is {name or 'a binary file'}, not text. Give it its usual ending, or export it as CSV."
        )
