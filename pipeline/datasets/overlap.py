"""Refusing public or test data that is really private."""

import numpy as np

from pipeline.errors import UserError
from pipeline.reading.base import Loaded
from pipeline.reading.options import Roles
from pipeline.reading.units import unit_id

UNPROTECTED = "and its rows get no protection"


def check_units_apart(flag: str, others: Loaded, private_ids: set[str], roles: Roles) -> None:
    for row, text in enumerate(others.units or ()):
        if unit_id(text, roles) in private_ids:
            raise UserError(
                f"{flag} shares unit ids with the private data ({text.strip()!r} in {others.place(row)}), "
                f"{UNPROTECTED}.\nRemove those people from one of the two files."
            )


def check_rows_apart(name: str, theirs: np.ndarray, ours: np.ndarray) -> None:
    """Given sorted marks, catches the private rows saved again, in any order, labelled or not."""
    repeats = np.mean(ours[1:] == ours[:-1]) if len(ours) > 1 else 0
    shared = np.mean(ours[np.searchsorted(ours, theirs).clip(max=len(ours) - 1)] == theirs)
    # Where private rows often equal one another, other people's rows will equal them too.
    if np.array_equal(ours, theirs) or (shared > 0.5 and repeats < 0.05):
        raise UserError(f"{name} is mostly rows of the private data, {UNPROTECTED}. Give other rows.")
