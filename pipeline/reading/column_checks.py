"""Warnings about a table's columns, and the one short table that shows them."""

import dataclasses
import math
import re
from collections.abc import Iterable, Iterator

import numpy as np

from pipeline.errors import UserError
from pipeline.messages import first_few
from pipeline.reading.base import FEW_ROWS, ColumnWarning
from pipeline.reading.encodings import Column, Encoding

ID_NAME = re.compile(
    r"(?:^|.*[_.])(?:id|no|nr|nbr|num|number|mrn|key|index|row|seqn|record|row_?names?)|.*(?:patient|subject|record|row|case)id"
)
TAIL = 0.05
MINOR_SHARE = 0.01
MAX_WARNINGS = 8
MAX_NAMES = 12
COMPARED_ROWS = 50_000  # at most, evenly spaced


def with_usual_values(encoding: Encoding, public: np.ndarray) -> Encoding:
    """Record each column's 5th and 95th percentiles and its share missing in these public rows.

    Other rows are compared with those values, also by a release.
    """

    def usual(cells: np.ndarray) -> tuple[float, ...]:
        values = cells[~np.isnan(cells)]
        ends = np.quantile(values, [TAIL, 1 - TAIL], method="nearest").tolist() if len(values) else [0, 0]
        return (*ends, round(1 - len(values) / len(cells), 3))

    if not (len(public) and encoding.columns):
        return encoding
    columns = zip(encoding.columns, public.T, strict=False)
    return dataclasses.replace(
        encoding, columns=tuple(dataclasses.replace(each, usual=usual(cells)) for each, cells in columns)
    )


def unsuitable_columns(encoding: Encoding, public: np.ndarray) -> Iterator[ColumnWarning]:
    """Yield a warning for each column that looks like free text or a row id in these public rows."""
    for column, cells in zip(encoding.columns, public.T, strict=False):
        values = cells[~np.isnan(cells)]
        if column.looks_like_text:
            yield ColumnWarning(
                column.name,
                "It looks like free text, and is hardly used",
                f"Give --text {column.name}, or --ignore it",
            )
        elif column.type == "category" and not column.categories and len(values):
            finding = "Its values are all different, like a row id, so it is unused"
            yield ColumnWarning(
                column.name, finding, f"Give --unit if it names a person, or --ignore {column.name}", 0.5
            )
        elif column.type == "number" and _looks_like_an_id(column, values):
            remedy = f"Give --unit {column.name} if it names a person, or --ignore {column.name}"
            yield ColumnWarning(column.name, "It looks like a row id, and is read as a quantity", remedy)


def check_usable(encoding: Encoding) -> None:
    """Refuse a table with no usable column, for which the budget would buy a constant."""
    usable = (
        each.type != "category" or (each.categories and not each.looks_like_text) for each in encoding.columns
    )
    if encoding.texts or any(usable):
        return
    if names := [each.name for each in encoding.columns if each.looks_like_text]:
        raise UserError(
            f"The column {', '.join(names)} looks like text, and no other is usable. "
            f"Give --text {','.join(names)}."
        )
    raise UserError(
        "Every column is empty or all different in the public rows, so there is nothing to learn from. "
        "For free text, give --text."
    )


def unlike_columns(columns: Iterable[Column], x: np.ndarray, name: str) -> Iterator[ColumnWarning]:
    """Yield a warning for each column of `x` that is unlike the public rows, or else the schema.

    A column is unlike them if it is blank far more often, or if its median is outside their usual range.
    """
    sample = x[:: math.ceil(len(x) / COMPARED_ROWS)]
    for column, cells in zip(columns, sample.T, strict=False):
        values = cells[~np.isnan(cells)]
        if column.usual:
            low, high, usually_blank = column.usual
        else:
            low, high = column.limits or (-np.inf, np.inf)
            usually_blank = np.nan
        blank = 1 - len(values) / len(cells)
        is_newly_empty = blank == 1 and not usually_blank > 0.9
        is_far_blanker = len(cells) >= FEW_ROWS and blank > usually_blank + 0.4
        if is_newly_empty or is_far_blanker:
            share = "blank" if blank == 1 else f"{blank:.0%} blank"
            yield ColumnWarning(
                column.name, f"It is {share} in {name}, unlike in the public data", "Check the export"
            )
        elif column.type != "category" and len(values) and np.isfinite(high - low):
            # New rows are naturally later, and a few rows may all be unusual.
            slack = (high - low) * (2 if column.type == "date" or len(values) < FEW_ROWS else 0)
            middle = float(np.median(values))
            if not low - slack <= middle <= high + slack and (low < high or len(values) >= FEW_ROWS):
                finding = (
                    f"It is typically {column.text(middle)} in {name}, unlike the public data's "
                    f"{column.text(low)} to {column.text(high)}"
                )
                yield ColumnWarning(column.name, finding, "Check its unit and any codes for missing")


def warning_lines(warnings: Iterable[ColumnWarning]) -> list[str]:
    """Format the gravest warning for each column. Those that touch few cells share a line."""
    gravest = {each.column: each for each in sorted(warnings, key=lambda each: each.share)}
    ranked = sorted(gravest.values(), key=lambda each: (-each.share, each.column))
    shown = [each for each in ranked if each.share >= MINOR_SHARE or len(ranked) <= 3][:MAX_WARNINGS]
    width = max((len(each.column) for each in shown), default=0)
    lines = [f"  {each.column:<{width}}  {each.finding}. {each.remedy}." for each in shown]
    rest = [each for each in ranked if each not in shown]
    if further := [each.column for each in rest if each.share >= MINOR_SHARE]:
        lines.append(f"  Further warnings, as above: {first_few(further, MAX_NAMES)}")
    if minor := [each.column for each in rest if each.share < MINOR_SHARE]:
        lines.append(f"  Under 1% of cells unknown or unreadable: {first_few(minor, MAX_NAMES)}")
    return lines


def column_table(encoding: Encoding, warnings: Iterable[ColumnWarning]) -> str:
    """Format the warnings and the type that each column was read as, so that a wrong guess is seen."""
    groups: dict[str, list[str]] = {}
    for column in encoding.columns:
        is_unused = column.type == "category" and not column.categories
        groups.setdefault("nothing" if is_unused else column.type, []).append(column.name)
    if encoding.texts:
        groups["text"] = [name for name, _ in encoding.texts]
    lines = warning_lines(warnings)
    title = "Warning: check these columns (private)" if lines else "Columns"
    types = [f"  Read as {kind}: {first_few(groups[kind], MAX_NAMES)}" for kind in sorted(groups)]
    return "\n".join([title, *lines, *types])


def _looks_like_an_id(column: Column, values: np.ndarray) -> bool:
    distinct = np.unique(values)
    if len(values) < FEW_ROWS or (distinct % 1).any():
        return False
    counts_rows = len(distinct) == len(values) and (
        np.ptp(distinct) < 3 * len(values) or (np.diff(values) > 0).all()
    )
    return bool(counts_rows or (ID_NAME.fullmatch(column.name) and len(distinct) > len(values) / 5))
