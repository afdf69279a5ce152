"""Trying a model through to a saved release before anything is paid for. It sees no private row."""

import dataclasses
import tempfile
from pathlib import Path

import numpy as np

from models.features import Featurizer
from models.features.rows import Rows
from models.features.sample_rows import sample_labels, sample_rows
from models.gradient.settings import Descent, Federated
from models.gradient.steppers import Setup
from models.learners.dense import export_layers, trained
from models.learners.learner import Fitted, Learner
from models.learners.own_file import seed_globals
from models.release.folders import temporary_release
from models.release.model import ReleasedModel, read_release, save_release
from models.release.publishing import Scoring, publish_model
from pipeline.datasets.private_rows import PrivateData
from pipeline.datasets.public_rows import PublicData
from pipeline.errors import UserError
from pipeline.noise.source import NoiseSource
from pipeline.reports.pages.scorecard import cards

LEARNER_ROWS, TRAINING_ROWS = 300, 8


def rehearse_learner(
    learner: Learner, public: PublicData, featurizer: Featurizer, nb_rows: int | None, *, is_released: bool
) -> None:
    """`nb_rows` is the most that it will really get, if that is known."""
    size = public.nb_outputs
    count = max(2, min(nb_rows or np.inf, max(LEARNER_ROWS, 2 * size)))
    rows = Rows(sample_rows(public, int(count)), featurizer)
    model = learner.fit(
        rows, sample_labels(len(rows), size), size, np.random.default_rng(0), featurizer.device
    )
    if is_released:
        _check_release(
            ReleasedModel(public.classes, featurizer, model, label_range=public.label_range),
            rows.x[:TRAINING_ROWS],
            learner,
        )
    else:
        model.classes(rows[:TRAINING_ROWS])


def rehearse_training(settings: Descent, public: PublicData, featurizer: Featurizer) -> None:
    x = sample_rows(public, TRAINING_ROWS)
    made_up = PrivateData.of(
        x, sample_labels(len(x), public.nb_outputs), [str(row // 2) for row in range(len(x))]
    )
    settings = dataclasses.replace(settings, sample_rate=1)
    if isinstance(settings, Federated):
        settings = dataclasses.replace(settings, made_up=None, local_epochs=1)
    setup = Setup(settings, public, featurizer, "unit")
    stepper = setup.stepper(made_up, None, 1e-6)
    stepper.step(0, NoiseSource.insecure(0))
    _check_release(setup.release(stepper.state()), x, settings.model)


def rehearse_publishing(public: PublicData, featurizer: Featurizer) -> None:
    """With made-up weights. A table's scorecard is the part of a release that its columns can break."""
    if not public.encoding.is_plain_table:
        return
    size, rows = public.nb_outputs, Rows(sample_rows(public, TRAINING_ROWS), featurizer)
    weights = np.random.default_rng(0).normal(0, 0.1, (rows.features.shape[1], size))
    model = Fitted(trained(export_layers([weights], [np.zeros(size)])), np.arange(size), size)
    release = ReleasedModel(public.classes, featurizer, model, label_range=public.label_range)
    made_up = dataclasses.replace(public, test_x=rows.x, test_y=sample_labels(len(rows), size))
    with tempfile.TemporaryDirectory() as folder:
        cards(publish_model(Path(folder), release, made_up, rows, rows, Scoring()).curves, np.inf)


def _check_release(release: ReleasedModel, x: np.ndarray, learner: Learner) -> None:
    with temporary_release(lambda folder: save_release(folder, release)) as folder:
        seed_globals(1)
        loaded = read_release(folder, trust_code=True, device=release.featurizer.device)
    found = []
    for each in (release, loaded):
        seed_globals(0)  # for a model that is random on purpose
        found.append(each.probabilities(x))
    loaded.probabilities(x[:1])
    if not np.isfinite(found[0]).all():
        raise UserError(
            f"The model {learner.name}() gives probabilities that are not numbers. Fix it and run again."
        )
    if not np.allclose(found[0], found[1], atol=1e-3):
        raise UserError(
            f"The model {learner.name}() predicts differently once it is saved and loaded.\n"
            "Keep all that it draws at random or learns in parameters or in registered buffers."
        )
