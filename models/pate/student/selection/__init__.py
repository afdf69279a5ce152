"""Which pool rows to ask. Each way is a module with `selector(pool, nb_answers)`."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from models.pate.student.pool import Pool
from pipeline.pate.answers import Answers


@dataclass(frozen=True)
class SelectionKind:
    module: str
    uses_features: bool

    def selector(self, pool: Pool, nb_answers: int) -> Callable[[Answers], np.ndarray]:
        return importlib.import_module(self.module).selector(pool, nb_answers)


SELECTIONS = {
    "diverse": SelectionKind("models.pate.student.selection.diverse", uses_features=True),
    "uncertain": SelectionKind("models.pate.student.selection.uncertain", uses_features=True),
    "first": SelectionKind("models.pate.student.selection.first", uses_features=False),
}
