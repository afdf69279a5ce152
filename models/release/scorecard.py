"""A linear model of a table, for people: scorecard.csv to apply by hand, and weights.csv."""

from pathlib import Path

import numpy as np

from models.features import Featurizer
from models.features.rows import Rows
from models.learners.learner import Fitted
from models.release.model import ReleasedModel
from pipeline.reports.pages.scorecard import Curve
from pipeline.storage.csv_files import write_csv

# A column with no limits is listed at all of these, or interpolation would lose its small values.
UNLIMITED = np.array([0, *(sign * 1000.0**power for sign in (-1, 1) for power in range(1, 6))])
DAYS = (-719_162, 2_932_896)  # from 1970 to the years 1 and 9999, between which every date lies


def write_tables(folder: Path, release: ReleasedModel, typical: Rows) -> list[Curve]:
    """Those that the model and its outcome allow. Returns the scorecard's curves."""
    outcome, featurizer = release.outcome, release.featurizer
    if not featurizer.encoding.is_plain_table or (weights := _linear_weights(release.fitted)) is None:
        return []
    if columns := outcome.weight_columns(weights):
        _write_weights(folder, columns, featurizer)
    points = outcome.scorecard_points(weights)
    return [] if points is None else _write_scorecard(folder, points, featurizer, typical.features)


def _linear_weights(fitted: Fitted) -> np.ndarray | None:
    """(Features, then the intercept) x scores. None unless it is a linear model of the whole outcome."""
    if (
        not (fitted.model and fitted.kind == "dense")
        or (exported := fitted.model.export()).settings["layers"] > 1
    ):
        return None
    return np.vstack([exported.tensors["weights_0"], exported.tensors["biases_0"]], dtype=np.float64)


def _write_weights(folder: Path, columns: dict[str, np.ndarray], featurizer: Featurizer) -> None:
    meanings = featurizer.meanings()
    rises = np.array([*(each.rise for each in meanings), 1])
    names, amounts = [*(each.name for each in meanings), "(intercept)"], [*(each.per for each in meanings), 1]
    shown = {name: (weights * rises).round(4) for name, weights in columns.items()}
    write_csv(folder / "weights.csv", {"feature": names, "per": np.round(amounts, 6), **shown})


def _write_scorecard(
    folder: Path, weights: np.ndarray, featurizer: Featurizer, public: np.ndarray
) -> list[Curve]:
    """The curves come back with the weightiest column first."""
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
