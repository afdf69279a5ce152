"""A model's scores as recalibration reads them, and the model with its recalibration applied."""

import dataclasses

import numpy as np

from models.features import in_chunks
from models.features.rows import Rows
from models.learners import Exported
from models.learners.dense import trained
from models.learners.learner import Fitted
from pipeline.outcomes.recalibration import Recalibration

CHUNK_ROWS = 20_000
# Added to each probability before its logarithm is taken, since some models give an exact 0.
SMOOTHING = {"dense": 1e-300, "trees": 0.01}
USUAL_SMOOTHING = 1e-5


def raw_scores(model: Fitted, rows: Rows) -> np.ndarray:
    """Return the model's scores for the rows, such as log probabilities, as rows x outputs."""
    return scores_of(model, outputs_apart(model, rows))


def scores_of(model: Fitted, outputs: np.ndarray) -> np.ndarray:
    """Turn the model's outputs back into scores, by the outcome's link function."""
    # Like a dense model, one that is recalibrated already gives no exact 0.
    kind = "dense" if model.recalibration else model.kind
    return model.outcome.link.forward(outputs, SMOOTHING.get(kind, USUAL_SMOOTHING))


def outputs_apart(model: Fitted, rows: Rows) -> np.ndarray:
    """Return the model's outputs as rows x outputs, each computed from its own row alone.

    A user's own model sees one row at a time, so that no private row can change another's score.
    """
    if len(rows) == 0:
        return model.predict(rows)
    is_users = model.model is not None and model.model.export().kind == "own-file"
    size = 1 if is_users else CHUNK_ROWS
    outputs = in_chunks(lambda chunk: model.predict(rows[chunk]), np.arange(len(rows)), size)
    return model.outcome.link.bounded(outputs)


def recalibrated(model: Fitted, recalibration: Recalibration) -> Fitted:
    """Return the model with this recalibration applied after any that it has.

    Dense layers take it into the last one, so that a linear model stays linear.
    """
    model = dataclasses.replace(model, outcome=model.outcome.with_curves(recalibration.curves))
    if earlier := model.recalibration:
        intercepts = recalibration(np.array(earlier.intercepts))
        both = Recalibration(recalibration.slope * earlier.slope, tuple(intercepts.tolist()))
        return dataclasses.replace(model, recalibration=both)
    kind = model.kind
    if kind != "dense":
        smoothing = SMOOTHING.get(kind, USUAL_SMOOTHING)
        return dataclasses.replace(model, recalibration=recalibration, smoothing=smoothing)
    assert model.model is not None
    exported = _into_last_layer(model.model.export(), recalibration)
    return dataclasses.replace(model, model=trained(exported, model.outcome))


def _into_last_layer(exported: Exported, recalibration: Recalibration) -> Exported:
    last = exported.settings["layers"] - 1
    weights = recalibration.slope * exported.tensors[f"weights_{last}"].astype(np.float64)
    biases = recalibration.slope * exported.tensors[f"biases_{last}"].astype(np.float64)
    intercepts = np.array(recalibration.intercepts)
    if len(biases) == len(intercepts):
        biases += intercepts
    else:  # a single score is the second class's log-odds
        biases += intercepts[1] - intercepts[0]
    tensors = exported.tensors | {f"weights_{last}": weights, f"biases_{last}": biases}
    return dataclasses.replace(exported, tensors=tensors)
