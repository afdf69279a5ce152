"""Rows that describe the columns instead of a person, such as a row of units or of questions."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from pipeline.reading.cells import matching, where_all
from pipeline.reading.columns import ColumnReader

WORDS = r"\pL|%"
AMOUNT = r"^\s*[<>=+-]*\s*[\d.,]+\s*(\pL|%|$)"
MAX_LEADING = 3


def annotation_rows(readers: Sequence[ColumnReader], columns: Sequence[pa.DictionaryArray]) -> np.ndarray:
    """Return a mask of the rows that describe the columns.

    Such a row has no usable value, and has several different words where numbers or dates should be. Dashes
    in several such columns count too. Each row is judged by its own cells alone.
    """
    order = sorted(range(len(readers)), key=lambda index: readers[index].column.type == "category")
    measures = [index for index in order if readers[index].column.type != "category"]
    if not measures or len(readers) < 2:
        return np.zeros(len(columns[0]), bool)

    def has_no_value(position: int, text: pa.Array) -> np.ndarray:
        reader = readers[order[position]]
        values = np.fmin(*reader.readings(text)[:2])
        if reader.column.type == "category":
            return np.isnan(values) | (values == len(reader.column.categories))
        return np.isnan(values)

    found = where_all([columns[index] for index in order], has_no_value)
    if not found.any():
        return found

    words = []
    dashes = np.zeros(np.count_nonzero(found), np.int64)
    for index in measures:
        text = columns[index].filter(pa.array(found)).dictionary_decode()
        _, _, is_present = readers[index].readings(text)
        is_word = is_present & matching(text, WORDS) & ~matching(text, AMOUNT)
        dashes += matching(text, r"^\s*-+\s*$")
        words.append(np.where(is_word, text.to_numpy(zero_copy_only=False), ""))
    rows = ({cell.strip().lower() for cell in row} - {""} for row in zip(*words, strict=True))
    has_words = np.array(
        [len(row) > 1 or any("/" in cell or "%" in cell for cell in row) for row in rows], bool
    )
    found[found] = has_words | (dashes > 1)
    return found


def leading(found: np.ndarray) -> np.ndarray:
    """Narrow a mask of rows to the unbroken run right under the header, of at most MAX_LEADING rows."""
    return np.logical_and.accumulate(found) & (np.arange(len(found)) < MAX_LEADING)
