"""A linear model of a table, for people: scorecard.csv to apply by hand, curves.csv and weights.csv."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy

from models.features import Featurizer
from models.features.rows import Rows
from models.learners.learner import Fitted
from models.release.model import ReleasedModel
from pipeline.outcomes.scores.intervals import Z
from pipeline.release.pages.scorecard import Curve
from pipeline.storage.csv_files import write_csv

# A column with no limits is listed at all of these, or interpolation would lose its small values.
UNLIMITED = np.array([0, *(sign * 1000.0**power for sign in (-1, 1) for power in range(1, 6))])
DAYS = (-719_162, 2_932_896)  # from 1970 to the years 1 and 9999, between which every date lies
SCALE_STD = 0.1  # of all the points together. It grows once the scores' deviation is above 2


def write_tables(
    folder: Path, release: ReleasedModel, typical: Rows, covariance_factor: np.ndarray | None
) -> list[Curve]:
    """Those that the model and its outcome allow. Returns the scorecard's curves, the weightiest first.

    `covariance_factor` is a matrix D, features x any. D D' is the covariance of the last score's weights.
    """
    outcome, featurizer = release.outcome, release.featurizer
    for name, table in outcome.tables().items():
        write_csv(folder / name, table)
    if not featurizer.encoding.is_plain_table or (weights := _linear_weights(release.fitted)) is None:
        return []
    if columns := outcome.weight_columns(weights):
        names, amounts, rises = zip(*_steps(featurizer), strict=True)
        shown = {
            name: np.round([*(each @ own[:-1] for each in rises), own[-1]], 4)
            for name, own in columns.items()
        }
        per = [float(f"{each:.6g}") for each in (*amounts, 1)]
        write_csv(folder / "weights.csv", {"feature": [*names, "(intercept)"], "per": per, **shown})
    if (points := outcome.scorecard_points(weights)) is None:
        return []
    scores = typical.features @ (weights[:-1, -1] - weights[:-1, :-1].sum(axis=1))
    scale_std = SCALE_STD * max(1, scores.std() / 2 if len(scores) else 0)
    if covariance_factor is not None:
        last_score = np.eye(weights.shape[1])[[-1, -1]]
        covariance_factor = covariance_factor * outcome.scorecard_points(last_score)[0]  # type: ignore[index]
    curves = list(_curves(points[:-1], featurizer, typical.features, covariance_factor, scale_std))
    _write_scorecard(folder, curves, points[-1])
    return sorted(curves, key=lambda curve: -curve.spread)


def _linear_weights(fitted: Fitted) -> np.ndarray | None:
    """(Features, then the intercept) x scores. None unless it is a linear model of the whole outcome."""
    if (
        not (fitted.model and fitted.kind == "dense")
        or (exported := fitted.model.export()).settings["layers"] > 1
    ):
        return None
    return np.vstack([exported.tensors["weights_0"], exported.tensors["biases_0"]], dtype=np.float64)


def _steps(featurizer: Featurizer) -> Iterator[tuple[str, float, np.ndarray]]:
    """The rows of weights.csv: a name, an amount of its column, and how much that makes each feature rise.

    A column's line and bends are added up, stretch by stretch, since one alone may slope against its curve.
    """
    meanings, columns = featurizer.meanings(), featurizer.encoding.columns
    for index, group in itertools.groupby(
        enumerate(meanings), lambda pair: (pair[1].column, pair[1].kind == "flag")
    ):
        places, own = zip(*group, strict=True)
        if index[1] or len(own) == 1:
            for at, each in zip(places, own, strict=True):
                yield each.name, each.per, np.eye(1, len(meanings), at)[0] * each.rise
            continue
        column = columns[index[0]]
        for low, high in itertools.pairwise(sorted({value for each in own for value in each.values})):
            rises = np.zeros(len(meanings))
            rises[list(places)] = [
                each.rise / each.per * (each.values[0] <= low < each.values[1]) for each in own
            ]
            yield (
                f"{column.name} from {column.text(low)} to {column.text(high)}",
                high - low,
                rises * (high - low),
            )


def _curves(
    weights: np.ndarray,
    featurizer: Featurizer,
    public: np.ndarray,
    covariance_factor: np.ndarray | None,
    scale_std: float,
) -> Iterator[Curve]:
    meanings, columns = featurizer.meanings(), featurizer.encoding.columns
    owners = np.array([each.column for each in meanings])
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
        features = featurizer(rows)[:, own]
        points = features @ weights[own]
        spread = (public[:, own] @ weights[own]).std() if len(public) else np.ptp(points) / 4
        margins, is_clear = None, None
        if covariance_factor is not None:
            # The features are centred, so 0 points is the usual row, and a column with no effect stays there.
            deviations = np.linalg.norm(features @ covariance_factor[own], axis=1) + 1e-12
            margins = (Z * np.hypot(deviations, scale_std * points)).tolist()
            looks = len(own) if column.type == "category" else min(len(own), 3)
            is_clear = bool((np.abs(points) / deviations).max() > -scipy.special.ndtri(0.025 / looks))
        yield Curve(column, rows[:, index].tolist(), points.tolist(), float(spread), margins, is_clear)


def _write_scorecard(folder: Path, curves: list[Curve], intercept: float) -> None:
    names = [curve.column.name for curve in curves for _ in curve.values]
    texts = [curve.column.text(value) for curve in curves for value in curve.values]
    points = np.concatenate([curve.points for curve in curves])
    card = {"column": ["", *names], "value": ["", *texts], "points": np.round([intercept, *points], 9)}
    write_csv(folder / "scorecard.csv", card)
    if margins := [each for curve in curves for each in curve.margins or ()]:
        band = {"points": points, "low": points - margins, "high": points + margins}
        effects = ["clear" if curve.is_clear else "unclear" for curve in curves for _ in curve.values]
        shown = {name: values.round(4) for name, values in band.items()}
        write_csv(folder / "curves.csv", {"column": names, "value": texts, **shown, "effect": effects})
