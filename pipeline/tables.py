"""Writing CSV files that are safe to open in a spreadsheet."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(path: Path, columns: Mapping[str, Any]) -> None:
    import pandas as pd

    table = pd.DataFrame(columns).rename(columns=as_text)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].map(as_text, na_action="ignore")
    table.to_csv(path, index=False, lineterminator="\n")


def as_text(cell: str) -> str:
    """Quote a cell that a spreadsheet would run as a formula. A signed number is harmless, and stays."""
    is_formula = cell.startswith(FORMULA_STARTS) and not (
        cell[0] in "+-" and cell[1:].replace(".", "", 1).isdecimal()
    )
    return f"'{cell}" if is_formula else cell
