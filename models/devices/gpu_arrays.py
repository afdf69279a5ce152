"""Moving closed-form maths to a GPU, without importing torch on a machine that has none."""

import os
from pathlib import Path

import numpy as np

from models.devices.image_geometry import Array, library

DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg")  # on Linux, and under WSL


def uses_gpu(device: str) -> bool:
    """Whether `device` means a CUDA GPU here. It does not touch CUDA, so a process that will fork may ask."""
    if device != "auto":
        return device.startswith("cuda")
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and any(Path(file).exists() for file in DRIVER_FILES)


def to_device(array: np.ndarray, device: str) -> Array:
    """Return a torch tensor on the GPU if one is in use, and otherwise the array itself."""
    if not uses_gpu(device):
        return array
    import torch

    from models.devices.torch_device import resolve_device

    return torch.tensor(np.ascontiguousarray(array), device=resolve_device(device))


def as_array_like(array: np.ndarray, other: Array) -> Array:
    """Return `array` in the same library, and on the same device, as `other`."""
    if isinstance(other, np.ndarray):
        return array
    return library(other).tensor(array, device=other.device)


def to_numpy(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()
