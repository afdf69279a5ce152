"""scikit-learn's own checks of an estimator."""

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import check_estimator

from models import DPSGDClassifier, PATEClassifier

RULED_OUT = {
    "check_fit2d_1sample": "The number of private rows is private, so no number is refused as too few.",
    "check_classifier_data_not_an_array": "A table and an array are two releases, each with its own noise.",
    "check_classifiers_regression_target": "The kind of label is never inferred from private rows.",
}


class WithPublicRows:
    """Most checks fit on X and y alone, which privacy rules out: the classes and scaling must be public.

    So that they still run, this makes up public rows like each check's own.
    """

    def fit(self, X, y):
        try:
            rows, labels = np.asarray(X, dtype=np.float64), np.ravel(np.asarray(y))
            assert rows.ndim == 2 and len(rows) == len(labels)
        except (AssertionError, TypeError, ValueError):
            return super().fit(X, y, public=np.eye(3))
        rows, labels = np.vstack([rows, rows]), np.append(labels, labels)
        public = rows + np.random.default_rng(0).normal(0, 0.01, rows.shape)
        public = pd.DataFrame(public, columns=X.columns) if hasattr(X, "columns") else public
        return super().fit(X, y, public=public, test=(public, labels))


class CheckedPATE(WithPublicRows, PATEClassifier):
    pass


class CheckedDPSGD(WithPublicRows, DPSGDClassifier):
    pass


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore:Casting complex")
@pytest.mark.parametrize(
    "model",
    [
        CheckedPATE(name="checks", epsilon=50, anyway=True, nb_teachers=3),
        CheckedDPSGD(name="checks", epsilon=50, anyway=True, steps=10, sample_rate=1, learning_rate=0.3),
    ],
    ids=["pate", "dpsgd"],
)
def test_it_passes_every_check_that_privacy_allows(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = check_estimator(model, on_fail=None, on_skip=None)
    failed = {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"}
    assert failed.keys() == RULED_OUT.keys(), failed
    assert len(results) > 40
