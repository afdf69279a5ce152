"""MNIST and Fashion-MNIST, from their four official IDX files."""

import gzip
import math
import zlib
from pathlib import Path
from typing import ClassVar

import numpy as np

from pipeline.datasets.built_in.official import OfficialImages
from pipeline.errors import UserError


def read_idx(path: Path, dimensions: int) -> np.ndarray:
    """Read an IDX file of unsigned bytes, gzipped or not, that must have this many dimensions."""
    try:
        content = path.read_bytes()
        if path.suffix == ".gz":
            content = gzip.decompress(content)
        if content[:4] != bytes([0, 0, 8, dimensions]):
            raise ValueError(f"it is not a {dimensions}-dimensional IDX file of bytes")
        shape = np.frombuffer(content, dtype=">u4", count=dimensions, offset=4).tolist()
        values = np.frombuffer(content, dtype=np.uint8, offset=4 + 4 * dimensions)
        if len(values) != math.prod(shape):
            raise ValueError("its length does not match its header")
    except (OSError, EOFError, zlib.error, ValueError) as error:
        raise UserError(f"Cannot read {path}: {error}. Replace it with a complete copy.") from error
    return values.reshape(shape)


class Mnist(OfficialImages):
    """Handwritten digits, as 28 x 28 grey images."""

    private_files = ("train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz")
    public_files = ("t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz")
    classes = tuple("0123456789")
    default_pool_rows = 9000
    other_folders = ("MNIST/raw", "MNIST")
    torchvision_name: ClassVar[str] = "MNIST"
    image_features = "strokes"

    def download(self, scratch: str) -> None:
        import torchvision.datasets

        getattr(torchvision.datasets, self.torchvision_name)(scratch, download=True)

    def spellings(self, name: str) -> list[str]:
        forms = (name, name.replace("-idx", ".idx"))
        return [*forms, *(form.removesuffix(".gz") for form in forms)]

    def read(self, paths: list[Path]) -> tuple[np.ndarray, np.ndarray]:
        x = read_idx(paths[0], 3)
        if x.shape[1:] != (28, 28):
            raise UserError(f"{paths[0]} does not hold 28x28 images. Replace it with the official file.")
        return x, read_idx(paths[1], 1)


class FashionMnist(Mnist):
    """Ten kinds of clothing, in MNIST's format and under its file names."""

    image_features = "gradients"
    other_folders = ("FashionMNIST/raw", "FashionMNIST")
    torchvision_name = "FashionMNIST"
    classes = (
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    )
