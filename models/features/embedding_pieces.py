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

# The rows in a piece.
IMAGE_ROWS = 256
TEXT_ROWS = 1024
FEWEST_ROWS = 1024  # for which it is worth loading the model in one more process
SECONDS_BETWEEN_REPORTS = 5


@dataclass(frozen=True, eq=False, repr=False)
class Pieces:
    """The embeddings of the rows `x`, kept in `folder` as one file for each piece."""

    folder: Path
    x: np.ndarray

    @property
    def size(self) -> int:
        return IMAGE_ROWS if self.x.ndim > 2 else TEXT_ROWS

    @property
    def starts(self) -> range:
        return range(0, len(self.x), self.size)

    def nb_shares(self, most: int) -> int:
        """Return how many workers, up to `most`, should share out the pieces."""
        return int(np.clip(len(self.x) // FEWEST_ROWS, 1, most))

    def unfinished(self, share: int = 0, most: int = 1) -> list[int]:
        """Return the first row of each piece that has no file yet, in one of up to `most` workers' shares."""
        count = self.nb_shares(most)
        if share >= count:
            return []
        return [start for start in self.starts[share::count] if not self._file(start).exists()]

    def compute(
        self, starts: list[int], encoder: Featurizer, report: Callable[[str, int, int], None]
    ) -> None:
        """Embed and save the pieces that begin at these rows.

        `report` gets an estimate of the time left, the rows that all workers have done, and the total.
        """
        began = time.monotonic()
        done_before = self._done()
        reported_at = 0.0
        for start in starts:
            content = io.BytesIO()
            np.savez(content, vectors=encoder.embedded(np.asarray(self.x[start : start + self.size])))
            save_whole(self._file(start), content.getvalue())
            done = self._done()
            seconds = time.monotonic() - began
            if seconds - reported_at > SECONDS_BETWEEN_REPORTS or done == len(self.x):
                reported_at = seconds
                seconds_left = seconds * (len(self.x) - done) / max(1, done - done_before)
                report(_time_left(seconds_left), done, len(self.x))

    def whole(self, encoder: Featurizer, report: Callable[[str, int, int], None]) -> np.ndarray:
        """Return all the rows' embeddings. A piece that is missing or damaged is computed again."""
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


def _time_left(seconds: float) -> str:
    if seconds > 90:
        return f"about {seconds / 60:.0f} min left"
    return f"about {seconds:.0f} s left"
