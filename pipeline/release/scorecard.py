"""A linear model of a table, for people: scorecard.csv to apply by hand, curves.csv and weights.csv."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy

from models.features import Featurizer
from models.features.rows import Rows
from models.learners.learner import Fitted
from models.release.model import ReleasedModel
from pipeline.outcomes.scores.intervals import Z
from pipeline.reading.encodings import Column
from pipeline.release.pages.scorecard import Curve
from pipeline.storage.csv_files import write_csv

# A column with no limits is listed at all of these, or interpolation would lose its small values.
UNLIMITED = np.array([0, *(sign * 1000.0**power for sign in (-1, 1) for power in range(1, 6))])
DAYS = (-719_162, 2_932_896)  # from 1970 to the years 1 and 9999, between which every date lies
SCALE_STD = 0.1  # of all the points together. It grows once the scores' deviation is above 2


class _WeightLine(NamedTuple):
    """A row of weights.csv, before the weights are applied."""

    name: str
    amount: float  # of its column
    rises: np.ndarray  # how much that amount makes each feature rise


def write_tables(
    folder: Path, release: ReleasedModel, typical: Rows, covariance_factor: np.ndarray | None
) -> list[Curve]:
    """Write the tables that the model and its outcome allow. Return the scorecard's curves, weightiest first.

    `covariance_factor` is a matrix D, features x any. D D' is the covariance of the last score's weights.
    """
    outcome = release.outcome
    featurizer = release.featurizer
    for name, table in outcome.tables.extra_files().items():
        write_csv(folder / name, table)
    if not featurizer.encoding.is_plain_table:
        return []
    weights = _linear_weights(release.fitted)
    if weights is None:
        return []
    if columns := outcome.tables.weight_columns(weights):
        _write_weights(folder, columns, featurizer)
    points = outcome.tables.scorecard_points(weights)
    if points is None:
        return []
    scores = typical.features @ (weights[:-1, -1] - weights[:-1, :-1].sum(axis=1))
    scale_std = SCALE_STD * max(1, scores.std() / 2 if len(scores) else 0)
    if covariance_factor is not None:
        # The points of a weight of 1 on the last score. A second row stands in for the intercept.
        unit_points = outcome.tables.scorecard_points(np.eye(weights.shape[1])[[-1, -1]])
        assert unit_points is not None
        covariance_factor = covariance_factor * unit_points[0]
    curves = list(_curves(points[:-1], featurizer, typical.features, covariance_factor, scale_std))
    _write_scorecard(folder, curves, points[-1])
    return sorted(curves, key=lambda curve: -curve.spread)


def _linear_weights(fitted: Fitted) -> np.ndarray | None:
    """Return (features, then the intercept) x scores, or None unless it is a linear model of the outcome."""
    if not (fitted.model and fitted.kind == "dense"):
        return None
    exported = fitted.model.export()
    if exported.settings["layers"] > 1:
        return None
    return np.vstack([exported.tensors["weights_0"], exported.tensors["biases_0"]], dtype=np.float64)


def _write_weights(folder: Path, columns: dict[str, np.ndarray], featurizer: Featurizer) -> None:
    """Write weights.csv. Each of `columns` holds a weight for each feature, and then the intercept."""
    names, amounts, rises = zip(*_weight_lines(featurizer), strict=True)
    shown = {
        name: np.round([*(each @ weights[:-1] for each in rises), weights[-1]], 4)
        for name, weights in columns.items()
    }
    per = [float(f"{each:.6g}") for each in (*amounts, 1)]
    write_csv(folder / "weights.csv", {"feature": [*names, "(intercept)"], "per": per, **shown})


def _weight_lines(featurizer: Featurizer) -> Iterator[_WeightLine]:
    """Yield the rows of weights.csv.

    A column's line and bends are added up, stretch by stretch, since one alone may slope against its curve.
    """
    meanings = featurizer.meanings()
    groups = itertools.groupby(enumerate(meanings), lambda pair: (pair[1].column, pair[1].kind == "flag"))
    for (index, is_flag), group in groups:
        places, own = zip(*group, strict=True)
        if is_flag or len(own) == 1:
            for at, each in zip(places, own, strict=True):
                yield _WeightLine(each.name, each.per, np.eye(1, len(meanings), at)[0] * each.rise)
            continue
        column = featurizer.encoding.columns[index]
        for low, high in itertools.pairwise(sorted({value for each in own for value in each.values})):
            rises = np.zeros(len(meanings))
            rises[list(places)] = [
                each.rise / each.per * (each.values[0] <= low < each.values[1]) for each in own
            ]
            name = f"{column.name} from {column.text(low)} to {column.text(high)}"
            yield _WeightLine(name, high - low, rises * (high - low))


def _listed_values(column: Column, knots: np.ndarray) -> np.ndarray:
    """Return the values at which the scorecard lists a column, given those that its features name."""
    if column.type == "category":
        return np.append(knots, len(column.categories))
    if len(knots) == 0:  # only its being missing matters
        return np.zeros(1)
    if column.type == "date":
        return np.unique(knots.clip(*DAYS))
    if np.abs(knots).max() >= UNLIMITED.max():
        return np.union1d(knots, UNLIMITED[(knots[0] < UNLIMITED) & (knots[-1] > UNLIMITED)])
    return knots


def _curves(
    weights: np.ndarray,
    featurizer: Featurizer,
    public: np.ndarray,
    covariance_factor: np.ndarray | None,
    scale_std: float,
) -> Iterator[Curve]:
    """Yield each column's points at its listed values. `public` holds the features of typical rows."""
    meanings = featurizer.meanings()
    columns = featurizer.encoding.columns
    owners = np.array([each.column for each in meanings])
    for index in np.unique(owners).tolist():
        column = columns[index]
        own = np.flatnonzero(owners == index)
        values = _listed_values(
            column, np.unique([value for place in own for value in meanings[place].values])
        )
        rows = np.full((len(values) + 1, len(columns)), np.nan, dtype=np.float32)
        rows[:-1, index] = values
        features = featurizer(rows)[:, own]
        points = features @ weights[own]
        spread = (public[:, own] @ weights[own]).std() if len(public) else np.ptp(points) / 4
        margins = None
        is_clear = None
        if covariance_factor is not None:
            # The features are centred, so 0 points is the usual row, and a column with no effect stays there.
            deviations = np.linalg.norm(features @ covariance_factor[own], axis=1) + 1e-12
            margins = (Z * np.hypot(deviations, scale_std * points)).tolist()
            # Bonferroni's correction, for testing a column at several values.
            nb_tests = len(own) if column.type == "category" else min(len(own), 3)
            is_clear = bool((np.abs(points) / deviations).max() > -scipy.special.ndtri(0.025 / nb_tests))
        yield Curve(column, rows[:, index].tolist(), points.tolist(), float(spread), margins, is_clear)


def _write_scorecard(folder: Path, curves: list[Curve], intercept: float) -> None:
    """Write scorecard.csv and, where the curves have 95% bands, curves.csv."""
    names = [curve.column.name for curve in curves for _ in curve.values]
    texts = [curve.column.text(value) for curve in curves for value in curve.values]
    points = np.concatenate([curve.points for curve in curves])
    write_csv(
        folder / "scorecard.csv",
        {"column": ["", *names], "value": ["", *texts], "points": np.round([intercept, *points], 9)},
    )
    margins = [each for curve in curves for each in curve.margins or ()]
    if margins:
        band = {"points": points, "low": points - margins, "high": points + margins}
        effects = ["clear" if curve.is_clear else "unclear" for curve in curves for _ in curve.values]
        shown = {name: values.round(4) for name, values in band.items()}
        write_csv(folder / "curves.csv", {"column": names, "value": texts, **shown, "effect": effects})
