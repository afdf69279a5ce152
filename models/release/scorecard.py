"""A linear model of a table, for people: scorecard.csv to apply by hand, and weights.csv."""

from pathlib import Path

import numpy as np

from models.features import Featurizer
from models.learners.learner import Fitted
from pipeline.reports.pages.scorecard import Curve
from pipeline.storage.csv_files import write_csv

# A column with no limits is listed at all of these, or interpolation would lose its small values.
UNLIMITED = np.array([0, *(sign * 1000.0**power for sign in (-1, 1) for power in range(1, 6))])
DAYS = (-719_162, 2_932_896)  # from 1970 to the years 1 and 9999, between which every date lies


def log_odds_weights(model: Fitted, featurizer: Featurizer) -> np.ndarray | None:
    """Features, then the intercept, x classes, against the first class. None unless it is such a model."""
    exported = model.model and model.model.export()
    is_linear = exported and exported.kind == "dense" and exported.settings["layers"] == 1
    if not (
        exported
        and is_linear
        and featurizer.encoding.is_plain_table
        and len(model.present) == model.nb_classes
    ):
        return None
    weights = np.vstack([exported.tensors["weights_0"], exported.tensors["biases_0"]])
    weights = np.hstack([0 * weights, weights]) if weights.shape[1] == 1 else weights
    return (weights - weights[:, :1]).astype(np.float64)


def write_weights(
    folder: Path, weights: np.ndarray, featurizer: Featurizer, classes: tuple[str, ...]
) -> None:
    meanings = featurizer.meanings()
    log_odds = (weights * np.array([*(each.rise for each in meanings), 1])[:, None]).round(4)
    columns = {f"log_odds_{name}": log_odds[:, index] for index, name in enumerate(classes) if index}
    names, amounts = [*(each.name for each in meanings), "(intercept)"], [*(each.per for each in meanings), 1]
    write_csv(folder / "weights.csv", {"feature": names, "per": np.round(amounts, 6), **columns})


def write_scorecard(
    folder: Path, weights: np.ndarray, featurizer: Featurizer, public: np.ndarray
) -> list[Curve]:
    """`weights` give the event's log-odds. The curves come back with the weightiest column first."""
    meanings, columns = featurizer.meanings(), featurizer.encoding.columns
    owners, curves = np.array([each.column for each in meanings]), []
    for index in np.unique(owners).tolist():
        own, column = np.flatnonzero(owners == index), columns[index]
        values = np.unique([value for place in own for value in meanings[place].values])
        if column.type == "category":
            values = np.append(values, len(column.categories))
        elif len(values) == 0:  # only its being missing matters
            values = np.zeros(1)
        elif column.type == "date":
            values = np.unique(values.clip(*DAYS))
        elif np.abs(values).max() >= UNLIMITED.max():
            values = np.union1d(values, UNLIMITED[(values[0] < UNLIMITED) & (values[-1] > UNLIMITED)])
        rows = np.full((len(values) + 1, len(columns)), np.nan, dtype=np.float32)
        rows[:-1, index] = values
        points = featurizer(rows)[:, own] @ weights[own]
        spread = (public[:, own] @ weights[own]).std() if len(public) else np.ptp(points) / 4
        curves.append(Curve(column, rows[:, index].tolist(), points.tolist(), float(spread)))
    lines = [
        (curve.column.name, curve.column.text(value), points)
        for curve in curves
        for value, points in zip(curve.values, curve.points, strict=True)
    ]
    names, texts, amounts = zip(("", "", weights[-1]), *lines, strict=True)
    write_csv(folder / "scorecard.csv", {"column": names, "value": texts, "points": np.round(amounts, 9)})
    return sorted(curves, key=lambda curve: -curve.spread)
