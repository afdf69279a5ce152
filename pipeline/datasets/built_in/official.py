"""A published data set, found under --data-dir or downloaded there."""

import socket
import tempfile
from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar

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

Labelled = tuple[np.ndarray, np.ndarray]


class Official(Source):
    """Its training rows and its test rows, shared out as `--split` says."""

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
        """All the rows of the training files or the test files."""

    def encoding(self, files: tuple[str, ...], pool_rows: int | None) -> Encoding | None:
        """What a table's first rows, or else all of them, say about its columns."""
        return None

    @property
    def name(self) -> str:
        return super().name if self.settings.split == "paper" else f"{super().name}-{self.settings.split}"

    @property
    def ledger_names(self) -> tuple[str, ...]:
        return super().name, f"{super().name}-hard", f"{super().name}-validation"

    @property
    def expected_outcome(self) -> Outcome:
        return of_classes(self.classes)

    def load_public(self, announce: Announce = print) -> PublicData:
        split, share = self.settings.split, self._pool_rows
        files = self.public_files if split == "paper" else self.private_files
        encoding = self.encoding(files, share) if share else self.encoding(self.public_files, None)
        x, y = self.labelled(files, encoding)
        if self._public_rows + (split != "paper") > len(x):
            side = "test" if split == "paper" else "training"
            raise UserError(
                f"--stdnt-share is {share:,}, but {super().name} has only {len(x):,} {side} rows. Lower it."
            )
        scored = slice(share, None if split == "paper" else self._public_rows)
        test_x, test_y = (
            self.labelled(self.public_files, encoding) if split == "hard" else (x[scored], y[scored])
        )
        encoding = with_usual_values(
            encoding or Encoding(kind="images", shape=x.shape[1:]), x[:share] if share else test_x
        )
        return PublicData(x[:share], test_x, test_y.astype(np.int64), self.expected_outcome, encoding)

    def load_private(self, public: PublicData, announce: Announce = print) -> PrivateData:
        x, y = self.labelled(self.private_files, public.encoding if self.kind == "table" else None)
        first = 0 if self.settings.split == "paper" else self._public_rows
        return PrivateData.of(x[first:], y[first:])

    @property
    def _pool_rows(self) -> int:
        return self.settings.pool_rows(self.default_pool_rows)

    @property
    def _public_rows(self) -> int:
        """Taken from the front of the file that holds the pool."""
        return self._pool_rows + VALIDATION_ROWS * (self.settings.split == "validation")

    def spellings(self, name: str) -> list[str]:
        return [name]

    def is_available(self) -> bool:
        return self._files() is not None

    def fetch(self) -> None:
        """An interrupted download leaves no file half written."""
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

    def private_fingerprint(self) -> Any:
        files = [digest_file(path) for path in self.paths(self.private_files)]
        return files if self.settings.split == "paper" else [files, self._public_rows]

    def public_fingerprint(self) -> Any:
        parts = [[digest_file(path) for path in self.paths(self.public_files)], self._pool_rows, self.classes]
        split = self.settings.split
        return parts if split == "paper" else [*parts, split, self.private_fingerprint()]

    def paths(self, names: tuple[str, ...]) -> list[Path]:
        files = self._files()
        if files is None:
            raise UserError(f"The {self.name} files are no longer under {self.settings.data_dir}. Run again.")
        return [files[name] for name in names]

    def _files(self) -> dict[str, Path] | None:
        """All from one folder, so that two copies are never mixed."""
        root, names = self.settings.data_dir, self.private_files + self.public_files
        for layout in (super().name, *self.other_folders):
            folder = root / layout
            # Data sets can share file names, so --data-dir itself counts only if it is named for this one.
            for candidate in (
                folder,
                *([root] if root.absolute().as_posix().lower().endswith(f"/{layout.lower()}") else []),
            ):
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
    @abstractmethod
    def read(self, paths: list[Path]) -> tuple[np.ndarray, np.ndarray]: ...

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
