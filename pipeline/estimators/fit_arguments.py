"""The arguments of an estimator's `fit`, as the data flags of a run."""

import itertools
import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.exceptions import DataConversionWarning

from pipeline.errors import UserError
from pipeline.privacy.ledger.folder import UNNAMED_UNIT
from pipeline.reading.follow_up import two_columns
from pipeline.reading.memory import InMemory
from pipeline.reading.options import fold_name, fold_value
from pipeline.reading.units import has_repeated_id, repeated_id

PATH = str | os.PathLike


@dataclass(frozen=True, eq=False, repr=False)
class GivenRows:
    x: Any
    y: Any
    groups: Any
    public: Any
    test: Any  # rows that hold their labels, or a pair

    def flags(
        self, label: str | None, unit: str | None, time: str | None, *, is_timed: bool
    ) -> dict[str, Any]:
        """Where labels and ids come as named Series, the columns of those names are no features."""
        test_x, test_y = self._test_pair()
        arguments = {"X": self.x, "y": self.y, "groups": self.groups, "public": self.public, "test": test_x}
        for name, given in arguments.items():
            _refuse_torch_data(given, name)
        if self.y is None and label is None and not isinstance(self.x, PATH):
            raise UserError("This estimator requires y to be passed, but the target y is None.")
        _check_aligned({"X": self.x, "y": self.y, "groups": self.groups})
        _check_aligned({"test": test_x, "its labels": test_y})
        y, times, test_times, named = self.y, None, None, _name(self.y)
        if is_timed and test_y is not None:
            (_, test_y), (_, test_times) = two_columns(test_y, label, time)
        if is_timed and y is not None:
            (named, y), (time_name, times) = two_columns(y, label, time)
            time = time or time_name or "(time)"
        if y is not None:
            label = label or named or ("(label)" if hasattr(self.x, "columns") else "y")
        if self.groups is not None:
            unit = unit or _name(self.groups) or UNNAMED_UNIT
        groups = self.groups
        if groups is None and unit and fold_name(unit) not in _column_names(self.x):
            groups = self._index_levels().get(fold_name(unit))
        return {
            "label": label,
            "time": time,
            "unit": unit,
            "private": _origin(
                "X", self.x, {"y": (label, y), "its times": (time, times), "groups": (unit, groups)}
            ),
            "public": _origin("public", self.public, {}),
            "test": _origin(
                "test", test_x, {"its labels": (label or "y", test_y), "its times": (time, test_times)}
            ),
        }

    def check_no_ids_in_index(self) -> None:
        for name, values in self._index_levels().items():
            if has_repeated_id(name, map(str, values)):
                raise repeated_id(name, "the index of X")

    def labels(self, classes: Sequence[str], stated: Any) -> list[Any]:
        """The classes as the user's own values. Even their type must not come from the private labels."""
        known = (
            stated if isinstance(stated, Iterable) and not isinstance(stated, str) else self._test_pair()[1]
        )
        values = pd.unique(np.ravel(np.array([] if known is None else list(known), dtype=object)))
        spelt = {fold_value(str(value)): value for value in values}
        names = list(map(fold_value, classes))
        if all(name in spelt for name in names):
            return [spelt[name] for name in names]
        # Classes that were given as text get the type that pandas would read them as.
        if set(names) == {"false", "true"}:
            return [name == "true" for name in names]
        numbers = pd.to_numeric(pd.Series(names, dtype=object), errors="coerce").tolist()
        is_plain = [fold_value(str(number)) for number in numbers] == names and not pd.isna(numbers).any()
        return numbers if is_plain and not any(isinstance(each, str) for each in values) else list(classes)

    def _index_levels(self) -> dict[str, pd.Series]:
        indexes = (each.index for each in (self.y, self.x) if isinstance(each, pd.DataFrame | pd.Series))
        return {
            fold_name(name): pd.Series(index.get_level_values(level))
            for index in indexes
            for level, name in enumerate(index.names)
            if isinstance(name, str)
        }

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
    _refuse_torch_data(given, name)
    try:
        array = np.asarray(given)
    except ValueError:
        raise UserError(
            f"The rows of {name} are not all of one shape. Give an array of rows, and the labels apart."
        ) from None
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


def _refuse_torch_data(given: Any, name: str) -> None:
    """A Dataset or DataLoader pairs rows with labels, and its transforms may be random or see other rows."""
    data = sys.modules.get("torch.utils.data")
    if data and isinstance(given, data.Dataset | data.DataLoader):
        kind = "DataLoader" if isinstance(given, data.DataLoader) else "Dataset"
        raise UserError(
            f"{name} is a torch {kind}. Give its rows and its labels as two arrays, such as "
            "fit(dataset.data, dataset.targets) or fit(*dataset.tensors)."
        )


def _check_aligned(arguments: dict[str, Any]) -> None:
    """Rows are paired by position, as in scikit-learn, so indexes that disagree are a mistake."""
    indexes = {
        name: each.index for name, each in arguments.items() if isinstance(each, pd.DataFrame | pd.Series)
    }
    for (first, ours), (second, theirs) in itertools.combinations(indexes.items(), 2):
        if len(ours) != len(theirs) or ours.equals(theirs):
            continue
        # An index that was reset says nothing, unless the other is the same numbers in another order.
        is_reset = any(each.equals(pd.RangeIndex(len(each))) for each in (ours, theirs))
        if not is_reset or set(ours) == set(theirs):
            raise UserError(
                f"The indexes of {first} and {second} differ, so their rows may not be the same people's.\n"
                "Put them in one order, as with y.loc[X.index], or give arrays if they are in order already."
            )


def _column_names(rows: Any) -> list[str]:
    return [fold_name(str(name)) for name in getattr(rows, "columns", ())]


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
