"""The version of the code, which each entry in a ledger records."""

import functools
from pathlib import Path

from pipeline.storage.digests import digest_file, digest_json


@functools.cache
def code_version() -> str:
    """Return a digest of the library's source, so that no change of a default or a reader goes unmarked."""
    root = Path(__file__).parents[2]
    files = sorted(path for package in ("models", "pipeline") for path in (root / package).rglob("*.py"))
    return digest_json(list(map(digest_file, files)))[:16]
