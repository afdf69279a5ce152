"""A statement of all that a ledger has spent, which is safe to publish.

It has only what is public in each entry: no time, path, digest or count of the rows.
"""

from pipeline.privacy.accounting.composition import worst_case_epsilon
from pipeline.privacy.ledger.folder import CLIENTS
from pipeline.privacy.ledger.ledger import Ledger
from pipeline.privacy.ledger.overview import total_delta
from pipeline.release.pages import render
from pipeline.release.statement import CLIENT, METHOD_NAMES


def total_statement(ledger: Ledger, delta: float) -> str:
    """Return the statement of a ledger's total, in Markdown."""
    entries = ledger.entries()
    delta = total_delta(ledger, delta)
    lines = [
        (METHOD_NAMES.get(entry.method, entry.method.capitalize()), worst_case_epsilon([entry.cost], delta))
        for entry in entries
    ]
    unit = ledger.records("opening")[0]["unit_column"] or "row"
    if CLIENTS.search(ledger.folder.name):
        unit = CLIENT
    return render(
        "total.md.jinja",
        lines=lines,
        total=ledger.total_epsilon(delta),
        delta=delta,
        budget=ledger.budget(),
        unit=unit,
        has_drafts=any(entry.is_draft for entry in entries),
    )
