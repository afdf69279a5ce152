"""--dry-run: all that can be known before a charge, with nothing written."""

from dataclasses import dataclass
from typing import Any

import luigi

from models.features import Featurizer, PublicFeatures
from pipeline import preview
from pipeline.datasets import PrivateData, PublicData
from tasks.base import Task
from tasks.data import FetchData
from tasks.flags.release import ReleaseFlags
from tasks.parameters import switch
from tasks.terminal import say, say_columns, say_fields

UNCHARGED = "none: the model has no guarantee, and is not released"
_Rows = tuple[PublicData, PrivateData, Featurizer]


class Spender(Task):
    """A task that may charge a ledger."""

    dry_run = switch("Read everything, and show the plan, its cost and all doubts. Charge and write nothing")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Replaced whole, so that no path of the real task can be reached.
        for name in ("complete", "requires", "run", "finished") if self.dry_run else ():
            setattr(self, name, getattr(DryRun(self), name))

    def is_dry_run(self) -> bool:
        return self.dry_run

    def spends(self) -> bool:
        return True

    def runs(self) -> list[Any]:
        return [self]


@dataclass(frozen=True)
class DryRun:
    task: Spender

    def complete(self) -> bool:
        return False

    def requires(self) -> list[luigi.Task]:
        return [self.task.clone(FetchData)]

    def finished(self) -> None:
        say("\nThis was a dry run: nothing was charged, and no budget was set.")

    def run(self) -> None:
        rows: dict[tuple[bool, str], _Rows] = {}  # which a comparison's runs mostly share
        spendings, doubts = [], []
        for run in self.task.runs():
            if (how := (run.keeps_former_reader(), run.features_name())) not in rows:
                rows[how] = _read(run)
            spending, found = _tried(run, *rows[how])
            plan = preview.plan_fields(spending) if run.spends() else [("Cost", UNCHARGED)]
            say_fields(f"Plan of {run.task_family}", plan)
            if run.spends():
                spendings.append(spending)
                doubts += found
        for ledger in dict.fromkeys(spending.ledger for spending in spendings):
            say_fields(None, preview.ledger_fields([each for each in spendings if each.ledger == ledger]))
        if doubts:
            say("\nDoubts")
        for doubt in dict.fromkeys(doubts):
            say(f"  - {doubt[0].upper()}{doubt[1:]}")
        preview.check_together(spendings)


def _read(run: ReleaseFlags) -> _Rows:
    """From the files, since a cached stage would not repeat its notes."""
    source = run.source(former_reader=run.keeps_former_reader())
    public = source.load_public(say)
    private = source.load_private(public, say)
    if public.encoding.columns:
        say_columns("Columns", preview.column_lines(public, private))
    say_fields("Data", preview.data_fields(public, private, run.unit_column()))
    features = PublicFeatures.of(run.features_name(), public.encoding, public.pool, public.test_x, run.device)
    return public, private, features.featurizer


def _tried(
    run: ReleaseFlags, public: PublicData, private: PrivateData, featurizer: Featurizer
) -> tuple[Any, list[str]]:
    """What the run would pay for, and its doubts."""
    run.scoring(public)
    people = private.people
    data = run.identity_of(private.digest(), None if people is None else lambda: people)
    spending = run.spending_on(data, public, public.pool_digest())
    run.rehearse(spending, public, featurizer, fully=True)
    run.check_can_read(private, public, featurizer)
    doubts = (
        [*run.doubts(spending, private.counts(), private.y), *run.hints(spending)] if spending.owed() else []
    )
    doubts += spending.shelf.doubts(spending.data)
    return spending, [*doubts, *filter(None, [run.former_note(len(public.classes))])]
