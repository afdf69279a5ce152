"""Writes a survey's schema.csv, which `--schema` reads back as the same columns."""

from collections.abc import Collection
from decimal import Decimal
from pathlib import Path

from pipeline.reading.encodings import LARGEST_FRACTION, Column, Encoding
from pipeline.reading.item_lists import join_items
from pipeline.storage.csv_files import write_csv


def write_schema(path: Path, encoding: Encoding, label: Column) -> None:
    """Write a line for each column of the encoding, and then one for the label."""
    lines = [_line(column, encoding.missing_codes(column.name)) for column in (*encoding.columns, label)]
    table = {heading: [line[heading] for line in lines] for heading in lines[0]}
    for optional in ("missing", "unit"):
        if not any(table[optional]):
            del table[optional]
    write_csv(path, table)


def _line(column: Column, missing: Collection[str]) -> dict[str, str]:
    low = high = categories = ""
    if column.is_yes_no:
        kind = "boolean"
    elif column.type == "category":
        kind = "code" if column.has_levels else "category"
        categories = join_items(column.categories)
    else:
        kind = column.type
        low, high = _limits(column)
    return {
        "column": column.name,
        "type": kind,
        "min": low,
        "max": high,
        "categories": categories,
        "missing": join_items(sorted(missing)),
        "unit": column.unit,
    }


def _limits(column: Column) -> list[str]:
    limits = [column.text(limit) for limit in column.limits]
    if column.type == "number" and column.limits[1] > LARGEST_FRACTION and not column.in_points:
        # Under a plain max this large, a cell of 12% would be read as 12, and not as 0.12.
        return [f"{Decimal(limit).scaleb(2):f}%" for limit in limits]
    return limits
