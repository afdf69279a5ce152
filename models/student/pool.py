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
    nb_classes: int  # 1 for a number
    seed: int
    graph: Callable[[], "PoolGraph"]  # called only where something uses it
    has_hard_queries: bool = False

    @property
    def features(self) -> np.ndarray:
        return self.rows.features
