"""Histograms of edge direction on a coarse grid. Released students depend on these exact formulas."""

import numpy as np

from models.devices.gpu_arrays import as_array_like
from models.devices.image_geometry import Array, library, sample_bilinear, zero_padded

ORIENTATIONS = 12
FAINT_CELL = 0.3  # of an image's mean, below which a cell's edges are not raised much


def deskew(images: Array) -> Array:
    """Centre each image on its ink, and shear it until the ink stands upright."""
    _, height, width = images.shape
    rows, columns = (as_array_like(np.arange(side, dtype=np.float32), images) for side in (height, width))
    row_ink = images.sum(axis=2)
    row_moment = images @ columns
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


def gradient_histograms(images: Array, grid: int) -> Array:
    """Return the histograms of oriented gradients of grey images, as images x cells x orientations."""
    xp = library(images)
    count, height, width = images.shape
    down, across = _sobel(images)
    strength = xp.sqrt(down**2 + across**2).ravel()
    position = ((xp.arctan2(down, across) / np.pi + 1) * (ORIENTATIONS / 2)).ravel()

    # Each pixel's strength is shared between the two nearest orientations.
    lower = xp.floor(position)
    upper_share = strength * (position - lower)
    bins = xp.asarray(lower, dtype=xp.int64)
    wrapped = xp.arange(ORIENTATIONS + 2, device=images.device) % ORIENTATIONS
    first_bin = xp.arange(len(strength), device=images.device) * ORIENTATIONS
    histograms = xp.zeros(len(strength) * ORIENTATIONS, dtype=xp.float32, device=images.device)
    histograms[first_bin + wrapped[bins]] = strength - upper_share
    histograms[first_bin + wrapped[bins + 1]] = upper_share

    by_pixel = histograms.reshape(count, height, width * ORIENTATIONS)
    by_row = as_array_like(pooling(height, grid), images) @ by_pixel
    pooled = as_array_like(pooling(width, grid), images) @ by_row.reshape(count, grid, width, ORIENTATIONS)
    return xp.sqrt(pooled.reshape(count, -1, ORIENTATIONS))


def contrast_normalised(histograms: Array) -> Array:
    """Raise weak edges towards strong ones, within and between cells, so that shape outweighs contrast."""
    histograms = histograms**0.7
    energy = (histograms**2).sum(axis=2, keepdims=True)
    return histograms / (energy + FAINT_CELL * energy.mean(axis=1, keepdims=True) + 1e-9) ** 0.25


def _sobel(images: Array) -> tuple[Array, Array]:
    """Return each pixel's gradient downwards and across, by the Sobel operator."""
    padded = zero_padded(images, 1, 1)
    rise = padded[:, 2:] - padded[:, :-2]
    blurred = padded[:, :-2] + 2 * padded[:, 1:-1] + padded[:, 2:]
    down = rise[:, :, :-2] + 2 * rise[:, :, 1:-1] + rise[:, :, 2:]
    across = blurred[:, :, 2:] - blurred[:, :, :-2]
    return down, across


def pooling(side: int, grid: int) -> np.ndarray:
    """Return Gaussian weights along one axis, as cells x pixels, with a deviation of half a cell."""
    cell = side / grid
    centres = (np.arange(grid) + 0.5) * cell - 0.5
    distances = (np.arange(side) - centres[:, None]) / (cell / 2)
    # Cut off the far tail: its products would be subnormal, which is slow.
    return np.where(np.abs(distances) < 6, np.exp(-0.5 * distances**2), 0).astype(np.float32)
