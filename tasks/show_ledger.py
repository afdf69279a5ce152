"""What has been spent."""

from pipeline.errors import UserError
from pipeline.ledger.overview import HEADERS, entry_row, total_fields
from tasks.base import Command
from tasks.flags.pate import PateFlags
from tasks.terminal import say, say_fields, say_table


class ShowLedger(PateFlags, Command):
    """List the entries of every ledger, or of the one that --name gives."""

    needs_pool = False

    def run(self) -> None:
        shelf = self.shelf()
        ledgers = [shelf.named(self.name)] if self.name else shelf.ledgers()
        if self.name and not ledgers[0].folder.exists():
            known = ", ".join(ledger.folder.name for ledger in shelf.ledgers()) or "none"
            raise UserError(
                f"There is no ledger named {self.name} in {shelf.folder.absolute()}. It has: {known}."
            )
        if not ledgers:
            say(f"There are no ledgers in {shelf.folder.absolute()}.")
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
