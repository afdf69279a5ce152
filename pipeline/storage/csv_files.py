"""Writing CSV files that are safe to open in a spreadsheet."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(path: Path, columns: Mapping[str, Any]) -> None:
    path.write_bytes(csv_bytes(columns))


def csv_bytes(columns: Mapping[str, Any]) -> bytes:
    import pandas as pd

    table = pd.DataFrame(columns).rename(columns=as_text)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].map(as_text, na_action="ignore")
    return table.to_csv(index=False, lineterminator="\n").encode()


def as_text(cell: str) -> str:
    """Quote a cell that a spreadsheet would run as a formula. A sign or a signed number is harmless."""
    is_formula = cell.startswith(FORMULA_STARTS) and not (
        cell[0] in "+-" and (len(cell) == 1 or cell[1:].replace(".", "", 1).isdecimal())
    )
    return f"'{cell}" if is_formula else cell
