"""What every kind of input provides."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pipeline.errors import UserError
from pipeline.reading.encodings import Encoding, Kind
from pipeline.reading.options import Roles

if TYPE_CHECKING:
    from pipeline.reading.sheets import Written

FEW_ROWS = 20
MAX_ROWS = 10_000_000
MAX_BYTES = 2_000_000_000  # once converted: 4 a cell, or 1 a pixel and channel
BLOCK_ROWS = 2000  # that `row_bytes` copies at a time


@dataclass(frozen=True, eq=False)
class Loaded:
    """An input's converted rows, with any labels, unit ids and times as the text that was written.

    `x` is rows x the encoding's shape. `labels`, `units`, `files`, `hashes` and `times` have an item for each
    row.
    """

    x: np.ndarray = field(repr=False)
    place: Callable[[int], str]  # where a row is in the file, for messages
    labels: Sequence[str] | None = field(default=None, repr=False)
    units: Sequence[str] | None = field(default=None, repr=False)
    files: Sequence[str] | None = field(default=None, repr=False)
    notes: Sequence[str] = ()
    hashes: np.ndarray | None = field(default=None, repr=False)  # of labelled rows, as they were written
    uses_decimal_point: bool = True
    warnings: Sequence["ColumnWarning"] = ()
    label_codes: Mapping[str, str] = field(default_factory=dict)  # where the labels are a file's value labels
    times: Sequence[str] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Places:
    """Where each row is in its file. It is plain data, so that a guarded reader can hand it back."""

    before: str
    numbers: range | np.ndarray
    after: str

    def __call__(self, row: int) -> str:
        return f"{self.before} {self.numbers[row]} {self.after}"


class ColumnWarning(NamedTuple):
    """Something odd about a column, and what the user can do about it."""

    column: str
    finding: str
    remedy: str
    share: float = 1.0  # of the column's cells that it concerns


class Input(ABC):
    """A file, folder or object in memory."""

    name: str

    @property
    @abstractmethod
    def kind(self) -> Kind: ...

    @abstractmethod
    def infer(self, roles: Roles) -> Encoding:
        """Learn an encoding from these rows, which must be public."""

    def assume(self, roles: Roles) -> Encoding:
        """Return an encoding from the format alone, where there are no public rows to infer it from."""
        raise UserError(
            f"The types and ranges of the columns cannot come from {self.name}, which is private.\n"
            "State them with --schema, or give --public or --test rows to learn them from."
        )

    def header(self, expected: Collection[str]) -> list[str]:
        """Return a table's folded column names. The `expected` names tell its header from any titles."""
        return []

    def cells(
        self, names: Sequence[str], encoding: Encoding, roles: Roles, flag: str, *, labelled: bool
    ) -> list[list[str]]:
        """Return these columns as they were written, for the rows that `read` gives."""
        raise UserError(f"{flag} names columns of a table, but {self.name} holds {self.kind}. Leave it out.")

    def written(self, roles: Roles, names: Sequence[str] | None) -> "Written":
        """Return a table's columns as they were written: those in `names`, or else all its features."""
        raise NotImplementedError

    def check_no_repeated_ids(self, encoding: Encoding, roles: Roles) -> None:  # noqa: B027
        """Refuse private rows among which one person seems to have several."""

    def has_splits(self) -> bool:
        """Return whether it holds public rows apart from its private ones."""
        return False

    @abstractmethod
    def _read(self, encoding: Encoding, roles: Roles, labelled: bool) -> Loaded: ...

    def read(self, encoding: Encoding, roles: Roles, *, labelled: bool) -> Loaded:
        """Convert each row by itself. `units` is None if the input has none."""
        if self.kind != encoding.kind:
            raise UserError(
                f"{self.name} holds {self.kind} data, but the public data is {encoding.kind}. Use one kind."
            )
        loaded = self._read(encoding, roles, labelled)
        if len(loaded.x) == 0:
            raise UserError(f"{self.name} has no rows. Check that it is the right file.")
        return loaded


def check_size(name: str, rows: int, encoding: Encoding) -> None:
    """Refuse more rows than MAX_ROWS, or than fit in MAX_BYTES once they are converted."""
    row_bytes = int(np.prod(encoding.shape)) * (1 if encoding.kind == "images" else 4)
    most = min(MAX_ROWS, MAX_BYTES // max(1, row_bytes))
    if rows > most:
        remedy = "lower --image-size" if encoding.kind == "images" else "fewer columns"
        raise UserError(
            f"{name} is over the limit of {most:,} rows of this size. Use fewer rows, or {remedy}."
        )


def hashes_of(items: Iterable[bytes]) -> np.ndarray:
    """Return the 64-bit hashes by which a ledger knows a row or an id again. They are private."""
    new_hasher = hashlib.blake2b(digest_size=8).copy  # a copy is quicker than a new one
    hashes = bytearray()
    for item in items:
        hasher = new_hasher()
        hasher.update(item)
        hashes += hasher.digest()
    return np.frombuffer(hashes, "<u8")


def row_bytes(x: np.ndarray) -> Iterator[bytes]:
    """Yield the bytes of each row of `x`."""
    for start in range(0, len(x), BLOCK_ROWS):
        flat = np.ascontiguousarray(x[start : start + BLOCK_ROWS]).reshape(-1, math.prod(x.shape[1:]))
        yield from flat.view(f"V{flat.shape[1] * flat.itemsize}").ravel().tolist()


def picture_hash(picture: np.ndarray) -> np.ndarray:
    """Hash a picture's stored pixels, which no flag changes."""
    return hashes_of([picture.tobytes()])[0]
