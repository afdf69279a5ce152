"""Marks: 64-bit hashes by which a ledger knows a row or an id again. They are private."""

import hashlib
from collections.abc import Iterable

import numpy as np


def marks_of(items: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(hashlib.blake2b(item, digest_size=8).digest() for item in items), "<u8")


def picture_mark(picture: np.ndarray) -> np.ndarray:
    """Of its stored pixels, which no flag changes."""
    return marks_of([picture.tobytes()])[0]
