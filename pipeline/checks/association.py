"""How much one column, or one model, says about the label. These measures are exact, and so private."""

import numpy as np

SAMPLE_ROWS = 4000


def sample_of(count: int) -> np.ndarray:
    """Some of so many rows, in order. They are enough for a check, and keep its time from growing."""
    if count <= SAMPLE_ROWS:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, SAMPLE_ROWS, replace=False))


def mean_ranks(values: np.ndarray) -> np.ndarray:
    """From 0 to 1. Equal values share the mean of their ranks."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[places] / len(values)


def quantile_groups(values: np.ndarray, count: int) -> np.ndarray:
    """Each value's group, among up to `count` of similar size. Missing values have one more to themselves."""
    groups, is_known = np.full(len(values), count), ~np.isnan(values)
    groups[is_known] = mean_ranks(values[is_known]) * count
    return groups


def group_means(groups: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each row, the mean of the targets in its group."""
    sizes = np.bincount(groups)[groups]
    return np.column_stack([np.bincount(groups, target)[groups] for target in targets.T]) / sizes[:, None]


def explained_by_groups(groups: np.ndarray, targets: np.ndarray) -> float:
    """The share of the targets' variance that lies between the groups, less what chance would put there.

    `targets` is rows x values.

    >>> explained_by_groups(np.array([0, 0, 1, 1]), np.array([[1.0], [1.0], [3.0], [3.0]]))
    1.0
    """
    return _adjusted_r2(targets, group_means(groups, targets), len(np.unique(groups)))


def explained_by_flags(flags: np.ndarray, targets: np.ndarray) -> float:
    """The same share, for a linear regression on rows x flags."""
    x = np.column_stack([flags, np.ones(len(flags))])
    return _adjusted_r2(targets, x @ np.linalg.lstsq(x, targets)[0], x.shape[1])


def gini(scores: np.ndarray, targets: np.ndarray) -> float:
    """How well each column of scores ranks its target: 1 if perfectly, and 0 if no better than chance.

    For two classes it is 2 AUROC - 1.

    >>> gini(np.array([[0.1], [0.4], [0.3], [0.9]]), np.array([[0.0], [0.0], [1.0], [1.0]]))
    0.5
    """
    centred = targets - targets.mean(axis=0)
    reached = sum(mean_ranks(own) @ target for own, target in zip(scores.T, centred.T, strict=True))
    best = sum(mean_ranks(target) @ target for target in centred.T)
    return float(reached / best) if best > 0 else 0.0


def _adjusted_r2(targets: np.ndarray, fitted: np.ndarray, nb_parameters: int) -> float:
    rows, total = len(targets), ((targets - targets.mean(axis=0)) ** 2).sum() if len(targets) else 0
    if total == 0 or rows < 2 * nb_parameters:
        return 0.0
    return float(1 - ((targets - fitted) ** 2).sum() / (rows - nb_parameters) / (total / (rows - 1)))
