"""The rows that get no protection: the public pool and the test rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from pipeline.label_range import LabelRange
from pipeline.reading.encodings import Encoding
from pipeline.reading.options import fold_value
from pipeline.storage.digests import digest_array, digest_json
from pipeline.storage.files import read_array, read_json, write_json


@dataclass(frozen=True, eq=False)
class PublicData:
    """Rows that get no protection: the unlabelled pool, and labelled rows that score the student."""

    pool: np.ndarray
    test_x: np.ndarray
    test_y: np.ndarray
    classes: tuple[str, ...]
    encoding: Encoding
    known_digest: str | None = None  # of a stored pool, which is then not read again
    label_range: LabelRange | None = None  # of a label that is a number. Labels are then its scores

    @property
    def nb_outputs(self) -> int:
        """Of a model: one for each class, or one for a number."""
        return 1 if self.label_range else len(self.classes)

    @classmethod
    def of_images(
        cls, pool: np.ndarray, test_x: np.ndarray, test_y: np.ndarray, classes: Sequence[str]
    ) -> Self:
        encoding = Encoding(kind="images", shape=pool.shape[1:])
        return cls(pool, test_x, test_y.astype(np.int64), tuple(classes), encoding)

    def save(self, folder: Path) -> None:
        for name in ("pool", "test_x", "test_y"):
            np.save(folder / f"{name}.npy", getattr(self, name))
        encoding, digest = self.encoding.to_json(), self.pool_digest()
        description: dict[str, Any] = {"classes": self.classes, "encoding": encoding, "pool_digest": digest}
        description |= {"label_range": self.label_range.to_json()} if self.label_range else {}
        write_json(folder / "public.json", description)

    def pool_digest(self) -> str:
        """Identifies what can be asked and answered: the pool and the classes, not the scored rows."""
        classes = self.label_range.to_json() if self.label_range else list(map(fold_value, self.classes))
        return self.known_digest or digest_json([digest_array(self.pool), classes])

    @classmethod
    def load(cls, folder: Path) -> Self:
        pool, test_x, test_y = (read_array(folder / f"{name}.npy") for name in ("pool", "test_x", "test_y"))
        description = read_json(folder / "public.json")
        classes, encoding = tuple(description["classes"]), Encoding.from_json(description["encoding"])
        span = LabelRange.from_json(description.get("label_range"))
        return cls(pool, test_x, test_y, classes, encoding, description["pool_digest"], span)
