"""A model's scores as recalibration reads them, and the model with its recalibration applied."""

import dataclasses

import numpy as np

from models.features import in_chunks
from models.features.rows import Rows
from models.learners.dense import trained
from models.learners.learner import Fitted
from pipeline.outcomes.recalibration import Recalibration

CHUNK_ROWS = 20_000
# Added to each probability before its logarithm is taken, since some models give an exact 0.
SMOOTHING, USUAL_SMOOTHING = {"dense": 1e-300, "trees": 0.01}, 1e-5


def raw_scores(model: Fitted, rows: Rows) -> np.ndarray:
    return scores_of(model, outputs_apart(model, rows))


def scores_of(model: Fitted, outputs: np.ndarray) -> np.ndarray:
    """One that is recalibrated already gives no exact 0."""
    return model.outcome.link(
        outputs, SMOOTHING.get("dense" if model.recalibration else model.kind, USUAL_SMOOTHING)
    )


def outputs_apart(model: Fitted, rows: Rows) -> np.ndarray:
    """A user's own model sees one row at a time, so that no private row can change another's score."""
    if len(rows) == 0:
        return model.predict(rows)
    size = 1 if model.model and model.model.export().kind == "own-file" else CHUNK_ROWS
    return model.outcome.bounded(
        in_chunks(lambda chunk: model.predict(rows[chunk]), np.arange(len(rows)), size)
    )


def recalibrated(model: Fitted, recalibration: Recalibration) -> Fitted:
    """A network takes it into its last layer, so that a linear model stays one."""
    model = dataclasses.replace(model, outcome=model.outcome.with_curves(recalibration.curves))
    if earlier := model.recalibration:
        both = Recalibration(
            recalibration.slope * earlier.slope, tuple(recalibration(np.array(earlier.intercepts)).tolist())
        )
        return dataclasses.replace(model, recalibration=both)
    if (kind := model.kind) != "dense":
        smoothing = SMOOTHING.get(kind, USUAL_SMOOTHING)
        return dataclasses.replace(model, recalibration=recalibration, smoothing=smoothing)
    assert model.model is not None
    exported, intercepts = model.model.export(), np.array(recalibration.intercepts)
    weights, biases = (f"{name}_{exported.settings['layers'] - 1}" for name in ("weights", "biases"))
    last = {
        name: recalibration.slope * exported.tensors[name].astype(np.float64) for name in (weights, biases)
    }
    last[biases] += intercepts if len(last[biases]) == len(intercepts) else intercepts[1] - intercepts[0]
    return dataclasses.replace(
        model, model=trained(dataclasses.replace(exported, tensors=exported.tensors | last), model.outcome)
    )
