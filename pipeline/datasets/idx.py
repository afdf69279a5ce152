"""MNIST and Fashion-MNIST, from their four official IDX files."""

import gzip
import math
import zlib
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from pipeline.datasets.base import PrivateData, PublicData, Source
from pipeline.datasets.download import download_with_torchvision
from pipeline.digests import digest_file
from pipeline.errors import UserError

PRIVATE_FILES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte")
PUBLIC_FILES = ("t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")
DEFAULT_POOL_ROWS = 9000
IMAGE_SHAPE = (28, 28)


def read_idx(path: Path, dimensions: int) -> np.ndarray:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if content[:4] != bytes([0, 0, 8, dimensions]):
            raise ValueError(f"it is not a {dimensions}-dimensional IDX file of bytes")
        shape = np.frombuffer(content, dtype=">u4", count=dimensions, offset=4).tolist()
        values = np.frombuffer(content, dtype=np.uint8, offset=4 + 4 * dimensions)
        if len(values) != math.prod(shape):
            raise ValueError("its length does not match its header")
    except (OSError, EOFError, zlib.error, ValueError) as error:
        raise UserError(f"Cannot read {path}: {error}. Replace it with a complete copy.") from error
    return values.reshape(shape)


class Mnist(Source):
    """The training images are private; the test images are split into the pool and the scored rows."""

    torchvision_name: ClassVar[str] = "MNIST"
    classes: ClassVar[tuple[str, ...]] = tuple("0123456789")

    def is_available(self) -> bool:
        return self._files() is not None

    def fetch(self) -> None:
        names = [f"{name}.gz" for name in PRIVATE_FILES + PUBLIC_FILES]
        download_with_torchvision(self.torchvision_name, names, self.settings.data_dir / self.name)

    def private_fingerprint(self) -> Any:
        return [digest_file(self._path(name)) for name in PRIVATE_FILES]

    def public_fingerprint(self) -> Any:
        return [[digest_file(self._path(name)) for name in PUBLIC_FILES], self._pool_rows, self.classes]

    def load_private(self) -> PrivateData:
        return PrivateData.of(*self._read(*PRIVATE_FILES))

    def load_public(self) -> PublicData:
        x, y = self._read(*PUBLIC_FILES)
        share = self._pool_rows
        if share > len(x):
            raise UserError(
                f"--stdnt-share is {share:,}, but {self.name} has only {len(x):,} test rows. Lower it."
            )
        return PublicData(x[:share], x[share:], y[share:].astype(np.int64), self.classes)

    @property
    def _pool_rows(self) -> int:
        return self.settings.stdnt_share or DEFAULT_POOL_ROWS

    def _read(self, images_name: str, labels_name: str) -> tuple[np.ndarray, np.ndarray]:
        images, labels = self._path(images_name), self._path(labels_name)
        x, y = read_idx(images, 3), read_idx(labels, 1)
        if x.shape[1:] != IMAGE_SHAPE:
            raise UserError(f"{images} does not hold 28x28 images. Replace it with the official file.")
        if len(x) != len(y):
            raise UserError(f"{images} and {labels} differ in length. Replace them with a matching pair.")
        if np.any(y >= len(self.classes)):
            raise UserError(
                f"{labels} has labels above {len(self.classes) - 1}. Replace it with the official file."
            )
        return x, y

    def _path(self, name: str) -> Path:
        files = self._files()
        if files is None:
            raise UserError(f"The {self.name} files are no longer under {self.settings.data_dir}. Run again.")
        return files[name]

    def _files(self) -> dict[str, Path] | None:
        """All four files from one folder, so that two copies are never mixed."""
        for folder in self._folders():
            found = {name: _find(folder, name) for name in PRIVATE_FILES + PUBLIC_FILES}
            if all(found.values()):
                return {name: path for name, path in found.items() if path}
        return None

    def _folders(self) -> list[Path]:
        root = self.settings.data_dir
        folders = [root / self.name, root / self.torchvision_name / "raw", root / self.torchvision_name]
        # The two data sets share file names, so --data-dir itself counts only if named for this one.
        named = root.absolute().parent if root.name == "raw" else root.absolute()
        if named.name.casefold() in (self.name, self.torchvision_name.casefold()):
            folders += [root, root / "raw"]
        return folders


def _find(folder: Path, name: str) -> Path | None:
    spellings = (name, name.replace("-idx", ".idx"))
    paths = [folder / f"{spelling}{suffix}" for spelling in spellings for suffix in (".gz", "")]
    return next((path for path in paths if path.is_file()), None)


class FashionMnist(Mnist):
    default_features = "gradients"
    torchvision_name = "FashionMNIST"
    classes = (
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    )
