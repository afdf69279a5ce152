"""Tables of any format as rows of numbers."""

import dataclasses
import difflib
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from pipeline.errors import UserError
from pipeline.reading.annotations import MAX_LEADING, annotation_rows, leading
from pipeline.reading.base import Input, Loaded, Places, check_size, hashes_of
from pipeline.reading.cells import cleaned, has_lost_digits, per_cell, read_numbers, row_texts, texts
from pipeline.reading.columns import ColumnReader, column_readers
from pipeline.reading.encodings import Column, Encoding, Kind
from pipeline.reading.guard import count_cells
from pipeline.reading.inference import infer_column
from pipeline.reading.options import ReadOptions, Roles, codes_of, fold_value
from pipeline.reading.packed_text import packed, width_for
from pipeline.reading.redcap import record_position, with_repeats_filled
from pipeline.reading.row_numbers import are_row_numbers
from pipeline.reading.sheets import SAMPLE_ROWS, Chunk, Sheet, Written, looks_like_values, no_chunks, only
from pipeline.reading.units import has_repeated_id, may_be_id, repeated_id

MAX_COLUMNS = 5000
MAX_PUBLIC_CELLS = 100_000_000
BLOCK_ROWS = 4096  # that are transposed at a time, so that they stay in the cache
ROW_NUMBERS = re.compile(r"|unnamed:_\d+|_index_level_\d+_")  # as pandas heads its index
NO_HEADER = "seems to have no header. Add one, or give a --schema that lists all its columns in order."


