"""The table, plots and page that set several releases side by side."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.messages import flag
from pipeline.privacy.accounting.rounding import epsilon_text
from pipeline.release.latex import latex_table
from pipeline.release.pages import render
from pipeline.release.statement import METHOD_NAMES
from pipeline.storage.csv_files import write_csv

# Each measure's heading, and the format of its values.
MEASURES = {
    "accuracy": ("Accuracy", ".1%"),
    "auroc": ("AUROC", ".3f"),
    "brier": ("Brier score", ".4f"),
    "c_index": ("Harrell's C", ".3f"),
    "r2": ("R²", ".3f"),
    "mae": ("Mean absolute error", ".4g"),
}
COMMON = ("accuracy", "auroc", "brier")  # columns that every comparison has
# The heading and format of PATE's own columns. A table has those that any of its rows fills.
PATE_COLUMNS = {
    "answers": ("Answers", ",.0f"),
    "teacher_accuracy": ("Teachers' accuracy (private)", ".1%"),
    "data_dependent_epsilon": ("Data-dependent epsilon (private)", ".2f"),
}
NEWTON_NOTE = (
    "DP-SGD here means a few full-batch Newton steps, its default for a linear model of a table or a "
    "backbone. For the sampled steps of Abadi et al. 2016, give --optimizer sgd or adam."
)
BASELINE = "No privacy (private)"

Row = dict[str, Any]  # one run, with a value for each column of comparison.csv
Repeats = list[Row]  # the rows of runs that differ only by their draw


def result_row(report: dict[str, Any], point: dict[str, Any], release: str, measures: Sequence[str]) -> Row:
    """Return one release's row of comparison.csv. `point` holds its target and the flags that vary."""
    if report["method"] == "pate":
        use = f"labels {report['pool_rows']:,} pool rows"
    elif report["pool_rows"]:
        use = f"fits features on {report['pool_rows']:,} pool rows"
    else:
        use = "no pool"
    row = {
        "method": report["method"],
        "target": point["target"],
        "epsilon": report["epsilon"],
        "delta": report["delta"],
        **_with_interval(report, "accuracy"),
        "unit": report["unit"],
        "public_data": use,
        "release": release,
        **_with_interval(report, "auroc"),
        **{key: report[key] for key in ("brier", "brier_baseline", "judged_by", "scored_on")},
        **point,
    }
    for key in measures:
        if key not in COMMON:
            row |= _with_interval(report, key)
    counts_votes = "max_answers" in (report.get("mechanism") or {})
    row["answers"] = report["queries_answered"] if counts_votes else None
    row["optimizer"] = report["settings"].get("optimizer")
    return row


def _method_name(row: Row) -> str:
    name = METHOD_NAMES[row["method"]]
    return f"{name} (Newton steps)" if row["optimizer"] == "newton" else name


def _with_interval(report: dict[str, Any], key: str) -> dict[str, float | None]:
    low, high = report[f"{key}_interval"] or (None, None)
    return {key: report[key], f"{key}_low": low, f"{key}_high": high}


