"""Made-up rows for Newton steps to take their curvature from, where there are no public rows."""

import numpy as np

from pipeline.noise.census import Census, Cohort
from pipeline.noise.sums import NoisySums
from pipeline.noise.vectors import Vectors


def bought_rows(
    features: np.ndarray, cohort: Cohort, counted: np.ndarray, census: Census, sums: NoisySums
) -> np.ndarray:
    """They have the private rows' noisy mean and covariance."""
    width, summing = features.shape[1], cohort.units.summing(counted)
    rows, reach = np.nan_to_num(features, posinf=0, neginf=0).astype(np.float64), census.rows_per_unit
    length = _usual_length(rows, cohort, sums.part(0.1))
    total, _ = sums.take(Vectors.of(summing @ rows), bound=length * reach, share=0.15)
    centre = total / census.rows
    rows -= centre
    length = _usual_length(rows, cohort, sums.part(0.1))

    def each_units(some: slice) -> np.ndarray:
        owned = map(cohort.units.shard, range(len(cohort.units))[some])
        return np.reshape([(rows[own].T * counted[own]) @ rows[own] for own in owned], (-1, width, width))

    lengths = summing @ (rows**2).sum(axis=1)
    squares = Vectors(lengths, lambda weights: (rows.T * (weights @ summing)) @ rows, each_units)
    total, deviation = sums.take(squares, bound=length**2 * reach, share=0.65)
    variances, axes = np.linalg.eigh((total + total.T) / 2)
    # A direction that is lost in the noise is taken to be as strong as it could be, which shortens its steps.
    variances = np.maximum(variances, deviation * np.sqrt(width / 2)) / census.rows
    normals = np.random.default_rng(0).standard_normal((max(2000, 5 * width), width))
    return centre + (normals - normals.mean(axis=0)) * np.sqrt(variances) @ axes.T


def _usual_length(rows: np.ndarray, cohort: Cohort, sums: NoisySums) -> float:
    """One that nine units in ten stay within, from a noisy histogram."""
    edges = 2 ** np.arange(-4, 20, 0.25)
    mean_squares = cohort.units.summing(np.ones(len(rows))) @ (rows**2).sum(axis=1) / cohort.units.sizes
    cells = np.searchsorted(edges[:-1], np.sqrt(mean_squares))
    ones = Vectors.of_cells(cells[:, None], len(edges))
    counts, deviation = sums.take(ones, bound=1, share=1)
    below = np.cumsum(np.where(counts > 3.5 * deviation, counts, 0))
    return float(edges[np.searchsorted(below, 0.9 * below[-1])]) if below[-1] else 1.0
