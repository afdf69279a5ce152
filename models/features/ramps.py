"""Table features that can bend: for each number a straight line, and ramps between the pool's quantiles.

A linear model of them is a sum of one curve for each column.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from models.features import Featurizer, Meaning
from models.features.tabular import check_width, flags
from pipeline.errors import UserError
from pipeline.reading.encodings import Column, Encoding

QUANTILES = np.array([0.002, *np.arange(1, 8) / 8, 0.998])
# How much a feature rises, beside 1 for a category.
LINE_GAIN = 0.75  # over one deviation
BEND_GAIN = 1.05  # over a whole ramp
MAX_STEEPENING = 3
KINDS = ("line", "bend", "flag")
MIN_SEEN = 10  # pool rows, for a category to get a feature
MAX_BENDING_COLUMNS = 200
DUMMY_ROWS = 1001
MAX_SCALING_ROWS = 20_000


class _Ramp(NamedTuple):
    """The feature gain x (clip(value, low, high) - low)."""

    low: float
    high: float
    gain: float
    kind: int  # a position in KINDS


def fit(name: str, pool: np.ndarray, encoding: Encoding) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Choose each column's ramps and indicators from the pool or, with no rows, from what a schema stated."""
    columns = encoding.columns or (Column("", "number"),) * pool.shape[1]
    if len(pool):
        sample = pool
        min_count = int(np.clip(len(pool) // 100, 2, MIN_SEEN))
    else:
        sample = _dummy_rows(columns)
        min_count = 0
    may_bend = sum(column.type != "category" for column in columns) <= MAX_BENDING_COLUMNS
    ramps, indicators = [], []
    for index, (column, cells) in enumerate(zip(columns, sample.T, strict=True)):
        values = cells[~np.isnan(cells)]
        counts = [*enumerate(_category_counts(column, values)), (-1, len(cells) - len(values))]
        indicators += [(index, code) for code, count in counts if min_count <= count < len(cells)]
        if column.type != "category" and len(values):
            fill = np.quantile(values, 0.5, method="nearest")
            ramps += [(index, fill, *ramp) for ramp in _ramps(values.astype(np.float64), may_bend)]
    check_width(len(ramps) + len(indicators), len(pool))
    numeric, fill, low, high, gain, kind = np.array(ramps, dtype=np.float64).reshape(-1, 6).T
    tensors: dict[str, np.ndarray] = {
        "numeric": numeric.astype(np.int64),
        "kind": kind.astype(np.int64),
        "fill": fill,
        "low": low,
        "high": high,
        "indicators": np.array(indicators, dtype=np.int64).reshape(-1, 2),
        "gain": np.append(gain, np.ones(len(indicators))),
    }
    # A mean squared length of 1, so that a model of more columns is held back more.
    thinned = sample[:: math.ceil(len(sample) / MAX_SCALING_ROWS)]
    raw = np.hstack([_rises(tensors, thinned), flags(thinned, tensors["indicators"])])
    length = np.sqrt(raw.var(axis=0) @ tensors["gain"] ** 2)
    tensors["gain"] = tensors["gain"] / (length or 1)
    return {}, {**tensors, "centre": raw.mean(axis=0)}


def _category_counts(column: Column, values: np.ndarray) -> np.ndarray:
    """Return the number of rows in each of a column's categories. Other kinds of column have none."""
    if column.type != "category":
        return np.empty(0, np.int64)
    size = len(column.categories)
    return np.bincount(values.astype(np.int64), minlength=size)[:size]


def transformer(featurizer: Featurizer) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function from rows x columns to rows x features: the ramps, then the indicators."""
    fitted = featurizer.tensors
    count = len(fitted["numeric"])
    centre, gain = fitted["centre"], fitted["gain"]
    unset, raised = (((value - centre[count:]) * gain[count:]).astype(np.float32) for value in (0, 1))

    def transform(x: np.ndarray) -> np.ndarray:
        numbers = (_rises(fitted, x) - centre[:count]) * gain[:count]
        return np.hstack([numbers, np.where(flags(x, fitted["indicators"]), raised, unset)], dtype=np.float32)

    return transform


def meanings(featurizer: Featurizer) -> list[Meaning]:
    """Return what each feature stands for, in the features' order."""
    fitted = featurizer.tensors
    columns = featurizer.encoding.columns
    found = []
    # The gains go on past the ramps, for the indicators.
    ramps = zip(*(fitted[name].tolist() for name in ("numeric", "kind", "low", "high", "gain")), strict=False)
    for index, kind, low, high, gain in ramps:
        column = columns[index]
        name = column.name
        if KINDS[kind] == "bend":
            name += f" from {column.text(low)} to {column.text(high)}"
        found.append(Meaning(index, KINDS[kind], name, high - low, gain * (high - low), (low, high)))
    indicators = zip(fitted["indicators"].tolist(), fitted["gain"][len(found) :], strict=True)
    return found + [Meaning.of_flag(columns, index, code, gain) for (index, code), gain in indicators]


def _rises(fitted: dict[str, np.ndarray], x: np.ndarray) -> np.ndarray:
    """Return how far each row has climbed each ramp, in its column's units, as rows x ramps."""
    numbers = x[:, fitted["numeric"]]
    numbers = np.where(np.isnan(numbers), fitted["fill"], numbers).clip(fitted["low"], fitted["high"])
    return numbers - fitted["low"]


def _ramps(values: np.ndarray, may_bend: bool) -> list[_Ramp]:
    """Return a numeric column's ramps: a flag if it has two values, and otherwise a line and any bends."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= 2:
        flag = KINDS.index("flag")
        return [_Ramp(low, high, 1 / (high - low), flag) for low, high in itertools.pairwise(distinct)]
    # Where one value fills most of a column, the others' quantiles show its shape.
    majority = distinct[counts > len(values) / 2]
    is_other = ~np.isin(values, majority)
    knots = np.union1d(np.quantile(values[is_other], QUANTILES, method="nearest"), majority)
    if len(knots) <= 1:
        knots = distinct[[0, -1]]
    # The line goes on to the pool's extremes, where the sickest are, unless they look like typing errors.
    span = knots[-1] - knots[0]
    low, high = np.clip(knots[[0, -1]] + (-span, span), distinct[0], distinct[-1]).astype(np.float32).tolist()
    line = _Ramp(low, high, LINE_GAIN / values.clip(knots[0], knots[-1]).std(), KINDS.index("line"))
    if not may_bend or len(knots) <= 2:
        return [line]
    # Few rows reach the bends of a filled column, so they are steeper, to weigh as much as another's.
    gain = BEND_GAIN * min(MAX_STEEPENING, np.mean(is_other) ** -0.5)
    bend = KINDS.index("bend")
    return [
        line,
        *(_Ramp(start, end, gain / (end - start), bend) for start, end in itertools.pairwise(knots)),
    ]


def _dummy_rows(columns: tuple[Column, ...]) -> np.ndarray:
    """Return rows spread evenly over what a schema allows. Only each column's own spread matters."""
    cells: list[np.ndarray] = []
    for column in columns:
        if column.categories:
            cells.append(np.arange(DUMMY_ROWS) % len(column.categories))
        elif column.limits:
            cells.append(np.linspace(column.limits[0], column.limits[1], DUMMY_ROWS))
        else:
            raise UserError("--features ramps needs --public or --test rows, or a --schema. Try standard.")
    return np.array(cells, dtype=np.float32).T
