"""Choosing where torch runs. Call it only in the process that computes: CUDA does not survive a fork."""

import numpy as np
import torch

from pipeline.errors import UserError


def resolve_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    present = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if (device.index or 0) >= present[device.type]:
        raise UserError(f"--device {name} is not available on this machine. Use --device cpu.")
    return device


def as_input(x: np.ndarray, device: torch.device) -> torch.Tensor:
    """Vectors as they are; uint8 images as floats from 0 to 1, with the channels first."""
    return scaled(torch.tensor(x, device=device))


def scaled(x: torch.Tensor) -> torch.Tensor:
    if x.ndim == 2:
        return x
    return (x.unsqueeze(1) if x.ndim == 3 else x.permute(0, 3, 1, 2).contiguous()) / 255
