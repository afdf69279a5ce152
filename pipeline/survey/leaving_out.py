"""Which columns a survey leaves out, and why. It goes by their names and noisy counts alone."""

import dataclasses
import enum
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.reading.encodings import Column
from pipeline.reading.units import FEWEST_PEOPLE, may_be_a_person
from pipeline.survey.histogram import SEEN, SEEN_LEVEL, Histogram

NEARLY_NOBODY = 0.04  # of the units
SEEN_DUMMY = 5.7  # deviations of noise, as for a word
SURE_WORD = 12  # deviations. A word has to clear the threshold, in a noisier round than the last
SURE_MARGIN = 3  # deviations, by which a count must clear a threshold for any draw of noise to find it


class Reason(enum.StrEnum):
    """Why a column is left out."""

    ID = "it looks like an id"
    PERSON = "it is named for a person"
    UNIQUE = "no value is common enough to name, as with rare words, ids and free text"
    CONSTANT = "nearly everyone has the same value"
    BLANK = "too few of its cells are filled to show through the noise"
    SPREAD = "its values are too thinly spread to show through the noise"
    DUMMY = "its name may hold a value that few people have"


class Minority(NamedTuple):
    """The people outside a column's fullest cell."""

    people: float
    deviation: float

    def exceeds(self, deviations: float) -> bool:
        """Return whether the count is above this many deviations of its noise."""
        return self.people > deviations * self.deviation


def minority(column: Histogram, units: float) -> Minority:
    """Estimate how many people are outside the column's fullest cell.

    That is measured twice: by the other cells, and by what the fullest leaves of all the units.
    """
    fullest = int(column.counts.argmax())
    counts = np.array([units, column.counts.sum()]) - column.counts[fullest]
    variances = np.array([column.variances[fullest], np.delete(column.variances, fullest).sum()])
    precisions = 1 / variances
    return Minority(float(np.average(counts, weights=precisions)), float(precisions.sum() ** -0.5))


def unnamed(column: Histogram) -> Reason | None:
    """Return why nothing is known of the column's values, or None if something is."""
    if column.type == "category":
        return None if column.categories or column.has_levels else Reason.UNIQUE
    return None if column.edges else Reason.SPREAD


def unusable(column: Histogram, units: float) -> Reason | None:
    """Return why the model could learn nothing from the column, or should not, if there is a reason."""
    if column.type == "category" and not column.categories:
        return Reason.UNIQUE
    if column.type != "category" and not column.cleaned[:-1].any():
        return Reason.SPREAD
    if may_be_a_person(column.name) and len(column.categories) >= FEWEST_PEOPLE:
        return Reason.PERSON
    if _has_a_range(column):
        return None
    # Where the noise could hide many people, the column stays, and the model finds out whether it is of use.
    rest = minority(column, units)
    if not rest.exceeds(SEEN) and rest.people + 2 * rest.deviation < NEARLY_NOBODY * units:
        return Reason.CONSTANT
    return None


def is_surely_usable(column: Histogram, units: float) -> bool:
    """Return whether nearly any draw of noise would keep this column of a survey with no noise."""
    if column.has_levels:  # which are a fixed list, and so need no threshold
        least = SEEN_LEVEL + SURE_MARGIN
    elif column.type == "category":
        least = SURE_WORD
    else:
        least = 2 * SEEN + SURE_MARGIN
    if column.type == "category" and not (column.counts[:-2] > least * column.deviations[:-2]).any():
        return False
    if column.type != "category" and column.counts[:-1].sum() < least * column.deviations.max():
        return False
    rest = minority(column, units)
    is_common = rest.people + (2 - SURE_MARGIN) * rest.deviation > NEARLY_NOBODY * units
    return _has_a_range(column) or is_common or rest.exceeds(SEEN + SURE_MARGIN)


def rare_dummies(columns: Sequence[Histogram], header: Sequence[str], units: float) -> list[str]:
    """Return the one-hot columns, such as diagnosis_kuru, that too few people have.

    Such a name holds a private value, so it must clear as high a threshold as that value would in a cell.
    """

    def family(name: str) -> str:
        return name.partition("_")[0]

    sizes = Counter(family(name) for name in header if "_" in name)
    flags = [each for each in columns if sizes[family(each.name)] > 1 and _ones(each) is not None]
    totals: Counter[str] = Counter()
    for each in flags:
        totals[family(each.name)] += round(_ones(each) or 0)
    return [
        each.name
        for each in flags
        # pandas spells its dummies True and False. Dummies of 0 and 1 show by adding up to everyone.
        if ("false" in each.categories or totals[family(each.name)] > 0.8 * units)
        and not minority(each, units).exceeds(SEEN_DUMMY)
    ]


def with_a_second_value(column: Histogram) -> Histogram:
    """Return a column of which only one value was seen in a form that a model can use.

    A second cell is assumed to hold people, or the blanks become the second value. Any other column is
    returned as it is.
    """
    is_seen = column.counts > SEEN * column.deviations
    if column.type == "category":
        if np.count_nonzero(is_seen) > 1:
            return column
        rivals = np.argsort(-column.counts[:-2], kind="stable")[1:]
        second = int(rivals[0]) if len(rivals) else column.size - 2  # or else the cell of any other value
        return dataclasses.replace(column, assumed=(second,))

    low, high = column.limits
    if low < high or not column.cleaned[:-1].any():
        return column
    cell = int(column.cleaned[:-1].argmax())
    if is_seen[-1]:
        return _as_tick_box(column, cell)
    neighbour = cell - 1 if low == 1 else cell + 1  # most such columns are flags of 0 and 1
    return dataclasses.replace(column, assumed=(min(max(neighbour, 0), column.size - 2),))


def _as_tick_box(column: Histogram, cell: int) -> Histogram:
    """One value and blanks are a category, as they are where the tick is written x."""
    homes = np.ones(column.size, np.int64)
    homes[[cell, -1]] = 0, 2
    value = Column(column.name, column.type).text(column.limits[0])
    return column.merged(homes, type="category", edges=(), categories=(value,), is_whole=False)


def _has_a_range(column: Histogram) -> bool:
    """Return whether the column's fullest bin alone spans several values."""
    if column.type == "category":
        return False
    lows, highs = column.spans
    fullest = int(column.counts[:-1].argmax())
    return bool(lows[fullest] < highs[fullest] and column.cleaned[fullest])


def _ones(column: Histogram) -> float | None:
    """Return how many people have 1 or True, or None unless the column is a flag."""
    if column.categories == ("false", "true"):
        return float(column.counts[1])
    if not (column.type == "number" and column.is_whole and 1 in column.edges):
        return None
    low, high = column.limits
    if low >= 0 and high <= 1:
        return float(column.counts[column.edges.index(1) + 1])
    return None
