"""Recording each benchmark's tables in figures.json, from which the manual's tables are made."""

import json
import os
import platform
from pathlib import Path

from filelock import FileLock

from pipeline.version import software

FILE = Path(os.environ.get("PATE_FIGURES") or Path(__file__).with_name("figures.json"))


class Table:
    """A table of figures. It is printed as it grows, and replaces the stored one of its name."""

    def __init__(self, name: str, *header: str) -> None:
        self._name = name
        self._header = header
        self._rows: list[list[str]] = []
        print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)

    def add(self, *cells: object) -> None:
        assert len(cells) == len(self._header), cells
        self._rows.append(list(map(str, cells)))
        print(f"| {' | '.join(self._rows[-1])} |", flush=True)
        self._save()

    def _save(self) -> None:
        machine = f"{os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}"
        table = {"software": software(), "machine": machine, "header": self._header, "rows": self._rows}
        with FileLock(FILE.with_suffix(".lock")):
            tables = json.loads(FILE.read_text()) if FILE.exists() else {}
            FILE.write_text(_with_a_line_for_each_row(tables | {self._name: table}))


def _with_a_line_for_each_row(tables: dict[str, dict]) -> str:
    """Write JSON in which a changed figure changes one line."""

    def line(value: object) -> str:
        return json.dumps(value, ensure_ascii=False)

    parts = []
    for name, table in sorted(tables.items()):
        fields = [f"{line(key)}: {line(value)}" for key, value in table.items() if key != "rows"]
        rows = ",\n      ".join(map(line, table["rows"]))
        fields.append(f'"rows": [\n      {rows}\n    ]')
        parts.append(f"  {line(name)}: {{\n    " + ",\n    ".join(fields) + "\n  }")
    return "{\n" + ",\n".join(parts) + "\n}\n"
