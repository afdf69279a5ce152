"""Whether two private data sets hold some of the same people, judged by marks of their ids and rows."""

import dataclasses
import hashlib
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
import safetensors.numpy

from pipeline.reading.base import hashes_of, row_bytes

LONG_ID = 8  # characters. A shorter id, such as 17, says nothing without its column's name
MIN_COLUMN_VALUES = 20


@dataclass(frozen=True, eq=False)
class Fingerprints:
    """Each array is sorted."""

    units: np.ndarray
    long_ids: np.ndarray
    written_rows: np.ndarray  # the same whatever the flags
    parsed_rows: np.ndarray  # the same whatever the format
    columns: np.ndarray  # each of a whole column's values, so the same whatever the other columns

    @classmethod
    def of(
        cls, x: np.ndarray, written: np.ndarray | None, unit: str | None, ids: Collection[str] | None
    ) -> Self:
        distinct = {text.casefold() for text in ids or ()}
        columns = (np.sort(column) for column in (x.T if x.ndim == 2 else ()))
        found = (
            hashes_of(f"{unit}\n{text}".encode() for text in distinct),
            hashes_of(text.encode() for text in distinct if len(text) >= LONG_ID),
            hashes_of([]) if written is None else written,
            row_hashes_of(x),
            hashes_of(column.tobytes() for column in columns if _is_telling(column)),
        )
        return cls(*map(np.sort, found))

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(vars(self))

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(**safetensors.numpy.load(content))

    def salted(self, salt: str) -> Self:
        """Overlaps only with others that have the same salt."""
        mask = np.frombuffer(hashlib.sha256(salt.encode()).digest(), "<u8")[0]
        return dataclasses.replace(
            self, **{name: np.sort(marks ^ mask) for name, marks in vars(self).items()}
        )

    def overlaps(self, other: "Fingerprints") -> bool:
        has_ids = len(self.units) > 0 and len(other.units) > 0
        return (
            _share(self.units, other.units) > 0
            or _share(self.long_ids, other.long_ids) >= 0.5
            or (min(len(self.columns), len(other.columns)) > 1 and _share(self.columns, other.columns) > 0.5)
            or any(
                # Where rows often repeat, a part of a file looks like another file. It counts as a part.
                beyond_chance(ours, theirs) or (not has_ids and _share(ours, theirs) >= 0.9)
                for ours, theirs in (
                    (self.written_rows, other.written_rows),
                    (self.parsed_rows, other.parsed_rows),
                )
            )
        )


def row_hashes_of(x: np.ndarray) -> np.ndarray:
    return np.sort(hashes_of(row_bytes(x)))


def _is_telling(column: np.ndarray) -> bool:
    """It has many values, and does not just count its rows."""
    steps = np.diff(column[~np.isnan(column)])
    return int(np.count_nonzero(steps)) >= MIN_COLUMN_VALUES and len(np.unique(steps[steps > 0])) > 1


def _matches(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """For each of ours, how many of theirs equal it."""
    return np.searchsorted(theirs, ours, "right") - np.searchsorted(theirs, ours)


def _share(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Of the smaller one, that is also in the larger."""
    fewer, more = sorted((ours, theirs), key=len)
    return float(np.mean(_matches(fewer, more) > 0)) if len(fewer) else 0.0


def beyond_chance(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Strangers' rows are equal about as often as two rows of one file are. Common rows are left out."""
    (singles, twins), (other_singles, other_twins) = _rare(ours), _rare(theirs)
    pairs = (len(ours) ** 2 + len(theirs) ** 2) / 2
    expected = (twins + other_twins + 0.3) * len(ours) * len(theirs) / max(pairs, 1)
    return bool(_matches(singles, other_singles).sum() > expected + 4 * math.sqrt(expected))


def _rare(marks: np.ndarray) -> tuple[np.ndarray, int]:
    """Those that occur once, and how many occur twice."""
    values, counts = np.unique(marks, return_counts=True)
    return values[counts == 1], int(np.count_nonzero(counts == 2))
