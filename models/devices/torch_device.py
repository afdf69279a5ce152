"""Choosing where torch runs. Call it only in the process that computes: CUDA does not survive a fork."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image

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


def resized(images: np.ndarray, settings: Mapping[str, Any], device: torch.device) -> torch.Tensor:
    """8-bit images as a backbone's input. Pillow resizes them, as it does for timm and transformers."""
    side, method = settings["side"], settings.get("resize")
    if method is None:  # a release of student format 3 or earlier, which must predict as it did
        how = {"mode": "bilinear"} if "architecture" in settings else {"mode": "bicubic", "antialias": True}
        batch = torch.nn.functional.interpolate(as_input(images, device), side, **how).clamp(0, 1)
    else:
        pictures = (Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image) for image in images)
        resampling = Image.Resampling[method.upper()]
        batch = as_input(
            np.stack([np.asarray(each.resize((side, side), resampling)) for each in pictures]), device
        )
    mean, std = (torch.tensor(settings[name], device=device).reshape(-1, 1, 1) for name in ("mean", "std"))
    return (batch - mean) / std


def scaled(x: torch.Tensor) -> torch.Tensor:
    if x.ndim == 2:
        return x
    return (x.unsqueeze(1) if x.ndim == 3 else x.permute(0, 3, 1, 2).contiguous()) / 255
