"""Accuracy, recall, AUROC and the Brier score on the test rows, for any number of classes."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from pipeline.outcomes.scores.intervals import EstimateLike, auroc, keyed, mean, proportion

UNSCORED = {
    **keyed(accuracy=None, balanced_accuracy=None, auroc=None, recall=None, brier=None),
    "majority_baseline": None,
    "brier_baseline": None,
}


def score(probabilities: np.ndarray, truth: np.ndarray, classes: Sequence[str]) -> dict[str, object]:
    """Return the report's figures for these probabilities, which are rows x classes.

    Every value is None where there are no test rows, and a class with none has no recall.
    """
    if len(truth) == 0:
        return dict(UNSCORED)
    right = probabilities.argmax(axis=1) == truth
    sizes = np.bincount(truth, minlength=len(classes))
    hits = np.bincount(truth[right], minlength=len(classes))
    seen = np.flatnonzero(sizes)
    recalls = np.array([proportion(hits[index], sizes[index]) for index in seen])
    # Each class's distance to its own limit, added in quadrature (Zou and Donner's method).
    below = math.hypot(*(recalls[:, 0] - recalls[:, 1])) / len(seen)
    above = math.hypot(*(recalls[:, 0] - recalls[:, 2])) / len(seen)
    balanced = recalls[:, 0].mean()
    mean_auroc = None
    if len(seen) > 1:
        mean_auroc = np.mean([auroc(probabilities[:, index], truth == index) for index in seen], axis=0)
    # With two classes it is the usual score, of one class's probability.
    part = 0.5 if len(classes) == 2 else 1.0
    squared = (probabilities**2).sum(axis=1) - 2 * probabilities[np.arange(len(truth)), truth] + 1
    estimates = keyed(
        accuracy=proportion(right.sum(), len(truth)),
        balanced_accuracy=(balanced, balanced - below, min(1.0, balanced + above)),
        auroc=mean_auroc,
        brier=mean(part * squared.clip(min=0), most=2 * part),
    )
    by_class = dict(zip(seen.tolist(), recalls.tolist(), strict=True))
    return estimates | class_keys(classes, by_class, sizes)


def class_keys(
    classes: Sequence[str], recalls: Mapping[int, EstimateLike], sizes: np.ndarray
) -> dict[str, object]:
    """Return each class's recall, and the scores of a model that knows only how common each class is."""
    by_class = {name: keyed(recall=recalls.get(index)) for index, name in enumerate(classes)}
    shares = sizes / sizes.sum()
    return {
        "recall": {name: keys["recall"] for name, keys in by_class.items()},
        "recall_interval": {name: keys["recall_interval"] for name, keys in by_class.items()},
        "majority_baseline": float(shares.max()),
        "brier_baseline": float(1 - (shares**2).sum()) / (2 if len(classes) == 2 else 1),
    }
