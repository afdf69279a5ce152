"""Table features that can bend: for each number a straight line, and ramps between the pool's quantiles.

A linear model of them is a sum of one curve for each column.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from models.features import Featurizer, Meaning
from models.features.tabular import check_width, flags
from pipeline.errors import UserError
from pipeline.reading.encodings import Column, Encoding

QUANTILES = np.array([0.002, *np.arange(1, 8) / 8, 0.998])
LINE_GAIN, BEND_GAIN = 0.75, 1.05  # for a deviation and for a whole ramp, beside 1 for a category
MAX_STEEPENING = 3
KINDS = ("line", "bend", "flag")
MIN_SEEN = 10  # pool rows, for a category to get a feature
MAX_BENDING_COLUMNS = 200
MADE_UP_ROWS = 1001


def fit(name: str, pool: np.ndarray, encoding: Encoding) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """With no rows, it goes by what a schema stated."""
    columns = encoding.columns or (Column("", "number"),) * pool.shape[1]
    sample = pool if len(pool) else _dummy_rows(columns)
    fewest = int(np.clip(len(pool) // 100, 2, MIN_SEEN)) if len(pool) else 0
    may_bend = sum(column.type != "category" for column in columns) <= MAX_BENDING_COLUMNS
    ramps, indicators = [], []
    for index, (column, cells) in enumerate(zip(columns, sample.T, strict=True)):
        values = cells[~np.isnan(cells)]
        codes = values.astype(np.int64) if column.type == "category" else np.empty(0, np.int64)
        counts = np.bincount(codes, minlength=len(column.categories) * (column.type == "category"))
        seen = [*enumerate(counts[: len(column.categories)]), (-1, len(cells) - len(values))]
        indicators += [(index, code) for code, count in seen if fewest <= count < len(cells)]
        if column.type != "category" and len(values):
            fill = np.quantile(values, 0.5, method="nearest")
            ramps += [(index, fill, *ramp) for ramp in _ramps(values.astype(np.float64), may_bend)]
    check_width(len(ramps) + len(indicators), len(pool))
    numeric, fill, low, high, gain, kind = np.array(ramps, dtype=np.float64).reshape(-1, 6).T
    tensors: dict[str, np.ndarray] = {
        **{"numeric": numeric.astype(np.int64), "kind": kind.astype(np.int64)},
        **{"fill": fill, "low": low, "high": high},
        "indicators": np.array(indicators, dtype=np.int64).reshape(-1, 2),
        "gain": np.append(gain, np.ones(len(indicators))),
    }
    # A mean squared length of 1, so that a model of more columns is held back more.
    some = sample[:: -(-len(sample) // 20_000)]
    raw = np.hstack([_rises(tensors, some), flags(some, tensors["indicators"])])
    tensors["gain"] = tensors["gain"] / (np.sqrt(raw.var(axis=0) @ tensors["gain"] ** 2) or 1)
    return {}, {**tensors, "centre": raw.mean(axis=0)}


def transformer(featurizer: Featurizer) -> Callable[[np.ndarray], np.ndarray]:
    fitted = featurizer.tensors
    count, centre, gain = len(fitted["numeric"]), fitted["centre"], fitted["gain"]
    unset, raised = (((value - centre[count:]) * gain[count:]).astype(np.float32) for value in (0, 1))

    def transform(x: np.ndarray) -> np.ndarray:
        numbers = (_rises(fitted, x) - centre[:count]) * gain[:count]
        return np.hstack([numbers, np.where(flags(x, fitted["indicators"]), raised, unset)], dtype=np.float32)

    return transform


def meanings(featurizer: Featurizer) -> list[Meaning]:
    fitted, columns, found = featurizer.tensors, featurizer.encoding.columns, []
    for index, kind, low, high, gain in zip(
        *(fitted[name].tolist() for name in ("numeric", "kind", "low", "high", "gain")), strict=False
    ):
        column = columns[index]
        span = f" from {column.text(low)} to {column.text(high)}" if KINDS[kind] == "bend" else ""
        found.append(
            Meaning(index, KINDS[kind], column.name + span, high - low, gain * (high - low), (low, high))
        )
    indicators = zip(fitted["indicators"].tolist(), fitted["gain"][len(found) :], strict=True)
    return found + [Meaning.of_flag(columns, index, code, gain) for (index, code), gain in indicators]


def _rises(fitted: dict[str, np.ndarray], x: np.ndarray) -> np.ndarray:
    numbers = x[:, fitted["numeric"]]
    numbers = np.where(np.isnan(numbers), fitted["fill"], numbers).clip(fitted["low"], fitted["high"])
    return numbers - fitted["low"]


def _ramps(values: np.ndarray, may_bend: bool) -> list[tuple[float, float, float, int]]:
    """Each one's low end, high end, gain and kind."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= 2:
        return [
            (low, high, 1 / (high - low), KINDS.index("flag")) for low, high in itertools.pairwise(distinct)
        ]
    # Where one value fills most of a column, the others' quantiles show its shape.
    filling = distinct[counts > len(values) / 2]
    knots = np.union1d(np.quantile(values[~np.isin(values, filling)], QUANTILES, method="nearest"), filling)
    knots = knots if len(knots) > 1 else distinct[[0, -1]]
    # The line goes on to the pool's extremes, where the sickest are, unless they look like typing errors.
    span = knots[-1] - knots[0]
    low, high = np.clip(knots[[0, -1]] + (-span, span), distinct[0], distinct[-1]).astype(np.float32).tolist()
    line = (low, high, LINE_GAIN / values.clip(knots[0], knots[-1]).std(), KINDS.index("line"))
    bends = itertools.pairwise(knots) if may_bend and len(knots) > 2 else ()
    # Few rows reach the bends of a filled column, so they are steeper, to weigh as much as another's.
    gain = BEND_GAIN * min(MAX_STEEPENING, np.mean(~np.isin(values, filling)) ** -0.5)
    return [line, *((start, end, gain / (end - start), KINDS.index("bend")) for start, end in bends)]


def _dummy_rows(columns: tuple[Column, ...]) -> np.ndarray:
    """Rows spread evenly over what a schema allows. Only each column's own spread matters."""
    cells: list[np.ndarray] = []
    for column in columns:
        if column.categories:
            cells.append(np.arange(MADE_UP_ROWS) % len(column.categories))
        elif column.limits:
            cells.append(np.linspace(column.limits[0], column.limits[1], MADE_UP_ROWS))
        else:
            raise UserError("--features ramps needs --public or --test rows, or a --schema. Try standard.")
    return np.array(cells, dtype=np.float32).T
