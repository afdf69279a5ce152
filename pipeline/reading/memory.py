"""Rows that a program holds in memory: a DataFrame or an array, with any labels and ids beside it."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True, eq=False)
class InMemory:
    """A DataFrame or an array that stands in for a file. Messages call it by `name`."""

    name: str
    x: Any = field(repr=False)  # a DataFrame or an array
    beside: Mapping[str, Any] = field(default_factory=dict, repr=False)  # Series, by their folded names
    token: str = field(default_factory=lambda: uuid.uuid4().hex)  # so that no cache takes it for another

    def __str__(self) -> str:
        return self.name

    @property
    def is_table(self) -> bool:
        return hasattr(self.x, "columns")


Origin = Path | InMemory
