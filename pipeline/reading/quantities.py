"""Labels that are numbers: reading them, and noticing them where a run expects classes."""

import math
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from pipeline.errors import UserError
from pipeline.label_range import LabelRange
from pipeline.reading.base import Loaded
from pipeline.reading.columns import column_readers
from pipeline.reading.encodings import Column, Encoding
from pipeline.reading.inference import LARGEST_FRACTION
from pipeline.reading.options import ReadOptions, numeric_codes
from pipeline.reading.sheets import Sheet

MANY_VALUES = 15


def label_values(
    loaded: Loaded,
    name: str,
    span: LabelRange,
    options: ReadOptions,
    codes: Collection[str],
    *,
    drop_unknown: bool,
) -> np.ndarray:
    """Read as a feature's cells are. NaN where one has none, if the user allows that."""
    column = Column(name, "number", open_ended=True, in_points=span.high > LARGEST_FRACTION)
    encoding = Encoding(
        kind="table", shape=(1,), columns=(column,), missing=tuple(("", code) for code in codes)
    )
    sheet = Sheet("the labels", [name], lambda _: iter(()), loaded.uses_decimal_point, row_word="row")
    (reader,) = column_readers(encoding, sheet, options)
    codes_of_words = {
        label: code for label, code in loaded.label_codes.items() if not len(numeric_codes([label]))
    }
    labels = [codes_of_words.get(label, label) for label in loaded.labels or ()]
    reader.add(np.arange(1, len(labels) + 1), pa.array(labels, pa.string()).dictionary_encode())
    values = reader.finish()
    if (unknown := np.isnan(values)).all() or (unknown.any() and not drop_unknown):
        row = int(unknown.argmax())
        remedy = (
            "No row has one."
            if unknown.all()
            else "Correct it, or leave such rows out with --drop-unknown-labels."
        )
        raise UserError(f"The label {labels[row][:60]!r} in {loaded.place(row)} is not a number. {remedy}")
    return values


def quantity_advice(labels: Collection[str], *, is_table: bool) -> str | None:
    """For public labels that are many numbers. The classes of arrays and folders are often numbered."""
    distinct = {label.strip().lstrip("<>=").replace(",", ".") for label in labels} - {""}
    values = numeric_codes(distinct)
    is_whole = not (values % 1).any()
    if len(values) < max(0.9 * len(distinct), MANY_VALUES if is_whole else 8) or (is_whole and not is_table):
        return None
    low, high = np.quantile(values, [0, 1])
    unit = 10.0 ** math.floor(math.log10(high - low))
    ends = f"{math.floor(low / unit) * unit:g},{math.ceil(high / unit) * unit:g}"
    flag = f"--label-range{'=' if low < 0 else ' '}{ends}"
    return f"The label looks like a quantity. To predict it as a number, give its range, such as {flag}."
