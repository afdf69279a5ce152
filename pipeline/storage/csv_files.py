"""Writing CSV files that are safe to open in a spreadsheet, and undoing the escapes that make them so."""

import re
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.messages import visible

if TYPE_CHECKING:
    import pyarrow as pa

FORMULA = "^[=+@\t\r-]"
HARMLESS = r"^[+-](\d+\.?\d*|\.\d+)?$"  # a sign or a signed number runs nothing
CONTROLS = r"[\p{Cc}\p{Cf}]"
TEXT_MARK = re.compile(r"^[\s']*'(?=[=+@\t\r-])")  # it tells a spreadsheet that no formula follows
SPELT_CONTROL = re.compile(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4})", re.IGNORECASE)


def write_csv(path: Path, columns: Mapping[str, Iterable[object]]) -> None:
    path.write_bytes(csv_bytes(columns))


def csv_bytes(columns: Mapping[str, Iterable[object]]) -> bytes:
    """Return the columns as CSV, as pandas would write them, in a tenth of its time."""
    import pyarrow as pa
    import pyarrow.compute as pc

    header = ",".join(_cells(list(columns)).to_pylist())
    with ThreadPoolExecutor() as threads:
        cells = list(threads.map(_cells, columns.values()))
    rows = pc.binary_join_element_wise(*cells, pa.scalar(",", pa.large_string()))
    body = pc.binary_join(pa.LargeListArray.from_arrays([0, len(rows)], rows), pa.scalar("\n", rows.type))
    ending = b"\n" if len(rows) else b""
    return b"".join([header.encode(), b"\n", body[0].as_buffer(), ending])


def unescaped(cell: str) -> str:
    r"""Return a cell as it was before `write_csv` made it safe. Readers treat both spellings as one value.

    >>> unescaped("'+ve"), unescaped("'tis"), unescaped(r"bell\x07"), unescaped(r"C:\x41")
    ('+ve', "'tis", 'bell\x07', 'C:\\x41')
    """
    if "\\" in cell:
        cell = SPELT_CONTROL.sub(_control_character, cell)
    return TEXT_MARK.sub("", cell) if "'" in cell else cell


def _control_character(spelt: re.Match[str]) -> str:
    character = chr(int(spelt[0][2:], 16))
    is_ever_spelt = visible(character) == spelt[0].lower()
    return character if is_ever_spelt else spelt[0]


def _cells(values: Iterable[object]) -> "pa.Array":
    """Return one column's cells as they are written. Each distinct value is spelt once."""
    import pyarrow as pa

    cells = pa.array(values, from_pandas=True)
    if pa.types.is_integer(cells.type):
        return cells.cast(pa.large_string()).fill_null("")
    distinct = cells.dictionary_encode()
    text = distinct.dictionary.cast(pa.string())
    text = _python_floats(text) if pa.types.is_floating(cells.type) else _escaped(text)
    return text.cast(pa.large_string()).take(distinct.indices).fill_null("")


def _python_floats(text: "pa.Array") -> "pa.Array":
    """Respell the numbers that Arrow and Python spell differently."""
    import pyarrow as pa
    import pyarrow.compute as pc

    is_odd = pc.match_substring_regex(text, r"^[^.]*$|^-?0\.0000|e")
    respelt = [str(float(each)) for each in text.filter(is_odd).to_pylist()]
    return pc.replace_with_mask(text, is_odd, pa.array(respelt, pa.string()))


def _escaped(text: "pa.Array") -> "pa.Array":
    """Spell out control characters, mark what looks like a formula as text, and quote as CSV needs."""
    import pyarrow as pa
    import pyarrow.compute as pc

    has_controls = pc.match_substring_regex(text, CONTROLS)
    if has_controls.true_count:
        spelt = (
            re.sub(r"[^\t\r]+", lambda part: visible(part[0]), each)
            for each in text.filter(has_controls).to_pylist()
        )
        text = pc.replace_with_mask(text, has_controls, pa.array(spelt, pa.string()))
    is_formula = pc.and_not(pc.match_substring_regex(text, FORMULA), pc.match_substring_regex(text, HARMLESS))
    text = pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, '[",\r\n]'), quoted, text)