class TableInput(Input):
    """A table in any format. `open_sheet` opens it, given names that its header should have."""

    def __init__(
        self, name: str, open_sheet: Callable[[Collection[str]], Sheet], options: ReadOptions
    ) -> None:
        self.name = name
        self._open = open_sheet
        self._options = options

    @property
    def kind(self) -> Kind:
        return "table"

    def header(self, expected: Collection[str]) -> list[str]:
        return self._open(expected).header

    def cells(
        self, names: Sequence[str], encoding: Encoding, roles: Roles, flag: str, *, labelled: bool
    ) -> list[list[str]]:
        sheet = self._sheet(encoding.names, roles, labelled)
        positions = _positions(sheet, names, f"Check {flag}.")
        columns: list[list[str]] = [[] for _ in names]
        for _, found in self._rows(sheet, encoding, positions, labelled, []):
            for column, position in zip(columns, positions, strict=True):
                column += _labelled(texts(found[position]), sheet, sheet.header[position])
        return columns

    def check_no_repeated_ids(self, encoding: Encoding, roles: Roles) -> None:
        sheet = self._open([*encoding.names, *filter(None, [roles.label])])
        record = record_position(sheet)
        names = {
            at: "record_id" if at == record else name
            for at, name in enumerate(sheet.header)
            if at == record or (may_be_id(name) and name != roles.label and at not in sheet.opaque)
        }
        if not names:
            return
        chunks = [columns for _, columns in sheet.chunks(list(names))]
        for (at, name), parts in zip(names.items(), zip(*chunks, strict=True), strict=False):
            if has_repeated_id(name, (text for part in parts for text in texts(part))):
                raise repeated_id(sheet.header[at], self.name)

    def written(self, roles: Roles, names: Sequence[str] | None) -> Written:
        """Return these columns, or else all the features, beside the label, the time and the unit."""
        sheet = self._open([*(names or ()), *filter(None, [roles.label, roles.unit])])
        sheet = with_repeats_filled(sheet, roles, labelled=True)
        by_flag = {
            "--label": [roles.label],
            "--time": [roles.time],
            "--unit": [roles.unit],
            "--categorical": roles.categorical,
            "--numeric": roles.numeric,
            "--text": roles.text,
        }
        for flag, named in by_flag.items():
            _positions(sheet, list(filter(None, named)), f"Check {flag}.")
        features = self._feature_names(sheet, roles) if names is None else names
        beside = filter(None, (roles.label, roles.time, roles.unit))
        wanted = [name for name in (*features, *beside) if name not in roles.text]
        chunks = []
        shape = Encoding(kind="table", shape=(len(wanted),))
        for chunk in _read_ahead(sheet.chunks(_positions(sheet, wanted, "The schema has it: add it here."))):
            chunks.append(chunk)
            check_size(self.name, sum(len(lines) for lines, _ in chunks), shape)
        if not chunks:
            raise UserError(f"{self.name} has no rows. Check that it is the right file.")
        lines, parts = zip(*chunks, strict=True)
        columns = (pa.chunked_array(each).combine_chunks() for each in zip(*parts, strict=True))
        style = dataclasses.replace(sheet, chunks=no_chunks)
        return Written(style, np.concatenate(lines), dict(zip(wanted, columns, strict=True)))

    def _feature_names(self, sheet: Sheet, roles: Roles) -> list[str]:
        # Sorted, so that the order of the columns changes nothing.
        names = sorted(
            {name for name in sheet.header if name not in roles.outside and not ROW_NUMBERS.fullmatch(name)}
        )
        if not 1 <= len(names) <= MAX_COLUMNS:
            raise UserError(
                f"{self.name} has {len(names):,} feature columns. It needs from 1 to {MAX_COLUMNS:,}."
            )
        return names

    def infer(self, roles: Roles) -> Encoding:
        sheet = self._sheet((), roles, labelled=False)
        names = self._feature_names(sheet, roles)
        _positions(sheet, roles.categorical, "Check --categorical.")
        _positions(sheet, roles.numeric, "Check --numeric.")
        _positions(sheet, roles.text, "Check --text.")
        chunks: list[Chunk] = []
        for chunk in _read_ahead(sheet.chunks(_positions(sheet, names, ""))):
            chunks.append(chunk)
            if sum(len(lines) for lines, _ in chunks) * len(names) > MAX_PUBLIC_CELLS:
                raise UserError(
                    f"{self.name} is over the limit of {MAX_PUBLIC_CELLS:,} cells. Use a sample of it."
                )
        if not chunks:
            raise UserError(f"{self.name} has a header but no rows. Check that it is the right file.")
        lines, first = chunks[0]
        if len(lines) > 2 * MAX_LEADING and len(names) > len(roles.text):
            # The rows further down give the types by which any rows of units at the top are recognised.
            below = [[cells[MAX_LEADING:SAMPLE_ROWS] for cells in first]]
            readers = column_readers(self._inferred(sheet, names, below, roles), sheet, self._options)
            first = [cells for name, cells in zip(names, first, strict=True) if name not in roles.text]
            chunks[0] = only(chunks[0], ~leading(annotation_rows(readers, first)))
        encoding = self._inferred(sheet, names, [columns for _, columns in chunks], roles)
        return _without_row_numbers(encoding, names, chunks, roles)

    def _inferred(
        self, sheet: Sheet, names: list[str], chunks: list[list[pa.DictionaryArray]], roles: Roles
    ) -> Encoding:
        """Infer each column's type from these chunks, each of which has a column for each name."""
        columns = []
        widths = []
        options = self._options
        for name, parts in zip(names, zip(*chunks, strict=True), strict=True):
            if name in roles.text:
                widths.append((name, width_for(text for part in parts for text in texts(part))))
                continue
            codes = codes_of(options.missing_codes, name)
            labels = sheet.value_labels.get(name, {})
            found = pa.chunked_array([part.dictionary_decode() for part in parts]).value_counts()
            written = dict(zip(found.field(0).to_pylist(), found.field(1).to_pylist(), strict=True))
            # A scale with only its ends labelled stays a number.
            is_coded = labels and all(
                not text or text in labels or fold_value(text) in codes for text in written
            )
            counts: Counter[str] = Counter()
            for text, count in written.items():
                counts[labels[text] if is_coded and text and fold_value(text) not in codes else text] += count
            stated = None
            if name in roles.numeric:
                stated = "number"
            elif name in (*roles.categorical, *sheet.categorical):
                stated = "category"
            column = infer_column(name, counts, codes, stated)
            columns.append(
                dataclasses.replace(column, value_labels=tuple(labels.items()) if is_coded else ())
            )
        encoding = Encoding(kind="table", shape=(), columns=tuple(columns), missing=options.missing_codes)
        return encoding.with_texts(tuple(widths))

    def _read(self, encoding: Encoding, roles: Roles, labelled: bool) -> Loaded:
        sheet = self._sheet(encoding.names, roles, labelled)
        by_role: dict[str, int] = {}  # the position of each column that is kept as text
        if labelled:
            if roles.label is None:
                raise UserError(f"Say which column of {self.name} holds the class, with --label.")
            (by_role["labels"],) = _positions(sheet, [roles.label], "Check --label.")
        if roles.unit in sheet.header:
            (by_role["units"],) = _positions(sheet, [roles.unit], "")
        positions = _feature_positions(sheet, encoding)
        readers = column_readers(encoding, sheet, self._options)
        # Categories, labels and ids are codes, which must not have lost any digits.
        codes = [at for at, each in zip(positions, encoding.columns, strict=True) if each.type == "category"]
        codes += by_role.values()
        if labelled and roles.time:
            (by_role["times"],) = _positions(sheet, [roles.time], "Check --time.")
        hashed = _hashed_positions(sheet) if labelled else []
        for name, _ in encoding.texts:
            (by_role[f"text {name}"],) = _positions(sheet, [name], "Check --text.")

        notes = list(sheet.notes)
        chunk_lines = []
        hashes = []
        rows = 0
        written: dict[str, list[str]] = {role: [] for role in by_role}
        for lines, found in self._rows(sheet, encoding, [*by_role.values(), *hashed], labelled, notes):
            rows += len(lines)
            check_size(self.name, rows, encoding)
            chunk_lines.append(lines)
            if labelled and not self._options.is_lenient:
                for position in codes:
                    _check_digits(sheet, position, lines, found[position])
            for reader, position in zip(readers, positions, strict=True):
                reader.add(lines, found[position])
            for role, position in by_role.items():
                written[role] += texts(found[position])
            if hashed:
                hashes.append(hashes_of(row_texts([found[position] for position in hashed])))
        if not rows:
            return Loaded(np.empty((0, len(readers))), str)

        x = _assembled(readers, written, encoding, rows, labelled)
        known = {*encoding.names, *roles.outside}
        unused = sorted(name for name in set(sheet.header) - known if not ROW_NUMBERS.fullmatch(name))
        if labelled and unused:
            notes.append(
                f"These columns of {self.name} are unused, because they only number the rows or are not in "
                f"the public file or schema: {', '.join(unused)}."
            )
        return Loaded(
            x,
            Places(sheet.row_word, np.concatenate(chunk_lines), f"of {sheet.name}"),
            _labelled(written["labels"], sheet, roles.label) if labelled else None,
            written.get("units"),
            times=written.get("times"),
            notes=notes,
            hashes=np.concatenate(hashes) if hashes else None,
            uses_decimal_point=sheet.uses_decimal_point,
            warnings=list(filter(None, (reader.warning() for reader in readers))),
            label_codes={
                label: code for code, label in sheet.value_labels.get(roles.label or "", {}).items()
            },
        )

    def _sheet(self, names: Sequence[str], roles: Roles, labelled: bool) -> Sheet:
        expected = [*names, *filter(None, [roles.label])] if names else []
        sheet = self._open(expected)
        return with_repeats_filled(sheet, roles, labelled=labelled)

    def _rows(
        self, sheet: Sheet, encoding: Encoding, others: Sequence[int], labelled: bool, notes: list[str]
    ) -> Iterator[tuple[np.ndarray, dict[int, pa.DictionaryArray]]]:
        """Yield each chunk's line numbers, with its features and `others` by position.

        Rows of units or descriptions are skipped, and a note of that joins `notes`. Among labelled rows,
        where one stands changes nothing.
        """
        positions = _feature_positions(sheet, encoding)
        readers = column_readers(encoding, sheet, self._options)
        wanted = sorted({*positions, *others})
        skipped = []
        for number, chunk in enumerate(_read_ahead(sheet.chunks(wanted))):
            if readers and (labelled or number == 0):
                by_position = dict(zip(wanted, chunk[1], strict=True))
                found = annotation_rows(readers, [by_position[position] for position in positions])
                if not labelled:
                    found = leading(found)
                skipped += chunk[0][found].tolist()
                chunk = only(chunk, ~found)
            yield chunk[0], dict(zip(wanted, chunk[1], strict=True))
        if skipped:
            more = f" and {len(skipped) - 1:,} more" if len(skipped) > 1 else ""
            notes.append(
                f"Skipped {sheet.place(skipped[0])}{more}: a row of units or descriptions, with no values."
            )


