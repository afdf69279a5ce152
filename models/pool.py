"""The public pool, as students and query selection see it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from models.graph import PoolGraph


@dataclass(frozen=True, eq=False, kw_only=True)
class Pool:
    features: np.ndarray
    nb_classes: int
    seed: int
    graph: "PoolGraph | None" = None  # built only for the models that say they use it

    def require_graph(self) -> "PoolGraph":
        if self.graph is None:
            raise ValueError("This model must be registered with uses_graph=True.")
        return self.graph
