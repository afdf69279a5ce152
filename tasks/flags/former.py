"""A command that ledger format 1 paid for keeps that version's defaults, reader and keys."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

from luigi.cmdline_parser import CmdlineParser

from pipeline.digests import digest_json
from pipeline.errors import UserError
from pipeline.ledger.journal import HEAD
from pipeline.ledger.ledger import Ledger

if TYPE_CHECKING:
    from tasks.flags.release import ReleaseFlags

NOTE = (
    "An earlier version paid for this command, so it keeps that version's method. "
    "Another --draw would use the new method, and be charged."
)
_verdicts: dict[tuple[str, Any], bool] = {}


def was_paid_for(flags: "ReleaseFlags") -> bool:
    """Asked before any stage has run, so it reads the data itself, but only where an entry might match."""
    heads = tuple(
        (head.parent, head.stat().st_ctime_ns) for head in Path(flags.ledger_dir).absolute().glob(f"*/{HEAD}")
    )
    paid = frozenset().union(*(_former_settings(*head) for head in heads))
    if not paid:
        return False
    former = flags.assuming(former_defaults=True)
    try:
        settings = former.charged_settings()
        if digest_json(settings) not in paid:
            return False
        source = flags.source(former_reader=True)
        if not source.is_available():
            source.fetch()
        command = repr([settings, former.request(), source.settings, flags.name, flags.insecure_noise_seed])
        # A program may edit files between runs, and a command looks once.
        state = None if CmdlineParser.get_instance() else (heads, digest_json(source.private_fingerprint()))
        if (command, state) not in _verdicts:
            public = source.load_public(_ignore)
            data = flags.identity_of(source.load_private(public, _ignore).digest(), None)
            entry = former.spending_on(data, public, public.pool_digest()).stored_entry()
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


def _ignore(note: str) -> None:
    pass
