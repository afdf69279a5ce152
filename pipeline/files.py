"""The one place that writes JSON, tensors and durable files."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy


def write_json(path: Path, value: Any) -> None:
    text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)
    path.write_text(text + "\n", encoding="utf-8", newline="\n")


def save_json(path: Path, value: Any) -> None:
    """To a place that the user chose."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_json(path, value)


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_tensors(path: Path, tensors: Mapping[str, np.ndarray]) -> None:
    # safetensors silently scrambles an array that is not contiguous.
    contiguous = {name: np.require(tensor, requirements="C") for name, tensor in tensors.items()}
    path.write_bytes(safetensors.numpy.save(contiguous))


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    return safetensors.numpy.load_file(path)


def read_array(path: Path) -> np.ndarray:
    """A read-only, memory-mapped array, so that parallel workers share one copy."""
    return np.asarray(np.load(path, mmap_mode="r"))


def make_private_folder(path: Path) -> None:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    if path.stat().st_mode & 0o077:
        path.chmod(0o700)


def write_durably(path: Path, content: bytes, *, replace: bool = False) -> None:
    """Make the whole file appear at once and survive a power cut.

    Without `replace` it is written once: FileExistsError if the name is taken.
    """
    temporary = path.with_name(f".{path.name}.{os.urandom(8).hex()}.partial")
    try:
        with temporary.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        (os.replace if replace else os.link)(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
    sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
