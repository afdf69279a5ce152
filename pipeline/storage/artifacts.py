"""A stage's output: a folder of files that a manifest of their digests vouches for."""

import contextlib
import functools
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pipeline.storage.digests import digest_file, digest_json, folder_state
from pipeline.storage.files import exists_now, naming, read_json, write_json

MANIFEST = "manifest.json"
MANIFEST_FORMAT = 1


@dataclass(frozen=True)
class Artifact:
    """A cached folder, and the key of the inputs that it must have been made from."""

    folder: Path
    key: str

    def __truediv__(self, name: str) -> Path:
        return self.folder / name

    def content(self) -> str | None:
        """Return the digest of the files, or None if any is missing, damaged or made for another key."""
        try:
            return _content(self, folder_state(self.folder)) if exists_now(self.folder) else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    @contextlib.contextmanager
    def building(self, draft: Path) -> Iterator[Path]:
        """Yield the empty folder `draft`, then publish what was written there. The first to finish wins."""
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        try:
            with naming(self.folder):
                yield draft
                files = {path.name: digest_file(path) for path in sorted(draft.iterdir())}
                write_json(draft / MANIFEST, self._manifest(files))
            self._publish(draft, [*files, MANIFEST])
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _publish(self, draft: Path, names: list[str]) -> None:
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.rename(self.folder)
        except OSError:
            if not self.folder.exists():
                raise
            # File by file, so that anything a user put in the folder stays.
            if self.content() is None:
                for name in names:
                    (draft / name).replace(self / name)

    def _manifest(self, files: dict[str, str]) -> dict[str, object]:
        return {"format": MANIFEST_FORMAT, "key": self.key, "files": files, "content": digest_json(files)}


@functools.lru_cache(maxsize=1024)
def _content(artifact: Artifact, _state: object) -> str | None:
    """Check the files against the manifest. The folder's state is only a key for the cache."""
    manifest = read_json(artifact / MANIFEST)
    files = {name: digest_file(artifact / name) for name in manifest["files"]}
    return digest_json(files) if manifest == artifact._manifest(files) else None


def is_intact(folder: Path, names: list[str]) -> bool:
    """Say whether these files are as the folder's manifest recorded them, wherever the folder now is."""
    try:
        recorded = read_json(folder / MANIFEST)["files"]
        return all(digest_file(folder / name) == recorded[name] for name in names)
    except (OSError, ValueError, KeyError, TypeError):
        return False
