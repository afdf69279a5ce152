"""Labels that are numbers: reading them, and noticing them where a run expects classes."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from pipeline.errors import UserError
from pipeline.reading.base import Loaded
from pipeline.reading.columns import column_readers
from pipeline.reading.encodings import LARGEST_FRACTION, Column, Encoding
from pipeline.reading.options import ReadOptions, numeric_codes
from pipeline.reading.sheets import Sheet, no_chunks


def label_values(
    loaded: Loaded,
    name: str,
    highest: float,
    options: ReadOptions,
    codes: Collection[str],
    *,
    drop_unknown: bool,
    noun: str = "label",
) -> np.ndarray:
    """Read the labels as numbers, as a feature's cells are read.

    A label that is no number is NaN if `drop_unknown` allows that. `highest` is the top of their range, which
    decides whether 12% is 12 or 0.12, and `codes` stand for missing.
    """
    column = Column(name, "number", open_ended=True, in_points=highest > LARGEST_FRACTION)
    encoding = Encoding(
        kind="table", shape=(1,), columns=(column,), missing=tuple(("", code) for code in codes)
    )
    sheet = Sheet("the labels", [name], no_chunks, loaded.uses_decimal_point, row_word="row")
    (reader,) = column_readers(encoding, sheet, options)
    codes_of_words = {
        label: code for label, code in loaded.label_codes.items() if not len(numeric_codes([label]))
    }
    labels = [codes_of_words.get(label, label) for label in loaded.labels or ()]
    reader.add(np.arange(1, len(labels) + 1), pa.array(labels, pa.string()).dictionary_encode())
    values = reader.finish()
    unknown = np.isnan(values)
    if unknown.all() or (unknown.any() and not drop_unknown):
        row = int(unknown.argmax())
        if unknown.all():
            remedy = "No row has one."
        else:
            remedy = "Correct it, or leave such rows out with --drop-unknown-labels."
        raise UserError(f"The {noun} {labels[row][:60]!r} in {loaded.place(row)} is not a number. {remedy}")
    return values
