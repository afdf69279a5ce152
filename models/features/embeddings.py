"""A pretrained model's output for rows that it has already seen, found by their content."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from pipeline.reading.base import row_bytes
from pipeline.storage.files import read_array


def row_keys(x: np.ndarray) -> list[bytes]:
    """Return the SHA-256 digest of each row's content."""
    return [hashlib.sha256(row).digest() for row in row_bytes(x)]


@dataclass(eq=False, repr=False)
class Embeddings:
    """A cache of embeddings, by the digest of each row.

    It may hold private rows' embeddings, so it is never saved with a featurizer.
    """

    known: dict[bytes, np.ndarray] = field(default_factory=dict)

    @classmethod
    def load(cls, folders: Iterable[Path]) -> Self:
        known: dict[bytes, np.ndarray] = {}
        for folder in folders:
            keys, vectors = (np.asarray(read_array(folder / f"{name}.npy")) for name in ("keys", "vectors"))
            known.update(zip(keys.tolist(), vectors, strict=True))
        return cls(known)

    @classmethod
    def of_rows(cls, x: np.ndarray, vectors: np.ndarray) -> Self:
        return cls(dict(zip(row_keys(x), vectors, strict=True)))

    @staticmethod
    def save(folder: Path, x: np.ndarray, vectors: np.ndarray) -> None:
        np.save(folder / "keys.npy", np.frombuffer(b"".join(row_keys(x)), "V32"))
        np.save(folder / "vectors.npy", vectors)

    def of(self, x: np.ndarray, embed: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Return each row's embedding. `embed` is called only on the distinct rows that are not known yet."""
        keys = row_keys(x)
        new = {key: row for row, key in enumerate(keys) if key not in self.known}
        if new:
            self.known.update(zip(new, embed(x[list(new.values())]), strict=True))
        return np.array([self.known[key] for key in keys])
