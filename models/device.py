"""Choosing where torch runs. Call it only in the process that computes: CUDA does not survive a fork."""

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
