"""Checks of a private table's columns as the model will see them."""

import functools
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from pipeline.checks.association import (
    explained_by_groups,
    gini,
    group_means,
    left_out_gini,
    quantile_groups,
    sample_of,
)
from pipeline.checks.problems import Check, Problem
from pipeline.datasets.private_rows import PrivateData
from pipeline.outcomes.base import Outcome
from pipeline.outcomes.parts.labels import LabelView
from pipeline.reading.encodings import Column
from pipeline.reading.row_numbers import are_row_numbers

ROWS_A_GROUP = 40  # at least, where a column of numbers is cut at its quantiles
MOST_GROUPS = 100
ADDITIVE_COLUMNS = 10
ADDITIVE_STEPS = 5
MOST_ADDITIVE_GROUPS = 20  # of one column
FEWEST_JUDGED_ROWS = 100
FIRST_ROWS = 500  # in which a repeated value rules out row numbers


@dataclass(frozen=True, eq=False, repr=False)
class ColumnScan:
    """What each column says about the label by itself, on a sample of the private rows."""

    columns: tuple[Column, ...]
    x: np.ndarray  # sampled rows x columns
    y: np.ndarray
    views: list[LabelView]

    @classmethod
    def of(cls, columns: tuple[Column, ...], private: PrivateData, outcome: Outcome) -> "ColumnScan":
        """Scan a sample of the private rows."""
        rows = sample_of(len(private.y))
        return cls(columns, private.x[rows], private.y[rows], outcome.labels.views(private.y[rows]))

    def numbers(self) -> dict[str, np.ndarray]:
        """Return the cells of each column of numbers, by its name."""
        return {each.name: self.x[:, at] for at, each in enumerate(self.columns) if each.type == "number"}

    @functools.cached_property
    def explained(self) -> np.ndarray:
        """The share of each view's variance that each column explains, views x columns."""
        shares = np.zeros((len(self.views), len(self.columns)))
        for view_shares, view in zip(shares, self.views, strict=True):
            if len(view.rows) < FEWEST_JUDGED_ROWS:
                continue
            for index in range(len(self.columns)):
                view_shares[index] = explained_by_groups(self._groups(index, view), view.values)
        return shares

    def best_gini(self) -> float:
        """Return the Gini coefficient of the column that says most about the label."""
        view = self.views[0]
        best_column = int(self.explained[0].argmax())
        groups = self._groups(best_column, view, most=10)
        return gini(group_means(groups, view.values), view.values)

    def additive_gini(self) -> float:
        """Return the Gini coefficient of a sum of step functions, one for each of the best few columns."""
        view = self.views[0]
        indicators = []
        for column in np.argsort(-self.explained[0])[:ADDITIVE_COLUMNS]:
            groups = self._groups(int(column), view, most=ADDITIVE_STEPS)
            commonest = np.argsort(-np.bincount(groups))[:MOST_ADDITIVE_GROUPS]
            indicators.append(groups[:, None] == commonest)
        return left_out_gini(np.hstack(indicators), view.values)

    def _groups(self, index: int, view: LabelView, most: int = MOST_GROUPS) -> np.ndarray:
        """Return each of the view's rows' group in one column: its category, or its quantile bin."""
        cells = self.x[view.rows, index]
        if self.columns[index].type == "category":
            return np.nan_to_num(cells + 1).astype(np.int64)
        return quantile_groups(cells, int(np.clip(len(cells) // ROWS_A_GROUP, 2, most)))


def giveaways(scan: ColumnScan) -> Iterator[Problem]:
    """Find columns that all but give the label away.

    A column such as the date of death makes a model look perfect, but is not known in time.
    """
    for view, shares in zip(scan.views, scan.explained, strict=True):
        names = [
            column.name for column, share in zip(scan.columns, shares, strict=True) if share >= view.giveaway
        ]
        if names:
            yield Problem(
                f"The column {names[0]!r} predicts the label almost perfectly (private), so it was probably "
                "recorded with the outcome. If it will not be known when the model is used, give --ignore "
                f"{','.join(names)}.",
                Check.GIVEAWAY,
            )


def row_numbers(
    columns: tuple[Column, ...], private: PrivateData, vouched: Collection[str]
) -> Iterator[Problem]:
    """Find columns of row numbers that a survey's noise, or a small public file, did not show to be such.

    `vouched` names the columns that are not to be suspected.
    """
    first_rows = _first_row_of_each_unit(private.unit_hashes[:FIRST_ROWS])
    for index, column in enumerate(columns):
        if column.type != "number" or column.name in vouched:
            continue
        values = private.x[:, index]
        if len(np.unique(values[first_rows])) < len(first_rows):  # which rules out most columns quickly
            continue
        if are_row_numbers(values) or are_row_numbers(values[_first_row_of_each_unit(private.unit_hashes)]):
            yield Problem(
                f"The column {column.name!r} has whole numbers that never repeat (private), as row numbers "
                f"and ids do. Give --ignore {column.name} or, if it is a quantity, --numeric {column.name}."
            )


def _first_row_of_each_unit(unit_hashes: np.ndarray) -> np.ndarray:
    return np.sort(np.unique(unit_hashes.astype("S8").view(np.uint64), return_index=True)[1])
