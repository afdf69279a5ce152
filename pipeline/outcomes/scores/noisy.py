"""The report's scores from noisy counts of held-out units. The intervals allow for the noise too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy

from pipeline.outcomes.scores.classes import UNSCORED, class_keys
from pipeline.outcomes.scores.intervals import keyed

RESAMPLES = 400
VISIBLE = 3  # deviations of rows, under which a figure would be mostly noise
Figures = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Bins:
    """Rows by class and by risk, from the lowest risk up."""

    edges: np.ndarray
    counts: np.ndarray  # bins x (others, events)
    risks: np.ndarray  # each bin's mean
    deviation: float

    @classmethod
    def of(cls, table: Any, edges: Sequence[float], deviation: float, positive: int = 1) -> Self:
        """The table counts by the second class's risk."""
        cells, bounds = np.array(table), np.array(edges)
        counts = _cleaned(cells[:, :2])
        rows = counts.sum(axis=1)
        # Where a bin is nearly empty, its rows are taken to be at the end nearest to the others.
        usual = np.where(np.cumsum(rows) - rows / 2 > rows.sum() / 2, -0.25, 0.25)
        places = (rows * cells[:, 2] + 25 * deviation**2 * usual) / (rows**2 + 25 * deviation**2)
        risks = bounds[:-1] + np.diff(bounds) * (0.5 + places.clip(-0.5, 0.5))
        if positive == 0:
            return cls((1 - bounds[::-1]).round(6), counts[::-1, ::-1], 1 - risks[::-1], deviation)
        return cls(bounds, counts, risks, deviation)

    @property
    def is_visible(self) -> bool:
        return self.counts.sum() > VISIBLE * self.deviation * np.sqrt(self.counts.size)

    def confusion(self) -> np.ndarray:
        """Truth x prediction, with the event second."""
        is_flagged = self.edges[:-1] >= 0.5
        return np.column_stack([self.counts[~is_flagged].sum(axis=0), self.counts[is_flagged].sum(axis=0)])

    def roc_curve(self) -> list[list[float]]:
        above = np.vstack([[0, 0], self.counts[::-1].cumsum(axis=0)])
        return (above / above[-1]).tolist() if above[-1].all() else []

    def estimates(self) -> Figures:
        estimates = _with_limits(self._figures, self.counts, self.deviation, _cleaned)
        # Rows in one bin count as tied, though the model may well rank them too.
        tied = self.counts.prod(axis=1).sum() / (self.counts.sum(axis=0).prod() or 1)
        estimates["auroc"] = (estimates["auroc"] + tied * np.array([0, -0.03, 0.17])).clip(0, 1)
        return estimates

    def risk_keys(self, estimates: Figures) -> dict[str, Any]:
        names, rows = ("sensitivity", "specificity", "ppv", "flagged"), self.counts.sum(axis=1)
        cutoffs = [
            {"cutoff": float(edge), **keyed(**{name: estimates[name][:, index] for name in names})}
            for index, edge in enumerate(self.edges[1:-1])
        ]
        for line, flagged in zip(cutoffs, rows.sum() - rows.cumsum(), strict=False):
            line |= {} if flagged > VISIBLE * self.deviation else keyed(ppv=None)
        calibration = [
            {"rows": round(rows[index]), "predicted": risk, **keyed(observed=estimates["observed"][:, index])}
            for index, risk in enumerate(self.risks.tolist())
            if rows[index] > VISIBLE * self.deviation
        ]
        return {
            **keyed(**{name: estimates[name] for name in ("auroc", "brier", "observed_rate")}),
            "predicted_rate": float(rows @ self.risks / rows.sum()),
            "cutoffs": cutoffs,
            "calibration": calibration,
        }

    def _figures(self, counts: np.ndarray) -> Figures:
        (others, events), totals, rows = counts.T, counts.sum(axis=0), counts.sum()
        below = counts.cumsum(axis=0)
        above = (totals - below)[:-1].clip(min=0)
        right = np.array([others[self.edges[:-1] < 0.5].sum(), events[self.edges[:-1] >= 0.5].sum()])
        return {
            "auroc": events @ (below[:, 0] - others / 2) / totals.prod(),
            "brier": (events @ (1 - self.risks) ** 2 + others @ self.risks**2) / rows,
            "observed_rate": totals[1] / rows,
            "accuracy": right.sum() / rows,
            "balanced_accuracy": (right / totals).mean(),
            "recall": right / totals,
            "sensitivity": above[:, 1] / totals[1],
            "specificity": below[:-1, 0] / totals[0],
            "ppv": above[:, 1] / above.sum(axis=1),
            "flagged": above.sum(axis=1) / rows,
            "observed": events / counts.sum(axis=1),
        }


