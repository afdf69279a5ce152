"""Each row's nearest others: exact for a small pool, and in nearly linear time for a large one."""

from collections.abc import Iterator

import numpy as np

EXACT_ROWS = 12_000  # up to here, comparing all pairs is as quick as the trees
TREES = 10
LEAF_ROWS = 1500
BLOCK_CELLS = 4_000_000  # of the distance matrix, held at one time
SPLIT_SAMPLE = 200


def nearest(features: np.ndarray, count: int) -> np.ndarray:
    """Return each row's nearest other rows by Euclidean distance, rows x count, with the nearest first."""
    features = features - features.mean(axis=0)
    if len(features) <= EXACT_ROWS:
        return _exact(features, count)[0]

    # Rows are compared only within a leaf. A neighbour that one tree cuts off, another keeps.
    rng = np.random.default_rng(0)
    found = np.empty((len(features), TREES, count), dtype=np.int32)
    distances = np.empty(found.shape, dtype=np.float32)
    for tree in range(TREES):
        for leaf in _leaves(features, np.arange(len(features)), rng):
            within, distances[leaf, tree] = _exact(features[leaf], count)
            found[leaf, tree] = leaf[within]
    return _best_distinct(found.reshape(len(features), -1), distances.reshape(len(features), -1), count)


def _exact(features: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the neighbours, rows x count, and values that rise with their distance from the row."""
    half_norms = np.sum(features**2, axis=1) / 2
    block = max(1, BLOCK_CELLS // len(features))
    found = np.empty((len(features), count), np.int64)
    distances = np.empty((len(features), count), np.float32)
    for start in range(0, len(features), block):
        gaps = half_norms - features[start : start + block] @ features.T
        np.fill_diagonal(gaps[:, start:], np.inf)
        rows = np.arange(len(gaps))
        for rank in range(count):  # quicker than a partition, for so few
            closest = gaps.argmin(axis=1)
            found[start + rows, rank] = closest
            distances[start + rows, rank] = gaps[rows, closest]
            gaps[rows, closest] = np.inf
    return found, distances


def _leaves(features: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Halve the rows again and again, each time along a random direction in which they vary a lot."""
    if len(rows) <= LEAF_ROWS:
        yield rows
        return
    sample = features[rng.choice(rows, SPLIT_SAMPLE)]
    sample -= sample.mean(axis=0)
    direction = sample.T @ (sample @ (sample[0] - sample[1]))
    for half in np.array_split(rows[np.argsort(features[rows] @ direction, kind="stable")], 2):
        yield from _leaves(features, half, rng)


def _best_distinct(found: np.ndarray, distances: np.ndarray, count: int) -> np.ndarray:
    """Return each row's `count` nearest candidates, counting once any that several trees found."""
    by_row = np.argsort(found, axis=1, kind="stable")
    found = np.take_along_axis(found, by_row, axis=1)
    distances = np.take_along_axis(distances, by_row, axis=1)
    is_repeat = found[:, 1:] == found[:, :-1]
    distances[:, 1:][is_repeat] = np.inf
    by_distance = np.argsort(distances, axis=1, kind="stable")
    return np.take_along_axis(found, by_distance[:, :count], axis=1)
