"""Which pool rows to ask. Each way is a module with `selector(pool, nb_answers)`."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pipeline.pate.answers import Answers
from pipeline.pate.semi_supervised.pool import Pool


@dataclass(frozen=True)
class SelectionKind:
    """One choice of --select. Its module is imported only when it is used."""

    module: str
    uses_features: bool

    def selector(self, pool: Pool, nb_answers: int) -> Callable[[Answers], np.ndarray]:
        """Return a function from the answers so far to the pool rows to ask next, best first."""
        return importlib.import_module(self.module).selector(pool, nb_answers)


SELECTIONS = {
    "diverse": SelectionKind("pipeline.pate.selection.diverse", uses_features=True),
    "uncertain": SelectionKind("pipeline.pate.selection.uncertain", uses_features=True),
    "first": SelectionKind("pipeline.pate.selection.first", uses_features=False),
}
