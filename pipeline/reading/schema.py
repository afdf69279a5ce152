"""A table's columns as the user states them, for a run that has no public rows to learn them from."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.errors import UserError
from pipeline.reading.cells import cleaned, units_of
from pipeline.reading.columns import WANTED, column_readers
from pipeline.reading.encodings import LARGEST_FRACTION, Column, Encoding
from pipeline.reading.formats import format_of
from pipeline.reading.inputs import kind_of
from pipeline.reading.item_lists import split_items
from pipeline.reading.options import ReadOptions, Roles, fold_name, fold_value, missing_among
from pipeline.reading.packed_text import width_for
from pipeline.reading.sheets import Sheet
from pipeline.reading.table import MAX_COLUMNS
from pipeline.storage.csv_files import unescaped

HEADINGS = {
    "column": ("column", "name", "column_name", "variable", "field"),
    "type": ("type", "kind", "data_type"),
    "min": ("min", "minimum", "low"),
    "max": ("max", "maximum", "high"),
    "categories": ("categories", "values", "levels"),
    "missing": ("missing", "missing_values", "missing_value", "missing_codes", "na", "na_values"),
    "unit": ("unit",),
}
TYPES: dict[str, Literal["number", "boolean", "date", "category", "code"]] = {
    **dict.fromkeys(("number", "numeric", "integer", "int", "float", "decimal"), "number"),
    **dict.fromkeys(("boolean", "bool", "yes/no"), "boolean"),
    **dict.fromkeys(("date", "datetime"), "date"),
    **dict.fromkeys(("category", "categorical", "text", "string"), "category"),
    "code": "code",
}
LAYOUT = "A schema is a table with a row for each column, headed column, type, min, max, categories."
MAX_STATED_CATEGORIES = 1000


class Line(NamedTuple):
    """One row of a schema as it was written, with its line number."""

    number: int
    column: str
    type: str
    min: str
    max: str
    categories: str
    missing: str
    unit: str


@dataclass(frozen=True)
class Schema:
    """What a schema states: the features' encoding, and any classes or range of the label."""

    encoding: Encoding
    classes: tuple[str, ...]  # the label's categories, if it has a row
    label_range: tuple[float, ...]  # if that row is a number's, with a min and a max
    # Its columns in order: all, then without the label, then without the unit too.
    headers: tuple[tuple[str, ...], ...] = field(compare=False)


def read_schema(path: Path, roles: Roles, options: ReadOptions) -> Schema:
    """Read a schema, which is a table in any readable format with a row for each column."""
    if path.suffix.lower() in (".json", ".yaml", ".yml", ".toml") or kind_of(path) != "table":
        raise UserError(f"--schema {path} cannot be read. {LAYOUT}")
    sheet = format_of(path).open_sheet(path, options, [name for names in HEADINGS.values() for name in names])
    lines = _lines(sheet)
    label = lines.get(roles.label or "")
    features = [lines[name] for name in sorted(lines.keys() - {*roles.outside, *roles.text})]
    if not features and not roles.text:
        raise UserError(f"{path} lists no feature columns. {LAYOUT}")
    columns = _with_limits([_column(line, sheet) for line in features], features, sheet, options)
    missing = tuple(
        (name, fold_value(code)) for name, line in lines.items() for code in split_items(line.missing)
    )
    encoding = Encoding(kind="table", shape=(len(columns),), columns=tuple(columns))
    encoding = encoding.with_texts(tuple((name, width_for(())) for name in roles.text))
    left_out = ((), (roles.label,), (roles.label, roles.unit))
    return Schema(
        encoding.with_missing((*missing, *options.missing_codes)),
        tuple(split_items(label.categories)) if label else (),
        _label_range(label, sheet, options),
        tuple(tuple(name for name in lines if name not in absent) for absent in left_out),
    )


