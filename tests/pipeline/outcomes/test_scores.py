"""The report's metrics and their intervals."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from pipeline.outcomes.scores.classes import score


@pytest.mark.parametrize("nb_classes", [2, 4])
def test_scores_match_scikit_learn(nb_classes):
    rng = np.random.default_rng(0)
    truth = rng.integers(nb_classes, size=500)
    probabilities = rng.integers(1, 6, (500, nb_classes)) + 2.0 * np.eye(nb_classes)[truth]
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    predicted, got = probabilities.argmax(axis=1), score(probabilities, truth, list("abcd")[:nb_classes])
    ranked = probabilities[:, 1] if nb_classes == 2 else probabilities
    assert got["auroc"] == pytest.approx(metrics.roc_auc_score(truth, ranked, multi_class="ovr"))
    assert got["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(truth, predicted))
    assert list(got["recall"].values()) == pytest.approx(metrics.recall_score(truth, predicted, average=None))
    assert got["majority_baseline"] == np.bincount(truth).max() / 500
    wilson = stats.binomtest(int((predicted == truth).sum()), 500).proportion_ci(method="wilson")
    assert got["accuracy_interval"] == pytest.approx(list(wilson))


def test_intervals_cover_the_true_values_95_times_in_100():
    rng, truth = np.random.default_rng(0), np.repeat([0, 1], [250, 50])
    true = {"auroc": stats.norm.cdf(1 / np.sqrt(2)), "balanced_accuracy": stats.norm.cdf(0.5)}
    draws = (stats.norm.cdf(rng.standard_normal(300) + truth - 0.5) for _ in range(400))
    scores = [score(np.stack([1 - p, p], axis=1), truth, "ab") for p in draws]
    for metric, value in true.items():
        assert (
            0.91
            < np.mean([low <= value <= high for low, high in (s[f"{metric}_interval"] for s in scores)])
            < 0.99
        )
