"""One Luigi parameter type for all flags, with one spelling for each value and plain errors."""

import csv
import os
from collections.abc import Callable
from typing import Any, TypeVar

import luigi

from pipeline.aggregation.request import flag
from pipeline.errors import UserError
from tasks.failures import usage_errors

T = TypeVar("T")


class Flag(luigi.Parameter[T]):
    def __init__(
        self, convert: Callable[[Any], Any], default: T, description: str, wanted: str = "text"
    ) -> None:
        shown = description if default is None else f"{description} (default: {default})"
        super().__init__(default=default, description=shown.replace("%", "%%"), positional=False)
        self._convert, self._wanted = convert, wanted

    def parse(self, x: str) -> Any:
        return self.normalize(x)

    def serialize(self, x: Any) -> str:
        return "" if x is None else str(x)

    def normalize(self, x: Any) -> Any:
        if x is None or x == "":
            return self._default
        try:
            return self._convert(x)
        except (TypeError, ValueError):
            with usage_errors():
                raise UserError(f"{flag(self._attribute_name)} must be {self._wanted}, not {x!r}.") from None


def integer(default: T, description: str) -> Flag[int | T]:
    return Flag(_whole_number, default, description, "a whole number")


def number(default: T, description: str) -> Flag[float | T]:
    return Flag(float, default, description, "a number such as 0.5 or 1e-5")


def choice(default: T, description: str) -> Flag[str | T]:
    return Flag(lambda value: str(value).strip().lower().replace("_", "-"), default, description)


def text(default: T, description: str) -> Flag[str | T]:
    return Flag(str, default, description)


def path(default: T, description: str) -> Flag[str | T]:
    return Flag(os.path.expanduser, default, description, "a path")


def _whole_number(value: Any) -> int:
    if isinstance(value, int) or str(value).strip().isdecimal():
        return int(value)
    if not float(value).is_integer():
        raise ValueError(value)
    return int(float(value))


def switch(description: str) -> luigi.BoolParameter:
    return luigi.BoolParameter(description=description, positional=False)


def listed(value: str | None) -> list[str]:
    """The items of `a,b`. One that holds a comma goes in double quotes."""
    return [
        item.strip() for item in next(csv.reader([value or ""], skipinitialspace=True), []) if item.strip()
    ]
