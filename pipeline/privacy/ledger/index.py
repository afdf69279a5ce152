"""This user's list of the ledgers that have a budget, so that no working folder escapes one.

That is rule 12 of docs/explanation/privacy.md.
"""

from pathlib import Path

import platformdirs

from pipeline.errors import UserError
from pipeline.privacy.ledger.ledger import Ledger
from pipeline.storage.files import held_lock, json_bytes, make_private_folder, read_json, write_durably


def index_path() -> Path:
    """Return the list's file, which is in the user's state folder."""
    return platformdirs.user_state_path("pate-pipeline") / "budgets.json"


def indexed_ledgers() -> list[Ledger]:
    """Return the listed ledgers, the oldest first. Some may have been moved or deleted since."""
    path = index_path()
    try:
        if not path.exists():
            return []
        return [Ledger(Path(folder)) for folder in read_json(path)["ledgers"]]
    except (ValueError, TypeError, KeyError):
        raise UserError(
            f"{path}, which lists the ledgers that have a budget, is damaged.\n"
            "Restore it, or delete it and rerun a command in the folder of each such ledger."
        ) from None


def is_indexed(ledger: Ledger) -> bool:
    return Ledger(ledger.folder.resolve()) in indexed_ledgers()


def add_to_index(ledger: Ledger) -> None:
    """Add a ledger to the end of the list, unless it is there."""
    path = index_path()
    try:
        make_private_folder(path.parent)
        with held_lock(path.with_name(".lock")):
            folders = dict.fromkeys(str(each.folder.resolve()) for each in (*indexed_ledgers(), ledger))
            write_durably(path, json_bytes({"format": 1, "ledgers": list(folders)}), replace=True)
    except OSError as error:
        raise UserError(
            f"Cannot list this budget in {path}: {error.strerror}. Without that, another folder could spend "
            "it again.\nSet XDG_STATE_HOME to a folder that you can write."
        ) from error
