"""The private rows. No module on the public side may import this one."""

import functools
import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from pipeline.privacy.ledger.people import Fingerprints
from pipeline.reading.base import row_bytes
from pipeline.storage.digests import digest_array, digest_file
from pipeline.storage.files import read_array, read_json, write_json

PRIVATE_ARRAYS, PEOPLE_FILE = ("x", "y", "row_hashes", "unit_hashes"), "people.safetensors"


def _hashes(*columns: Iterable[bytes]) -> np.ndarray:
    rows = map(b"".join, zip(*columns, strict=True))
    return np.frombuffer(bytearray().join([hashlib.sha256(row).digest() for row in rows]), "S32")


def _by_copy(hashes: np.ndarray) -> np.ndarray:
    """Makes the k-th copy of a row a unit of its own.

    Equal rows are interchangeable, so removing any of them removes the last copy, and moves no other.
    """
    starts = np.sort(hashes.astype("S8").view(np.uint64))  # far quicker to sort, and usually all different
    if (starts[1:] != starts[:-1]).all():
        return hashes
    order = np.argsort(hashes, kind="stable")
    ordered = hashes[order]
    copies = np.arange(len(hashes)) - np.searchsorted(ordered, ordered)
    is_later = copies > 0
    own = hashes.copy()
    own[order[is_later]] = _hashes(ordered[is_later].tolist(), (b" copy %d" % k for k in copies[is_later]))
    return own


@functools.lru_cache(maxsize=8)
def _people_in(path: Path, _content: str) -> Callable[[], Fingerprints]:
    """One function for each file, so that what is learned of it can be cached."""
    return lambda: Fingerprints.from_bytes(path.read_bytes())


@dataclass(frozen=True, eq=False)
class PrivateData:
    x: np.ndarray = field(repr=False)
    y: np.ndarray = field(repr=False)  # indices into the public class list, or a number's scores
    row_hashes: np.ndarray = field(repr=False)
    unit_hashes: np.ndarray = field(
        repr=False
    )  # of each row's unit id or, with no ids, of the row and its copy
    people: Callable[[], Fingerprints] | None = field(default=None, repr=False)  # of a user's own rows
    known_digest: str | None = field(default=None, repr=False)  # of stored rows, which are then not read

    @classmethod
    def of(cls, x: np.ndarray, y: np.ndarray, units: Sequence[str] | None = None) -> Self:
        labels = y.astype("<f4" if y.dtype.kind == "f" else "<i8")
        rows, label_bytes = row_bytes(x), row_bytes(labels[:, None])
        if units is None:
            hashes = _hashes(rows, label_bytes)
            return cls(x, labels, hashes, _by_copy(hashes))
        ids = list(map(str.encode, units))
        return cls(x, labels, _hashes(rows, label_bytes, ids), _hashes(ids))

    @property
    def has_equal_rows(self) -> bool:
        return len(np.unique(self.row_hashes)) < len(self.row_hashes)

    def only(self, kept: np.ndarray) -> "PrivateData":
        if kept.all():
            return self
        return PrivateData(self.x[kept], self.y[kept], self.row_hashes[kept], self.unit_hashes[kept])

    def counts(self) -> tuple[int, int]:
        """Rows and units. They are private: only the terminal may show them."""
        starts = np.sort(self.unit_hashes.astype("S8").view(np.uint64))
        return len(starts), len(starts) - int(np.count_nonzero(starts[1:] == starts[:-1]))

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
