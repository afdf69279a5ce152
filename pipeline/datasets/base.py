"""The two sides of a data set, and what a source of data must provide."""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from pipeline.digests import digest_array, digest_json
from pipeline.errors import UserError, check_between
from pipeline.files import read_array, read_json, write_json

MAX_POOL_ROWS = 200_000


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    dataset: str = "glyphs"
    data_dir: Path = Path("data")
    stdnt_share: int | None = None
    glyph_rows: int | None = None
    glyph_classes: int | None = None

    def __post_init__(self) -> None:
        check_between("--stdnt-share", self.stdnt_share, 2, MAX_POOL_ROWS)
        if self.dataset != "glyphs" and (self.glyph_rows, self.glyph_classes) != (None, None):
            raise UserError(
                "--glyph-rows and --glyph-classes apply only to --dataset glyphs. Leave them out."
            )


@dataclass(frozen=True, eq=False)
class PrivateData:
    x: np.ndarray = field(repr=False)
    y: np.ndarray = field(repr=False)  # indices into the public class list
    row_hashes: np.ndarray = field(repr=False)

    @classmethod
    def of(cls, x: np.ndarray, y: np.ndarray) -> Self:
        labels = y.astype("<i8")
        hashes = [
            hashlib.sha256(row.tobytes() + label.tobytes()).digest()
            for row, label in zip(x, labels, strict=True)
        ]
        return cls(x, labels, np.array(hashes, dtype="S32"))

    def save(self, folder: Path) -> None:
        for name in ("x", "y", "row_hashes"):
            np.save(folder / f"{name}.npy", getattr(self, name))
        write_json(folder / "private.json", {"digest": digest_array(np.sort(self.row_hashes))})

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(*(read_array(folder / f"{name}.npy") for name in ("x", "y", "row_hashes")))

    @staticmethod
    def stored_digest(folder: Path) -> str:
        """Identifies the rows, whatever their order and whatever file they came from."""
        return read_json(folder / "private.json")["digest"]


@dataclass(frozen=True, eq=False)
class PublicData:
    """Rows that get no protection: the unlabelled pool, and labelled rows that score the student."""

    pool: np.ndarray
    test_x: np.ndarray
    test_y: np.ndarray
    classes: tuple[str, ...]

    def save(self, folder: Path) -> None:
        for name in ("pool", "test_x", "test_y"):
            np.save(folder / f"{name}.npy", getattr(self, name))
        pool_digest = digest_json([digest_array(self.pool), self.classes])
        write_json(folder / "public.json", {"classes": self.classes, "pool_digest": pool_digest})

    @classmethod
    def load(cls, folder: Path) -> Self:
        pool, test_x, test_y = (read_array(folder / f"{name}.npy") for name in ("pool", "test_x", "test_y"))
        return cls(pool, test_x, test_y, tuple(read_json(folder / "public.json")["classes"]))

    @staticmethod
    def stored_pool_digest(folder: Path) -> str:
        """Identifies what can be asked and answered: the pool and the classes, not the scored rows."""
        return read_json(folder / "public.json")["pool_digest"]


class Source(ABC):
    """A data set. Its fingerprints are cheap, and change whenever what it would load does."""

    default_features: ClassVar[str] = "strokes"
    note: ClassVar[str | None] = None  # shown with the summary

    def __init__(self, settings: DataSettings) -> None:
        self.settings = settings

    @property
    def name(self) -> str:
        return self.settings.dataset

    def is_available(self) -> bool:
        return True

    def fetch(self) -> None:  # noqa: B027 - most sources have nothing to fetch
        """Make the data available."""

    @abstractmethod
    def private_fingerprint(self) -> Any: ...

    @abstractmethod
    def public_fingerprint(self) -> Any: ...

    @abstractmethod
    def load_private(self) -> PrivateData: ...

    @abstractmethod
    def load_public(self) -> PublicData: ...
