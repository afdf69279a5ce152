"""The public pool, as students and query selection see it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from models.features.rows import Rows

if TYPE_CHECKING:
    from models.student.graph import PoolGraph


@dataclass(frozen=True, eq=False, kw_only=True)
class Pool:
    rows: Rows
    nb_classes: int
    seed: int
    graph: Callable[[], "PoolGraph"]  # called only where something uses it

    @property
    def features(self) -> np.ndarray:
        return self.rows.features
