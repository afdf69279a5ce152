"""Excel and OpenDocument workbooks."""

import posixpath
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from xml.etree import ElementTree

import python_calamine

from pipeline.errors import UserError
from pipeline.reading.options import ReadOptions, fold_name
from pipeline.reading.sheets import Row, Sheet, cell_text, in_pieces, sheet_of_rows

# calamine holds every cell up to the furthest, at 32 bytes each.
MAX_CELLS, MAX_MOSTLY_EMPTY_CELLS = 50_000_000, 5_000_000
MAX_XML_BYTES = 3_000_000_000
FILLED_CELL = re.compile(rb"""<(?:\w+:)?c [^>]*?\br=["']([A-Z]{1,3})(\d{1,9})["'][^>]*(?<!/)>""")
FAULTS = (python_calamine.CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError, KeyError)


def open_sheet(path: Path, options: ReadOptions, expected: Collection[str]) -> Sheet:
    try:
        book = python_calamine.CalamineWorkbook.from_path(path)
        name = _chosen(path, book, options.sheet)
        _check_extent(path, name)
        cells = book.get_sheet_by_name(name)
    except FAULTS as error:
        raise UserError(f"Cannot read {path} as a workbook: {error}. Save it again, or as CSV.") from error

    def rows() -> Iterator[Row]:
        for number, row in enumerate(cells.iter_rows() if cells.height else (), 1):
            if row.count("") < len(row):
                yield number, [cell_text(cell) for cell in row]

    return sheet_of_rows(str(path), rows(), in_pieces(rows), expected, options, row_word="row")


def _chosen(path: Path, book: python_calamine.CalamineWorkbook, wanted: str | None) -> str:
    """A hidden sheet counts only if it is named, or if no other has content."""

    def has_content(name: str) -> bool:
        return any(_filled_cells(path, name)) if _is_xml(path) else book.get_sheet_by_name(name).height > 0

    named = [name for name in book.sheet_names if wanted and fold_name(name) == fold_name(wanted)]
    visible = python_calamine.SheetVisibleEnum.Visible
    shown = [each.name for each in book.sheets_metadata if each.visible == visible]
    candidates = (list(filter(has_content, names)) for names in (named[:1], shown, book.sheet_names))
    names = next(filter(None, candidates), book.sheet_names[:1])
    if len(names) != 1:
        raise UserError(f"{path} has several sheets: {', '.join(names)}. Choose one with --sheet.")
    return names[0]


def _check_extent(path: Path, name: str) -> None:
    count, last_row, last_column = 0, 0, b""
    for found in _filled_cells(path, name) if _is_xml(path) else ():
        columns, rows = zip(*found, strict=True) if found[0][0] else ((), ())
        count += len(found)
        last_row = max([last_row, *map(int, set(rows))])
        last_column = max([last_column, *set(columns)], key=lambda letters: (len(letters), letters))
    area = last_row * sum((letter - 64) * 26**place for place, letter in enumerate(last_column[::-1]))
    if area > min(MAX_CELLS, max(MAX_MOSTLY_EMPTY_CELLS, 20 * count)):
        raise UserError(
            f"The sheet {name!r} of {path} reaches cell {last_column.decode()}{last_row}, over the limit of "
            f"{MAX_CELLS:,} cells, or {MAX_MOSTLY_EMPTY_CELLS:,} if nearly all are empty.\n"
            "Delete the rows and columns beyond the table, or save it as CSV."
        )


def _is_xml(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm")


def _filled_cells(path: Path, name: str) -> Iterator[list[tuple[bytes, bytes]]]:
    """Their column letters and row numbers, a block at a time. A cell need not state them."""
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_XML_BYTES:
            raise UserError(f"{path} is over the limit of 3 GB once unpacked. Save its table as CSV.")
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        link = {
            each.get("name"): text for each in sheets for key, text in each.items() if key.endswith("}id")
        }
        target = {each.get("Id"): each.get("Target", "") for each in links}[link[name]]
        with archive.open(posixpath.normpath(posixpath.join("/xl", target))[1:]) as file:
            rest = b""
            while block := file.read(4_000_000):
                whole, _, rest = (rest[-1000:] + block).rpartition(b">")
                if found := FILLED_CELL.findall(whole + b">") or [(b"", b"")] * bool(
                    re.search(rb"</(\w+:)?c>", whole)
                ):
                    yield found