def _assembled(
    readers: list[ColumnReader], written: dict[str, list[str]], encoding: Encoding, rows: int, labelled: bool
) -> np.ndarray:
    """Put the finished columns and the packed texts side by side, as rows x cells."""
    # Labelled rows are hashed one by one. Others are used column by column, and need no transposing.
    x = np.empty((rows, *encoding.shape), np.float32, order="C" if labelled or encoding.texts else "F")
    finished = [reader.finish() for reader in readers]
    for start in range(0, rows, BLOCK_ROWS):
        block = slice(start, start + BLOCK_ROWS)
        parts = [np.array([values[block] for values in finished]).T] if finished else []
        parts += [packed(written[f"text {name}"][block], width) for name, width in encoding.texts]
        np.concatenate(parts, axis=1, out=x[block])
    return x


def _without_row_numbers(encoding: Encoding, names: list[str], chunks: list[Chunk], roles: Roles) -> Encoding:
    """Drop the columns that only number the rows. In a file sorted by its label, they would predict it."""

    def is_numbering(column: Column) -> bool:
        if column.type != "number" or column.name in roles.numeric:
            return False
        parts = [columns[names.index(column.name)] for _, columns in chunks]
        if any(len(part.unique()) < len(part) for part in parts):
            return False
        written = cleaned(pa.concat_arrays([part.dictionary_decode() for part in parts]))
        return are_row_numbers(read_numbers(written, uses_decimal_point=True, in_points=True)[0])

    kept = tuple(column for column in encoding.columns if not is_numbering(column))
    return dataclasses.replace(encoding, columns=kept).with_texts(encoding.texts)


