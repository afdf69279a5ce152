"""One Luigi parameter type for all flags, with one spelling for each value and plain errors."""

import argparse
import csv
import os
from collections.abc import Callable
from typing import Any, TypeVar

import luigi

from pipeline.aggregation.request import flag
from pipeline.errors import UserError
from tasks.failures import usage_errors

T = TypeVar("T")


class _Unlisted(argparse.Action):
    def __init__(self, **options: Any) -> None:
        super().__init__(**{**options, "help": argparse.SUPPRESS})

    def __call__(
        self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None
    ) -> None:
        setattr(namespace, self.dest, values)


class Flag(luigi.Parameter[T]):
    def __init__(
        self, convert: Callable[[Any], Any], default: T, description: str, wanted: str = "text"
    ) -> None:
        shown = (
            description
            if "(default: " in description
            else f"{description} (default: {'none' if default is None else default})"
        )
        super().__init__(default=default, description=shown.replace("%", "%%"), positional=False)
        self._convert, self._wanted = convert, wanted

    @classmethod
    def _parser_kwargs(cls, param_name: str, task_name: str | None = None) -> dict[str, Any]:
        # Luigi would list each flag a second time, as --RunPATE-flag. That form still works.
        return {
            **super()._parser_kwargs(param_name, task_name),
            **({"action": _Unlisted} if task_name else {}),
        }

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


def share(default: T, description: str) -> Flag[float | T]:
    def convert(value: Any) -> float:
        typed = str(value).strip()
        return round(float(typed[:-1]) / 100, 12) if typed.endswith("%") else float(value)

    return Flag(convert, default, description, "a share such as 0.2 or 20%")


def number_or_auto(description: str) -> Flag[float | str | None]:
    def convert(value: Any) -> float | str:
        return "auto" if str(value).strip().lower() == "auto" else float(value)

    return Flag(convert, None, description, "a number such as 0.5, or auto")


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
    return luigi.BoolParameter(description=f"{description} (default: off)", positional=False)


def listed(value: str | None) -> list[str]:
    """The items of `a,b`. One that holds a comma goes in double quotes."""
    return [
        item.strip() for item in next(csv.reader([value or ""], skipinitialspace=True), []) if item.strip()
    ]


def declared(group: type) -> dict[str, luigi.Parameter[Any]]:
    """A group's flags, inherited ones too."""
    return {name: value for name in dir(group) if isinstance(value := getattr(group, name), luigi.Parameter)}
