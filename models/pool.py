"""The public pool, as students and query selection see it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from models.rows import Rows

if TYPE_CHECKING:
    from models.graph import PoolGraph


@dataclass(frozen=True, eq=False, kw_only=True)
class Pool:
    rows: Rows
    nb_classes: int
    seed: int
    graph: "PoolGraph | None" = None  # built only where something uses it

    @property
    def features(self) -> np.ndarray:
        return self.rows.features

    def require_graph(self) -> "PoolGraph":
        if self.graph is None:
            raise ValueError("The pool was loaded without its graph.")
        return self.graph