@dataclass(frozen=True)
class Comparison:
    """Several releases side by side, each as a `result_row`."""

    rows: Sequence[Row]
    baseline: dict[str, Any] | None  # the scores with no privacy
    measures: Sequence[str]  # the first is the one to judge by
    varied: Sequence[str] = ()  # the flags that were given a list

    @property
    def settings(self) -> list[Repeats]:
        """The rows, in groups that differ only by their draw."""
        groups: dict[tuple[object, ...], Repeats] = {}
        for row in self.rows:
            setting = tuple(row[key] for key in ("method", "target", *self.varied))
            groups.setdefault(setting, []).append(row)
        return list(groups.values())

    @property
    def repeats(self) -> int:
        """The number of draws of each setting."""
        return len(self.settings[0])

    @property
    def is_insecure(self) -> bool:
        return any(row["epsilon"] is None for row in self.rows)

    @property
    def across(self) -> str:
        """The key of the rows that the plots' horizontal axis shows."""
        has_one_epsilon = len({row["target"] or row["nominal_epsilon"] for row in self.rows}) == 1
        if self.varied and has_one_epsilon and self.varied[0] != "aggregator":
            return self.varied[0]
        return "nominal_epsilon"

    @property
    def title(self) -> str:
        across = flag(self.across) if self.across in self.varied else "epsilon"
        return f"{MEASURES[self.measures[0]][0]} against {across}"

    @property
    def files(self) -> dict[str, str]:
        plot = f"{self.measures[0]}.svg"
        return {"Table": "comparison.csv", "LaTeX": "comparison.tex", "Plot": plot, "Page": "comparison.html"}

    @property
    def notes(self) -> list[str]:
        constants = [row["brier_baseline"] for row in self.rows if row["brier_baseline"] is not None]
        notes = []
        if constants:
            notes.append(f"A constant's Brier score is {statistics.median(constants):.4f}; lower is better.")
        if any(row["scored_on"] != "test" for row in self.rows):
            notes.append("The scores come from held-out units, and are noisy.")
        if any(row["optimizer"] == "newton" for row in self.rows):
            notes.append(NEWTON_NOTE)
        if self.repeats > 1:
            notes.append(
                f"Each score is the median of {self.repeats} draws. {self.files['Table']} has them all."
            )
        return notes

    def table(self, *, is_for_print: bool = False) -> list[list[str]]:
        """Return the table's cells: the headers, then a line for each setting and one for any baseline.

        One for print leaves out the releases' names and their use of public data.
        """
        first, *others = self.measures
        others += [key for key in PATE_COLUMNS if _scores(self.rows, key)]
        is_repeated = self.repeats > 1
        described = {"unit": "Unit of privacy"}
        if not is_for_print:
            described["public_data"] = "Public data"
        if not (is_repeated or is_for_print):
            described["release"] = "Release"

        def line(method: str, epsilon: str, rows: Repeats) -> list[str]:
            row = rows[0]
            scores = _scores(rows, first)
            interval = [row.get(f"{first}_{side}") for side in ("low", "high")]
            limits = [min(scores), max(scores)] if len(scores) > 1 else interval
            return [
                method,
                *("" if row.get(name) is None else _value(row[name]) for name in self.varied),
                epsilon,
                _text(first, _median(rows, first)),
                " to ".join(_text(first, limit) for limit in limits if limit is not None),
                *(_text(key, _median(rows, key)) for key in others),
                *(row.get(key, "") for key in described),
            ]

        names = [(MEASURES | PATE_COLUMNS)[key][0] for key in (first, *others)]
        spread = "Range" if is_repeated else "95% interval"
        headers = [
            "Method",
            *map(flag, self.varied),
            "Epsilon",
            names[0],
            spread,
            *names[1:],
            *described.values(),
        ]
        lines = [line(_method_name(rows[0]), _epsilon(rows[0]), rows) for rows in self.settings]
        if self.baseline:
            lines.append(line(BASELINE, "none", [{**self.baseline, "unit": "none"}]))
        return [headers, *lines]

    def write(self, folder: Path) -> None:
        """Write the table as CSV and LaTeX, a plot of each measure, and the page."""
        everything = list(self.rows)
        if self.baseline:
            everything.append({"method": "non-private", **self.baseline})
        columns = {key: [row.get(key) for row in everything] for key in self.rows[0]}
        write_csv(folder / self.files["Table"], columns)
        latex = latex_table(self.table(is_for_print=True))
        (folder / self.files["LaTeX"]).write_text(latex, encoding="utf-8")
        charts = {key: self._chart(key) for key in self.measures}
        for key, chart in charts.items():
            (folder / f"{key}.svg").write_text(chart, encoding="utf-8")
        nb_shown = 1 if self.measures[0] == "accuracy" else 2
        shown = [charts[key] for key in self.measures[:nb_shown]]
        headers, *lines = self.table()
        page = render("comparison.html.jinja", comparison=self, charts=shown, headers=headers, rows=lines)
        (folder / self.files["Page"]).write_text(page, encoding="utf-8")

    def _chart(self, key: str) -> str:
        from pipeline.release.pages.charts import comparison_chart

        curves: dict[str, dict[float | None, list[float]]] = {}
        for rows in self.settings:
            row = rows[0]
            curve = curves.setdefault(self._curve_label(row), {})
            curve.setdefault(row[self.across], []).extend(_scores(rows, key) or [math.nan])
        if self.across in self.varied:
            across = flag(self.across)
        elif self.is_insecure:
            across = "Nominal epsilon (NO guarantee)"
        else:
            across = "Worst-case epsilon"
        baseline = self.baseline[key] if self.baseline else None
        return comparison_chart(across, MEASURES[key][0], curves, baseline)

    def _curve_label(self, row: Row) -> str:
        """Name a row's curve by its method, and by the varied flags that do not move it along the axis."""
        named = [name for name in self.varied if name != self.across and row[name] is not None]
        if row["target"] is None and self.across not in self.varied:
            # The last flag of the noise is what moves it along the axis.
            noise_flags = [name for name in named if name not in ("nb_teachers", "aggregator")]
            if noise_flags:
                named = [name for name in named if name != noise_flags[-1]]
        flags = [f"{flag(name)} {_value(row[name])}" for name in named]
        return " ".join([_method_name(row), *flags])


def _value(value: float | str) -> str:
    """Format a flag's value. A user's own aggregator goes by its name, without its file."""
    return value.rpartition(":")[2] if isinstance(value, str) else f"{value:g}"


def _scores(rows: Sequence[Row], key: str) -> list[float]:
    return [row[key] for row in rows if row.get(key) is not None]


def _median(rows: Repeats, key: str) -> float | None:
    scores = _scores(rows, key)
    return statistics.median(scores) if scores else None


def _epsilon(row: Row) -> str:
    if row["epsilon"] is None:
        return f"INSECURE ({epsilon_text(row['nominal_epsilon'])})"
    return epsilon_text(row["epsilon"])


def _text(key: str, value: float | None) -> str:
    return "" if value is None else format(value, (MEASURES | PATE_COLUMNS)[key][1])
