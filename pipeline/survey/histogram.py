"""One column's noisy histogram, which each further look refines where the people are. It is public."""

import dataclasses
import enum
import functools
import math
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from pipeline.reading.code_levels import FIRST_LEVELS, finer_levels, parent_level
from pipeline.reading.encodings import MAX_CATEGORIES, Column
from pipeline.reading.options import MISSING_FEATURE

SEEN = 3.0  # deviations of noise above which a count is taken to be real
SEEN_CODE, SEEN_LEVEL = 2.5, 3.5  # for a whole code, and for one of the many levels that are tried
BINS, MAX_SPLIT = 20, 16  # that a look aims for in all, and that it makes of one bin
TINY = 2.0**-40  # the bin from 0 to this holds the zeros


class Kind(enum.IntEnum):
    """What a cell looks like."""

    BLANK, WHOLE, FRACTION, PERCENTAGE, DATE, CODE, WORD = range(7)


@dataclass(frozen=True, eq=False, kw_only=True)
class Histogram:
    """A number's cells are: below the edges, between each two, above them, and missing.

    A category's cells are: each category, any other value, and missing.
    """

    name: str
    type: Literal["number", "date", "category"]
    edges: tuple[float, ...] = ()
    categories: tuple[str, ...] = ()
    is_whole: bool = False
    is_percentage: bool = False
    has_levels: bool = False
    counts: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0))
    variances: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0))

    @property
    def size(self) -> int:
        return len(self.edges) + len(self.categories) + 2

    def cells_of_values(self, values: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(values), self.size - 1, np.searchsorted(self.edges, values, "right"))

    def cells_of_words(self, words: list[str]) -> np.ndarray:
        column = Column(self.name, "category", self.categories, has_levels=self.has_levels)
        blanks = MISSING_FEATURE - set(self.categories)
        return np.array(
            [self.size - 1 if each in blanks else column.category_of(each) for each in words], int
        )

    def finer(self, deviation: float, *, to_units: bool = False) -> tuple[Self, np.ndarray]:
        """The cells for a look with this much noise, and the present cell that each lies in."""
        if self.type == "category":
            return self._with_finer_levels(deviation)
        each = max(self.counts[:-1].clip(min=0).sum() / BINS, 4 * deviation)
        edges = [np.array(self.edges)]
        for low, high, count in zip(self.edges, self.edges[1:], self.counts[1:], strict=False):
            parts = MAX_SPLIT if to_units and high - low <= MAX_SPLIT else int(min(count // each, MAX_SPLIT))
            if parts > 1 and high != TINY:
                inner = np.linspace(low, high, parts + 1)[1:-1]
                digits = 0 if self.is_whole else 1 - math.floor(math.log10((high - low) / parts))
                edges.append(inner.round(digits).astype(np.float32))  # as the cells are
        finer = np.unique(np.concatenate(edges))
        parents = np.concatenate([[0], self.cells_of_values(finer), [self.size - 1]])
        return dataclasses.replace(self, edges=tuple(finer.tolist())), parents

    def _with_finer_levels(self, deviation: float) -> tuple[Self, np.ndarray]:
        listed, cells = set(self.categories), {name: at for at, name in enumerate(self.categories)}
        common = [name for name in self.categories if self.counts[cells[name]] > 1.5 * SEEN_LEVEL * deviation]
        more = {*FIRST_LEVELS, *(level for name in common for level in finer_levels(name))}
        names = sorted(listed | more if self.has_levels else listed)
        parents = [cells.get(name, cells.get(parent_level(name, listed) or "", len(cells))) for name in names]
        return dataclasses.replace(self, categories=tuple(names)), np.array(
            [*parents, len(cells), len(cells) + 1]
        )

    def updated(
        self, earlier: "Histogram", parents: np.ndarray, counts: np.ndarray, deviation: float
    ) -> Self:
        """Least squares: each earlier cell's count is a second measure of the sum of its parts' counts."""
        parts, variance = np.bincount(parents, minlength=earlier.size), deviation**2
        gain = (variance / (earlier.variances + parts * variance))[parents]
        surplus = (earlier.counts - np.bincount(parents, counts, earlier.size))[parents]
        found = dataclasses.replace(self, counts=counts + gain * surplus, variances=variance * (1 - gain))
        return found.without_rare() if self.has_levels else found

    def without_rare(self) -> Self:
        """Each category that is not seen joins its coarser level, or else the others."""
        needed = [SEEN_LEVEL if name.endswith(("?", "*")) else SEEN_CODE for name in self.categories]
        seen = np.flatnonzero(self.counts[:-2] > needed * np.sqrt(self.variances[:-2]))
        kept = [self.categories[at] for at in seen[np.argsort(-self.counts[seen], kind="stable")]]
        cells = {name: at for at, name in enumerate(sorted(kept[:MAX_CATEGORIES]))}
        listed = set(cells) if self.has_levels else set()
        homes = [
            cells.get(name, cells.get(parent_level(name, listed) or "", len(cells)))
            for name in self.categories
        ]
        return self.merged(np.array([*homes, len(cells), len(cells) + 1]), categories=tuple(cells))

    def merged(self, homes: np.ndarray, **cells: Any) -> Self:
        counts, variances = (np.bincount(homes, values) for values in (self.counts, self.variances))
        return dataclasses.replace(self, counts=counts, variances=variances, **cells)

    @functools.cached_property
    def cleaned(self) -> np.ndarray:
        """The counts without those that are likely to be noise alone.

        A tail is too thin to be seen by itself, so a number's bins also stay if they lie beside a seen one.
        """
        deviations = np.sqrt(self.variances)
        is_kept = self.counts > SEEN * deviations
        if self.type == "category":
            is_kept[:-2] = True
        else:
            (lows, highs), is_seen = self.spans, np.pad(is_kept[:-1], 2)
            is_near = is_seen[1:-3] | is_seen[3:-1] | (is_seen[:-4] & is_seen[4:])
            # Few columns have a tail below 0, or one beyond a flag's 0 and 1.
            is_near &= (lows >= 0) | (lows[is_kept[:-1]] < 0).any()
            is_near &= (highs <= 1) | (not self.is_whole) | (highs[is_kept[:-1]] > 1).any()
            is_kept[:-1] |= is_near & (self.counts > deviations)[:-1]
        return np.where(is_kept, self.counts.clip(min=0), 0)

    @property
    def spans(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest value of each of a number's cells, but for the missing one."""
        edges = np.array(self.edges)
        tops = np.where(edges == TINY, 0, edges - self.is_whole)
        return np.concatenate([edges[:1], edges[:-1], tops[-1:]]), np.concatenate(
            [edges[:1], tops[1:], tops[-1:]]
        )

    @property
    def limits(self) -> tuple[float, float]:
        """They are edges of bins, and never anyone's own value."""
        (lows, highs), used = self.spans, np.flatnonzero(self.cleaned[:-1])
        return (float(lows[used[0]]), float(highs[used[-1]])) if len(used) else (0.0, 0.0)

    def to_json(self) -> dict[str, Any]:
        arrays = {"counts": self.counts.round(2).tolist(), "variances": self.variances.round(4).tolist()}
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(self)} | arrays

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        arrays: dict[str, Any] = {name: np.array(stored[name]) for name in ("counts", "variances")}
        arrays |= {name: tuple(stored[name]) for name in ("edges", "categories")}
        return cls(**stored | arrays)
