"""The table, plots and page that set several releases side by side."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.accounting.epsilon_text import epsilon_text
from pipeline.reports.pages import render
from pipeline.reports.statement import METHOD_NAMES
from pipeline.storage.csv_files import write_csv

MEASURES = {"accuracy": ("Accuracy", ".1%"), "auroc": ("AUROC", ".3f"), "brier": ("Brier score", ".4f")}
BASELINE = "No privacy (private)"


def result_row(report: dict[str, Any], target: float, release: str) -> dict[str, Any]:
    if report["method"] == "pate":
        use = f"labels {report['pool_rows']:,} pool rows"
    else:
        use = f"fits features on {report['pool_rows']:,} pool rows" if report["pool_rows"] else "no pool"
    return {
        "method": report["method"],
        "target": target,
        **{key: report[key] for key in ("epsilon", "delta")},
        **_with_limits(report, "accuracy"),
        **{"unit": report["unit"], "public_data": use, "release": release},
        **_with_limits(report, "auroc"),
        **{key: report[key] for key in ("brier", "brier_baseline", "judged_by", "scored_on")},
    }


def _with_limits(report: dict[str, Any], key: str) -> dict[str, Any]:
    low, high = report[f"{key}_interval"] or (None, None)
    return {key: report[key], f"{key}_low": low, f"{key}_high": high}


@dataclass(frozen=True)
class Comparison:
    rows: Sequence[dict[str, Any]]
    baseline: dict[str, Any] | None  # the scores with no privacy

    @property
    def measures(self) -> list[str]:
        """The first is the one to judge by."""
        is_risk_score = any(row["judged_by"] == "auroc" for row in self.rows)
        return ["auroc", "brier", "accuracy"] if is_risk_score else ["accuracy", "auroc", "brier"]

    @property
    def title(self) -> str:
        return f"{MEASURES[self.measures[0]][0]} against epsilon"

    @property
    def files(self) -> dict[str, str]:
        return {"Table": "comparison.csv", "Plot": f"{self.measures[0]}.svg", "Page": "comparison.html"}

    @property
    def notes(self) -> list[str]:
        constants = [row["brier_baseline"] for row in self.rows if row["brier_baseline"] is not None]
        notes = (
            [f"A constant's Brier score is {statistics.median(constants):.4f}; lower is better."]
            if constants
            else []
        )
        if any(row["scored_on"] != "test" for row in self.rows):
            notes.append("The scores come from held-out units, and are noisy.")
        return notes

    def table(self) -> list[list[str]]:
        """The headers, then the lines."""
        first, *others = self.measures

        def line(method: str, epsilon: str, scores: dict[str, Any], *more: str) -> list[str]:
            limits = [_text(first, scores.get(f"{first}_{side}")) for side in ("low", "high")]
            figures = [_text(first, scores[first]), " to ".join(filter(None, limits))]
            return [method, epsilon, *figures, *(_text(key, scores[key]) for key in others), *more]

        names = [MEASURES[key][0] for key in self.measures]
        lines = [
            line(
                METHOD_NAMES[row["method"]],
                "INSECURE" if row["epsilon"] is None else epsilon_text(row["epsilon"]),
                row,
                *(row[key] for key in ("unit", "public_data", "release")),
            )
            for row in self.rows
        ]
        return [
            [
                "Method",
                "Epsilon",
                names[0],
                "95% interval",
                *names[1:],
                "Unit of privacy",
                "Public data",
                "Release",
            ],
            *lines,
            *([line(BASELINE, "none", self.baseline, "none", "", "")] if self.baseline else []),
        ]

    def write(self, folder: Path) -> None:
        everything = [*self.rows, *([{"method": "non-private", **self.baseline}] if self.baseline else [])]
        write_csv(
            folder / self.files["Table"], {key: [row.get(key) for row in everything] for key in self.rows[0]}
        )
        charts = {key: self._chart(key) for key in self.measures}
        for key, chart in charts.items():
            (folder / f"{key}.svg").write_text(chart, encoding="utf-8")
        shown = [charts[key] for key in self.measures[: 2 if self.measures[0] == "auroc" else 1]]
        headers, *lines = self.table()
        page = render("comparison.html.jinja", comparison=self, charts=shown, headers=headers, rows=lines)
        (folder / self.files["Page"]).write_text(page, encoding="utf-8")

    def _chart(self, key: str) -> str:
        from pipeline.reports.pages.charts import comparison_chart

        curves: dict[str, list[tuple[float, float]]] = {}
        for row in self.rows:
            point = (row["epsilon"] or row["target"], math.nan if row[key] is None else row[key])
            curves.setdefault(METHOD_NAMES[row["method"]], []).append(point)
        return comparison_chart(MEASURES[key][0], curves, self.baseline[key] if self.baseline else None)


def _text(key: str, value: float | None) -> str:
    return "" if value is None else format(value, MEASURES[key][1])
