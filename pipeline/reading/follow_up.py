"""A time to an event, as users' files hold it: a column of follow-up, and one of how it ended."""

import dataclasses
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from pipeline.errors import UserError
from pipeline.messages import first_few
from pipeline.reading.base import FEW_ROWS, Loaded
from pipeline.reading.encodings import Column, Encoding
from pipeline.reading.missing_codes import PRIVATE_ROWS, PRIVATE_SHARE, refuse_likely, suspects
from pipeline.reading.options import FALSE, MARKERS, TRUE, Codes, fold_name, fold_value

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


# What the classes of a label named "status" are, where it is the status at the end of follow-up.
ENDINGS = re.compile(
    r"\d|yes|no|true|false|[a-z]|.*(?:dea[dt]|died|deceased|live|living|cens|event|relaps|recur|fail).*"
)
MOST_LOST = 0.1  # of the rows of one status, or with no status


def missed_follow_up(label: str, columns: Collection[str], classes: Collection[str] = ()) -> str | None:
    """Return advice if a run with no --time looks like a time to an event, or else None.

    Only names and classes are looked at, which are public.

    >>> missed_follow_up("readmitted", ["time_in_hospital", "marital_status"])
    >>> missed_follow_up("status", ["time", "amount"], ["good", "bad"])
    >>> print(missed_follow_up("event", ["age", "time"]).split(":")[0])
    This looks like a time to an event
    """
    advice = "This looks like a time to an event: {}. Give --label {} --time {} and a --horizon."
    statuses = sorted(name for name in columns if STATUS.fullmatch(name) and "marital" not in name)
    if statuses and (FOLLOW_UP.fullmatch(label) or (TIME.fullmatch(label) and "_" not in statuses[0])):
        return advice.format("as a number, it would count the censored as events", statuses[0], label)
    is_status = bool(STATUS.fullmatch(label))
    if label.endswith("status") and classes:
        is_status = any(ENDINGS.fullmatch(fold_value(name)) for name in classes)
    for name in sorted(columns):
        if FOLLOW_UP.fullmatch(name) or (TIME.fullmatch(name) and is_status):
            return advice.format(
                f"{name!r} gives the outcome away, and people are followed for unequal times", label, name
            )
    return None


def late_entry(header: Collection[str], numbers: Mapping[str, np.ndarray], times: np.ndarray) -> str | None:
    """Return a message if a column looks like a time of late entry, or else None.

    It is known by its name, or by cells that lie just under the times, as an age at entry does.
    """
    starts = sorted(filter(LATE_ENTRY.fullmatch, header))
    starts += [name for name, values in numbers.items() if _precedes(values, times)]
    if not starts:
        return None
    return (
        f"The column {starts[0]!r} looks like late entry, which is not supported: follow-up must start at "
        "time 0 for everyone. Give --time the time since entry. If it is that already, give --ignore "
        f"{starts[0]}."
    )


def _precedes(values: np.ndarray, times: np.ndarray) -> bool:
    is_known = ~np.isnan(values)
    values, times = values[is_known], times[is_known]
    if len(values) < FEW_ROWS or np.mean(values <= times * (1 + 1e-5)) < 0.99:
        return False
    if np.ptp(values) == 0 or np.ptp(times) == 0:
        return False
    is_just_under = np.median(times) / 4 < np.median(values) < 0.995 * np.median(times)
    return bool(is_just_under and np.corrcoef(values, times)[0, 1] > 0.3)


def check_nobody_is_lost(times: np.ndarray, events: np.ndarray, time: str, status: str, file: str) -> None:
    """Refuse rows among which those with no time or no status are mostly of one status.

    Leaving them out would change every risk, so no flag allows it. `events` is as `statuses` returns it.
    """
    has_no_time = ~(times >= 0)

    def share_lost(status: int) -> float:
        return float(has_no_time[events == status].mean()) if status in events else 0.0

    censored = share_lost(0)
    cases = share_lost(1)
    if censored > MOST_LOST + 2 * cases:
        raise UserError(
            f"In {file}, {censored:.0%} of the rows with no event have no {time!r}. Leaving them out would "
            "overstate every risk.\nThe censored need their follow-up: the time at which each was last seen."
        )
    if cases > MOST_LOST + 2 * censored:
        raise UserError(
            f"In {file}, {cases:.0%} of the rows with an event have no {time!r}. Leaving them out would "
            "understate every risk.\nGive each the time of its event."
        )
    is_blank = np.isnan(events)
    if is_blank.mean() > MOST_LOST and is_blank.sum() > np.count_nonzero(events == 0):
        raise UserError(
            f"In {file}, {status!r} is blank in {is_blank.mean():.0%} of the rows. If those are the "
            "censored, leaving them out would overstate every risk.\nWrite 0 for each, beside its time of "
            "follow-up."
        )


def check_no_code_for_missing(
    times: np.ndarray, time: str, file: str, declined: Codes, is_private: bool
) -> None:
    """Refuse times that look like a code for missing.

    A time of 9999 would pass for a long follow-up, so it need not stand as far apart as other codes.
    """
    alone = Encoding(kind="table", shape=(1,), columns=(Column(time, "number"),))
    fewest = max(PRIVATE_ROWS, PRIVATE_SHARE * len(times)) if is_private else 1
    found = [each for each in suspects(alone, times[:, None], declined) if each.rows >= fewest]
    # A negative time has a message of its own.
    codes = [each._replace(is_likely=True) for each in found if float(each.code) > 0]
    refuse_likely(codes, file, is_private=is_private)


def statuses(
    loaded: Loaded, column: str, event: str | None, missing: Collection[str], *, others_censored: bool
) -> np.ndarray:
    """Return each row's status: 1 for the event, 0 for censoring and NaN for a blank.

    `event` is the value that --positive names. A file that leaves the statuses in doubt is refused.
    """
    if event is None and REVERSED.fullmatch(column):
        raise UserError(
            f"In a column named {column!r}, either value may be the event. Name it with --positive."
        )
    texts, rows = np.unique(np.array(loaded.labels, dtype=object), return_inverse=True)
    values = [DIGITS.get(fold_value(text), fold_value(text)) for text in texts]
    codes = [fold_value(loaded.label_codes.get(text, "")) for text in texts]
    wanted = DIGITS.get(event or "", event or "1")
    found = np.array([float(wanted in each) for each in zip(values, codes, strict=True)])
    is_blank = [
        value in MARKERS or fold_value(text) in missing for text, value in zip(texts, values, strict=True)
    ]
    found[is_blank] = np.nan

    others = np.flatnonzero(found == 0)
    if event:
        is_in_doubt = len({values[at] for at in others}) > 1
    else:
        is_in_doubt = not all("0" in (values[at], codes[at]) for at in others)
    if is_in_doubt and not others_censored:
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
    """Return the rows with their times in place of their labels, so that they can be read as numbers."""
    if loaded.times is None:
        raise UserError(f"The rows have no column or array {name!r} of times. Check --time.")
    return dataclasses.replace(loaded, labels=loaded.times, label_codes={})


def two_columns(y: Any, label: str | None, time: str | None) -> list[tuple[str | None, Any]]:
    """Split scikit-survival's structured array, or a table, into the status and the times, with their names.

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
    if y[names[0]].dtype != bool and (y[names[1]].dtype == bool or is_named_time):
        names.reverse()
    return [(name if isinstance(name, str) else None, y[name]) for name in names]
