"""Writing CSV files that are safe to open in a spreadsheet."""

import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from pipeline.messages import visible

FORMULA, HARMLESS = "^[=+@\t\r-]", r"^[+-](\d+\.?\d*|\.\d+)?$"  # a sign or a signed number runs nothing
CONTROLS = r"[\p{Cc}\p{Cf}]"


def write_csv(path: Path, columns: Mapping[str, Any]) -> None:
    path.write_bytes(csv_bytes(columns))


def csv_bytes(columns: Mapping[str, Any]) -> bytes:
    """As pandas would write them, in a tenth of its time."""
    import pyarrow as pa
    import pyarrow.compute as pc

    header = ",".join(_cells(list(columns)).to_pylist())
    with ThreadPoolExecutor() as threads:
        cells = list(threads.map(_cells, columns.values()))
    rows = pc.binary_join_element_wise(*cells, pa.scalar(",", pa.large_string()))
    body = pc.binary_join(pa.LargeListArray.from_arrays([0, len(rows)], rows), pa.scalar("\n", rows.type))
    return b"".join([header.encode(), b"\n", body[0].as_buffer(), b"\n" * (len(rows) > 0)])


def _cells(values: Any) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    cells = pa.array(values, from_pandas=True)
    if pa.types.is_integer(cells.type):
        return cells.cast(pa.large_string()).fill_null("")
    distinct = cells.dictionary_encode()
    text = distinct.dictionary.cast(pa.string())
    if pa.types.is_floating(cells.type):
        # Where Arrow and Python spell a number differently.
        is_odd = pc.match_substring_regex(text, r"^[^.]*$|^-?0\.0000|e")
        text = pc.replace_with_mask(
            text,
            is_odd,
            pa.array([str(float(each)) for each in text.filter(is_odd).to_pylist()], pa.string()),
        )
    else:
        if (is_odd := pc.match_substring_regex(text, CONTROLS)).true_count:
            odd = (
                re.sub(r"[^\t\r]+", lambda part: visible(part[0]), each)
                for each in text.filter(is_odd).to_pylist()
            )
            text = pc.replace_with_mask(text, is_odd, pa.array(odd, pa.string()))
        is_formula = pc.and_not(*(pc.match_substring_regex(text, each) for each in (FORMULA, HARMLESS)))
        text = pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
        text = pc.if_else(pc.match_substring_regex(text, '[",\r\n]'), quoted, text)
    return text.cast(pa.large_string()).take(distinct.indices).fill_null("")
