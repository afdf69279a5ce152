"""What a model predicts. Each kind is a small module with a subclass of `base.Outcome`.

Nothing outside this folder asks which kind it has. To add one, write a module that chooses its parts from
`parts`, and list it in `KINDS`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from pipeline.errors import UserError
from pipeline.outcomes.base import Outcome
from pipeline.outcomes.classes import Classes
from pipeline.outcomes.number import Number
from pipeline.outcomes.number_sums import SCORE_RANGE
from pipeline.outcomes.risk import Risk
from pipeline.outcomes.survival import Survival
from pipeline.reading.classes import class_list
from pipeline.reading.options import fold_value

# The first that fits a description is taken.
KINDS: tuple[type[Outcome], ...] = (Survival, Number, Risk, Classes)


def outcome_from_json(described: Mapping[str, Any]) -> Outcome:
    """Return the outcome that flags, a schema, a ledger's entry or a release describes.

    >>> outcome_from_json({"classes": ["no", "yes"]})
    Risk(classes=('no', 'yes'), positive=None)
    >>> outcome_from_json({"label_range": [0, 40]})
    Number(low=0, high=40)
    """
    for kind in KINDS:
        if outcome := kind.from_json(described):
            return outcome
    raise ValueError("An outcome needs at least two classes, or a range.")


def of_classes(classes: Sequence[str]) -> Outcome:
    """Return a `Risk` for two classes, and `Classes` for more."""
    return outcome_from_json({"classes": classes})


def stated_outcome(classes: Sequence[str], label_range: Sequence[str | float], origin: str) -> Outcome | None:
    """Return the outcome that the user stated in `origin`, a flag or a schema, or None if none was."""
    if classes and label_range:
        raise UserError("--label-range is for a number, and --classes for classes. Give one of them.")
    if label_range:
        return Number.parse(label_range)
    if classes:
        return of_classes(class_list(classes, origin))
    return None


def timed_outcome(time: str | None, horizon: float | None, event: str | None) -> Outcome:
    """Return the time to an event that the flags state. It needs both `time` and `horizon`."""
    if time and "," in time:
        raise UserError("--time names one column. Late entry, with a start and a stop, is not supported.")
    if not (time and horizon):
        raise UserError(
            "A time to an event needs both --time, the column of follow-up, and --horizon, up to which to "
            "predict.\n"
            "The horizon is public: take it from your question, in the unit of the times."
        )
    if event:
        event = fold_value(event)
    return Survival(horizon, event, time)


def outcome_of_size(nb_outputs: int) -> tuple[Outcome, str]:
    """Guess the outcome of an old ledger's model from its number of outputs, and warn of the guess."""
    if nb_outputs == 1:
        ends = f"{-SCORE_RANGE:g} and {SCORE_RANGE:g}"
        warning = f"Warning: without the run's --label-range, its two ends read as {ends}."
        return Number(-SCORE_RANGE, SCORE_RANGE), warning
    warning = "Warning: without the run's --classes, they are numbered from 0, in their sorted order."
    return of_classes(list(map(str, range(nb_outputs)))), warning
