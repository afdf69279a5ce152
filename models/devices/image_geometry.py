"""Geometry on stacks of grey images, held by NumPy or by torch."""

import sys
from types import ModuleType
from typing import Any

import numpy as np

# A NumPy array or a torch tensor. The two share no type that a formula for both could be checked against.
Array = Any


def library(array: Array) -> ModuleType:
    """Return NumPy or torch, whichever holds this array, so that one formula serves the CPU and the GPU."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def zero_padded(images: Array, before: int, after: int) -> Array:
    """Return images x height x width with a black border, `before` and `after` pixels wide on each axis."""
    xp = library(images)
    count, height, width = images.shape
    border = before + after
    padded = xp.zeros((count, height + border, width + border), dtype=xp.float32, device=images.device)
    padded[:, before : before + height, before : before + width] = images
    return padded


def sample_bilinear(images: Array, rows: Array, columns: Array) -> Array:
    """Read image i at the fractional positions (rows[i], columns[i]); outside it is black."""
    xp = library(images)
    count, height, width = images.shape
    padded = zero_padded(images, 1, 2).ravel()
    stride = width + 3
    rows = xp.clip(rows + 1, 0, height + 1)
    columns = xp.clip(columns + 1, 0, width + 1)
    top, left = xp.floor(rows), xp.floor(columns)
    down, right = rows - top, columns - left
    corner = xp.asarray(top * stride + left, dtype=xp.int64)
    corner += (xp.arange(count, device=images.device) * (height + 3) * stride)[:, None, None]

    def along_row(start: Array) -> Array:
        first = padded.take(start)
        return first + right * (padded[1:].take(start) - first)

    upper = along_row(corner)
    return upper + down * (along_row(corner + stride) - upper)
