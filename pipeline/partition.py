"""One unit, one teacher: a unit's shard depends on that unit and the seed alone."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from pipeline.digests import digest_array
from pipeline.files import read_tensors, write_tensors


@dataclass(frozen=True, eq=False)
class Partition:
    rows: np.ndarray = field(repr=False)  # row numbers, grouped by teacher
    starts: np.ndarray = field(repr=False)  # teacher t owns rows[starts[t] : starts[t + 1]]

    def shard(self, teacher: int) -> np.ndarray:
        return self.rows[self.starts[teacher] : self.starts[teacher + 1]]

    def shard_digests(self, row_hashes: np.ndarray) -> list[str]:
        return [digest_array(row_hashes[self.shard(teacher)]) for teacher in range(len(self.starts) - 1)]

    def save(self, folder: Path) -> None:
        write_tensors(folder / "shards.safetensors", {"rows": self.rows, "starts": self.starts})

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**read_tensors(folder / "shards.safetensors"))


def partition(unit_hashes: np.ndarray, row_hashes: np.ndarray, nb_teachers: int, seed: int) -> Partition:
    """Send each row to the teacher given by a seeded hash of its unit.

    Shards come out uneven. Evening them out would let one unit move others between teachers.
    """
    salt = f"{seed}:".encode()
    picks = (int.from_bytes(hashlib.sha256(salt + unit).digest()[:8]) % nb_teachers for unit in unit_hashes)
    teachers = np.fromiter(picks, dtype=np.int64, count=len(unit_hashes))
    # Within a shard, order by content, so that the order of the file changes no teacher.
    rows = np.lexsort((row_hashes, teachers))
    return Partition(rows, np.searchsorted(teachers[rows], np.arange(nb_teachers + 1)))
