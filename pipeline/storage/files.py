"""The one place that writes JSON, tensors and durable files."""

import contextlib
import errno
import fcntl
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors.numpy
from filelock import FileLock

from pipeline.errors import UserError

NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)


def json_bytes(value: object) -> bytes:
    return json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False).encode() + b"\n"


def write_json(path: Path, value: object) -> None:
    path.write_bytes(json_bytes(value))


def save_whole(path: Path, content: bytes) -> None:
    """Write to a place that the user chose. A file there is replaced whole or not at all."""
    try:
        if path.exists() and not path.is_file():  # such as a pipe, which must stay one
            path.write_bytes(content)
            return
        if path.exists() and not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        path.parent.mkdir(parents=True, exist_ok=True)
        write_durably(path.resolve(), content, replace=True)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Any file there is unchanged.") from error


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Name `path` in any OSError that names no file, as the error of a full disk does not."""
    try:
        yield
    except OSError as error:
        if error.filename is not None:
            raise
        raise OSError(error.errno or errno.EIO, error.strerror or str(error), str(path)) from error


@contextlib.contextmanager
def held_lock(path: Path) -> Iterator[None]:
    """Hold the kernel's lock, which is never broken. filelock's soft one can pass to a second holder."""
    lock = FileLock(path, fallback_to_soft=False)
    try:
        lock.acquire()
    except (OSError, NotImplementedError) as error:
        raise UserError(
            f"Cannot lock {path}: {error}. Put --ledger-dir on a file system with working flock locks."
        ) from error
    try:
        yield
    finally:
        lock.release()


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_tensors(path: Path, tensors: Mapping[str, np.ndarray]) -> None:
    path.write_bytes(tensor_bytes(tensors))


def tensor_bytes(tensors: Mapping[str, np.ndarray]) -> bytes:
    # safetensors silently scrambles an array that is not contiguous.
    contiguous = {name: np.require(tensor, requirements="C") for name, tensor in tensors.items()}
    return safetensors.numpy.save(contiguous)


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    return safetensors.numpy.load_file(path)


def read_array(path: Path) -> np.ndarray:
    """Return a read-only, memory-mapped array, so that parallel workers share one copy."""
    return np.asarray(np.load(path, mmap_mode="r"))


def exists_now(path: Path) -> bool:
    """Whether the path exists, even if another machine has only just made it.

    NFS remembers that a name was missing, until the folder that holds it is opened again.
    """
    if path.exists():
        return True
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    with contextlib.suppress(OSError):
        os.close(os.open(nearest, os.O_RDONLY))
    return path.exists()


def make_private_folder(path: Path) -> None:
    """Make a folder that only its owner can use, or restrict one that is already there."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    if path.stat().st_mode & 0o077:
        path.chmod(0o700)


def write_durably(path: Path, content: bytes, *, replace: bool = False, mode: int | None = None) -> None:
    """Make the whole file appear at once and survive a power cut.

    Without `replace` it is written once: FileExistsError if the name is taken.
    """
    clear_abandoned(path.parent)
    with naming(path), _locked_temporary(path) as (temporary, file):
        if replace and path.exists():
            shutil.copymode(path, temporary)
        if mode:
            temporary.chmod(mode)
        file.write(content)
        file.flush()
        _sync(file.fileno())
        if replace:
            temporary.replace(path)
        else:
            _link(temporary, path)
    sync_folder(path.parent)


def _link(written: Path, path: Path) -> None:
    """Give a file its name. Unlike a rename, a hard link fails if the name is taken."""
    try:
        os.link(written, path)
    except OSError as error:
        if error.errno not in NO_HARD_LINKS:
            raise
        raise UserError(
            f"Cannot write {path}, because its file system has no hard links, as on FAT drives and some "
            "network shares.\nA record that is written once needs them. Use a folder on another disk."
        ) from error


@contextlib.contextmanager
def _locked_temporary(path: Path) -> Iterator[tuple[Path, IO[bytes]]]:
    """Yield a new file beside `path`, whose lock tells `clear_abandoned` that its writer is alive."""
    while True:
        temporary = path.with_name(f".{path.name[:50]}.{os.urandom(8).hex()}.partial")
        try:
            with temporary.open("xb") as file:
                with contextlib.suppress(OSError):  # where locks do not work, nothing is cleared either
                    fcntl.flock(file, fcntl.LOCK_EX)
                # Another process may have cleared it in the moment before it was locked.
                if temporary.exists():
                    yield temporary, file
                    return
        finally:
            temporary.unlink(missing_ok=True)


def clear_abandoned(folder: Path) -> None:
    """Delete the temporary files that killed writers left in this folder. They may hold private rows."""
    for path in folder.glob(f".*.{'[0-9a-f]' * 16}.partial"):
        with contextlib.suppress(OSError), path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # which fails while its writer lives
            path.unlink()


def _sync(descriptor: int) -> None:
    """On macOS, fsync leaves the data in the drive's own cache. Some of its file systems can do no better."""
    os.fsync(descriptor)
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, full_sync)


def sync_folder(path: Path) -> None:
    """Make the names in a folder survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        _sync(descriptor)
    finally:
        os.close(descriptor)
