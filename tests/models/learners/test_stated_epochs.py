"""A network trains for the epochs that are stated, however small its shard."""

from pathlib import Path

import numpy as np
import pytest

from models.learners.learner import Learner
from models.learners.networks import BatchPlan
from pipeline.errors import UserError

NETWORK = "from torch import nn\n\n\ndef make(nb_features):\n    return nn.Linear(nb_features, 2)\n"


@pytest.mark.parametrize(
    ("params", "rows", "steps"),
    [("epochs=1", 40, 2), ("epochs=8", 40, 16), ("epochs=15", 40, 30), (None, 40, 100), (None, 320, 150)],
)
def test_only_unstated_epochs_are_raised_to_100_steps(params, rows, steps):
    learner = Learner.parse("--teacher", "cnn", params)
    plan = BatchPlan.drawn(rows, learner.kind.defaults | learner.params, np.random.default_rng(0))
    assert len(plan.rates) == steps


def test_other_epochs_give_other_votes(clinic):
    Path("own.py").write_text(NETWORK)
    folders = [clinic.run("CountVotes", teacher="own.py:make", teacher_params=f"epochs={n}") for n in (1, 8)]
    assert not np.array_equal(*(np.load(folder / "vote_counts.npy") for folder in folders))


def test_votes_that_were_stored_with_the_steps_raised_have_another_key():
    stored = {"teacher": "cnn", "teacher_params": {"epochs": 1}}
    assert Learner.parse("--teacher", "cnn", "epochs=1").key("teacher") != stored
    assert Learner.parse("--teacher", "cnn").key("teacher") == {"teacher": "cnn"}


@pytest.mark.parametrize("params", ["epochs=0", "epochs=1.5", "epochs=many", "batch_size=-1"])
def test_a_value_that_cannot_be_used_is_refused(clinic, capsys, params):
    with pytest.raises(UserError, match="must be a positive whole number"):
        Learner.parse("--teacher", "cnn", params)
    Path("own.py").write_text(NETWORK)
    message = clinic.error(capsys, teacher="own.py:make", teacher_params=params)
    assert "must be a positive whole number" in message
