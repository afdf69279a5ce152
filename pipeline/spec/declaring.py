"""Declaring a flag once, with its default and its help, for the command line and for Python alike."""

import csv
import dataclasses
import io
import itertools
import json
import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar, overload

import numpy as np

from pipeline.errors import UserError, check_between, check_choice
from pipeline.messages import flag, silent
from pipeline.reading.memory import InMemory

T = TypeVar("T")
S = TypeVar("S", bound="Settings")
_positions = itertools.count()
ON, OFF = ("true", "yes", "on", "1"), ("false", "no", "off", "0")


@dataclass(eq=False)
class Flag(Generic[T]):
    convert: Callable[[Any], Any]
    default: T
    description: str
    wanted: str = "text"
    check: Callable[[str, Any], None] = silent
    is_secret: bool = False  # it may hold a password, so nothing may log it
    is_list: bool = False  # its value is items with commas between them
    name: str = ""
    position: int = field(default_factory=lambda: next(_positions))  # in --help

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> T: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else self.default

    def canonical(self, value: Any) -> Any:
        """One spelling for each value, so that equal settings have equal keys."""
        if value is None or (isinstance(value, str | list | tuple | dict) and len(value) == 0):
            return self.default
        try:
            converted = self.convert(value)
        except (TypeError, ValueError):
            raise UserError(f"{flag(self.name)} must be {self.wanted}, not {value!r}.") from None
        if converted != self.default:
            self.check(flag(self.name), converted)
        return converted

    def within(self, low: float, high: float = math.inf) -> Self:
        self.check = lambda name, value: check_between(name, None if value == "auto" else value, low, high)
        return self


Group = type | Mapping[str, Flag[Any]]  # a class that declares flags, or some of those by name


def declared(*groups: Group) -> dict[str, Flag[Any]]:
    """The groups' flags, inherited ones too. Where two share a name, the first group's counts."""
    found: dict[str, Flag[Any]] = {}
    for group in reversed(groups):
        for members in [group] if isinstance(group, Mapping) else map(vars, reversed(group.__mro__)):
            found |= {name: each for name, each in members.items() if isinstance(each, Flag)}
    return dict(sorted(found.items(), key=lambda item: item[1].position))


def some_of(*groups: Group, names: Iterable[str]) -> dict[str, Flag[Any]]:
    flags = declared(*groups)
    return {name: flags[name] for name in names}


class Flags:
    """A group of flags."""

    def check_flags(self) -> None:
        """Refuse impossible values before any work starts. Each group extends it."""

    def filled(self, kind: type[T], **others: Any) -> T:
        """One of the library's dataclasses, with these flags' values in the fields that share their names."""
        names = (each.name for each in dataclasses.fields(kind) if hasattr(self, each.name))  # type: ignore[arg-type]
        return kind(**{name: getattr(self, name) for name in names} | others)


class Settings(Flags):
    """Groups of flags with their values, converted and checked."""

    def __init__(self, **values: Any) -> None:
        for name, each in declared(type(self)).items():
            setattr(self, name, each.canonical(values.pop(name, None)))
        if values:
            raise TypeError(f"{type(self).__name__} has no flag {next(iter(values))!r}.")
        self.check_flags()

    def values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in declared(type(self))}

    def changed(self) -> dict[str, Any]:
        """The values that differ from the defaults."""
        return {
            name: value for name, value in self.values().items() if value != getattr(type(self), name).default
        }

    def refuse(self, names: Iterable[str], when: str) -> None:
        """Refuses the first of these flags that was given."""
        if stray := next((name for name in names if name in self.changed()), None):
            raise UserError(f"{flag(stray)} does not apply {when}. Leave it out.")

    def applied_to(self, kind: type[S], **changes: Any) -> S:
        return kind(
            **{name: value for name, value in (self.values() | changes).items() if name in declared(kind)}
        )


