"""A ledger as the operator reads it. It is private."""

from collections.abc import Sequence

from pipeline.privacy.accounting.composition import worst_case_epsilon
from pipeline.privacy.accounting.costs import Cost, cost_from_json, threshold_delta
from pipeline.privacy.accounting.rounding import epsilon_text
from pipeline.privacy.ledger.journal import Record
from pipeline.privacy.ledger.ledger import Ledger

HEADERS = ("Entry", "Time (UTC)", "Release", "Teachers", "Draw", "Asked", "Answered", "Epsilon", "Delta")


def entry_row(entry: Record) -> list[object]:
    own = epsilon_text(worst_case_epsilon([cost_from_json(entry["cost"])], entry["delta"]))
    epsilon = "INSECURE" if entry["insecure"] else own
    details: list[object] = [entry["method"], "", "", "", ""]
    if entry["method"] in ("dpsgd", "federated", "survey"):
        details[2] = entry["settings"]["draw"]
    if "answers" in entry:
        labels, settings = entry["answers"]["labels"], entry["settings"]
        details = [
            *(entry["mechanism"]["aggregator"], settings["nb_teachers"], settings["draw"]),
            *(len(labels), sum(label >= 0 for label in labels)),  # an unanswered query has -1
        ]
    return [entry["time"][:16].replace("T", " "), *details, epsilon, f"{entry['delta']:g}"]


def total_fields(ledger: Ledger, delta: float) -> list[tuple[str, str]]:
    budget = ledger.budget()
    delta = budget.delta if budget else max(delta, 2 * threshold_delta(ledger.costs()))
    total, count = ledger.total_epsilon(delta), len(ledger.entries())
    if total is None:
        return [("Ledger total", "no guarantee: the ledger holds a run with seeded noise")]
    spent = f"{epsilon_text(total)} at delta {delta:g} over {count} {'charge' if count == 1 else 'charges'}"
    if budget is None:
        return [("Ledger total", f"{spent} (informative: no --budget is set)")]
    return [("Ledger total", spent), ("Budget", f"{budget.epsilon:g}, with {ledger.what_is_left(budget)}")]


def cost_text(ledger: Ledger, costs: Sequence[Cost], delta: float) -> str:
    alone, after = (
        epsilon_text(worst_case_epsilon(each, delta)) for each in (costs, [*ledger.costs(), *costs])
    )
    return (
        f"Total cost: epsilon {alone} at delta {delta:g}, in {len(costs)} new "
        f"{'run' if len(costs) == 1 else 'runs'}. That takes the ledger {ledger.folder} to {after}."
    )
