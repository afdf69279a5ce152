"""The two sides of a data set, and what a source of data must provide."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from pipeline.datasets.settings import DataSettings
from pipeline.digests import digest_array, digest_json
from pipeline.files import read_array, read_json, write_json
from pipeline.reading.encodings import Encoding, Kind
from pipeline.reading.options import fold_value

Announce = Callable[[str], None]


def hash_rows(x: np.ndarray, *more: Sequence[bytes]) -> np.ndarray:
    parts = zip((row.tobytes() for row in x), *more, strict=True)
    return np.fromiter((hashlib.sha256(b"".join(part)).digest() for part in parts), dtype="S32", count=len(x))


@dataclass(frozen=True, eq=False)
class PrivateData:
    x: np.ndarray = field(repr=False)
    y: np.ndarray = field(repr=False)  # indices into the public class list
    row_hashes: np.ndarray = field(repr=False)
    unit_hashes: np.ndarray = field(repr=False)  # of each row's unit id or, with no ids, of the row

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
        return self if kept.all() else PrivateData(*(array[kept] for array in vars(self).values()))

    def save(self, folder: Path) -> None:
        for name, array in vars(self).items():
            np.save(folder / f"{name}.npy", array)
        units = len(np.unique(self.unit_hashes))
        write_json(folder / "private.json", {"digest": self.digest(), "rows": len(self.y), "units": units})

    def digest(self) -> str:
        """Identifies the rows, whatever their order and whatever file they came from."""
        return digest_array(np.sort(self.row_hashes))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(*(read_array(folder / f"{name}.npy") for name in ("x", "y", "row_hashes", "unit_hashes")))

    @staticmethod
    def stored_digest(folder: Path) -> str:
        return read_json(folder / "private.json")["digest"]

    @staticmethod
    def stored_counts(folder: Path) -> tuple[int, int]:
        """Rows and units. They are private: only the terminal may show them."""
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
