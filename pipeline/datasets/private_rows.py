"""The private rows. No module on the public side may import this one."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from pipeline.datasets.people import People
from pipeline.storage.digests import digest_array, digest_file
from pipeline.storage.files import read_array, read_json, write_json

PRIVATE_ARRAYS, PEOPLE_FILE = ("x", "y", "row_hashes", "unit_hashes"), "people.safetensors"


def hash_rows(x: np.ndarray, *more: Sequence[bytes]) -> np.ndarray:
    parts = zip((row.tobytes() for row in x), *more, strict=True)
    return np.fromiter((hashlib.sha256(b"".join(part)).digest() for part in parts), dtype="S32", count=len(x))


@functools.lru_cache(maxsize=8)
def _people_in(path: Path, _content: str) -> Callable[[], People]:
    """One function for each file, so that what is learned of it can be cached."""
    return lambda: People.from_bytes(path.read_bytes())


@dataclass(frozen=True, eq=False)
class PrivateData:
    x: np.ndarray = field(repr=False)
    y: np.ndarray = field(repr=False)  # indices into the public class list
    row_hashes: np.ndarray = field(repr=False)
    unit_hashes: np.ndarray = field(repr=False)  # of each row's unit id or, with no ids, of the row
    people: Callable[[], People] | None = field(default=None, repr=False)  # of a user's own rows
    known_digest: str | None = field(default=None, repr=False)  # of stored rows, which are then not read

    @classmethod
    def of(cls, x: np.ndarray, y: np.ndarray, units: Sequence[str] | None = None) -> Self:
        labels = y.astype("<i8")
        label_bytes = [label.tobytes() for label in labels]
        if units is None:
            hashes = hash_rows(x, label_bytes)
            return cls(x, labels, hashes, hashes)
        ids = [unit.encode() for unit in units]
        return cls(x, labels, hash_rows(x, label_bytes, ids), hash_rows(x[:, :0], ids))

    def only(self, kept: np.ndarray) -> "PrivateData":
        if kept.all():
            return self
        return PrivateData(self.x[kept], self.y[kept], self.row_hashes[kept], self.unit_hashes[kept])

    def counts(self) -> tuple[int, int]:
        """Rows and units. They are private: only the terminal may show them."""
        return len(self.y), len(np.unique(self.unit_hashes))

    def save(self, folder: Path) -> None:
        for name in PRIVATE_ARRAYS:
            np.save(folder / f"{name}.npy", getattr(self, name))
        if self.people:
            (folder / PEOPLE_FILE).write_bytes(self.people().to_bytes())
        rows, units = self.counts()
        write_json(folder / "private.json", {"digest": self.digest(), "rows": rows, "units": units})

    def digest(self) -> str:
        """Identifies the rows, whatever their order and whatever file they came from."""
        return self.known_digest or digest_array(np.sort(self.row_hashes))

    @classmethod
    def load(cls, folder: Path) -> Self:
        x, y, row_hashes, unit_hashes = (read_array(folder / f"{name}.npy") for name in PRIVATE_ARRAYS)
        path = folder / PEOPLE_FILE
        people = _people_in(path, digest_file(path)) if path.exists() else None
        return cls(x, y, row_hashes, unit_hashes, people, read_json(folder / "private.json")["digest"])
