"""Histograms of edge direction on a coarse grid. Released students depend on these exact formulas."""

import numpy as np

from pipeline.images import sample_bilinear

ORIENTATIONS = 12
GRID = 7


def deskew(images: np.ndarray) -> np.ndarray:
    """Centre each image on its ink, and shear it until the ink stands upright."""
    _, height, width = images.shape
    rows, columns = np.arange(height, dtype=np.float32), np.arange(width, dtype=np.float32)
    row_ink, row_moment = images.sum(axis=2), images @ columns
    ink = row_ink.sum(axis=1, keepdims=True) + 1e-6
    centre_row = (row_ink * rows).sum(axis=1, keepdims=True) / ink
    centre_column = row_moment.sum(axis=1, keepdims=True) / ink
    below = rows - centre_row
    spread = (below**2 * row_ink).sum(axis=1, keepdims=True)
    slant = (below * row_moment).sum(axis=1, keepdims=True) / (spread + 1e-6)

    down, across = rows - (height - 1) / 2, columns - (width - 1) / 2
    source_rows = (centre_row + down)[:, :, None]
    source_columns = (centre_column + slant * down)[:, :, None] + across
    return sample_bilinear(images, source_rows, source_columns)


def gradient_histograms(images: np.ndarray) -> np.ndarray:
    count, height, width = images.shape
    down, across = _sobel(images)
    strength = np.sqrt(down**2 + across**2).ravel()
    position = ((np.arctan2(down, across) / np.float32(np.pi) + 1) * (ORIENTATIONS / 2)).ravel()

    # Each pixel's strength is shared between the two nearest orientations.
    lower = np.floor(position)
    upper_share = strength * (position - lower)
    bins = lower.astype(np.intp)
    wrapped = np.arange(ORIENTATIONS + 2) % ORIENTATIONS
    first_bin = np.arange(len(strength)) * ORIENTATIONS
    histograms = np.zeros(len(strength) * ORIENTATIONS, dtype=np.float32)
    histograms[first_bin + wrapped[bins]] = strength - upper_share
    histograms[first_bin + wrapped[bins + 1]] = upper_share

    by_row = pooling(height) @ histograms.reshape(count, height, width * ORIENTATIONS)
    pooled = pooling(width) @ by_row.reshape(count, GRID, width, ORIENTATIONS)
    return np.sqrt(pooled.reshape(count, -1))


def _sobel(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    padded = np.pad(images, ((0, 0), (1, 1), (1, 1)))
    rise = padded[:, 2:] - padded[:, :-2]
    blurred = padded[:, :-2] + 2 * padded[:, 1:-1] + padded[:, 2:]
    return rise[:, :, :-2] + 2 * rise[:, :, 1:-1] + rise[:, :, 2:], blurred[:, :, 2:] - blurred[:, :, :-2]


def pooling(side: int) -> np.ndarray:
    """Gaussian weights, cells x pixels, with a deviation of half a cell."""
    cell = side / GRID
    centres = (np.arange(GRID) + 0.5) * cell - 0.5
    distances = (np.arange(side) - centres[:, None]) / (cell / 2)
    # Cut off the far tail: its products would be subnormal, which is slow.
    return np.where(np.abs(distances) < 6, np.exp(-0.5 * distances**2), 0).astype(np.float32)
