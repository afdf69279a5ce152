"""Trying a model through to a saved release before anything is paid for. It sees no private row."""

import dataclasses
import tempfile
from pathlib import Path

import numpy as np

from models.features import Featurizer
from models.features.rows import Rows
from models.learners.learner import Fitted, Learner
from models.learners.own_file import seed_globals
from models.release.folders import temporary_release
from models.release.model import ReleasedModel, read_release, save_release
from pipeline.datasets.public_rows import PublicData
from pipeline.datasets.sample_rows import sample_rows
from pipeline.errors import UserError
from pipeline.release.pages.scorecard import cards
from pipeline.release.publishing import Scoring, publish_model

LEARNER_ROWS, TRAINING_ROWS = 300, 8


def rehearse_learner(
    learner: Learner, public: PublicData, featurizer: Featurizer, nb_rows: int | None, *, is_released: bool
) -> None:
    """`nb_rows` is the most that it will really get, if that is known."""
    outcome = public.outcome
    count = max(2, min(nb_rows or np.inf, max(LEARNER_ROWS, 2 * outcome.nb_outputs)))
    rows = Rows(sample_rows(public, int(count)), featurizer)
    model = learner.fit(
        rows, outcome.labels.dummy(len(rows)), outcome, np.random.default_rng(0), featurizer.device
    )
    if is_released:
        check_release(ReleasedModel(featurizer, model), rows.x[:TRAINING_ROWS], learner)
    else:
        model.classes(rows[:TRAINING_ROWS])


def rehearse_publishing(public: PublicData, featurizer: Featurizer) -> None:
    """With made-up weights. A table's scorecard is the part of a release that its columns can break."""
    if not public.encoding.is_plain_table:
        return
    size, rows = public.outcome.nb_outputs, Rows(sample_rows(public, TRAINING_ROWS), featurizer)
    weights = np.random.default_rng(0).normal(0, 0.1, (rows.features.shape[1], size))
    release = ReleasedModel(featurizer, Fitted.linear(weights, np.zeros(size), public.outcome))
    dummy = dataclasses.replace(public, test_x=rows.x, test_y=public.outcome.labels.dummy(len(rows)))
    with tempfile.TemporaryDirectory() as folder:
        cards(publish_model(Path(folder), release, dummy, rows, rows, Scoring()).curves, np.inf)


def check_release(release: ReleasedModel, x: np.ndarray, learner: Learner) -> None:
    with temporary_release(lambda folder: save_release(folder, release)) as folder:
        seed_globals(1)
        loaded = read_release(folder, trust_code=True, device=release.featurizer.device)
    found = []
    for each in (release, loaded):
        seed_globals(0)  # for a model that is random on purpose
        found.append(each.predict(x))
    loaded.predict(x[:1])
    if not np.isfinite(found[0]).all():
        raise UserError(
            f"The model {learner.name}() gives probabilities that are not numbers. Fix it and run again."
        )
    if not np.allclose(found[0], found[1], atol=1e-3):
        raise UserError(
            f"The model {learner.name}() predicts differently once it is saved and loaded.\n"
            "Keep all that it draws at random or learns in parameters or in registered buffers."
        )
