"""SVHN and CIFAR-10, from their official files."""

import pickle
import zlib
from pathlib import Path

import numpy as np

from pipeline.datasets.built_in.official import OfficialImages
from pipeline.errors import UserError

ARRAY_PARTS = ("_reconstruct", "_frombuffer", "ndarray", "dtype", "scalar")


class Svhn(OfficialImages):
    """Street View House Numbers, as 32 x 32 colour images in MATLAB files."""

    private_files = ("train_32x32.mat",)
    public_files = ("test_32x32.mat",)
    classes = tuple("0123456789")
    default_pool_rows = 10_000
    other_folders = ("SVHN", "")

    def download(self, scratch: str) -> None:
        from torchvision.datasets import SVHN

        for split in ("train", "test"):
            SVHN(scratch, split, download=True)

    def read(self, paths: list[Path]) -> tuple[np.ndarray, np.ndarray]:
        from scipy.io.matlab import MatReadError, loadmat

        try:
            stored = loadmat(paths[0])
            x = np.moveaxis(stored["X"], 3, 0)
            y = stored["y"].ravel().astype(np.int64)
            if x.shape[1:] != (32, 32, 3) or x.dtype != np.uint8:
                raise ValueError("it does not hold 32x32 colour images")
        except (OSError, ValueError, KeyError, IndexError, TypeError, MatReadError, zlib.error) as error:
            raise _unreadable(paths[0], error) from error
        return np.ascontiguousarray(x), np.where(y == 10, 0, y)  # the digit 0 is stored as 10


class Cifar10(OfficialImages):
    """Ten kinds of animal and vehicle, as 32 x 32 colour images in pickled batches."""

    private_files = tuple(f"data_batch_{number}" for number in range(1, 6))
    public_files = ("test_batch",)
    classes = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
    default_pool_rows = 9000
    other_folders = ("cifar-10-batches-py", "cifar10/cifar-10-batches-py")

    def download(self, scratch: str) -> None:
        from torchvision.datasets import CIFAR10

        CIFAR10(scratch, download=True)

    def read(self, paths: list[Path]) -> tuple[np.ndarray, np.ndarray]:
        images, labels = [], []
        for path in paths:
            try:
                with path.open("rb") as file:
                    stored = _ArrayUnpickler(file, encoding="latin1").load()
                batch = {
                    key.decode() if isinstance(key, bytes) else key: value for key, value in stored.items()
                }
                pixels = batch["data"].astype(np.uint8, casting="safe")
                images.append(pixels.reshape(len(pixels), 3, 32, 32))
                labels.append(np.array(batch["labels"], dtype=np.int64))
            except (
                pickle.UnpicklingError,
                EOFError,
                ValueError,
                KeyError,
                TypeError,
                AttributeError,
            ) as error:
                raise _unreadable(path, error) from error
        return np.ascontiguousarray(np.moveaxis(np.concatenate(images), 1, 3)), np.concatenate(labels)


class _ArrayUnpickler(pickle.Unpickler):
    """Loads arrays and nothing else. The official files are pickles, which could otherwise run any code."""

    def find_class(self, module: str, name: str) -> object:
        is_array_part = module.split(".")[0] == "numpy" and name in ARRAY_PARTS
        if is_array_part or (module, name) == ("_codecs", "encode"):
            return super().find_class(module.replace("numpy.core", "numpy._core"), name)
        raise pickle.UnpicklingError(f"it holds {module}.{name}, which is not an array")


def _unreadable(path: Path, error: Exception) -> UserError:
    return UserError(f"Cannot read {path}: {error}. Replace it with a complete copy of the official file.")
