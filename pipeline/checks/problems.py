"""What a check finds, and how a user overrules one."""

import enum
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Self

from pipeline.errors import NOTHING_CHARGED, UserError, check_choice


class Check(enum.StrEnum):
    """The checks that rest on a guess, by the names that --overrule takes."""

    FORECAST = "forecast"  # the model would be little better than chance
    FOLLOW_UP = "follow-up"  # the file seems to hold a time to an event, or late entry
    GIVEAWAY = "giveaway"  # one column all but gives the label away
    COLUMNS = "columns"  # a column that says much about the label would be lost or misread
    HEADER = "header"  # the columns' names look like a person's record


class Severity(enum.Enum):
    """What a problem does to a run. The value is how the terminal introduces it."""

    STOP = "Error"
    WARNING = "Warning"  # it may well be fine
    NOTE = "Note"  # something else might do better


@dataclass(frozen=True)
class Problem:
    """What a check found before a charge. The message names the cause and the remedy."""

    message: str
    check: Check | None = None  # None where it cannot be overruled
    severity: Severity = Severity.STOP

    @classmethod
    def warning(cls, message: str) -> Self:
        return cls(message, severity=Severity.WARNING)

    @classmethod
    def note(cls, message: str) -> Self:
        return cls(message, severity=Severity.NOTE)


def overruled_checks(names: Iterable[str], *, anyway: bool) -> frozenset[Check]:
    """Return the checks that the flags --overrule and --anyway turn off."""
    checks = {Check.FORECAST, Check.FOLLOW_UP} if anyway else set()
    for name in names:
        spelt = name.lower().replace("_", "-")
        check_choice("--overrule", spelt, list(Check))
        checks.add(Check(spelt))
    return frozenset(checks)


def refuse(problems: Iterable[Problem], overruled: Collection[Check], paid: str = NOTHING_CHARGED) -> None:
    """Stop at the first problem that is not overruled. `paid` says what the ledger holds so far."""
    for problem in problems:
        if problem.severity != Severity.STOP:
            continue
        if problem.check is None:
            raise UserError(f"{problem.message}\n{paid}")
        if problem.check not in overruled:
            flag = "--anyway" if problem.check == Check.FORECAST else f"--overrule {problem.check}"
            raise UserError(f"{problem.message}\n{paid} To go on all the same, add {flag}.")
