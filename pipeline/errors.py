"""The error for a mistake that the user can put right, and checks that raise it."""

import importlib
import math
from collections.abc import Collection
from types import ModuleType

NOTHING_CHARGED = "Nothing was charged."
ONLY_SURVEY_CHARGED = "Only the survey has been paid for, and a run with the same reading flags reuses it."


class UserError(Exception):
    """A mistake that the user can put right.

    Its message names the cause and the remedy, and is shown without a traceback.
    """


def check_between(flag: str, value: float | None, low: float, high: float = math.inf) -> None:
    """Refuse a given value outside [low, high], and any that is not finite."""
    if value is not None and not (low <= value <= high and abs(value) != math.inf):
        wanted = f"at least {low:,}" if high == math.inf else f"between {low:,} and {high:,}"
        raise UserError(f"{flag} must be {wanted}, not {value}.")


def check_choice(flag: str, value: str, choices: Collection[str]) -> None:
    """Refuse a value that is not one of the choices."""
    if value not in choices:
        raise UserError(f"{flag} must be one of {', '.join(choices)}; not {value!r}.")


def require_extra(purpose: str, module: str, extra: str) -> ModuleType:
    """Import a library that only an extra installs, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UserError(f'{purpose} needs {module}. Install it with: pip install ".[{extra}]"') from None
