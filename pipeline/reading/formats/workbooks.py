"""Excel and OpenDocument workbooks."""

import itertools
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

XML_BOOKS = (".xlsx", ".xlsm")
FAULTS = (python_calamine.CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError, KeyError)
# Its attributes, and its stored result.
FORMULA = re.compile(rb"<c ([^>]*)><f\b(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v>([^<]*)</v>|<v ?/>)?</c>")


def open_sheet(path: Path, options: ReadOptions, expected: Collection[str]) -> Sheet:
    """Open the sheet that --sheet names, or else the only one with content."""
    try:
        book = python_calamine.CalamineWorkbook.from_path(path)
        name = _chosen(path, book, options.sheet)
        _check_values(path, name)
        has_merged_cells = path.suffix.lower() != ".ods"  # as far as calamine can tell
        cells = book.get_sheet_by_name(name, load_merged_cells=has_merged_cells)
    except FAULTS as error:
        raise UserError(f"Cannot read {path} as a workbook: {error}. Save it again, or as CSV.") from error

    def rows(start: int, merged: Collection[tuple[tuple[int, int], tuple[int, int]]]) -> Iterator[Row]:
        """A merged cell's value goes into every cell that it covers."""
        if not cells.height:
            return
        waiting = sorted(merged, reverse=True)
        covering = []  # each merged range over this row: its last row, its columns and its value
        margin = cells.start[1] if cells.start else 0
        for index, row in itertools.islice(enumerate(cells.iter_rows()), start - 1, None):
            while waiting and waiting[-1][0][0] <= index:
                (top, left), (bottom, right) = waiting.pop()
                if top == index and margin <= left < margin + len(row):
                    covering.append((bottom, slice(left - margin, right + 1 - margin), row[left - margin]))
            covering = [each for each in covering if each[0] >= index]
            for _, columns, value in covering:
                row[columns] = [value] * len(row[columns])
            if row.count("") < len(row):
                yield index + 1, [cell_text(cell) for cell in row]

    def pieces(start: int, width: int) -> Iterator[list[Row]]:
        return in_pieces(rows(start, cells.merged_cell_ranges or ()), width)

    # A merged title must not look like a header.
    return sheet_of_rows(str(path), rows(1, ()), pieces, expected, options, row_word="row")


def _chosen(path: Path, book: python_calamine.CalamineWorkbook, wanted: str | None) -> str:
    """Return the name of the sheet to read. A hidden one counts only if named, or if no other has content."""

    def has_content(name: str) -> bool:
        if path.suffix.lower() in XML_BOOKS:  # without loading it, which one far cell would make huge
            return bool(re.search(rb"</(\w+:)?c>", _xml(path, name)))
        return book.get_sheet_by_name(name).height > 0

    named = [name for name in book.sheet_names if wanted and fold_name(name) == fold_name(wanted)]
    visible = python_calamine.SheetVisibleEnum.Visible
    shown = [each.name for each in book.sheets_metadata if each.visible == visible]
    candidates = (list(filter(has_content, names)) for names in (named[:1], shown, book.sheet_names))
    names = next(filter(None, candidates), book.sheet_names[:1])
    if len(names) != 1:
        raise UserError(f"{path} has several sheets: {', '.join(names)}. Choose one with --sheet.")
    return names[0]


def _check_values(path: Path, name: str) -> None:
    """Refuse cells whose values calamine cannot give, and would leave blank."""
    if path.suffix.lower() == ".ods":
        with zipfile.ZipFile(path) as archive:
            if re.search(rb'number-rows-spanned="(?!1")', archive.read("content.xml")):
                raise UserError(f"{path} has cells that are merged across rows. Save it as .xlsx.")
    elif path.suffix.lower() in XML_BOOKS and b"<f" in (sheet := _xml(path, name)):
        # Programs that cannot calculate store nothing, or store 0 and ask the next one to.
        is_stale = b'fullCalcOnLoad="1"' in _xml(path, None)
        for attributes, result in FORMULA.findall(sheet):
            if (result == b"0" and is_stale) or not (result or b't="str"' in attributes):
                cell = "".join(re.findall(r'\br="(\w+)"', attributes.decode()))
                raise UserError(
                    f"The formula in cell {cell} of {path} has no stored result. Open and save it in Excel."
                )


def _xml(path: Path, name: str | None) -> bytes:
    """Return the XML of the named sheet, or of the workbook if `name` is None."""
    with zipfile.ZipFile(path) as archive:
        book = archive.read("xl/workbook.xml")
        if book and name is None:
            return book
        sheet = next(
            each for each in ElementTree.fromstring(book).iterfind(".//{*}sheet") if each.get("name") == name
        )
        link = next(text for key, text in sheet.items() if key.endswith("}id"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = {each.get("Id"): each.get("Target", "") for each in links}[link]
        return archive.read(posixpath.normpath(posixpath.join("/xl", target))[1:])
