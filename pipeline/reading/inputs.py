"""Choosing the reader for a path. The readers are imported only when a file is really read."""

import functools
import os
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.errors import UserError
from pipeline.reading.arrays import ArrayInput
from pipeline.reading.base import Input
from pipeline.reading.encodings import Kind
from pipeline.reading.folders import FolderInput
from pipeline.reading.formats import format_of, is_packed, refuse_unread
from pipeline.reading.guard import Guarded
from pipeline.reading.listing import folder_fingerprint, parquet_parts
from pipeline.reading.memory import InMemory, Origin
from pipeline.reading.options import ReadOptions
from pipeline.storage.digests import digest_file


def open_input(source: object, options: ReadOptions) -> Input:
    """Return the reader for `source`, which is a path, a DataFrame, an array, or rows `InMemory`."""
    origin = origin_of(source)
    if not _is_table(origin):
        if isinstance(origin, Path) and origin.is_dir():
            return FolderInput(origin, options)
        return _guarded(origin, ArrayInput(origin, options))

    from pipeline.reading.table import TableInput

    if isinstance(origin, InMemory):
        from pipeline.reading.formats.frames import sheet_of_frame

        return TableInput(origin.name, lambda expected: sheet_of_frame(origin), options)

    module = format_of(origin)  # imported here, and not again by each guarded child
    table = TableInput(str(origin), functools.partial(module.open_sheet, origin, options), options)
    return _guarded(origin, table) if is_packed(origin) else table


def _guarded(origin: Origin, inner: Input) -> Any:
    """Put a file's reader behind the guard.

    `Guarded` forwards every method, but is no subclass of `Input`.
    """
    return Guarded(origin, inner) if isinstance(origin, Path) else inner


def origin_of(source: object) -> Origin:
    """Return a path as a Path, and a DataFrame or anything like an array as rows `InMemory`."""
    if isinstance(source, str | os.PathLike):
        return Path(source)
    if isinstance(source, InMemory):
        return source
    if hasattr(source, "columns"):
        return InMemory("the DataFrame", source)
    return InMemory("the array", np.asarray(source))


def kind_of(origin: Origin) -> Kind:
    """Return whether the origin holds a table, vectors or images, without reading its rows."""
    if _is_table(origin):
        return "table"
    if isinstance(origin, InMemory):
        return ArrayInput(origin, ReadOptions()).kind
    return _kind_of_arrays(origin.absolute(), origin.stat().st_ctime_ns)


@functools.lru_cache(maxsize=64)
def _kind_of_arrays(path: Path, _changed: int) -> Kind:
    return open_input(path, ReadOptions()).kind


def fingerprint(path: Origin) -> list[str]:
    """Return a cache key that changes whenever the origin's content or format does."""
    if isinstance(path, InMemory):
        return [path.token]
    content = folder_fingerprint(path) if path.is_dir() else digest_file(path)
    return [path.suffix.lower(), content]


def _is_table(path: Origin) -> bool:
    if isinstance(path, InMemory):
        return path.is_table
    if not path.exists():
        raise UserError(f"{path} does not exist. Check the path.")
    if path.is_dir():
        return _holds_parquet(path.absolute(), path.stat().st_ctime_ns)
    refuse_unread(path, path.name)
    return path.suffix.lower() != ".npz"


@functools.lru_cache(maxsize=64)
def _holds_parquet(folder: Path, _changed: int) -> bool:
    return bool(parquet_parts(folder))
