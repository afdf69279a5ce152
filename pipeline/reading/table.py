"""Tables: CSV, TSV, Parquet, Excel, or a DataFrame."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence

import numpy as np
import pyarrow as pa

from pipeline.errors import UserError
from pipeline.reading.base import Input, Loaded, check_size, marks_of
from pipeline.reading.cells import has_lost_digits, row_texts
from pipeline.reading.columns import WANTED, ColumnReader, column_readers, infer_column
from pipeline.reading.encodings import Encoding, Kind
from pipeline.reading.options import ReadOptions, Roles
from pipeline.reading.sheets import Sheet

MAX_COLUMNS = 5000
MAX_PUBLIC_CELLS = 100_000_000
ROW_NUMBERS = re.compile(r"|unnamed:_\d+|_index_level_\d+_")  # as pandas heads its index


class TableInput(Input):
    def __init__(
        self, name: str, open_sheet: Callable[[Collection[str]], Sheet], options: ReadOptions
    ) -> None:
        self.name, self._open, self._options = name, open_sheet, options

    @property
    def kind(self) -> Kind:
        return "table"

    def header(self, expected: Collection[str]) -> list[str]:
        return self._open(expected).header

    def cells(self, names: Sequence[str], expected: Collection[str], flag: str) -> list[list[str]]:
        sheet = self._open(expected)
        columns: list[list[str]] = [[] for _ in names]
        for _, chunk in sheet.chunks(_positions(sheet, names, f"Check {flag}.")):
            for column, text in zip(columns, chunk, strict=True):
                column += text.to_pylist()
        return columns

    def infer(self, roles: Roles) -> Encoding:
        sheet = self._open([])
        excluded = {roles.label, roles.unit, *roles.ignore}
        # Sorted, so that the order of the columns changes nothing.
        names = sorted(
            {name for name in sheet.header if name not in excluded and not ROW_NUMBERS.fullmatch(name)}
        )
        if not 1 <= len(names) <= MAX_COLUMNS:
            raise UserError(
                f"{self.name} has {len(names):,} feature columns. It needs from 1 to {MAX_COLUMNS:,}."
            )
        _positions(sheet, roles.categorical, "Check --categorical.")
        chunks, rows = [], 0
        for lines, chunk in sheet.chunks(_positions(sheet, names, "")):
            chunks.append(chunk)
            if (rows := rows + len(lines)) * len(names) > MAX_PUBLIC_CELLS:
                raise UserError(
                    f"{self.name} is over the limit of {MAX_PUBLIC_CELLS:,} cells. Use a sample of it."
                )
        if not chunks:
            raise UserError(f"{self.name} has a header but no rows. Check that it is the right file.")
        columns = tuple(
            infer_column(name, pa.concat_arrays(parts), self._options, as_category=name in roles.categorical)
            for name, parts in zip(names, zip(*chunks, strict=True), strict=True)
        )
        return Encoding(kind="table", shape=(len(columns),), columns=columns)

    def _read(self, encoding: Encoding, roles: Roles, labelled: bool) -> Loaded:
        names = [column.name for column in encoding.columns]
        sheet = self._open([*names, *filter(None, [roles.label])])
        text_columns = {}
        if labelled:
            if roles.label is None:
                raise UserError(f"Say which column of {self.name} holds the class, with --label.")
            (text_columns["labels"],) = _positions(sheet, [roles.label], "Check --label.")
        if roles.unit in sheet.header:
            (text_columns["units"],) = _positions(sheet, [roles.unit], "")
        positions = _positions(
            sheet, names, "The public file or schema has it: add it here, or train with --ignore."
        )

        readers = column_readers(encoding.columns, sheet, self._options)
        texts: dict[str, list[str]] = {role: [] for role in text_columns}
        codes = [at for at, each in zip(positions, encoding.columns, strict=True) if each.type == "category"]
        marked = _marked_positions(sheet) if labelled else []
        wanted = sorted({*positions, *text_columns.values(), *marked})
        chunk_lines, marks, rows = [], [], 0
        for lines, chunk in sheet.chunks(wanted):
            check_size(self.name, rows := rows + len(lines), encoding)
            chunk_lines.append(lines)
            found = dict(zip(wanted, chunk, strict=True))
            for position in (*codes, *text_columns.values()) if labelled and not self._options.former else ():
                _check_digits(sheet, position, lines, found[position])
            for reader, position in zip(readers, positions, strict=True):
                reader.add(lines, found[position])
            for role, position in text_columns.items():
                texts[role] += found[position].to_pylist()
            marks += [marks_of(row_texts([found[position] for position in marked]))] if marked else []
        if not rows:
            return Loaded(np.empty((0, len(names))), str)

        x, all_lines = np.empty((rows, len(names)), dtype=np.float32), np.concatenate(chunk_lines)
        for index, reader in enumerate(readers):
            x[:, index] = reader.finish()
        unused = sorted(set(sheet.header) - {*names, roles.label, roles.unit, *roles.ignore})
        unused = [name for name in unused if not ROW_NUMBERS.fullmatch(name)]
        notes = [_note(reader) for reader in readers if reader.unreadable and not reader.column.open_ended]
        if labelled and (empty := [reader.column.name for reader in readers if not reader.present]):
            notes.append(f"These columns of {self.name} are empty: {', '.join(empty)}.")
        if unused and labelled:
            notes.append(
                f"These columns of {self.name} are not in the public file or schema, "
                f"so are unused: {', '.join(unused)}."
            )
        labels = texts.get("labels")
        units = texts.get("units")
        all_marks = np.concatenate(marks) if marks else None
        return Loaded(x, lambda row: sheet.place(all_lines[row]), labels, units, notes=notes, marks=all_marks)


def _positions(sheet: Sheet, names: Collection[str], remedy: str) -> list[int]:
    for name in names:
        if name not in sheet.header:
            near = difflib.get_close_matches(name, sheet.header, n=1)
            found = (
                f"the nearest is {near[0]!r}" if near else f"it starts {', '.join(sheet.header[:6])[:120]!r}"
            )
            raise UserError(f"The header of {sheet.name} has no column {name!r} ({found}). {remedy}")
        if sheet.header.count(name) > 1:
            raise UserError(
                f"The header of {sheet.name} has two columns named {name!r}. Rename or remove one."
            )
    return [sheet.header.index(name) for name in names]


def _marked_positions(sheet: Sheet) -> list[int]:
    """Unused columns too, so that no flag changes a row's mark."""
    counts = Counter(sheet.header)
    return [
        index
        for name, index in sorted((name, index) for index, name in enumerate(sheet.header))
        if counts[name] == 1 and not ROW_NUMBERS.fullmatch(name) and index not in sheet.opaque
    ]


def _check_digits(sheet: Sheet, position: int, lines: np.ndarray, text: pa.Array) -> None:
    if (lost := has_lost_digits(text)).any():
        row = int(lost.argmax())
        raise UserError(
            f"Column {sheet.header[position]!r} in {sheet.place(lines[row])} has {text[row].as_py()}, a code "
            "that lost digits when it was saved as a number. Export that column as text."
        )


def _note(reader: ColumnReader) -> str:
    treated = "an unknown category" if reader.column.type == "category" else "missing"
    return (
        f"{reader.first_unreadable}, which is not {WANTED[reader.column.type]}. "
        f"Such cells ({reader.unreadable:,} in all) count as {treated}."
    )
