"""--dry-run: all that can be known before a charge, with nothing written."""

from dataclasses import dataclass
from typing import Any

import luigi

from models.features import PublicFeatures
from pipeline import preview
from pipeline.datasets import PrivateData, PublicData
from tasks.base import Task
from tasks.data import FetchData
from tasks.flags.release import ReleaseFlags
from tasks.parameters import switch
from tasks.terminal import say, say_columns, say_fields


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
        loaded: dict[bool, tuple[PublicData, PrivateData]] = {}
        features: dict[tuple[bool, str], PublicFeatures] = {}
        spendings, doubts = [], []
        for run in self.task.runs():
            if (reader := run.keeps_former_reader()) not in loaded:
                loaded[reader] = _read(run, reader)
            (public, private), name = loaded[reader], run.features_name()
            run.scoring(public)
            if (reader, name) not in features:
                features[reader, name] = PublicFeatures.of(
                    name, public.encoding, public.pool, public.test_x, run.device
                )
            data = run.identity_of(private.digest(), private.people and (lambda found=private.people: found))
            spending = run.spending_on(data, public, public.pool_digest())
            featurizer = features[reader, name].featurizer
            run.rehearse(spending, public, featurizer, fully=True)
            run.check_can_read(private, public, featurizer)
            if not run.spends():
                say_fields(
                    f"Plan of {run.task_family}",
                    [("Cost", "none: the model has no guarantee, and is not released")],
                )
                continue
            say_fields(f"Plan of {run.task_family}", preview.plan_fields(spending))
            spendings.append(spending)
            if spending.owed():
                doubts += [*run.doubts(spending, private.counts(), private.y), *run.hints(spending)]
            doubts += [
                *spending.shelf.doubts(spending.data),
                *filter(None, [run.former_note(len(public.classes))]),
            ]
        for ledger in dict.fromkeys(spending.ledger for spending in spendings):
            say_fields(None, preview.ledger_fields([each for each in spendings if each.ledger == ledger]))
        if doubts:
            say(
                "\n".join(
                    ["\nDoubts", *(f"  - {doubt[0].upper()}{doubt[1:]}" for doubt in dict.fromkeys(doubts))]
                )
            )
        preview.check_together(spendings)


def _read(run: ReleaseFlags, former_reader: bool) -> tuple[PublicData, PrivateData]:
    """From the files, since a cached stage would not repeat its notes."""
    source = run.source(former_reader=former_reader)
    public = source.load_public(say)
    private = source.load_private(public, say)
    if public.encoding.columns:
        say_columns("Columns", preview.column_lines(public, private))
    say_fields("Data", preview.data_fields(public, private, run.unit_column()))
    return public, private
