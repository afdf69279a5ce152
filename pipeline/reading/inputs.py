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
from pipeline.reading.folders import FolderInput, folder_fingerprint
from pipeline.reading.options import ReadOptions
from pipeline.storage.digests import digest_file

OTHER_FORMATS = (".npy", ".json", ".jsonl", ".zip", ".gz", ".pkl", ".pt", ".png", ".jpg", ".jpeg", ".pdf")


def open_input(source: Any, options: ReadOptions) -> Input:
    """`source` is a path, a DataFrame or an array."""
    if not isinstance(source, str | os.PathLike):
        if not hasattr(source, "columns"):
            return ArrayInput(np.asarray(source), options)
    elif not _is_table(path := Path(source)):
        return FolderInput(path) if path.is_dir() else ArrayInput(path, options)

    from pipeline.reading.sheets import open_sheet, sheet_of_frame
    from pipeline.reading.table import TableInput

    if hasattr(source, "columns"):
        return TableInput("the DataFrame", lambda expected: sheet_of_frame(source), options)
    return TableInput(str(path), lambda expected: open_sheet(path, options, expected), options)


def kind_of(path: Path) -> Kind:
    return "table" if _is_table(path) else _kind_of_arrays(path.absolute(), path.stat().st_ctime_ns)


@functools.lru_cache(maxsize=64)
def _kind_of_arrays(path: Path, _changed: int) -> Kind:
    return open_input(path, ReadOptions()).kind


def fingerprint(path: Path) -> list[str]:
    return [path.suffix.lower(), folder_fingerprint(path) if path.is_dir() else digest_file(path)]


def _is_table(path: Path) -> bool:
    if not path.exists():
        raise UserError(f"{path} does not exist. Check the path.")
    if path.is_file() and path.suffix.lower() in OTHER_FORMATS:
        raise UserError(f"{path} cannot be read. Give CSV, TSV, Parquet, Excel, .npz or a folder of images.")
    return not path.is_dir() and path.suffix.lower() != ".npz"
