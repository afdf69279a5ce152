"""A published data set, found under --data-dir or downloaded there."""

import socket
import tempfile
from abc import abstractmethod
from pathlib import Path
from typing import ClassVar

import numpy as np

from pipeline.datasets.private_rows import PrivateData
from pipeline.datasets.public_rows import PublicData
from pipeline.datasets.source import Source
from pipeline.errors import UserError
from pipeline.messages import Announce
from pipeline.outcomes import of_classes
from pipeline.outcomes.base import Outcome
from pipeline.reading.column_checks import with_usual_values
from pipeline.reading.encodings import Encoding
from pipeline.storage.digests import digest_file

TIMEOUT_SECONDS = 30
VALIDATION_ROWS = 5000

Labelled = tuple[np.ndarray, np.ndarray]  # rows, and their class indices


class Official(Source):
    """A published data set, whose training and test files are shared out as `--split` says.

    With `paper`, the pool is the front of the test file, and the rest of that file is scored. With `hard`,
    the pool is the front of the training file, and the whole test file is scored. With `validation`, the
    training rows just after the pool are scored instead. All other training rows are private.
    """

    private_files: ClassVar[tuple[str, ...]]
    public_files: ClassVar[tuple[str, ...]]
    classes: ClassVar[tuple[str, ...]]
    default_pool_rows: ClassVar[int]
    other_folders: ClassVar[tuple[str, ...]]  # where torchvision puts the files, below --data-dir

    @abstractmethod
    def download(self, scratch: str) -> None:
        """Put the files anywhere below this folder."""

    @abstractmethod
    def labelled(self, files: tuple[str, ...], encoding: Encoding | None) -> Labelled:
        """Return all the rows of the training files or of the test files, with their labels."""

    def encoding(self, files: tuple[str, ...], pool_rows: int | None) -> Encoding | None:
        """Infer a table's encoding from its first `pool_rows` rows, or from all. Images return None."""
        return None

    @property
    def name(self) -> str:
        if self.settings.split == "paper":
            return super().name
        return f"{super().name}-{self.settings.split}"

    @property
    def ledger_names(self) -> tuple[str, ...]:
        return super().name, f"{super().name}-hard", f"{super().name}-validation"

    @property
    def expected_outcome(self) -> Outcome:
        return of_classes(self.classes)

    def load_public(self, announce: Announce = print) -> PublicData:
        split = self.settings.split
        pool_rows = self._pool_rows
        if split == "paper":
            files = self.public_files
            side = "test"
            needed = self._public_rows
        else:
            files = self.private_files
            side = "training"
            needed = self._public_rows + 1  # one row at least stays private

        # With no pool, a table's columns come from the whole test file.
        encoding = self.encoding(files, pool_rows) if pool_rows else self.encoding(self.public_files, None)
        x, y = self.labelled(files, encoding)
        if needed > len(x):
            raise UserError(
                f"--stdnt-share is {pool_rows:,}, but {super().name} has only {len(x):,} {side} rows. "
                "Lower it."
            )

        if split == "hard":
            test_x, test_y = self.labelled(self.public_files, encoding)
        else:
            scored = slice(pool_rows, None if split == "paper" else self._public_rows)
            test_x, test_y = x[scored], y[scored]
        pool = x[:pool_rows]
        encoding = encoding or Encoding(kind="images", shape=x.shape[1:])
        encoding = with_usual_values(encoding, pool if pool_rows else test_x)
        return PublicData(pool, test_x, test_y.astype(np.int64), self.expected_outcome, encoding)

    def load_private(self, public: PublicData, announce: Announce = print) -> PrivateData:
        x, y = self.labelled(self.private_files, public.encoding if self.kind == "table" else None)
        first = 0 if self.settings.split == "paper" else self._public_rows
        return PrivateData.of(x[first:], y[first:])

    @property
    def _pool_rows(self) -> int:
        return self.settings.pool_rows(self.default_pool_rows)

    @property
    def _public_rows(self) -> int:
        """How many rows the pool and any validation set take from the front of their file."""
        if self.settings.split == "validation":
            return self._pool_rows + VALIDATION_ROWS
        return self._pool_rows

    def spellings(self, name: str) -> list[str]:
        """Return the names that a file may have on disk, with the preferred one first."""
        return [name]

    def is_available(self) -> bool:
        return self._files() is not None

    def fetch(self) -> None:
        """Download the missing files. An interrupted download leaves no file half written."""
        folder = self.settings.data_dir / super().name
        names = self.private_files + self.public_files
        earlier_timeout = socket.getdefaulttimeout()
        # torchvision sets no timeout, and would hang behind a firewall that drops packets.
        socket.setdefaulttimeout(TIMEOUT_SECONDS)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder, prefix=".download-") as scratch:
                self.download(scratch)
                for name in names:
                    if not (folder / name).exists():
                        next(Path(scratch).rglob(name)).replace(folder / name)
        except (OSError, RuntimeError) as error:
            raise UserError(
                f"Could not download {folder.name} ({str(error).strip().splitlines()[-1]}).\n"
                f"Put {', '.join(names)} in {folder.absolute()}, "
                f"or point --data-dir at a folder that holds {folder.name}/."
            ) from error
        finally:
            socket.setdefaulttimeout(earlier_timeout)

    def private_fingerprint(self) -> object:
        files = [digest_file(path) for path in self.paths(self.private_files)]
        if self.settings.split == "paper":
            return files
        return [files, self._public_rows]

    def public_fingerprint(self) -> object:
        files = [digest_file(path) for path in self.paths(self.public_files)]
        parts = [files, self._pool_rows, self.classes]
        if self.settings.split == "paper":
            return parts
        return [*parts, self.settings.split, self.private_fingerprint()]

    def paths(self, names: tuple[str, ...]) -> list[Path]:
        """Return where these files are on disk."""
        files = self._files()
        if files is None:
            raise UserError(f"The {self.name} files are no longer under {self.settings.data_dir}. Run again.")
        return [files[name] for name in names]

    def _files(self) -> dict[str, Path] | None:
        """Find every file in one folder, so that two copies are never mixed.

        Return None if no folder has all.
        """
        root = self.settings.data_dir
        names = self.private_files + self.public_files
        for layout in (super().name, *self.other_folders):
            candidates = [root / layout]
            # Data sets can share file names, so --data-dir itself counts only if it is named for this one.
            if root.absolute().as_posix().lower().endswith(f"/{layout.lower()}"):
                candidates.append(root)
            for candidate in candidates:
                found = {
                    name: candidate / spelling
                    for name in names
                    for spelling in reversed(self.spellings(name))
                    if (candidate / spelling).is_file()
                }
                if len(found) == len(names):
                    return found
        return None


class OfficialImages(Official):
    """A published set of images, whose labels are checked against its classes."""

    @abstractmethod
    def read(self, paths: list[Path]) -> tuple[np.ndarray, np.ndarray]:
        """Return the images (rows x height x width, with any channels last) and labels in these files."""

    def labelled(self, files: tuple[str, ...], encoding: Encoding | None) -> Labelled:
        paths = self.paths(files)
        x, y = self.read(paths)
        if len(x) != len(y):
            raise UserError(
                f"The images and labels in {paths[-1]} differ in length. "
                "Replace the files with official ones."
            )
        if np.any((y < 0) | (y >= len(self.classes))):
            raise UserError(
                f"{paths[-1]} has labels above {len(self.classes) - 1}. Replace it with the official file."
            )
        return x, y
