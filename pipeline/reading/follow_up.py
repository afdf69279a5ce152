"""A time to an event, as users' files hold it: a column of follow-up, and one of how it ended."""

import dataclasses
import re
from collections.abc import Collection
from typing import Any

import numpy as np

from pipeline.errors import UserError
from pipeline.messages import first_few
from pipeline.reading.base import Loaded
from pipeline.reading.options import FALSE, MARKERS, TRUE, fold_name, fold_value

DIGITS = dict.fromkeys(TRUE, "1") | dict.fromkeys(FALSE, "0")
SPAN = r"(?:_?(?:time|days|weeks|months|years|yrs))"
FOLLOW_UP = re.compile(
    rf"(?:fu|follow_?up|surv|survival|os|pfs|dfs|rfs|event){SPAN}+|follow_?up|lenfol|tte|(?:time|days|months|years)_(?:to_(?:event|death)|of_follow_?up)"
)
TIME = re.compile(rf"{SPAN}+|t|duration|t?_?stop")
STATUS = re.compile(
    r"(?:\w+_)?(?:event|status|death|dead|died|deceased|censor|censored|cens)|fstat|fustat|os|e"
)
REVERSED = re.compile(r"(?:\w+_)?(?:cens\w*|cnsr|alive|living|survived|survivor)(?:_\w+)?")
LATE_ENTRY = re.compile(rf"t_?start|start|entry|time_?0|(?:start|entry){SPAN}|{SPAN}_(?:start|entry)")


def missed_follow_up(label: str, columns: Collection[str]) -> str | None:
    """Only names are looked at, which are public.

    >>> missed_follow_up("readmitted", ["time_in_hospital", "marital_status"])
    >>> print(missed_follow_up("event", ["age", "time"]).split(":")[0])
    This looks like a time to an event
    """
    advice = "This looks like a time to an event: {}. Give --label {} --time {} and a --horizon."
    statuses = sorted(name for name in columns if STATUS.fullmatch(name) and "marital" not in name)
    if statuses and (FOLLOW_UP.fullmatch(label) or (TIME.fullmatch(label) and statuses[0].count("_") == 0)):
        return advice.format("as a number, it would count the censored as events", statuses[0], label)
    for name in sorted(columns):
        if FOLLOW_UP.fullmatch(name) or (TIME.fullmatch(name) and STATUS.fullmatch(label)):
            return advice.format(
                f"{name!r} gives the outcome away, and people are followed for unequal times", label, name
            )
    return None


def late_entry(columns: Collection[str]) -> str | None:
    name = min(filter(LATE_ENTRY.fullmatch, columns), default=None)
    return name and (
        f"The column {name!r} looks like late entry, which is not supported: follow-up must start at time 0 "
        f"for everyone. If it does, give --ignore {name}."
    )


def statuses(
    loaded: Loaded, column: str, event: str | None, missing: Collection[str], *, others_censored: bool
) -> np.ndarray:
    """1 for the event, 0 for censoring and NaN for a blank. A file that leaves them in doubt is refused."""
    if event is None and REVERSED.fullmatch(column):
        raise UserError(
            f"In a column named {column!r}, either value may be the event. Name it with --positive."
        )
    texts, rows = np.unique(np.array(loaded.labels, dtype=object), return_inverse=True)
    values = [DIGITS.get(fold_value(text), fold_value(text)) for text in texts]
    codes = [fold_value(loaded.label_codes.get(text, "")) for text in texts]
    wanted = DIGITS.get(event or "", event or "1")
    found = np.array([float(wanted in each) for each in zip(values, codes, strict=True)])
    found[
        [value in MARKERS or fold_value(text) in missing for text, value in zip(texts, values, strict=True)]
    ] = np.nan
    others = sorted({values[at] for at in np.flatnonzero(found == 0)})
    is_plain = all("0" in (values[at], codes[at]) for at in np.flatnonzero(found == 0))
    if not others_censored and (len(others) > 1 if event else not is_plain):
        present = sorted({values[at] for at in np.flatnonzero(found >= 0)})
        seen = f"The column {column!r} has the values {first_few(present)}"
        if len(present) <= 2:
            raise UserError(f"{seen}. Name the one that is the event with --positive.")
        raise UserError(
            f"{seen}. Competing risks are not supported, and treating one as censoring overstates the risk.\n"
            "If all but the event are censoring, give --positive and --others-censored."
        )
    return found[rows]


def as_labels(loaded: Loaded, name: str) -> Loaded:
    """With the times in place of the labels, so that they can be read as a number's are."""
    if loaded.times is None:
        raise UserError(f"The rows have no column or array {name!r} of times. Check --time.")
    return dataclasses.replace(loaded, labels=loaded.times, label_codes={})


def two_columns(y: Any, label: str | None, time: str | None) -> list[tuple[str | None, Any]]:
    """The status and the times, each with its name, from scikit-survival's structured array or a table.

    They are in that order unless names or a column of booleans say otherwise.
    """
    fields = getattr(getattr(y, "dtype", None), "names", None) or ()
    names = list(getattr(y, "columns", fields))
    if not names and np.ndim(y) == 2 and np.shape(y)[1] == 2:
        return [(None, column) for column in np.asarray(y).T]
    if len(names) != 2:
        raise UserError("y must hold the event, then the time: as a structured array, or as two columns.")
    first, second = (fold_name(str(name)) for name in names)
    is_named_time = (
        first == fold_name(time or "")
        or second == fold_name(label or "")
        or TIME.fullmatch(first)
        or FOLLOW_UP.fullmatch(first)
    )
    is_reversed = y[names[0]].dtype != bool and (y[names[1]].dtype == bool or is_named_time)
    return [(name if isinstance(name, str) else None, y[name]) for name in names[:: -1 if is_reversed else 1]]
