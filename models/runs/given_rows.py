"""The arguments of an estimator's `fit`, as the data flags of a run."""

import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.exceptions import DataConversionWarning

from pipeline.errors import UserError
from pipeline.ledger.folder import UNNAMED_UNIT
from pipeline.reading.memory import InMemory
from pipeline.reading.options import fold_name, fold_value

PATH = str | os.PathLike


@dataclass(frozen=True, eq=False, repr=False)
class GivenRows:
    x: Any
    y: Any
    groups: Any
    public: Any
    test: Any  # rows that hold their labels, or a pair

    def flags(self, label: str | None, unit: str | None) -> dict[str, Any]:
        """Where labels and ids come as named Series, the columns of those names are no features."""
        if self.y is None and label is None and not isinstance(self.x, PATH):
            raise UserError("This estimator requires y to be passed, but the target y is None.")
        if self.y is not None:
            label = label or _name(self.y) or ("(label)" if hasattr(self.x, "columns") else "y")
        if self.groups is not None:
            unit = unit or _name(self.groups) or UNNAMED_UNIT
        test_x, test_y = self._test_pair()
        return {
            "label": label,
            "unit": unit,
            "private": _origin("X", self.x, {"y": (label, self.y), "groups": (unit, self.groups)}),
            "public": _origin("public", self.public, {}),
            "test": _origin("test", test_x, {"its labels": (label or "y", test_y)}),
        }

    def labels(self, classes: Sequence[str], stated: Any) -> list[Any]:
        """The classes as the user's own values. Of the private labels, only their type counts."""
        known = (
            stated if isinstance(stated, Iterable) and not isinstance(stated, str) else self._test_pair()[1]
        )
        values = pd.unique(np.ravel(np.array([] if known is None else list(known), dtype=object)))
        spelt = {fold_value(str(value)): value for value in values}
        labels = [spelt.get(fold_value(name), name) for name in classes]
        kind = np.asarray(self.y).dtype.kind
        if kind == "b":
            return [fold_value(str(label)) == "true" for label in labels]
        if kind in "iuf":
            numbers = pd.to_numeric(pd.Series(labels, dtype=object), errors="coerce")
            return labels if numbers.isna().any() else numbers.tolist()
        return labels

    def _test_pair(self) -> tuple[Any, Any]:
        return (
            tuple(self.test)
            if isinstance(self.test, tuple | list) and len(self.test) == 2
            else (self.test, None)
        )


def as_rows(given: Any, name: str) -> Any:
    """A path, a DataFrame or an array."""
    if isinstance(given, PATH | pd.DataFrame):
        return given
    if scipy.sparse.issparse(given):
        raise UserError(f"{name} is sparse. Give a dense array, such as {name}.toarray().")
    if hasattr(given, "columns"):
        return given.to_pandas()
    array = np.asarray(given)
    if array.ndim < 2:
        raise UserError(
            f"{name} has no columns. Reshape your data to rows x values, as with .reshape(-1, 1)."
        )
    if array.shape[1] == 0:
        raise UserError(f"{name} has 0 feature(s) (shape={array.shape}) while a minimum of 1 is required.")
    if array.dtype.kind == "c":
        raise UserError(f"Complex data not supported: {name} must hold real numbers.")
    try:
        return array.astype(np.float64) if array.dtype == object else array
    except ValueError:
        return array  # text, which only a model of a table can read


def _name(values: Any) -> str | None:
    name = values.columns[0] if isinstance(values, pd.DataFrame) else getattr(values, "name", None)
    return name if isinstance(name, str) and name.strip() else None


def _origin(name: str, given: Any, arguments: dict[str, tuple[Any, Any]]) -> Any:
    """`arguments` hold a column's name and its values, if they were given."""
    stated = {argument: pair for argument, pair in arguments.items() if pair[1] is not None}
    if given is None or isinstance(given, PATH):
        if stated:
            raise UserError(
                f"{name} is a file, so name its columns with --label and --unit, and give no arrays."
            )
        return given
    x = as_rows(given, name)
    beside = {
        fold_name(column): _series(values, argument, len(x), name)
        for argument, (column, values) in stated.items()
    }
    if isinstance(x, pd.DataFrame):
        # A file's blank rows are skipped, and pandas reads them as rows of NaN.
        filled = np.any([x.notna().any(axis=1), *(cells.notna() for cells in beside.values())], axis=0)
        x, beside = x[filled], {column: cells[filled] for column, cells in beside.items()}
    return InMemory(name, x, beside)


def _series(values: Any, argument: str, count: int, owner: str) -> pd.Series:
    if not isinstance(values, pd.Series):
        array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
        if array.shape == (count, 1):
            message = f"A column-vector {argument} was passed when a 1d array was expected."
            warnings.warn(message, DataConversionWarning, stacklevel=2)
        elif array.ndim != 1:
            raise UserError(f"{argument} has shape {array.shape}. Give one value for each row of {owner}.")
        values = pd.Series(array.ravel())
    if len(values) != count:
        raise UserError(
            f"{owner} has {count:,} rows, but {argument} has {len(values):,}. Give one for each row."
        )
    return values
