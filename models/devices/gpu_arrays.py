"""Moving closed-form maths to a GPU, without importing torch on a machine that has none."""

import numpy as np

from models.devices.gpu import uses_gpu
from models.devices.image_geometry import Array, library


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
