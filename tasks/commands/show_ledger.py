"""What has been spent, and what it paid for."""

from pathlib import Path

from models.learners.learner import Learner
from models.release.folders import release_files, replace_release, temporary_release
from pipeline.commands.paid_entry import PaidEntry
from pipeline.commands.total import total_statement
from pipeline.errors import UserError, check_between
from pipeline.outcomes import stated_outcome
from pipeline.privacy.ledger.folder import LedgerFolder
from pipeline.privacy.ledger.index import indexed_ledgers
from pipeline.privacy.ledger.ledger import Ledger
from pipeline.privacy.ledger.overview import HEADERS, entry_fields, entry_row, total_fields
from pipeline.privacy.ledger.requests import Draft
from pipeline.spec.declaring import ArtifactFlags, integer, listed, path
from pipeline.spec.run import DeltaFlag, LedgerFlags
from pipeline.storage.files import save_whole
from tasks.past_runs import RunChooser
from tasks.runtime.task import Command
from tasks.terminal import say, say_fields, say_table


class ShowLedger(LedgerFlags, DeltaFlag, Command):
    """List the entries of every ledger, or of the one that --name gives. Or write one entry out."""

    takes = (ArtifactFlags, *RunChooser.takes)  # so that its name can replace a run's in a command

    entry = integer(None, "The number of an entry, whose labels or model go to --out. It is free").within(1)
    out = path(None, "The folder that --entry is written to")
    statement = path(None, "A Markdown file to write, with a statement of the total that is safe to publish")

    def check_flags(self) -> None:
        super().check_flags()
        if (self.entry is None) != (self.out is None):
            raise UserError("--entry and --out go together, as in --entry 1 --out DIR.")

    def run(self) -> None:
        folder = self.ledgers()
        ledgers = [folder.named(self.name)] if self.name else folder.ledgers()
        if self.name and not ledgers[0].folder.exists():
            known = ", ".join(ledger.folder.name for ledger in folder.ledgers()) or "none"
            raise UserError(
                f"There is no ledger named {self.name} in {folder.folder.absolute()}. It has: {known}."
            )
        if not (self.out or self.statement):
            self._list(folder, ledgers)
            return
        if len(ledgers) != 1:
            known = ", ".join(ledger.folder.name for ledger in ledgers) or "none"
            raise UserError(
                f"Say with --name which ledger is meant. {folder.folder.absolute()} has: {known}."
            )
        if self.out:
            self._write_out(ledgers[0], Path(self.out))
        if self.statement:
            save_whole(Path(self.statement), total_statement(ledgers[0], self.delta).encode())
            say(f"Wrote {self.statement}, which is safe to publish.")

    def _list(self, folder: LedgerFolder, ledgers: list[Ledger]) -> None:
        """Show every ledger that can be read, and only then report any that is damaged."""
        if not ledgers:
            say(f"There are no ledgers in {folder.folder.absolute()}.")
        faults = []
        for ledger in ledgers:
            try:
                rows = [[number, *entry_row(entry)] for number, entry in enumerate(ledger.entries(), 1)]
            except UserError as error:
                faults.append(str(error))
                continue
            say_table(f"Ledger {ledger.folder.absolute()} (private)", HEADERS, rows)
            for number, entry in enumerate(ledger.entries(), 1):
                if fields := entry_fields(ledger, entry):
                    say_fields(f"Entry {number}", fields)
            say_fields(None, total_fields(ledger, self.delta))
        if folder.is_default and not self.name:
            for other in indexed_ledgers():
                if other.folder.exists() and other.folder.parent != folder.folder.resolve():
                    say(f"Another folder's ledger has a budget: {other.folder}")
        if faults:
            raise UserError("\n".join(faults))

    def _write_out(self, ledger: Ledger, out: Path) -> None:
        assert self.entry is not None
        check_between("--entry", self.entry, 1, len(ledger.entries()))
        entry = ledger.entries()[self.entry - 1]
        flags = self.param_kwargs  # with those of the runs, which come from `takes`
        outcome = stated_outcome(listed(flags["classes"]), listed(flags["label_range"]), "--classes")
        own_model = None
        if ".py:" in flags["model"]:
            own_model = Learner.parse("--model", flags["model"]).starting_from(flags["initial_weights"])
        paid = PaidEntry(
            ledger=ledger, entry=entry, announce=say, stated_outcome=outcome, own_model=own_model
        )
        release_files(out)  # refuses a folder that holds anything else
        with temporary_release(paid.write) as folder:
            Draft(ledger, paid.entry).publish()
            replace_release(out, {file.name: file.read_bytes() for file in folder.iterdir()})
        say(f"Wrote the {paid.entry.bought} of entry {self.entry} to {out}. It cost nothing.")
