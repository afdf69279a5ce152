"""One unit, one teacher: a unit's shard depends on that unit and the seed alone."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from pipeline.digests import digest_array
from pipeline.errors import UserError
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


def partition(
    row_hashes: np.ndarray, nb_teachers: int, seed: int, units: Sequence[str] | None = None
) -> Partition:
    """Send each row to the teacher given by a seeded hash of its unit's id or, with no ids, its values.

    Shards come out uneven. Evening them out would let one unit move others between teachers.
    """
    names = [row.tobytes() for row in row_hashes] if units is None else _unit_names(units)
    salt = f"{seed}:".encode()
    teachers = np.array(
        [int.from_bytes(hashlib.sha256(salt + name).digest()[:8]) % nb_teachers for name in names],
        dtype=np.int64,
    )
    # Within a shard, order by content, so that the order of the file changes no teacher.
    rows = np.lexsort((row_hashes, teachers))
    return Partition(rows, np.searchsorted(teachers[rows], np.arange(nb_teachers + 1)))


def _unit_names(units: Sequence[str]) -> list[bytes]:
    names = [unit.strip().encode() for unit in units]
    if b"" in names:
        raise UserError(
            f"Private row {names.index(b'') + 1} has a blank unit id. Fill it in or remove the row."
        )
    return names
