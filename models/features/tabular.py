"""Features of tables and vectors: scaled numbers, one-hot categories, and flags for missing cells."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from models.features import Featurizer, Meaning
from pipeline.errors import UserError
from pipeline.reading.encodings import Column, Encoding

TAIL = 0.01  # of the pool at each end, to which extreme values are pulled in
RANGE_IN_DEVIATIONS = 4  # a guess, where only a column's range is known
MAX_CELLS = 500_000_000
NO_LIMIT = 1e15


class _Scaling(NamedTuple):
    """The feature (clip(value, low, high) - centre) / scale. The fields' names are keys of stored tensors."""

    low: float
    high: float
    fill: float  # the value of a missing cell
    centre: float = 0
    scale: float = 1


def fit(name: str, pool: np.ndarray, encoding: Encoding) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Fit each number's scaling and list the indicators. With no rows, it goes by what a schema stated."""
    columns = encoding.columns or (Column("", "number"),) * pool.shape[1]
    sizes = np.array([len(column.categories) if column.type == "category" else -1 for column in columns])
    numeric = np.flatnonzero(sizes < 0)
    # One indicator for each category, and for "missing" (-1) where the pool has it.
    indicators = [(index, code) for index, size in enumerate(sizes) for code in range(size)]
    is_missing = np.isnan(pool)
    may_be_missing = is_missing.any(axis=0) & ~is_missing.all(axis=0)
    if len(pool) == 0 and encoding.columns:
        may_be_missing[:] = True
    indicators += [(int(index), -1) for index in np.flatnonzero(may_be_missing)]
    check_width(len(numeric) + len(indicators), len(pool))
    if len(pool):
        scalings = [_fitted_scaling(pool[:, index], name) for index in numeric]
    else:
        scalings = [_stated_scaling(columns[index], name) for index in numeric]
    statistics = np.array(scalings, dtype=np.float64).reshape(-1, len(_Scaling._fields))
    return {}, {
        "numeric": numeric,
        "indicators": np.array(indicators, dtype=np.int64).reshape(-1, 2),
        **dict(zip(_Scaling._fields, statistics.T, strict=True)),
    }


def transformer(featurizer: Featurizer) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function from rows x columns to rows x features: the scaled numbers, then the indicators."""
    fitted = featurizer.tensors

    def transform(x: np.ndarray) -> np.ndarray:
        numbers = x[:, fitted["numeric"]]
        numbers = np.where(np.isnan(numbers), fitted["fill"], numbers).clip(fitted["low"], fitted["high"])
        scaled = (numbers - fitted["centre"]) / fitted["scale"]
        return np.hstack([scaled, flags(x, fitted["indicators"])], dtype=np.float32)

    return transform


def flags(x: np.ndarray, indicators: np.ndarray) -> np.ndarray:
    """Return rows x indicators, as booleans.

    Each row of `indicators` holds a column and a category's code, or -1 for "missing".
    """
    codes = np.where(indicators[:, 1] < 0, np.inf, indicators[:, 1]).astype(np.float32)
    return np.where(np.isnan(x), np.float32(np.inf), x).take(indicators[:, 0], axis=1) == codes


def check_width(width: int, pool_rows: int) -> None:
    """Refuse a table that gives no features, or too many to hold for the whole pool."""
    if not 0 < width * max(1, pool_rows) <= MAX_CELLS:
        raise UserError(
            f"The public file gives {width:,} features for {pool_rows:,} rows, which must make from 1 to "
            f"{MAX_CELLS:,} values. Check the columns, or use --ignore."
        )


def _fitted_scaling(column: np.ndarray, name: str) -> _Scaling:
    values = column[~np.isnan(column)].astype(np.float64)
    if len(values) == 0:
        return _Scaling(low=0, high=0, fill=0)
    median = np.median(values)
    if name == "none":
        return _Scaling(-NO_LIMIT, NO_LIMIT, fill=median)
    low, high = np.quantile(values, [TAIL, 1 - TAIL])
    if low == high:  # a rare flag lives entirely in the tail
        low, high = values.min(), values.max()
    clipped = values.clip(low, high)
    # Two values are a flag: scaled to 0 and 1 like a category, not blown up by their rarity.
    scale = high - low if len(np.unique(values)) <= 2 else clipped.std()
    return _Scaling(low, high, fill=median, centre=clipped.mean(), scale=scale or 1)


def _stated_scaling(column: Column, name: str) -> _Scaling:
    if not column.limits:
        return _Scaling(-NO_LIMIT, NO_LIMIT, fill=0)
    low, high = column.limits
    middle = (low + high) / 2
    if name == "none":
        return _Scaling(low, high, fill=middle)
    scale = 1 if column.categories else (high - low) / RANGE_IN_DEVIATIONS
    return _Scaling(low, high, fill=middle, centre=middle, scale=scale)


def meanings(featurizer: Featurizer) -> list[Meaning]:
    """Return what each feature stands for, in the features' order."""
    fitted = featurizer.tensors
    columns = featurizer.encoding.columns
    numbers = zip(*(fitted[name].tolist() for name in ("numeric", "scale", "low", "high")), strict=True)
    lines = [
        Meaning(at, "line", columns[at].name, scale, 1.0, (low, high)) for at, scale, low, high in numbers
    ]
    return lines + [Meaning.of_flag(columns, index, code) for index, code in fitted["indicators"].tolist()]
