"""What has been spent."""

from models.runs.flags import ArtifactFlags
from models.runs.privacy import DeltaFlag, LedgerFlags
from pipeline.errors import UserError
from pipeline.ledger.overview import HEADERS, entry_row, total_fields
from tasks.past_runs import RunChooser
from tasks.runtime.task import Command
from tasks.terminal import say, say_fields, say_table


class ShowLedger(LedgerFlags, DeltaFlag, Command):
    """List the entries of every ledger, or of the one that --name gives."""

    takes = (ArtifactFlags, *RunChooser.takes)  # so that its name can replace a run's in a command

    def run(self) -> None:
        folder = self.ledgers()
        ledgers = [folder.named(self.name)] if self.name else folder.ledgers()
        if self.name and not ledgers[0].folder.exists():
            known = ", ".join(ledger.folder.name for ledger in folder.ledgers()) or "none"
            raise UserError(
                f"There is no ledger named {self.name} in {folder.folder.absolute()}. It has: {known}."
            )
        if not ledgers:
            say(f"There are no ledgers in {folder.folder.absolute()}.")
        faults = []
        for ledger in ledgers:
            try:
                rows = [entry_row(entry) for entry in ledger.entries()]
            except UserError as error:
                faults.append(str(error))
                continue
            say_table(f"Ledger {ledger.folder.absolute()} (private)", HEADERS, rows)
            say_fields(None, total_fields(ledger, self.delta))
        if faults:
            raise UserError("\n".join(faults))
