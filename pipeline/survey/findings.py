"""What a survey found, and the columns and classes that follow from it. All of it is public."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from pipeline.messages import first_few
from pipeline.privacy.accounting.costs import SurveyCost
from pipeline.reading.encodings import LARGEST_FRACTION, Column
from pipeline.reading.options import FALSE, TRUE
from pipeline.storage.digests import digest_json
from pipeline.survey.histogram import SEEN, Histogram

# Why a column is left out.
ID = "it looks like an id"
UNIQUE = "no value is common enough, as with names, ids and free text"
CONSTANT = "nearly everyone has the same value"
BLANK = "it is blank for nearly everyone"
GROUPS = 6  # of a column's cells, for its links. The last is for missing
MAX_NUMBERED_CLASSES = 10
YES_NO_PAIRS: tuple[tuple[str, ...], ...] = tuple(zip(FALSE, TRUE, strict=True))
SURE_WORD, SURE_NUMBER = 12, 5  # deviations. A word has to clear the threshold, in a noisier look


class Link(NamedTuple):
    first: int
    second: int
    table: list[list[float]]  # noisy counts of the two columns' groups
    deviation: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Findings:
    units: tuple[float, float]  # about how many, and the noise's deviation
    label: Histogram
    columns: tuple[Histogram, ...]
    links: tuple[Link, ...]
    left_out: Mapping[str, str]  # with the reasons

    @property
    def classes(self) -> dict[str, int]:
        """The label's values that were seen, each with its cell."""
        label = self.label
        is_seen = label.counts[:-1] > SEEN * np.sqrt(label.variances[:-1])
        if label.type == "category":
            return {
                name: at
                for at, name in enumerate(label.categories)
                if is_seen[at] or len(label.categories) == 2
            }
        lows, highs = label.spans
        single = {f"{lows[at]:g}": at for at in range(1, len(lows) - 1) if lows[at] == highs[at]}
        seen = {name: at for name, at in single.items() if is_seen[at]}
        return seen | {
            name: at for name, at in single.items() if name in ("0", "1") and seen.keys() <= {"0", "1"}
        }

    @property
    def label_range(self) -> tuple[float, float] | None:
        """None unless it is a number. It is widened, as a long tail is too thin to be seen."""
        low, high = self.label.limits if self.label.type == "number" else (0, 0)
        if low >= high:
            return None
        margin = (high - low) / 2
        return float(f"{max(low - margin, 0 if low >= 0 else -np.inf):.6g}"), float(f"{high + margin:.6g}")

    @property
    def is_quantity(self) -> bool:
        """A few whole numbers are classes, and any other numbers a quantity."""
        low, high = self.label.limits if self.label.type == "number" else (0, 0)
        return low < high and not (self.label.is_whole and high - low < MAX_NUMBERED_CLASSES)

    @property
    def sure_classes(self) -> dict[str, int]:
        """Those that another draw of noise would hardly fail to find."""
        label, classes = self.label, self.classes
        if tuple(classes) in (("0", "1"), *YES_NO_PAIRS):
            return classes
        margins = (SURE_WORD if label.type == "category" else SURE_NUMBER) * np.sqrt(label.variances)
        return {name: at for name, at in classes.items() if label.counts[at] > margins[at]}

    def to_json(self) -> dict[str, Any]:
        histograms = {"label": self.label.to_json(), "columns": [each.to_json() for each in self.columns]}
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(self)} | histograms

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(
            units=tuple(stored["units"]),
            label=Histogram.from_json(stored["label"]),
            columns=tuple(map(Histogram.from_json, stored["columns"])),
            links=tuple(Link(*each) for each in stored["links"]),
            left_out=stored["left_out"],
        )


def column_of(found: Histogram) -> Column:
    """How the private rows, and later ones, are to be read."""
    if found.type != "category":
        low, high = np.array(found.limits, np.float32).tolist()
        in_points = high > LARGEST_FRACTION and not found.is_percentage
        return Column(found.name, found.type, limits=(low, high), in_points=in_points)
    other = found.cleaned[-2] / max(1, found.cleaned[:-1].sum())
    if not other and found.categories in YES_NO_PAIRS:
        return Column(found.name, "number", categories=("no", "yes"), limits=(0.0, 1.0), is_yes_no=True)
    is_open = bool(other > 0.1 or found.has_levels)
    return Column(found.name, "category", found.categories, open_ended=is_open, has_levels=found.has_levels)


def groups_of(column: Histogram) -> np.ndarray:
    """Each cell's group: a number's by fifths of the people, and a category's by its rank."""
    counts = column.cleaned[:-1]
    if column.type == "category":
        groups = np.argsort(np.argsort(-counts, kind="stable")).clip(max=GROUPS - 2)
    else:
        groups, group, filled, left = np.zeros(len(counts), np.int64), 0, 0.0, counts.sum()
        for at, count in enumerate(counts):
            # Each takes its part of what is left, so that one very common value does not use up the groups.
            if count and filled and filled + count / 2 > left / (GROUPS - 1 - group) and group < GROUPS - 2:
                group, left, filled = group + 1, left - filled, 0.0
            groups[at], filled = group, filled + count
    return np.append(groups, GROUPS - 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Survey:
    """Findings with their price. The fields from `ledger` on are private, and are not in `to_json`."""

    findings: Findings
    cost: SurveyCost
    most: SurveyCost  # that it could have cost, had its first count come out lower
    ledger: Path | None = None
    conventions: Mapping[str, str] = dataclasses.field(default_factory=dict)  # of the private file
    is_preview: bool = False  # made with no noise, to check a run before anything is paid

    @functools.cached_property
    def digest(self) -> str:
        return digest_json(self.to_json())

    def to_json(self) -> dict[str, Any]:
        return {"findings": self.findings.to_json(), "cost": self.cost.to_json(), "most": self.most.to_json()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], **private: Any) -> Self:
        cost, most = (SurveyCost(stored[name]["mu"], stored[name]["delta"]) for name in ("cost", "most"))
        return cls(findings=Findings.from_json(stored["findings"]), cost=cost, most=most, **private)


def left_out_lines(survey: Survey) -> list[str]:
    reasons = survey.findings.left_out
    verb = "Likely to be left out (private)" if survey.is_preview else "Left out"
    return [
        f"{verb}, since {reason}: {first_few([name for name in reasons if reasons[name] == reason], 30)}"
        for reason in dict.fromkeys(reasons.values())
    ]
