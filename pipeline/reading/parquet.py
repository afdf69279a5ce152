"""Parquet columns as text. A cell is spelt by its value, since one row can change a column's stored type."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

EXACT_WHOLE = 2.0**53
TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def is_plain(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return is_plain(kind.value_type)
    return str(kind).endswith("string") or pa.types.is_primitive(kind) or pa.types.is_decimal(kind)


def column_text(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        return column_text(column.dictionary_decode())
    if pa.types.is_duration(column.type):
        whole, part = np.divmod(column.cast(pa.int64()).fill_null(0), TICKS_A_SECOND[column.type.unit])
        seconds = whole + part / TICKS_A_SECOND[column.type.unit]
        return _numbers(pa.array(seconds, mask=column.is_null().to_numpy(zero_copy_only=False)))
    if pa.types.is_floating(column.type):
        return _numbers(column.cast(pa.float64()))
    if pa.types.is_decimal(column.type):  # a zero at a fine scale is written 0E-9
        text = pa.array(
            [None if value is None else f"{value:f}" for value in column.to_pylist()], pa.string()
        )
    else:
        text = column.cast(pa.string())
    if pa.types.is_temporal(column.type) or pa.types.is_decimal(column.type):
        text = pc.replace_substring_regex(text, r"(?:\.0+|(\.\d*[1-9])0+)(\D.*)?$", r"\1\2")
        text = pc.replace_substring_regex(text, " 00:00:00$", "")
    return text


def _numbers(values: pa.Array) -> pa.Array:
    """A whole number keeps its digits, as it would in a column with no blank."""
    is_whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), EXACT_WHOLE))
    digits = pc.if_else(is_whole, values, 0.0).cast(pa.int64()).cast(pa.string())
    narrow = values.cast(pa.float32(), safe=False)
    is_narrow = pc.equal(narrow.cast(pa.float64()), values)
    return pc.if_else(
        is_whole, digits, pc.if_else(is_narrow, narrow.cast(pa.string()), values.cast(pa.string()))
    )
