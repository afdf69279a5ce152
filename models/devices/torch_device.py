"""Choosing where torch runs. Call it only in the process that computes: CUDA does not survive a fork."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image

from models.devices.gpu import gpu_works
from pipeline.errors import UserError


def resolve_device(name: str) -> torch.device:
    """Return the device that `--device` names, and refuse one that this machine lacks."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() and gpu_works() else "cpu")
    if not is_present(name):
        raise UserError(f"--device {name} is not available on this machine. Use --device cpu.")
    return torch.device(name)


def is_present(name: str) -> bool:
    """Whether this machine has the device of this name, such as `cuda:1`."""
    device = torch.device(name)
    counts = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    return (device.index or 0) < counts[device.type]


def as_input(x: np.ndarray, device: torch.device) -> torch.Tensor:
    """Return rows as a network's input: vectors as they are, and 8-bit images as `scaled` gives them."""
    return scaled(torch.tensor(x, device=device))


def resized(images: np.ndarray, settings: Mapping[str, Any], device: torch.device) -> torch.Tensor:
    """Return 8-bit images as a backbone's normalised input, of shape images x channels x side x side.

    Pillow resizes them, as it does for timm and transformers.
    """
    side = settings["side"]
    method = settings.get("resize")
    if method is None:  # a release of student format 3 or earlier, which must predict as it did
        is_timm = "architecture" in settings
        options = {"mode": "bilinear"} if is_timm else {"mode": "bicubic", "antialias": True}
        batch = torch.nn.functional.interpolate(as_input(images, device), side, **options).clamp(0, 1)
    else:
        resampling = Image.Resampling[method.upper()]
        pictures = [np.asarray(_picture(image).resize((side, side), resampling)) for image in images]
        batch = as_input(np.stack(pictures), device)
    mean, std = (torch.tensor(settings[name], device=device).reshape(-1, 1, 1) for name in ("mean", "std"))
    return (batch - mean) / std


def _picture(image: np.ndarray) -> Image.Image:
    has_one_channel = image.shape[2:] == (1,)
    return Image.fromarray(image[..., 0] if has_one_channel else image)


def scaled(x: torch.Tensor) -> torch.Tensor:
    """Return 8-bit images as floats from 0 to 1, with the channels first. Vectors stay as they are."""
    if x.ndim == 2:
        return x
    if x.ndim == 3:
        return x.unsqueeze(1) / 255
    return x.permute(0, 3, 1, 2).contiguous() / 255
