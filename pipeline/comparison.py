"""Several releases side by side: their joint cost beforehand, and their accuracy afterwards."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol

from pipeline.accounting.composition import worst_case_epsilon
from pipeline.accounting.costs import Cost
from pipeline.claim import METHOD_NAMES
from pipeline.errors import UserError
from pipeline.figures import epsilon_text
from pipeline.ledger.ledger import Ledger
from pipeline.pages import render
from pipeline.tables import write_csv

FILES = {"Table": "comparison.csv", "Plot": "accuracy.svg", "Page": "comparison.html"}
HEADERS = ("Method", "Epsilon", "Accuracy", "95% interval", "Unit of privacy", "Public data", "Release")
BASELINE = "No privacy (private)"


class Spending(Protocol):
    @property
    def ledger(self) -> Ledger: ...

    def owed(self) -> list[Cost]: ...


def owed_by_ledger(runs: Iterable[Spending]) -> dict[Ledger, list[Cost]]:
    owed: dict[Ledger, list[Cost]] = {}
    for run in runs:
        owed.setdefault(run.ledger, []).extend(run.owed())
    return {ledger: costs for ledger, costs in owed.items() if costs}


def cost_text(ledger: Ledger, costs: Sequence[Cost], delta: float) -> str:
    alone, after = (
        epsilon_text(worst_case_epsilon(each, delta)) for each in (costs, [*ledger.costs(), *costs])
    )
    return (
        f"Total cost: epsilon {alone} at delta {delta:g}, in {len(costs)} new "
        f"{'run' if len(costs) == 1 else 'runs'}. That takes the ledger {ledger.folder} to {after}."
    )


def check_affordable(ledger: Ledger, costs: Sequence[Cost]) -> None:
    """All or nothing: half a comparison would spend the budget and answer nothing."""
    budget = ledger.budget()
    if budget and not budget.admits([*ledger.costs(), *costs]):
        raise UserError(
            f"Together these runs could overrun the budget of {budget.epsilon:g} in the ledger "
            f"{ledger.folder}.\n"
            f"It has {ledger.what_is_left(budget)}. Nothing was charged. Use fewer or smaller --epsilons."
        )


def result_row(report: dict[str, Any], target: float, release: str) -> dict[str, Any]:
    if report["method"] == "pate":
        use = f"labels {report['pool_rows']:,} pool rows"
    else:
        use = f"fits features on {report['pool_rows']:,} pool rows" if report["pool_rows"] else "no pool"
    low, high = report["accuracy_interval"]
    return {
        "method": report["method"],
        "target": target,
        **{key: report[key] for key in ("epsilon", "delta", "accuracy")},
        **{
            "accuracy_low": low,
            "accuracy_high": high,
            "unit": report["unit"],
            "public_data": use,
            "release": release,
        },
    }


def text_rows(rows: Sequence[dict[str, Any]], baseline: float | None) -> list[list[str]]:
    lines = [
        [
            METHOD_NAMES[row["method"]],
            "INSECURE" if row["epsilon"] is None else epsilon_text(row["epsilon"]),
            f"{row['accuracy']:.1%}",
            f"{row['accuracy_low']:.1%} to {row['accuracy_high']:.1%}",
            *(row[key] for key in ("unit", "public_data", "release")),
        ]
        for row in rows
    ]
    return lines + ([] if baseline is None else [[BASELINE, "none", f"{baseline:.1%}", "", "none", "", ""]])


def write_comparison(folder: Path, rows: Sequence[dict[str, Any]], baseline: float | None) -> None:
    from pipeline.pages.charts import comparison_chart

    everything = [*rows, *([] if baseline is None else [{"method": "non-private", "accuracy": baseline}])]
    write_csv(folder / FILES["Table"], {key: [row.get(key) for row in everything] for key in rows[0]})
    curves: dict[str, list[tuple[float, float]]] = {}
    for row in rows:
        curves.setdefault(METHOD_NAMES[row["method"]], []).append(
            (row["epsilon"] or row["target"], row["accuracy"])
        )
    chart = comparison_chart(curves, baseline)
    (folder / FILES["Plot"]).write_text(chart, encoding="utf-8")
    page = render(
        "comparison.html.jinja",
        chart=chart,
        headers=HEADERS,
        rows=text_rows(rows, baseline),
        baseline=baseline,
    )
    (folder / FILES["Page"]).write_text(page, encoding="utf-8")
