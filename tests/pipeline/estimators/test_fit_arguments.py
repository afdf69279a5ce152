"""What `fit` cannot take gets one line that says what to give."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from models import DPSGDClassifier
from models.estimators import EstimatorError

X = np.random.default_rng(0).normal(size=(400, 3))
Y = (X[:, 0] > 0).astype(int)
DATASET = TensorDataset(torch.tensor(X), torch.tensor(Y))


@pytest.fixture
def model(tmp_path):
    return DPSGDClassifier(name="rows", epsilon=20, classes=[0, 1], ledger_dir=tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": DATASET}, "X is a torch Dataset"),
        ({"X": DATASET, "y": Y}, "X is a torch Dataset"),
        ({"X": DataLoader(DATASET)}, "X is a torch DataLoader"),
        ({"X": X, "y": Y, "public": DATASET}, "public is a torch Dataset"),
        ({"X": X, "y": Y, "test": DATASET}, "test is a torch Dataset"),
        ({"X": list(zip(X, Y, strict=True)), "y": Y}, "rows of X are not all of one shape"),
    ],
)
def test_rows_that_are_paired_with_their_labels_are_refused(model, arguments, message):
    with pytest.raises(EstimatorError, match=message) as refused:
        model.fit(**arguments)
    assert "\n" not in str(refused.value)


def test_the_advised_tensors_are_taken_and_predict_refuses_a_dataset_too(model):
    model.fit(*DATASET.tensors, public=np.random.default_rng(1).normal(size=(100, 3)))
    assert model.score(X, Y) > 0.8
    with pytest.raises(EstimatorError, match="X is a torch Dataset"):
        model.predict(DATASET)
