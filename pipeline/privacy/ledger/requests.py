"""One request has one published result, whatever the private rows are.

That is rule 5 of docs/explanation/privacy.md.

If a request repeated its result on the same rows and drew afresh on others, two published models would show,
by being equal or not, whether anyone had joined. So an entry's keys are public, and other rows are refused.
Only an estimator, whose folds are other rows on purpose, leaves drafts. Saving one publishes it.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

from pipeline.errors import UserError
from pipeline.privacy.ledger.entry import Entry
from pipeline.privacy.ledger.journal import Record
from pipeline.privacy.ledger.ledger import Ledger
from pipeline.provenance import Provenance
from pipeline.storage.files import held_lock

E = TypeVar("E", bound=Entry)


@dataclass(frozen=True, kw_only=True)
class Request:
    """The public things that identify a charge. The private rows are never among them."""

    method: str
    settings: Record  # with the draw's number
    reading: Record  # the flags that can change a private cell's value
    label: Record  # its name, and its classes or its range
    version: str  # of the library's code
    code: str | None = None  # a digest of a user's own model, which its comments do not change
    insecure_noise_seed: int | None = None
    provenance: Provenance | None = None  # which its entry records. It is no part of any key

    @property
    def draw(self) -> int:
        return self.settings["draw"]

    def by_code(self) -> Self:
        """Return the request with the code of a user's files in place of their exact text."""
        if self.code is None:
            return self
        return dataclasses.replace(self, settings=without_sources(self.settings) | {"code": self.code})


def sharing_a_key(entries: list[E], keys: list[str], label_name: str | None) -> list[E]:
    """Return the entries of this label that have any of the keys. A label with no name may be any column."""

    def is_same_label(entry: Entry) -> bool:
        return None in (label_name, entry.label_name) or label_name == entry.label_name

    return [entry for entry in entries if set(keys).intersection(entry.keys) and is_same_label(entry)]


def published_among(ledger: Ledger, entries: Sequence[Entry]) -> Entry | None:
    """Return the first of these entries that is no draft, or whose estimator was saved."""
    saved = {record["entry"] for record in ledger.records("publication")}
    return next((entry for entry in entries if not entry.is_draft or entry.checksum in saved), None)


def mark_published(ledger: Ledger, entry: Entry) -> None:
    """Publish a draft, unless its request was published on other rows. The caller holds the lock."""
    if published_among(ledger, [entry]):
        return
    if published_among(ledger, sharing_a_key(ledger.entries(), entry.keys, entry.label_name)):
        raise rows_changed(ledger, entry.method, "this model cannot be saved or pickled")
    ledger.journal.append({"kind": "publication", "entry": entry.checksum})


def rows_changed(ledger: Ledger, method: str, consequence: str, *, is_upgraded: bool = False) -> UserError:
    """Return the error for a request that was published on other rows.

    `is_upgraded` says that an earlier version paid, which may have read some cells in another way.
    """
    otherwise = ", or this version reads them differently" if is_upgraded else ""
    return UserError(
        f"The private rows have changed since the ledger {ledger.folder} paid for these settings{otherwise}, "
        f"so {consequence}.\nTo pay for a new model of these rows, give --draw {unused_draw(ledger, method)}."
    )


def code_changed(ledger: Ledger, method: str) -> UserError:
    """Return the error for a command that was paid for when the user's model had other code."""
    return UserError(
        f"Your model's code has changed since the ledger {ledger.folder} paid for these settings, so the run "
        "has stopped, and nothing was charged.\n"
        f"To pay for a model of the new code, give --draw {unused_draw(ledger, method)}. To get the paid "
        "one again, undo the change."
    )


def without_sources(settings: Record) -> Record:
    """Return the settings, apart from the digests of the exact text of a user's files."""
    return {name: value for name, value in settings.items() if not name.endswith("_source")}


def unused_draw(ledger: Ledger, method: str) -> int:
    """Return the next number to give as --draw. Every method of a draw shares its survey."""
    alike = [each for each in ledger.entries() if each.method == method or "survey" in (method, each.method)]
    return 1 + max(each.draw or 0 for each in alike)


@dataclass(frozen=True, repr=False)
class Draft:
    """The entry of an estimator's model, which may not have been published yet."""

    ledger: Ledger
    entry: Entry

    def publish(self) -> None:
        """Record that the model has left the process."""
        if self.ledger.folder.exists():  # a ledger that is gone is no reason to lose a paid model too
            with held_lock(self.ledger.folder.with_name(".lock")):
                mark_published(self.ledger, self.entry)
