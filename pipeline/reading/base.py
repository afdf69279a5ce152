"""What every kind of input provides."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pipeline.errors import UserError
from pipeline.reading.encodings import Encoding, Kind
from pipeline.reading.options import Roles

if TYPE_CHECKING:
    from pipeline.reading.sheets import Written

FEW_ROWS = 20
MAX_ROWS = 10_000_000
MAX_BYTES = 2_000_000_000  # once converted: 4 a cell, or 1 a pixel and channel


@dataclass(frozen=True, eq=False)
class Loaded:
    x: np.ndarray = field(repr=False)
    place: Callable[[int], str]  # where a row is in the file, for messages
    labels: Sequence[str] | None = field(default=None, repr=False)
    units: Sequence[str] | None = field(default=None, repr=False)
    files: Sequence[str] | None = field(default=None, repr=False)
    notes: Sequence[str] = ()
    marks: np.ndarray | None = field(default=None, repr=False)  # of labelled rows, as they were written
    uses_decimal_point: bool = True
    warnings: Sequence["ColumnWarning"] = ()
    label_codes: Mapping[str, str] = field(default_factory=dict)  # where the labels are a file's value labels
    times: Sequence[str] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Places:
    """Where each row is in its file. It is plain data, so that a guarded reader can hand it back."""

    before: str
    numbers: Any
    after: str

    def __call__(self, row: int) -> str:
        return f"{self.before} {self.numbers[row]} {self.after}"


class ColumnWarning(NamedTuple):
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
        """Only ever called on public rows."""

    def assume(self, roles: Roles) -> Encoding:
        """From the format alone, where there are no public rows to infer it from."""
        raise UserError(
            f"The types and ranges of the columns cannot come from {self.name}, which is private.\n"
            "State them with --schema, or give --public or --test rows to learn them from."
        )

    def header(self, expected: Collection[str]) -> list[str]:
        """The folded names of its columns, if it is a table."""
        return []

    def cells(
        self, names: Sequence[str], encoding: Encoding, roles: Roles, flag: str, *, labelled: bool
    ) -> list[list[str]]:
        """These columns as they were written, for the rows that `read` gives."""
        raise UserError(f"{flag} names columns of a table, but {self.name} holds {self.kind}. Leave it out.")

    def written(self, roles: Roles, names: Sequence[str] | None) -> "Written":
        """A table's columns as they were written."""
        raise NotImplementedError

    def check_no_repeated_ids(self, encoding: Encoding, roles: Roles) -> None:  # noqa: B027
        """Refuse private rows among which one person seems to have several."""

    def has_splits(self) -> bool:
        """Whether it holds public rows apart from its private ones."""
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
    row_bytes = int(np.prod(encoding.shape)) * (1 if encoding.kind == "images" else 4)
    most = min(MAX_ROWS, MAX_BYTES // max(1, row_bytes))
    if rows > most:
        remedy = "lower --image-size" if encoding.kind == "images" else "fewer columns"
        raise UserError(
            f"{name} is over the limit of {most:,} rows of this size. Use fewer rows, or {remedy}."
        )


def hashes_of(items: Iterable[bytes]) -> np.ndarray:
    """64-bit hashes by which a ledger knows a row or an id again. They are private."""
    fresh, marks = hashlib.blake2b(digest_size=8).copy, bytearray()
    for item in items:
        hasher = fresh()  # a copy is quicker than a new one
        hasher.update(item)
        marks += hasher.digest()
    return np.frombuffer(marks, "<u8")


def row_bytes(x: np.ndarray) -> Iterator[bytes]:
    for start in range(0, len(x), 2000):
        flat = np.ascontiguousarray(x[start : start + 2000]).reshape(-1, math.prod(x.shape[1:]))
        yield from flat.view(f"V{flat.shape[1] * flat.itemsize}").ravel().tolist()


def picture_hash(picture: np.ndarray) -> np.ndarray:
    """Of its stored pixels, which no flag changes."""
    return hashes_of([picture.tobytes()])[0]
