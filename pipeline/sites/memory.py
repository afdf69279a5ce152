"""What a party has promised or noted in each study. It stays beside the keys that it promised with."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.storage.files import json_bytes, make_private_folder, read_json, save_whole, write_durably

NOTES_FILE = "notes.json"


@dataclass(frozen=True)
class StudyMemory:
    folder: Path

    def __truediv__(self, name: str) -> Path:
        return self.folder / name

    def kept(self, name: str, make: Callable[[], bytes]) -> bytes:
        """Made and stored once, ever. Of two processes, the first to store it decides."""
        if not (self / name).exists():
            content = make()
            make_private_folder(self.folder)
            with contextlib.suppress(FileExistsError):
                write_durably(self / name, content)
        return (self / name).read_bytes()

    def notes(self) -> dict[str, Any]:
        return read_json(self / NOTES_FILE) if (self / NOTES_FILE).exists() else {}

    def note(self, **more: Any) -> None:
        """Flags that later commands may leave out."""
        save_whole(self / NOTES_FILE, json_bytes(self.notes() | more))


def latest_exchange(keys_dir: Path, site: str | None) -> str | None:
    return next((each.notes()["exchange"] for each in remembered(keys_dir, site)), None)


def remembered(keys_dir: Path, site: str | None) -> list[StudyMemory]:
    """A party's studies, the latest first."""
    found = keys_dir.glob(f"{site or '*'}/studies/*/{NOTES_FILE}")
    return [StudyMemory(path.parent) for path in sorted(found, key=lambda path: -path.stat().st_mtime_ns)]
