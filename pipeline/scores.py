"""How good a student is on the test rows, with 95% intervals for the chance in which rows those were."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

Z = 1.959964
LOW_RECALL = 0.2
METRICS = ("accuracy", "balanced_accuracy", "auroc", "recall")


def score(
    probabilities: np.ndarray, truth: np.ndarray, classes: Sequence[str], noun: str = "student"
) -> dict[str, Any]:
    """Every value is None where there are no test rows, and a class with none has no recall."""
    scores: dict[str, Any] = {key: None for metric in METRICS for key in (metric, f"{metric}_interval")}
    scores |= {"majority_baseline": None, "beats_baseline": None, "findings": []}
    if len(truth) == 0:
        return scores
    right = probabilities.argmax(axis=1) == truth
    sizes, hits = (np.bincount(rows, minlength=len(classes)) for rows in (truth, truth[right]))
    seen = np.flatnonzero(sizes)
    recalls = np.array([_proportion(hits[index], sizes[index]) for index in seen])
    # Each class's distance to its own limit, added in quadrature (Zou and Donner's method).
    below, above = (math.hypot(*(recalls[:, 0] - recalls[:, side])) / len(seen) for side in (1, 2))
    balanced = recalls[:, 0].mean()

    estimates = {
        "accuracy": _proportion(right.sum(), len(truth)),
        "balanced_accuracy": (balanced, balanced - below, balanced + above),
    }
    if len(seen) > 1:
        estimates["auroc"] = np.mean(
            [_auroc(probabilities[:, index], truth == index) for index in seen], axis=0
        )
    for metric, (value, low, high) in estimates.items():
        scores |= {metric: float(value), f"{metric}_interval": [max(0.0, float(low)), min(1.0, float(high))]}
    by_class = dict(zip((classes[int(index)] for index in seen), recalls.tolist(), strict=True))
    scores["recall"] = {name: by_class[name][0] if name in by_class else None for name in classes}
    scores["recall_interval"] = {name: by_class[name][1:] if name in by_class else None for name in classes}
    scores["majority_baseline"] = float(sizes.max() / len(truth))
    scores["beats_baseline"] = scores["accuracy_interval"][0] > scores["majority_baseline"]
    scores["findings"] = _findings(scores, classes[int(sizes.argmax())], noun)
    return scores


def _findings(scores: dict[str, Any], commonest: str, noun: str) -> list[str]:
    findings = []
    if not scores["beats_baseline"]:
        allowing = ", allowing for chance," if scores["accuracy"] > scores["majority_baseline"] else ""
        findings.append(
            f"The {noun}'s accuracy ({scores['accuracy']:.1%}) is{allowing} no better than the "
            "majority-class "
            f"baseline of always answering {commonest!r} ({scores['majority_baseline']:.1%})."
        )
    recalls = {name: recall for name, recall in scores["recall"].items() if recall is not None}
    for how_many, names in (
        ("none", [name for name, recall in recalls.items() if recall == 0]),
        (f"under {LOW_RECALL:.0%}", [name for name, recall in recalls.items() if 0 < recall < LOW_RECALL]),
    ):
        if names:
            more = f" and {len(names) - 10} more" if len(names) > 10 else ""
            findings.append(
                f"The {noun} finds {how_many} of the test rows of class "
                f"{', '.join(map(repr, names[:10]))}{more}."
            )
    return findings


def _proportion(hits: int, size: int) -> tuple[float, float, float]:
    """With Wilson's limits."""
    centre = (hits + Z**2 / 2) / (size + Z**2)
    half = Z * math.sqrt(hits * (size - hits) / size + Z**2 / 4) / (size + Z**2)
    return (
        hits / size,
        max(0.0, centre - half) if hits else 0.0,
        min(1.0, centre + half) if hits < size else 1.0,
    )


def _auroc(values: np.ndarray, positive: np.ndarray) -> tuple[float, float, float]:
    """With DeLong's limits."""

    def share_below(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        ordered = np.sort(theirs)
        return (np.searchsorted(ordered, ours) + np.searchsorted(ordered, ours, "right")) / (2 * len(ordered))

    placements = (
        share_below(values[positive], values[~positive]),
        share_below(values[~positive], values[positive]),
    )
    # One row gives no estimate of spread, so it gets the largest that a share can have.
    half = Z * math.sqrt(
        sum((side.var(ddof=1) if len(side) > 1 else 0.25) / len(side) for side in placements)
    )
    area = float(placements[0].mean())
    return area, area - half, area + half
