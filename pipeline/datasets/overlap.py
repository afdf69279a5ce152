"""Refusing public or test data that is really private."""

import numpy as np

from pipeline.errors import UserError
from pipeline.privacy.ledger.people import beyond_chance
from pipeline.reading.base import Loaded
from pipeline.reading.options import Roles
from pipeline.reading.units import unit_id

UNPROTECTED = "and its rows get no protection"


def check_units_apart(flag: str, others: Loaded, private_ids: set[str], roles: Roles) -> None:
    """Refuse public or test rows that have the id of a private unit."""
    for row, text in enumerate(others.units or ()):
        if unit_id(text, roles) in private_ids:
            raise UserError(
                f"{flag} shares unit ids with the private data ({text.strip()!r} in {others.place(row)}), "
                f"{UNPROTECTED}.\nRemove those people from one of the two files."
            )


def check_rows_apart(name: str, theirs: np.ndarray, ours: np.ndarray) -> None:
    """Refuse public or test rows that are private ones saved again, in any order, labelled or not.

    `theirs` and `ours` are the sorted row hashes of those rows and of the private ones.
    """
    if np.array_equal(ours, theirs) or beyond_chance(ours, theirs):
        raise UserError(
            f"{name} shares {np.isin(theirs, ours).sum():,} rows with the private data, more than strangers "
            f"would by chance, {UNPROTECTED}.\nGive other rows or, if those are public, take them out of the "
            "private file."
        )
