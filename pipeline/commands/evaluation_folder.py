"""The folder that Evaluate writes: what may be there already, and how it is replaced.

A command that is killed at any point leaves a folder that its rerun accepts. The recalibrated release is
there whole or not at all, and the files of two evaluations are never mixed.
"""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from models.release.folders import release_files, temporary_release
from pipeline.errors import UserError
from pipeline.storage.artifacts import MANIFEST
from pipeline.storage.files import sync_folder, write_durably

RECALIBRATED = "release"
DRAFT = ".evaluation.partial"
REPORT_FILES = frozenset({"report.json", "report.html", "PRIVACY.md", MANIFEST})

Writer = Callable[[Path], None]  # fills an empty folder


@dataclass(frozen=True, kw_only=True)
class EvaluationFolder:
    """The folder that --out names."""

    path: Path
    is_private: bool
    has_release: bool  # a recalibrated one is to be written inside it

    @property
    def release(self) -> Path:
        """Where the recalibrated release goes."""
        return self.path / RECALIBRATED

    def check(self, evaluated: Path) -> None:
        """Refuse a folder that holds anything but an earlier evaluation, or that cannot be written.

        `evaluated` is the folder of the release that is being scored. Nothing is left behind.
        """
        try:
            self._check_is_replaceable(evaluated)
            self._try_writing()
        except OSError as error:
            raise UserError(
                f"Cannot write to --out {self.path}: {error.strerror}. Choose another folder."
            ) from error

    def write(self, write_report: Writer, write_release: Writer) -> None:
        """Replace any earlier evaluation. `write_release` is called only where `has_release`."""
        self.path.mkdir(mode=self._mode, parents=True, exist_ok=True)
        draft = self.path / DRAFT
        with _locked(self.path):
            shutil.rmtree(draft, ignore_errors=True)  # a killed command's, which may be private
            draft.mkdir(mode=0o700)
            try:
                self._fill(draft / "report", write_report)
                if self.has_release:
                    self._fill(draft / RECALIBRATED, write_release)
                self._remove_earlier(draft)
                self._move_in(draft)
            finally:
                shutil.rmtree(draft, ignore_errors=True)

    @property
    def _mode(self) -> int:
        return 0o700 if self.is_private else 0o777

    def _check_is_replaceable(self, evaluated: Path) -> None:
        names = release_files(self.path, beside=[RECALIBRATED] if self.has_release else [])
        if names - REPORT_FILES or evaluated.resolve().is_relative_to(self.path.resolve()):
            raise UserError(f"--out {self.path} holds a release. Choose an empty folder.")
        if self.release.is_file():
            raise UserError(f"--out {self.path} holds a file named {RECALIBRATED!r}. Choose an empty folder.")
        release_files(self.release)

    def _try_writing(self) -> None:
        """Write a trial file, to find what permissions hide, such as a read-only disk or too long a name."""
        missing = [folder for folder in (self.path, *self.path.parents) if not os.path.lexists(folder)]
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            for folder in filter(Path.is_dir, (self.path, self.release)):
                tempfile.TemporaryFile(dir=folder).close()
        finally:
            for folder in missing:
                with contextlib.suppress(OSError):
                    folder.rmdir()

    def _fill(self, folder: Path, write: Writer) -> None:
        folder.mkdir(mode=self._mode)
        with temporary_release(write) as written:
            for file in written.iterdir():
                write_durably(folder / file.name, file.read_bytes(), replace=True)

    def _remove_earlier(self, draft: Path) -> None:
        if self.has_release and self.release.exists():
            self.release.rename(draft / "earlier")
        # The manifest goes last and comes first, since it is what marks the other files as replaceable.
        for name in [*sorted(REPORT_FILES - {MANIFEST}), MANIFEST]:
            (self.path / name).unlink(missing_ok=True)

    def _move_in(self, draft: Path) -> None:
        for name in [MANIFEST, *sorted(REPORT_FILES - {MANIFEST})]:
            (draft / "report" / name).rename(self.path / name)
        if self.has_release:
            (draft / RECALIBRATED).rename(self.release)
        sync_folder(self.path)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Make two commands with one --out take turns, where the file system can lock a folder."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
