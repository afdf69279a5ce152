"""Embedding many rows in pieces, which survive a crash and which several workers can share out."""

import contextlib
import io
import time
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from models.features import Featurizer
from pipeline.storage.files import save_whole

IMAGE_ROWS, TEXT_ROWS = 256, 1024  # in a piece
FEWEST_ROWS = 1024  # for which it is worth loading the model in one more process
SECONDS_BETWEEN_REPORTS = 5


@dataclass(frozen=True, eq=False, repr=False)
class Pieces:
    folder: Path
    x: np.ndarray

    @property
    def size(self) -> int:
        return IMAGE_ROWS if self.x.ndim > 2 else TEXT_ROWS

    @property
    def starts(self) -> range:
        return range(0, len(self.x), self.size)

    def nb_shares(self, most: int) -> int:
        return int(np.clip(len(self.x) // FEWEST_ROWS, 1, most))

    def unfinished(self, share: int = 0, most: int = 1) -> list[int]:
        count = self.nb_shares(most)
        return [
            start for start in self.starts[share::count] if share < count and not self._file(start).exists()
        ]

    def compute(
        self, starts: list[int], encoder: Featurizer, report: Callable[[str, int, int], None]
    ) -> None:
        """`report` gets an estimate, the rows that all workers have done, and the total."""
        began, before, reported = time.monotonic(), self._done(), 0.0
        for start in starts:
            content = io.BytesIO()
            np.savez(content, vectors=encoder.embedded(np.asarray(self.x[start : start + self.size])))
            save_whole(self._file(start), content.getvalue())
            done, seconds = self._done(), time.monotonic() - began
            if seconds - reported > SECONDS_BETWEEN_REPORTS or done == len(self.x):
                left, reported = seconds * (len(self.x) - done) / max(1, done - before), seconds
                report(
                    f"about {left / 60:.0f} min left" if left > 90 else f"about {left:.0f} s left",
                    done,
                    len(self.x),
                )

    def whole(self, encoder: Featurizer, report: Callable[[str, int, int], None]) -> np.ndarray:
        """A piece that is missing or damaged is computed again."""
        found = {start: self._read(start) for start in self.starts}
        self.compute([start for start, vectors in found.items() if vectors is None], encoder, report)
        parts = [self._read(start) if vectors is None else vectors for start, vectors in found.items()]
        return np.concatenate(parts) if parts else np.empty((0, 0), np.float32)  # type: ignore[arg-type]

    def _read(self, start: int) -> np.ndarray | None:
        with (
            contextlib.suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile),
            np.load(self._file(start)) as stored,
        ):
            return stored["vectors"]
        return None

    def _done(self) -> int:
        return len(self.x) - sum(min(self.size, len(self.x) - start) for start in self.unfinished())

    def _file(self, start: int) -> Path:
        return self.folder / f"{start}.npz"
