"""The public pool as students and query selection see it, and the sizes of `--select uncertain`'s rounds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from models.features.rows import Rows
from pipeline.outcomes.base import Outcome

if TYPE_CHECKING:
    from pipeline.pate.semi_supervised.graph import PoolGraph

FIRST_SHARE = 0.2  # of the answers, spent on typical rows
FIRST_PER_CLASS, FIRST_PER_CLUSTERED_CLASS = 2, 6  # such a class has several clusters, each needing a label
ROUNDS = 12


@dataclass(frozen=True, eq=False, kw_only=True)
class Pool:
    rows: Rows
    outcome: Outcome
    seed: int
    graph: Callable[[], "PoolGraph"]  # called only where something uses it
    has_hard_queries: bool = False
    has_topics: bool = False  # its rows are texts of several classes

    @property
    def is_clustered(self) -> bool:
        """Whether its classes lie in clusters, so that an answer may spread along the graph."""
        return self.rows.are_images or self.has_topics

    @property
    def nb_classes(self) -> int:
        return len(self.outcome.vote_names)

    @property
    def features(self) -> np.ndarray:
        return self.rows.features


def typical_answers(pool: Pool, nb_answers: int) -> int:
    fewest = (FIRST_PER_CLUSTERED_CLASS if pool.is_clustered else FIRST_PER_CLASS) * pool.nb_classes
    return min(nb_answers, max(fewest, round(FIRST_SHARE * nb_answers)))


def later_round(nb_answers: int) -> int:
    return max(2, nb_answers // ROUNDS)


def round_sizes(pool: Pool, nb_answers: int) -> list[int]:
    """Where every query is answered."""
    first, size = typical_answers(pool, nb_answers), later_round(nb_answers)
    return [first, *(min(size, nb_answers - asked) for asked in range(first, nb_answers, size))]
