"""A published data set, found under --data-dir or downloaded there."""

import socket
import tempfile
from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from pipeline.datasets.base import Announce, PrivateData, PublicData, Source
from pipeline.digests import digest_file
from pipeline.errors import UserError

TIMEOUT_SECONDS = 30


class Official(Source):
    """The training rows are private; the test rows are split into the pool and the scored rows."""

    private_files: ClassVar[tuple[str, ...]]
    public_files: ClassVar[tuple[str, ...]]
    classes: ClassVar[tuple[str, ...]]
    default_pool_rows: ClassVar[int]
    other_folders: ClassVar[tuple[str, ...]]  # where torchvision puts the files, below --data-dir

    @abstractmethod
    def download(self, scratch: str) -> None:
        """Put the files anywhere below this folder."""

    def spellings(self, name: str) -> list[str]:
        return [name]

    def is_available(self) -> bool:
        return self._files() is not None

    def fetch(self) -> None:
        """An interrupted download leaves no file half written."""
        folder, names = self.settings.data_dir / self.name, self.private_files + self.public_files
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
                f"Could not download {self.name} ({str(error).strip().splitlines()[-1]}).\n"
                f"Put {', '.join(names)} in {folder.absolute()}, "
                f"or point --data-dir at a folder that holds {folder.name}/."
            ) from error
        finally:
            socket.setdefaulttimeout(earlier_timeout)

    def private_fingerprint(self) -> Any:
        return [digest_file(path) for path in self.paths(self.private_files)]

    def public_fingerprint(self) -> Any:
        share = self.settings.stdnt_share or self.default_pool_rows
        return [[digest_file(path) for path in self.paths(self.public_files)], share, self.classes]

    def pool_rows(self, test_rows: int) -> int:
        share = self.settings.stdnt_share or self.default_pool_rows
        if share > test_rows:
            raise UserError(
                f"--stdnt-share is {share:,}, but {self.name} has only {test_rows:,} test rows. Lower it."
            )
        return share

    def paths(self, names: tuple[str, ...]) -> list[Path]:
        files = self._files()
        if files is None:
            raise UserError(f"The {self.name} files are no longer under {self.settings.data_dir}. Run again.")
        return [files[name] for name in names]

    def _files(self) -> dict[str, Path] | None:
        """All from one folder, so that two copies are never mixed."""
        root, names = self.settings.data_dir, self.private_files + self.public_files
        for layout in (self.name, *self.other_folders):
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

    def load_private(self, public: PublicData, announce: Announce = print) -> PrivateData:
        return PrivateData.of(*self._checked(self.private_files))

    def load_public(self, announce: Announce = print) -> PublicData:
        x, y = self._checked(self.public_files)
        share = self.pool_rows(len(x))
        return PublicData.of_images(x[:share], x[share:], y[share:], self.classes)

    def _checked(self, names: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
        paths = self.paths(names)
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
