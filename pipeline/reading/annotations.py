"""Rows that describe the columns instead of a person, such as a row of units or of questions."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from pipeline.reading.cells import matching, where_all
from pipeline.reading.columns import ColumnReader

WORDS, AMOUNT = r"\pL|%", r"^\s*[<>=+-]*\s*[\d.,]+\s*(\pL|%|$)"
MAX_LEADING = 3


def annotation_rows(readers: Sequence[ColumnReader], columns: Sequence[pa.DictionaryArray]) -> np.ndarray:
    """Those with no usable value, and with several different words where numbers or dates should be.

    Dashes in several such columns count too. Each row is judged by its own cells alone.
    """
    order = sorted(range(len(readers)), key=lambda index: readers[index].column.type == "category")
    measures = [index for index in order if readers[index].column.type != "category"]
    if not measures or len(readers) < 2:
        return np.zeros(len(columns[0]), bool)

    def has_no_value(position: int, text: pa.Array) -> np.ndarray:
        reader = readers[order[position]]
        values = np.fmin(*reader.readings(text)[:2])
        return np.isnan(values) | (reader.column.type == "category") & (
            values == len(reader.column.categories)
        )

    found = where_all([columns[index] for index in order], has_no_value)
    words, dashes = [], np.zeros(np.count_nonzero(found), np.int64)
    for index in measures if found.any() else ():
        text = columns[index].filter(pa.array(found)).dictionary_decode()
        is_word = readers[index].readings(text)[2] & matching(text, WORDS) & ~matching(text, AMOUNT)
        dashes += matching(text, r"^\s*-+\s*$")
        words.append(np.where(is_word, text.to_numpy(zero_copy_only=False), ""))
    rows = ({cell.strip().lower() for cell in row} - {""} for row in zip(*words, strict=True))
    has_words = np.array(
        [len(row) > 1 or any("/" in cell or "%" in cell for cell in row) for row in rows], bool
    )
    found[found] = has_words | (dashes > 1)
    return found


def leading(found: np.ndarray) -> np.ndarray:
    """Only those right under the header."""
    return np.logical_and.accumulate(found) & (np.arange(len(found)) < MAX_LEADING)
