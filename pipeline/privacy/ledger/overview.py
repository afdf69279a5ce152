"""A ledger as the operator reads it. It is private."""

from collections.abc import Mapping, Sequence
from typing import Any

from pipeline.messages import Fields, first_few
from pipeline.privacy.accounting.composition import worst_case_epsilon
from pipeline.privacy.accounting.costs import Cost, cost_from_json, threshold_delta
from pipeline.privacy.accounting.rounding import epsilon_text
from pipeline.privacy.ledger.journal import Record
from pipeline.privacy.ledger.ledger import Ledger

HEADERS = ("Entry", "Time (UTC)", "Method", "Outcome", "Draw", "Epsilon", "Delta")


def entry_row(entry: Record) -> list[object]:
    """Entries before format 3 do not record their outcome."""
    own = epsilon_text(worst_case_epsilon([cost_from_json(entry["cost"])], entry["delta"]))
    label = entry.get("label", {})
    values = " to ".join(f"{end:g}" for end in label.get("label_range") or ()) or first_few(
        label.get("classes", ())
    )
    values = f"by {label['survival']['horizon']:g}" if "survival" in label else values
    outcome = f"{label['name']} ({values})" if label.get("name") and values else label.get("name") or values
    return [
        *(
            entry["time"][:16].replace("T", " "),
            entry["method"],
            outcome,
            entry.get("settings", {}).get("draw", ""),
        ),
        *("INSECURE" if entry["insecure"] else own, f"{entry['delta']:g}"),
    ]


def entry_fields(ledger: Ledger, entry: Record) -> Fields:
    fields = [
        (
            "Settings",
            pairs({name: value for name, value in entry.get("settings", {}).items() if name != "draw"}),
        )
    ]
    if "answers" in entry:
        labels = entry["answers"]["labels"]  # an unanswered query has -1
        queries = f"{len(labels):,} asked, {sum(label >= 0 for label in labels):,} answered"
        fields += [("Mechanism", pairs(entry["mechanism"])), ("Queries", queries)]
    return [field for field in (*fields, ("Release", ", ".join(ledger.releases_of(entry)))) if field[1]]


def pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name} {value:g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in values.items()
        if not name.endswith("_source") and name != "survey" and value is not None
    )


def total_fields(ledger: Ledger, delta: float) -> list[tuple[str, str]]:
    budget, delta = ledger.budget(), total_delta(ledger, delta)
    total, count = ledger.total_epsilon(delta), len(ledger.entries())
    if total is None:
        return [("Ledger total", "no guarantee: the ledger holds a run with seeded noise")]
    spent = f"{epsilon_text(total)} at delta {delta:g} over {count} {'charge' if count == 1 else 'charges'}"
    if budget is None:
        return [("Ledger total", f"{spent} (informative: no --budget is set)")]
    left = f"{budget.epsilon:g}, with {ledger.what_is_left(budget)}"
    return [("Ledger total", f"{spent} (informative: the guarantee is the budget)"), ("Budget", left)]


def total_delta(ledger: Ledger, usual: float) -> float:
    return budget.delta if (budget := ledger.budget()) else max(usual, 2 * threshold_delta(ledger.costs()))


def cost_text(ledger: Ledger, costs: Sequence[Cost], delta: float) -> str:
    alone, after = (
        epsilon_text(worst_case_epsilon(each, delta)) for each in (costs, [*ledger.costs(), *costs])
    )
    return (
        f"Total cost: epsilon {alone} at delta {delta:g}, in {len(costs)} new "
        f"{'run' if len(costs) == 1 else 'runs'}. That takes the ledger {ledger.folder} to {after}."
    )