def integer(default: T, description: str) -> Flag[int | T]:
    def convert(value: Any) -> int:
        if isinstance(value, int) or str(value).strip().isdecimal():
            return int(value)
        if not float(value).is_integer():
            raise ValueError(value)
        return int(float(value))

    return Flag(convert, default, description, "a whole number")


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


def one_of(choices: Collection[str], default: T, description: str) -> Flag[str | T]:
    """`{}` in the description stands for the choices."""
    declared = choice(default, description.format(", ".join(choices)))
    declared.check = lambda name, value: check_choice(name, value, choices)
    return declared


def text(default: T, description: str) -> Flag[str | T]:
    return Flag(str, default, description)


def secret(description: str) -> Flag[str | None]:
    return Flag(str, None, description, is_secret=True)


def path(default: T, description: str) -> Flag[str | T]:
    return Flag(os.path.expanduser, default, description, "a path")


def rows(description: str) -> Flag[Any]:
    """A path. The estimators give rows in memory, which a task could neither name nor cache."""

    def convert(value: Any) -> str | InMemory:
        if hasattr(value, "shape"):
            raise UserError(
                f"A task reads files, and cannot take a {type(value).__name__}. Train from memory with "
                "models.PATEClassifier or models.DPSGDClassifier, or predict with models.load_release."
            )
        return value if isinstance(value, InMemory) else os.path.expanduser(value)  # noqa: PTH111 - stays text

    return Flag(convert, None, description, "a path")


def several(single: Flag[T]) -> Flag[Any]:
    """One value of another flag, or a tuple of them from `a,b` or a list."""

    def convert(value: Any) -> Any:
        found = sorted({single.canonical(item) for item in listed(items(None, "").convert(value))})
        return tuple(found) if len(found) > 1 else found[0] if found else single.default

    description = f"{single.description.partition(' (default')[0]}. A list, such as a,b, runs each"
    return Flag(convert, single.default, description, single.wanted, is_list=True)


def switch(description: str) -> Flag[bool]:
    def convert(value: Any) -> bool:
        word = str(value).strip().lower()
        if word not in (*ON, *OFF):
            raise ValueError(value)
        return word in ON

    return Flag(convert, False, description, "true or false")


def items(default: T, description: str) -> Flag[str | T]:
    """`a,b`, which `listed` splits. Python may give a list."""

    def convert(value: Any) -> str:
        if isinstance(value, str) or not isinstance(value, Iterable):
            listed(str(value))
            return str(value)
        line = io.StringIO()
        csv.writer(line).writerow(sorted(value, key=str) if isinstance(value, set) else value)
        return line.getvalue().removesuffix("\r\n")

    return Flag(convert, default, description, is_list=True)


def listed(value: str | None) -> list[str]:
    """The items of `a,b`. One that holds a comma goes in double quotes."""
    try:
        return [
            item.strip()
            for item in next(csv.reader([value or ""], skipinitialspace=True), [])
            if item.strip()
        ]
    except csv.Error:
        raise UserError(
            f"The list {value!r:.80} must be on one line, with commas between its items."
        ) from None


def numbers_in(value: str | None, name: str, one: Flag[Any]) -> tuple[float, ...]:
    """The items of the flag `name`, each converted and checked as `one` is, in order."""
    return tuple(sorted({dataclasses.replace(one, name=name).canonical(each) for each in listed(value)}))


def hyperparameters(description: str) -> Flag[str | None]:
    """`C=5,max_iter=200`. Python may give a dict."""

    def convert(value: Any) -> str:
        return json.dumps(dict(value), default=np.generic.item) if isinstance(value, Mapping) else str(value)

    return Flag(convert, None, description, "names with plain values", is_list=True)


class ArtifactFlags(Flags):
    artifacts_dir = path("artifacts", "Folder for every stage's output")


class DeviceFlags(Flags):
    device = choice("auto", "Where torch runs: auto, cpu, mps, cuda or cuda:N")

    def check_flags(self) -> None:
        super().check_flags()
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", self.device):
            raise UserError(f"--device must be auto, cpu, mps, cuda or cuda:N; not {self.device!r}.")