def two_class_keys(counts: dict[str, Any], classes: Sequence[str], positive: int) -> dict[str, Any]:
    bins = Bins.of(counts["table"], counts["edges"], counts["deviation"], positive)
    estimates, order = bins.estimates(), [1 - positive, positive]
    groups = []
    for group in counts["groups"]:
        tables = np.reshape(group["table"], (len(group["names"]), -1, 3))
        for name, table in zip(group["names"], tables, strict=True):
            part = Bins.of(table, group["edges"], group["deviation"], positive)
            if part.is_visible:
                found = part.risk_keys(part.estimates())
                del found["calibration"]
                groups.append(
                    {"column": group["column"], "value": name, "rows": round(part.counts.sum()), **found}
                )
    return {
        **keyed(**{name: estimates[name] for name in ("accuracy", "balanced_accuracy")}),
        **class_keys(classes, dict(zip(order, estimates["recall"].T, strict=True)), bins.counts.sum(axis=0)),
        **bins.risk_keys(estimates),
        "subgroups": groups,
    }


def many_class_keys(counts: dict[str, Any], classes: Sequence[str]) -> dict[str, Any]:
    table, deviation = np.array(counts["by_class"]["table"]), counts["by_class"]["deviation"]
    seen = np.flatnonzero(table[:, :2].sum(axis=1) > VISIBLE * deviation)
    if len(seen) == 0:
        return dict(UNSCORED)

    def figures(cells: np.ndarray) -> Figures:
        recalls = (cells[seen, 1] / cells[seen].sum(axis=1)).clip(0, 1)
        accuracy = np.clip(cells[:, 1].sum() / cells.sum(), 0, 1)
        return {"accuracy": accuracy, "balanced_accuracy": recalls.mean(), "recall": recalls}

    estimates, rows = _with_limits(figures, table[:, :2], deviation, np.asarray), table[seen, :2].sum()
    brier = np.clip(1 + 2 * table[seen, 2].sum() / rows, 0, 2)
    # A row's score runs from 0 to 2, which bounds its spread.
    half = 1.96 * np.sqrt(brier * (2 - brier) / rows + 6 * len(seen) * (deviation / rows) ** 2)
    ranked = [Bins.of(each["table"], each["edges"], each["deviation"]) for each in counts["against_the_rest"]]
    areas = np.array([ranked[index].estimates()["auroc"] for index in seen if ranked]).reshape(-1, 3)
    areas = areas[np.isfinite(areas).all(axis=1)]
    recalls = dict(zip(seen.tolist(), estimates.pop("recall").T, strict=True))
    return {
        **keyed(**estimates, auroc=areas.mean(axis=0) if len(areas) else None),
        **keyed(brier=(brier, brier - half, min(2, brier + half))),
        **class_keys(classes, recalls, table[:, :2].sum(axis=1).clip(min=0)),
    }


def _with_limits(
    figures: Callable[[np.ndarray], Figures],
    counts: np.ndarray,
    deviation: float,
    clean: Callable[[np.ndarray], np.ndarray],
) -> Figures:
    """Each figure, then its limits, from tables that chance and noise could as well have given."""
    rng, shape = np.random.default_rng(0), (RESAMPLES, *counts.shape)
    tables = rng.poisson(counts.clip(min=0) + 0.1, shape) + rng.normal(0, deviation, shape)
    with np.errstate(divide="ignore", invalid="ignore"):
        found, others = figures(counts), [figures(clean(table)) for table in tables]
    estimates = {}
    for name, value in found.items():
        samples = np.array([other[name] for other in others])
        # A figure that a table cannot give might be anything.
        low = np.quantile(np.nan_to_num(samples, nan=0), 0.025, axis=0)
        high = np.quantile(np.nan_to_num(samples, nan=1), 0.975, axis=0)
        estimates[name] = np.array([value, np.minimum(low, value), np.maximum(high, value)]).clip(0, 1)
    return estimates


def _cleaned(counts: np.ndarray) -> np.ndarray:
    """No count below 0. Cutting each off there would add rows; evening out the running totals does not."""
    running = [
        scipy.optimize.isotonic_regression(column).x.clip(0, max(0, column[-1]))
        for column in counts.cumsum(axis=0).T
    ]
    running = [
        np.append(column[:-1], max(0, total))
        for column, total in zip(running, counts.sum(axis=0), strict=True)
    ]
    return np.diff(np.transpose(running), axis=0, prepend=0).clip(min=0)
