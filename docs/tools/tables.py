"""The benchmarks' stored tables, and tables in Markdown."""

from collections.abc import Iterable, Sequence
from typing import TypedDict


class Measured(TypedDict):
    """One table of benchmarks/figures.json."""

    software: str
    machine: str
    header: list[str]
    rows: list[list[str]]


Figures = dict[str, Measured]


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


def captioned(table: Measured) -> str:
    """Return the table, and under it the version and the machine that gave it."""
    caption = f"*Measured with {table['software']} on {table['machine']}.*"
    return f"{markdown(table['header'], table['rows'])}\n\n{caption}"


def records(table: Measured) -> list[dict[str, str]]:
    return [dict(zip(table["header"], row, strict=True)) for row in table["rows"]]


def cell(table: Measured, column: str, *first_cells: str) -> str:
    """Return this column of the one row that starts with these cells."""
    (row,) = (row for row in table["rows"] if row[: len(first_cells)] == list(first_cells))
    return row[table["header"].index(column)]
