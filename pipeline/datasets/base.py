"""The two sides of a data set, and what a source of data must provide."""

import functools
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from pipeline.datasets.settings import DataSettings
from pipeline.digests import digest_array, digest_file, digest_json
from pipeline.files import read_array, read_json, write_json
from pipeline.ledger.people import People
from pipeline.reading.encodings import Encoding, Kind
from pipeline.reading.options import fold_value

Announce = Callable[[str], None]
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
    people: People | None = field(default=None, repr=False)  # of a user's file, until it is saved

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
            (folder / PEOPLE_FILE).write_bytes(self.people.to_bytes())
        rows, units = self.counts()
        write_json(folder / "private.json", {"digest": self.digest(), "rows": rows, "units": units})

    def digest(self) -> str:
        """Identifies the rows, whatever their order and whatever file they came from."""
        return digest_array(np.sort(self.row_hashes))

    @classmethod
    def load(cls, folder: Path) -> Self:
        x, y, row_hashes, unit_hashes = (read_array(folder / f"{name}.npy") for name in PRIVATE_ARRAYS)
        return cls(x, y, row_hashes, unit_hashes)

    @staticmethod
    def stored_people(folder: Path) -> Callable[[], People] | None:
        path = folder / PEOPLE_FILE
        return _people_in(path, digest_file(path)) if path.exists() else None

    @staticmethod
    def stored_digest(folder: Path) -> str:
        return read_json(folder / "private.json")["digest"]

    @staticmethod
    def stored_counts(folder: Path) -> tuple[int, int]:
        stored = read_json(folder / "private.json")
        return stored["rows"], stored["units"]


@dataclass(frozen=True, eq=False)
class PublicData:
    """Rows that get no protection: the unlabelled pool, and labelled rows that score the student."""

    pool: np.ndarray
    test_x: np.ndarray
    test_y: np.ndarray
    classes: tuple[str, ...]
    encoding: Encoding

    @classmethod
    def of_images(
        cls, pool: np.ndarray, test_x: np.ndarray, test_y: np.ndarray, classes: Sequence[str]
    ) -> Self:
        return cls(
            pool,
            test_x,
            test_y.astype(np.int64),
            tuple(classes),
            Encoding(kind="images", shape=pool.shape[1:]),
        )

    def save(self, folder: Path) -> None:
        for name in ("pool", "test_x", "test_y"):
            np.save(folder / f"{name}.npy", getattr(self, name))
        description = {
            "classes": self.classes,
            "encoding": self.encoding.to_json(),
            "pool_digest": self.pool_digest(),
        }
        write_json(folder / "public.json", description)

    def pool_digest(self) -> str:
        """Identifies what can be asked and answered: the pool and the classes, not the scored rows."""
        return digest_json([digest_array(self.pool), [fold_value(name) for name in self.classes]])

    @classmethod
    def load(cls, folder: Path) -> Self:
        pool, test_x, test_y = (read_array(folder / f"{name}.npy") for name in ("pool", "test_x", "test_y"))
        description = read_json(folder / "public.json")
        return cls(
            pool, test_x, test_y, tuple(description["classes"]), Encoding.from_json(description["encoding"])
        )

    @staticmethod
    def stored_pool_digest(folder: Path) -> str:
        return read_json(folder / "public.json")["pool_digest"]


class Source(ABC):
    """A data set. Its fingerprints are cheap, and change whenever what it would load does."""

    image_features: ClassVar[str] = "gradients-colour"  # the default, if its rows are images
    note: ClassVar[str | None] = None  # shown with the summary

    def __init__(self, settings: DataSettings) -> None:
        self.settings = settings

    @property
    def name(self) -> str:
        return self.settings.dataset or "glyphs"

    @property
    def ledger_names(self) -> tuple[str, ...]:
        """The name for its ledger, then any that format 1 gave to the same people."""
        return (self.name,)

    @property
    def kind(self) -> Kind:
        return "images"

    def file_digest(self) -> str | None:
        """Recognises a renamed copy of a private file, however its columns are used."""
        return None

    def test_cells(self, column: str, public: PublicData) -> list[str] | None:
        """A column of the scored rows as it was written, where a user's file has it."""
        return None

    def is_available(self) -> bool:
        return True

    def fetch(self) -> None:  # noqa: B027 - most sources have nothing to fetch
        """Make the data available."""

    @abstractmethod
    def private_fingerprint(self) -> Any: ...

    @abstractmethod
    def public_fingerprint(self) -> Any: ...

    @abstractmethod
    def load_public(self, announce: Announce = print) -> PublicData: ...

    @abstractmethod
    def load_private(self, public: PublicData, announce: Announce = print) -> PrivateData:
        """Each row is converted by the public data's encoding, and by nothing learned from other rows."""
