"""Declaring a flag once, with its default and its help, for the command line and for Python alike."""

import csv
import dataclasses
import enum
import io
import itertools
import json
import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, overload

import numpy as np

from pipeline.errors import UserError, check_between, check_choice
from pipeline.messages import flag, silent
from pipeline.reading.memory import InMemory

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

T = TypeVar("T")
V = TypeVar("V", covariant=True)
S = TypeVar("S", bound="Settings")
D = TypeVar("D", bound="DataclassInstance")

ON = ("true", "yes", "on", "1")
OFF = ("false", "no", "off", "0")
_positions = itertools.count()


class Heading(enum.StrEnum):
    """The groups of flags in --help, in order."""

    NOISE = "The guarantee and its noise"
    PATE = "Teachers, queries and the student"
    TRAINING = "The model and its training"
    FEDERATED = "Federated averaging"
    STUDY = "Terms with other defaults in a study"
    OWN_DATA = "Your own data"
    READING = "Reading a table"
    DATA = "Built-in data, and features"
    OUTSIDE = "Teachers trained elsewhere"
    RUN = "Scoring, seeds and checks"
    LEDGER = "The ledger"
    PLACES = "Folders and devices"


@dataclass(eq=False)
class Flag(Generic[V]):
    """The declaration of one flag, whose values have the type V.

    It is a descriptor. On a class it gives this declaration, and on an instance it gives the flag's value.
    """

    convert: Callable[[Any], Any]  # takes whatever a user gave, and may raise TypeError or ValueError
    default: V
    description: str
    wanted: str = "text"  # completes the error "--flag must be ..."
    check: Callable[[str, Any], None] = silent  # takes the flag as it is typed, and the converted value
    is_secret: bool = False  # it may hold a password, so nothing may log it
    is_list: bool = False  # its value is items with commas between them
    limits: tuple[float, float] | None = None  # of a number, which `within` sets
    name: str = ""
    heading: Heading | None = None  # that of the class that declares the flag, if that has one
    position: int = field(default_factory=lambda: next(_positions))  # in --help

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        self.heading = self.heading or vars(owner).get("heading")

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> V: ...
    def __get__(self, instance: object, owner: type) -> Self | V:
        return self if instance is None else self.default

    def canonical(self, value: object) -> V:
        """Convert and check a value. None, or anything empty, stands for the default.

        Every spelling of a value gives the same result, so that equal settings have equal keys.
        """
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
        """Make this flag refuse a number outside [low, high], and return the flag."""
        self.limits = low, high
        self.check = lambda name, value: check_between(name, None if value == "auto" else value, low, high)
        return self


Group = type | Mapping[str, Flag[object]]  # a class that declares flags, or some of those by name


def declared(*groups: Group) -> dict[str, Flag[object]]:
    """Return the groups' flags, inherited ones too, in the order of --help.

    Where two share a name, the first group's counts.
    """
    found: dict[str, Flag[object]] = {}
    for group in reversed(groups):
        for members in _namespaces(group):
            found |= {name: each for name, each in members.items() if isinstance(each, Flag)}
    return dict(sorted(found.items(), key=lambda item: item[1].position))


def _namespaces(group: Group) -> Iterable[Mapping[str, object]]:
    """Return the mappings that hold a group's flags, with a base class's before its subclass's."""
    if isinstance(group, Mapping):
        return [group]
    return map(vars, reversed(group.__mro__))


def some_of(*groups: Group, names: Iterable[str]) -> dict[str, Flag[object]]:
    """Return a group of only the named flags."""
    flags = declared(*groups)
    return {name: flags[name] for name in names}


class Flags:
    """A group of flags."""

    heading: ClassVar[Heading]  # of the flags that the class itself declares

    def check_flags(self) -> None:
        """Refuse impossible values before any work starts. Each group extends it."""

    def filled(self, kind: type[D], **others: object) -> D:
        """Make a dataclass, with these flags' values in the fields that share their names.

        `others` fills further fields, or overrides a flag.
        """
        names = (each.name for each in dataclasses.fields(kind) if hasattr(self, each.name))
        values = {name: getattr(self, name) for name in names}
        return kind(**(values | others))


class Settings(Flags):
    """Groups of flags with their values, which are converted and checked when it is made."""

    def __init__(self, **values: object) -> None:
        for name, each in declared(type(self)).items():
            setattr(self, name, each.canonical(values.pop(name, None)))
        if values:
            raise TypeError(f"{type(self).__name__} has no flag {next(iter(values))!r}.")
        self.check_flags()

    def values(self) -> dict[str, object]:
        """Return every flag's value, by name."""
        return {name: getattr(self, name) for name in declared(type(self))}

    def changed(self) -> dict[str, Any]:
        """Return the values that differ from the defaults, by name."""
        kind = type(self)
        return {name: value for name, value in self.values().items() if value != getattr(kind, name).default}

    def refuse(self, names: Iterable[str], when: str) -> None:
        """Refuse the first of these flags that was given. `when` completes "--flag does not apply"."""
        changed = self.changed()
        for name in names:
            if name in changed:
                raise UserError(f"{flag(name)} does not apply {when}. Leave it out.")

    def applied_to(self, kind: type[S], **changes: object) -> S:
        """Make settings of another kind from these values and `changes`, without the flags that it lacks."""
        taken = declared(kind)
        values = self.values() | changes
        return kind(**{name: value for name, value in values.items() if name in taken})


def integer(default: T, description: str) -> Flag[int | T]:
    """Declare a whole number, which may also be written as 1e3 or 5.0."""

    def convert(value: str | float) -> int:
        if isinstance(value, int) or str(value).strip().isdecimal():
            return int(value)
        if not float(value).is_integer():
            raise ValueError(value)
        return int(float(value))

    return Flag(convert, default, description, "a whole number")


