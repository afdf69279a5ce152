"""A command that ledger format 1 paid for keeps that version's defaults, reader and keys."""

import dataclasses
import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.errors import UserError
from pipeline.ledger.journal import HEAD
from pipeline.ledger.ledger import Ledger
from pipeline.messages import silent
from pipeline.storage.digests import digest_json

if TYPE_CHECKING:
    from models.runs.run import Run

NOTE = (
    "An earlier version paid for this command, so it keeps that version's method. "
    "Another --draw would use the new method, and be charged."
)
_verdicts: dict[tuple[str, Any], bool] = {}


def was_paid_for(run: "Run") -> bool:
    """Asked before any stage has run, so it reads the data itself, but only where an entry might match."""
    heads = tuple(
        (head.parent, head.stat().st_ctime_ns) for head in Path(run.ledger_dir).absolute().glob(f"*/{HEAD}")
    )
    paid = frozenset().union(*(_former_settings(*head) for head in heads))
    if not paid:
        return False
    former = run.assuming(former_defaults=True)
    try:
        settings = former.charged_settings()
        if digest_json(settings) not in paid:
            return False
        source = run.source(former_reader=True)
        if not source.is_available():
            source.fetch()
        command = repr([settings, former.request(), source.settings, run.name, run.insecure_noise_seed])
        state = None if run.looks_once else (heads, digest_json(source.private_fingerprint()))
        if (command, state) not in _verdicts:
            public = source.load_public(silent)
            private = dataclasses.replace(source.load_private(public, silent), people=None)
            entry = former.charge(private, public).stored_entry()
            _verdicts[command, state] = entry is not None and entry["format"] == 1
    except UserError:
        return False  # the stage that meets the same fault reports it, before any charge
    return _verdicts[command, state]


@functools.lru_cache(maxsize=256)
def _former_settings(folder: Path, _changed: int) -> frozenset[str]:
    try:
        entries = Ledger(folder).entries()
    except UserError:
        return frozenset()  # a damaged ledger stops the runs that use it, and no others
    return frozenset(digest_json(entry.get("settings")) for entry in entries if entry["format"] == 1)