def _label_range(line: Line | None, sheet: Sheet, options: ReadOptions) -> tuple[float, ...]:
    if line is None:
        return ()
    is_number = TYPES.get(fold_name(line.type)) == "number" and not line.categories.strip()
    if not (is_number and (line.min + line.max).strip()):
        return ()
    (column,) = _with_limits([Column(line.column, "number")], [line], sheet, options)
    return tuple(float(column.text(limit)) for limit in column.limits)


def _lines(sheet: Sheet) -> dict[str, Line]:
    """Return the schema's rows in order, by their folded column names."""
    positions = {}
    for heading, names in HEADINGS.items():
        found = [index for index, name in enumerate(sheet.header) if name in names]
        if len(found) > 1 or (not found and heading in ("column", "type")):
            raise UserError(f"The header of {sheet.name} needs one {heading!r}, not {len(found)}. {LAYOUT}")
        if found:
            positions[heading] = found[0]
    lines: dict[str, Line] = {}
    for numbers, chunk in sheet.chunks(list(positions.values())):
        for number, *cells in zip(numbers.tolist(), *(cells.to_pylist() for cells in chunk), strict=True):
            stated = dict(zip(positions, map(unescaped, cells), strict=True))
            line = Line(number, **dict.fromkeys(HEADINGS, "") | stated)
            name = fold_name(line.column)
            if not name or name in lines:
                fault = f"repeats the column {name!r}" if name else "names no column"
                raise UserError(f"The schema {fault} in {sheet.place(number)}. Fix or remove it.")
            lines[name] = line._replace(column=name)
            if len(lines) > MAX_COLUMNS:
                raise UserError(
                    f"{sheet.name} lists over {MAX_COLUMNS:,} columns. Check that it is the schema."
                )
    return lines


def _column(line: Line, sheet: Sheet) -> Column:
    kind = TYPES.get(fold_name(line.type))
    where = f"{line.column!r} in {sheet.place(line.number)}"
    if kind is None:
        raise UserError(
            f"The type of {where} is {line.type[:40]!r}. Use number, boolean, date, category or code."
        )
    if kind == "boolean":
        return Column(line.column, "number", categories=("no", "yes"), limits=(0.0, 1.0), is_yes_no=True)
    if kind in ("number", "date"):
        unit = units_of(cleaned(pa.array([f"1 {line.unit}"])))[0] if kind == "number" else ""
        return Column(line.column, kind, unit=unit)
    stated = set(map(fold_value, split_items(line.categories)))
    categories = sorted(stated - missing_among(stated))
    if not 1 <= len(categories) <= MAX_STATED_CATEGORIES:
        raise UserError(
            f"List from 1 to {MAX_STATED_CATEGORIES:,} categories for {where}, as a|b|c, or remove the line. "
            f"For free text, give --text {line.column}."
        )
    return Column(
        line.column, "category", tuple(categories), has_levels=kind == "code", open_ended=kind == "code"
    )


def _with_limits(
    columns: list[Column], lines: list[Line], sheet: Sheet, options: ReadOptions
) -> list[Column]:
    """Give the numbers and dates their min and max, which are read as the data's own cells are."""
    pending = [
        index for index, column in enumerate(columns) if column.type != "category" and not column.limits
    ]
    lenient = tuple(dataclasses.replace(columns[index], open_ended=True) for index in pending)
    readers = column_readers(Encoding(kind="table", shape=(len(lenient),), columns=lenient), sheet, options)
    for index, reader in zip(pending, readers, strict=True):
        reader.add(
            np.full(2, lines[index].number),
            pa.array([lines[index].min, lines[index].max]).dictionary_encode(),
        )
    for index, reader in zip(pending, readers, strict=True):
        low, high = reader.finish().tolist()
        if not low < high:
            raise UserError(
                f"{columns[index].name!r} in {sheet.place(lines[index].number)} needs a min below its max, "
                f"each {WANTED[columns[index].type]}.\n"
                "State them from what you know, not from the private rows."
            )
        columns[index] = dataclasses.replace(
            columns[index],
            limits=(low, high),
            in_points=high > LARGEST_FRACTION and "%" not in lines[index].max,
        )
    return columns