def number(default: T, description: str) -> Flag[float | T]:
    return Flag(float, default, description, "a number such as 0.5 or 1e-5")


def share(default: T, description: str) -> Flag[float | T]:
    """Declare a fraction, which may also be written as a percentage."""

    def convert(value: str | float) -> float:
        typed = str(value).strip()
        if typed.endswith("%"):
            return round(float(typed[:-1]) / 100, 12)
        return float(value)

    return Flag(convert, default, description, "a share such as 0.2 or 20%")


def number_or_auto(description: str) -> Flag[float | str | None]:
    def convert(value: str | float) -> float | str:
        if str(value).strip().lower() == "auto":
            return "auto"
        return float(value)

    return Flag(convert, None, description, "a number such as 0.5, or auto")


def choice(default: T, description: str) -> Flag[str | T]:
    """Declare a name that is read in lower case, with dashes for underscores. The caller checks it."""
    return Flag(lambda value: str(value).strip().lower().replace("_", "-"), default, description)


def one_of(choices: Collection[str], default: T, description: str) -> Flag[str | T]:
    """Declare a `choice` that must be among `choices`. In the description, `{}` stands for them."""
    declaration = choice(default, description.format(", ".join(choices)))
    declaration.check = lambda name, value: check_choice(name, value, choices)
    return declaration


def text(default: T, description: str) -> Flag[str | T]:
    return Flag(str, default, description)


def secret(description: str) -> Flag[str | None]:
    """Declare text that may hold a password, and so is never logged."""
    return Flag(str, None, description, is_secret=True)


def path(default: T, description: str) -> Flag[str | T]:
    """Declare a path, which is kept as text with any `~` expanded."""
    return Flag(os.path.expanduser, default, description, "a path")


def rows(description: str) -> Flag[Any]:
    """Declare the path of some rows.

    The estimators give rows `InMemory` instead. A bare array or DataFrame is refused, since a task could
    neither name nor cache it.
    """

    def convert(value: str | InMemory) -> str | InMemory:
        if hasattr(value, "shape"):
            raise UserError(
                f"A task reads files, and cannot take a {type(value).__name__}. Train from memory with "
                "models.PATEClassifier or models.DPSGDClassifier, or predict with models.load_release."
            )
        if isinstance(value, InMemory):
            return value
        return os.path.expanduser(value)  # noqa: PTH111 - stays text

    return Flag(convert, None, description, "a path")


def several(single: Flag[T]) -> Flag[Any]:
    """Declare a flag that takes one value of `single`, or several as `a,b` or a list.

    Several become a sorted tuple.
    """

    def convert(value: object) -> object:
        distinct: set[Any] = {single.canonical(item) for item in listed(_comma_separated(value))}
        if len(distinct) > 1:
            return tuple(sorted(distinct))
        return distinct.pop() if distinct else single.default

    without_default = single.description.partition(" (default")[0]
    description = f"{without_default}. A list, such as a,b, runs each"
    return Flag(convert, single.default, description, single.wanted, is_list=True, heading=single.heading)


def switch(description: str) -> Flag[bool]:
    """Declare a flag that is off unless it is given."""

    def convert(value: object) -> bool:
        word = str(value).strip().lower()
        if word not in (*ON, *OFF):
            raise ValueError(value)
        return word in ON

    return Flag(convert, False, description, "true or false")


def items(default: T, description: str) -> Flag[str | T]:
    """Declare a list that is kept as the text `a,b`, which `listed` splits. Python may give a list."""
    return Flag(_comma_separated, default, description, is_list=True)


def _comma_separated(value: object) -> str:
    """Write a collection as one line of CSV. Any other value is only turned into text."""
    if isinstance(value, str) or not isinstance(value, Iterable):
        listed(str(value))  # refuses what could not be split later
        return str(value)
    line = io.StringIO()
    csv.writer(line).writerow(sorted(value, key=str) if isinstance(value, set) else value)
    return line.getvalue().removesuffix("\r\n")


def listed(value: str | None) -> list[str]:
    """Split `a,b` into its items, without any blank ones. An item that holds a comma is in double quotes."""
    try:
        cells = next(csv.reader([value or ""], skipinitialspace=True), [])
    except csv.Error:
        raise UserError(
            f"The list {value!r:.80} must be on one line, with commas between its items."
        ) from None
    return [cell.strip() for cell in cells if cell.strip()]


def numbers_in(value: str | None, name: str, one: Flag[Any]) -> tuple[float, ...]:
    """Return the distinct items of the flag `name`, sorted. Each is converted and checked as `one` is."""
    named = dataclasses.replace(one, name=name)
    return tuple(sorted({named.canonical(each) for each in listed(value)}))


def hyperparameters(description: str) -> Flag[str | None]:
    """Declare a model's parameters, such as `C=5,max_iter=200`. A dict from Python is kept as JSON."""

    def convert(value: object) -> str:
        if isinstance(value, Mapping):
            return json.dumps(dict(value), default=np.generic.item)
        return str(value)

    return Flag(convert, None, description, "names with plain values", is_list=True)


class ArtifactFlags(Flags):
    """The flag that says where artifacts are kept."""

    heading = Heading.PLACES

    artifacts_dir = path("artifacts", "Folder for every stage's output")


class DeviceFlags(Flags):
    """The flag that says where torch runs."""

    heading = Heading.PLACES

    device = choice("auto", "Where torch runs: auto, cpu, mps, cuda or cuda:N")

    def check_flags(self) -> None:
        super().check_flags()
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", self.device):
            raise UserError(f"--device must be auto, cpu, mps, cuda or cuda:N; not {self.device!r}.")