def _read_ahead(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Yield the chunks, while another thread splits the next one."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, chunks, None)
        while (chunk := coming.result()) is not None:
            coming = reader.submit(next, chunks, None)
            lines, columns = chunk
            count_cells(len(lines) * len(columns))
            yield chunk


def _labelled(cells: list[str], sheet: Sheet, name: str | None) -> list[str]:
    """Replace a column's codes with their value labels, where the file has any."""
    labels = sheet.value_labels.get(name or "")
    return [labels.get(cell, cell) for cell in cells] if labels else cells


def _feature_positions(sheet: Sheet, encoding: Encoding) -> list[int]:
    names = [column.name for column in encoding.columns]
    if looks_like_values(names) and len(set(names) - set(sheet.header)) > len(names) / 2:
        raise UserError(f"The public file {NO_HEADER}")
    return _positions(sheet, names, "The model uses it: add it here, or leave it out with --ignore.")


def _positions(sheet: Sheet, names: Collection[str], remedy: str) -> list[int]:
    """Return the position of each name, and refuse one that the header lacks or repeats."""
    for name in names:
        if name not in sheet.header and looks_like_values(sheet.header) and sheet.header[:2] != ["0", "1"]:
            raise UserError(f"{sheet.name} {NO_HEADER}")
        if name not in sheet.header:
            near = difflib.get_close_matches(name, sheet.header, n=1)
            if near:
                found = f"the nearest is {near[0]!r}"
            else:
                found = f"it starts {', '.join(sheet.header[:6])[:120]!r}"
            raise UserError(f"The header of {sheet.name} has no column {name!r} ({found}). {remedy}")
        if sheet.header.count(name) > 1:
            raise UserError(
                f"The header of {sheet.name} has two columns named {name!r}. Rename or remove one."
            )
    return [sheet.header.index(name) for name in names]


def _hashed_positions(sheet: Sheet) -> list[int]:
    """Return the columns that go into a row's hash. Unused ones do too, so that no flag changes it."""
    counts = Counter(sheet.header)
    return [
        index
        for name, index in sorted((name, index) for index, name in enumerate(sheet.header))
        if counts[name] == 1 and not ROW_NUMBERS.fullmatch(name) and index not in sheet.opaque
    ]


def _check_digits(sheet: Sheet, position: int, lines: np.ndarray, text: pa.Array) -> None:
    lost = per_cell(text, has_lost_digits)
    if lost.any():
        row = int(lost.argmax())
        raise UserError(
            f"Column {sheet.header[position]!r} in {sheet.place(lines[row])} has {text[row].as_py()}, a code "
            "that lost digits when it was saved as a number. Export that column as text."
        )
