"""Release folders outside `artifacts/`: a temporary one, and one that the user names."""

import contextlib
import json
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

from pipeline.errors import UserError
from pipeline.storage.artifacts import MANIFEST, Artifact
from pipeline.storage.files import save_whole


@contextlib.contextmanager
def temporary_release(write: Callable[[Path], object]) -> Iterator[Path]:
    """Yield a temporary folder of what `write` puts there, with its manifest."""
    with tempfile.TemporaryDirectory() as temporary:
        artifact = Artifact(Path(temporary, "release"), "release")
        with artifact.building(Path(temporary, "draft")) as folder:
            write(folder)
        yield artifact.folder


def replace_release(folder: Path, files: Mapping[str, bytes], beside: Collection[str] = ()) -> None:
    """Write a release's files into `folder`, and delete those of an earlier one. Names in `beside` stay."""
    for stale in release_files(folder, beside) - files.keys():
        (folder / stale).unlink()
    # The manifest goes first. After a kill, it shows a rerun that the files there are the release's own.
    for name in sorted(files, key=lambda name: name != MANIFEST):
        save_whole(folder / name, files[name])


def release_files(folder: Path, beside: Collection[str] = ()) -> set[str]:
    """Return the names of the files of any release in `folder`, apart from those in `beside`.

    Anything else in the folder is refused, since it would be handed over with the release.
    """
    found = {path.name for path in folder.glob("[!.]*")} - set(beside)
    try:
        listed = {MANIFEST, *json.loads((folder / MANIFEST).read_bytes())["files"]}
    except (OSError, ValueError, LookupError, TypeError):
        listed = set()
    if others := found - listed:
        raise UserError(
            f"{folder} holds {min(others)!r}, which is no part of a release. Choose an empty folder."
        )
    return found
