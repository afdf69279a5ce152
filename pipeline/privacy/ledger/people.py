"""Whether two private data sets hold some of the same people, judged by hashes of their ids and rows."""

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
# How much of the smaller set of hashes the larger must hold, for two data sets to overlap.
LONG_IDS_SHARE = 0.5
COLUMNS_SHARE = 0.5
ROWS_SHARE = 0.9
# For the test that two files have more equal rows than chance would give.
PRIOR_TWINS = 0.3  # added to the count of rows that occur twice, so that chance is never nil
DEVIATIONS = 4


@dataclass(frozen=True, eq=False)
class Fingerprints:
    """Sorted arrays of hashes, by which a ledger recognises a private data set's people."""

    units: np.ndarray  # each of an id together with its column's name
    long_ids: np.ndarray  # the same whatever the column's name
    written_rows: np.ndarray  # the same whatever the flags
    parsed_rows: np.ndarray  # the same whatever the format
    columns: np.ndarray  # each of a whole column's values, so the same whatever the other columns

    @classmethod
    def of(
        cls, x: np.ndarray, written: np.ndarray | None, unit: str | None, ids: Collection[str] | None
    ) -> Self:
        """Hash the parsed rows `x`, and any `ids` from the column `unit`.

        `written` has a hash of each row as its file wrote it, if there is a file.
        """
        distinct = {text.casefold() for text in ids or ()}
        columns = map(np.sort, x.T) if x.ndim == 2 else iter(())
        return cls(
            units=np.sort(hashes_of(f"{unit}\n{text}".encode() for text in distinct)),
            long_ids=np.sort(hashes_of(text.encode() for text in distinct if len(text) >= LONG_ID)),
            written_rows=np.sort(hashes_of([]) if written is None else written),
            parsed_rows=row_hashes_of(x),
            columns=np.sort(hashes_of(column.tobytes() for column in columns if _is_distinctive(column))),
        )

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(vars(self))

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(**safetensors.numpy.load(content))

    def salted(self, salt: str) -> Self:
        """Return a copy that overlaps only with others that have the same salt."""
        mask = np.frombuffer(hashlib.sha256(salt.encode()).digest(), "<u8")[0]
        return dataclasses.replace(
            self, **{name: np.sort(hashes ^ mask) for name, hashes in vars(self).items()}
        )

    def overlaps(self, other: "Fingerprints") -> bool:
        """Return whether the two data sets seem to share people, by their ids, whole columns or rows."""
        if _share(self.units, other.units) > 0:
            return True
        if _share(self.long_ids, other.long_ids) >= LONG_IDS_SHARE:
            return True
        has_columns = min(len(self.columns), len(other.columns)) > 1
        if has_columns and _share(self.columns, other.columns) > COLUMNS_SHARE:
            return True
        has_ids = len(self.units) > 0 and len(other.units) > 0
        for ours, theirs in ((self.written_rows, other.written_rows), (self.parsed_rows, other.parsed_rows)):
            if beyond_chance(ours, theirs):
                return True
            # Where rows often repeat, a part of a file looks like another file. It counts as a part.
            if not has_ids and _share(ours, theirs) >= ROWS_SHARE:
                return True
        return False


def row_hashes_of(x: np.ndarray) -> np.ndarray:
    """Return a hash of each row of `x`, sorted."""
    return np.sort(hashes_of(row_bytes(x)))


def _is_distinctive(column: np.ndarray) -> bool:
    """Return whether a sorted column has many values, and does not just count its rows."""
    steps = np.diff(column[~np.isnan(column)])
    return int(np.count_nonzero(steps)) >= MIN_COLUMN_VALUES and len(np.unique(steps[steps > 0])) > 1


def _matches(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Return, for each of ours, how many of theirs equal it. Theirs must be sorted."""
    return np.searchsorted(theirs, ours, "right") - np.searchsorted(theirs, ours)


def _share(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Return the share of the smaller array's hashes that are also in the larger."""
    fewer, more = sorted((ours, theirs), key=len)
    return float(np.mean(_matches(fewer, more) > 0)) if len(fewer) else 0.0


def beyond_chance(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Return whether two files have more rows in common than strangers' files would, given their hashes.

    Strangers' rows are equal about as often as two rows of one file are. Rows that repeat within a file are
    not counted as matches.
    """
    singles, twins = _rare(ours)
    other_singles, other_twins = _rare(theirs)
    pairs = (len(ours) ** 2 + len(theirs) ** 2) / 2
    expected = (twins + other_twins + PRIOR_TWINS) * len(ours) * len(theirs) / max(pairs, 1)
    return bool(_matches(singles, other_singles).sum() > expected + DEVIATIONS * math.sqrt(expected))


def _rare(hashes: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the hashes that occur once, and how many occur twice."""
    values, counts = np.unique(hashes, return_counts=True)
    return values[counts == 1], int(np.count_nonzero(counts == 2))
