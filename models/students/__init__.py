"""Students. Each is a module with `fit(pool, answers)`."""

import importlib
from dataclasses import dataclass

from models.kernel_ridge import KernelRidge
from models.pool import Pool
from pipeline.answers import Answers


@dataclass(frozen=True)
class StudentKind:
    module: str
    uses_graph: bool

    def fit(self, pool: Pool, answers: Answers) -> KernelRidge:
        return importlib.import_module(self.module).fit(pool, answers)


STUDENTS = {
    "semi-supervised": StudentKind("models.students.semi_supervised", uses_graph=True),
    "supervised": StudentKind("models.students.supervised", uses_graph=False),
}
