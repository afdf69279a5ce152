"""Parquet files and partitioned folders.

A cell is spelt by its value, since one row can change a column's stored type.
"""

import contextlib
import urllib.parse
import uuid
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from pipeline.errors import UserError
from pipeline.reading.listing import parquet_parts
from pipeline.reading.options import ReadOptions, fold_name
from pipeline.reading.sheets import CHUNK_CELLS, Chunk, Sheet

BLANK_PARTITION = "__HIVE_DEFAULT_PARTITION__"
UUIDS = (pa.uuid(), pa.binary(16))
EXACT_WHOLE = 2.0**53
TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def open_sheet(path: Path, options: ReadOptions, expected: Collection[str]) -> Sheet:
    """Open a Parquet file or folder.

    Each file of a folder is read by its own types, and `key=value` folders give further columns.
    """
    parts = parquet_parts(path) if path.is_dir() else [""]
    with _opened(path / parts[0]) as first_file:
        schema = first_file.schema_arrow
    names = [*schema.names, *(key for key in _partition(parts[0]) if key not in schema.names)]

    def text(column: pa.Array) -> pa.DictionaryArray:
        return column_text(column).cast(pa.string()).fill_null("").dictionary_encode()

    def chunks(wanted: Sequence[int]) -> Iterator[Chunk]:
        first = 1
        chosen = [names[index] for index in wanted]
        for part in parts:
            with _opened(path / part) as file:
                stored = file.schema_arrow.names
                keys = _partition(part)
                if absent := [name for name in chosen if name not in stored and name not in keys]:
                    raise UserError(f"{path / part} has no column {absent[0]!r}, unlike {parts[0]}. Add it.")
                own = [name for name in chosen if name in stored] or stored[:1]
                for batch in file.iter_batches(max(1, CHUNK_CELLS // len(names)), columns=own):
                    size = len(batch)
                    columns = (batch[name] if name in own else pa.repeat(keys[name], size) for name in chosen)
                    yield np.arange(first, first + size), list(map(text, columns))
                    first += size

    opaque = [index for index, kind in enumerate(schema.types) if not is_plain(kind)]
    durations = (each for each in schema if pa.types.is_duration(each.type))
    ticks = {fold_name(each.name): TICKS_A_SECOND[each.type.unit] for each in durations}
    header = [fold_name(name) for name in names]
    described = (schema.pandas_metadata or {}).get("columns", ())
    numbers = {
        each.name for each in schema if pa.types.is_integer(each.type) or pa.types.is_floating(each.type)
    }
    coded = [
        fold_name(each["name"])
        for each in described
        if each["pandas_type"] == "categorical" and each["name"] in numbers
    ]
    return Sheet(
        str(path), header, chunks, row_word="row", opaque=opaque, ticks_a_second=ticks, categorical=coded
    )


def _partition(part: str) -> dict[str, str]:
    """Return the columns that the `key=value` folders in a part's path give it."""
    pairs = (map(urllib.parse.unquote, name.split("=", 1)) for name in part.split("/")[:-1] if "=" in name)
    return {key: "" if value == BLANK_PARTITION else value for key, value in pairs}


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[pyarrow.parquet.ParquetFile]:
    try:
        # Spark's timestamps would otherwise become nanoseconds, which wrap round after the year 2262.
        with pyarrow.parquet.ParquetFile(file, coerce_int96_timestamp_unit="us") as opened:
            yield opened
    except (pa.ArrowException, OSError, UnicodeError) as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise UserError(f"Cannot read {file}: {cause}. Save it again, with plain columns only.") from error


def is_plain(kind: pa.DataType) -> bool:
    """Return whether a column of this type can be had as text, as lists and structs cannot."""
    if pa.types.is_dictionary(kind):
        return is_plain(kind.value_type)
    return (
        str(kind) in ("string", "large_string", "string_view")
        or kind in UUIDS
        or pa.types.is_primitive(kind)
        or pa.types.is_decimal(kind)
    )


def column_text(column: pa.Array) -> pa.Array:
    """Spell each cell by its value alone, with a duration in seconds. A null stays null."""
    if pa.types.is_dictionary(column.type):
        return column_text(column.dictionary_decode())
    if column.type in UUIDS:
        stored = getattr(column, "storage", column).to_pylist()
        ids = [None if each is None else str(uuid.UUID(bytes=each)) for each in stored]
        return pa.array(ids, pa.string())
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
    """Spell floats as text. A whole number keeps its digits, as it would in a column with no blank."""
    is_whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), EXACT_WHOLE))
    digits = pc.if_else(is_whole, values, 0.0).cast(pa.int64()).cast(pa.string())
    narrow = values.cast(pa.float32(), safe=False)
    is_narrow = pc.equal(narrow.cast(pa.float64()), values)
    decimals = pc.if_else(is_narrow, narrow.cast(pa.string()), values.cast(pa.string()))
    return pc.if_else(is_whole, digits, decimals)
