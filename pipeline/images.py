"""Geometry on stacks of grey images."""

import numpy as np


def sample_bilinear(images: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Read image i at the fractional positions (rows[i], columns[i]); outside it is black."""
    count, height, width = images.shape
    padded = np.pad(images.astype(np.float32, copy=False), ((0, 0), (1, 2), (1, 2))).ravel()
    stride = width + 3
    rows = np.clip(rows + 1, 0, height + 1)
    columns = np.clip(columns + 1, 0, width + 1)
    top, left = np.floor(rows), np.floor(columns)
    down, right = rows - top, columns - left
    corner = (top * stride + left).astype(np.intp)
    corner += (np.arange(count) * (height + 3) * stride)[:, None, None]

    def along_row(start: np.ndarray) -> np.ndarray:
        first = padded.take(start)
        return first + right * (padded[1:].take(start) - first)

    upper = along_row(corner)
    return upper + down * (along_row(corner + stride) - upper)
