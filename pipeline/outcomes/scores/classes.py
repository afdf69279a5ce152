"""Accuracy, recall, AUROC and the Brier score on the test rows, for any number of classes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.outcomes.scores.intervals import auroc, keyed, mean, proportion

UNSCORED = {
    **keyed(accuracy=None, balanced_accuracy=None, auroc=None, recall=None, brier=None),
    "majority_baseline": None,
    "brier_baseline": None,
}


def score(probabilities: np.ndarray, truth: np.ndarray, classes: Sequence[str]) -> dict[str, Any]:
    """Every value is None where there are no test rows, and a class with none has no recall."""
    if len(truth) == 0:
        return dict(UNSCORED)
    right = probabilities.argmax(axis=1) == truth
    sizes, hits = (np.bincount(rows, minlength=len(classes)) for rows in (truth, truth[right]))
    seen = np.flatnonzero(sizes)
    recalls = np.array([proportion(hits[index], sizes[index]) for index in seen])
    # Each class's distance to its own limit, added in quadrature (Zou and Donner's method).
    below, above = (math.hypot(*(recalls[:, 0] - recalls[:, side])) / len(seen) for side in (1, 2))
    balanced = recalls[:, 0].mean()
    areas = [auroc(probabilities[:, index], truth == index) for index in seen if len(seen) > 1]
    # With two classes it is the usual score, of one class's probability.
    part = 0.5 if len(classes) == 2 else 1.0
    squared = (probabilities**2).sum(axis=1) - 2 * probabilities[np.arange(len(truth)), truth] + 1
    estimates = keyed(
        accuracy=proportion(right.sum(), len(truth)),
        balanced_accuracy=(balanced, balanced - below, min(1.0, balanced + above)),
        auroc=np.mean(areas, axis=0) if areas else None,
        brier=mean(part * squared.clip(min=0), most=2 * part),
    )
    by_class = dict(zip(seen.tolist(), recalls.tolist(), strict=True))
    return estimates | class_keys(classes, by_class, sizes)


def class_keys(classes: Sequence[str], recalls: dict[int, Any], sizes: np.ndarray) -> dict[str, Any]:
    """Each class's recall, and the scores of a model that knows only how common each class is."""
    found = [keyed(recall=recalls.get(index)) for index in range(len(classes))]
    shares = sizes / sizes.sum()
    return {
        **{key: {name: each[key] for name, each in zip(classes, found, strict=True)} for key in found[0]},
        "majority_baseline": float(shares.max()),
        "brier_baseline": float(1 - (shares**2).sum()) / (2 if len(classes) == 2 else 1),
    }
