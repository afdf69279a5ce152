"""SHA-256 digests of settings, arrays and files."""

import functools
import hashlib
import json
from pathlib import Path

import numpy as np


def digest_json(value: object) -> str:
    """Return the digest of a value's JSON, which does not depend on the order of its keys."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()


def digest_array(array: np.ndarray) -> str:
    """Return the digest of an array's dtype, shape and values."""
    hasher = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    hasher.update(np.ascontiguousarray(array).data)
    return hasher.hexdigest()


def digest_file(path: Path) -> str:
    """Return the digest of a file's bytes, read once per process for as long as the file is untouched."""
    status = path.stat()
    return _digest_file(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@functools.lru_cache(maxsize=4096)
def _digest_file(path: Path, _identity: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
