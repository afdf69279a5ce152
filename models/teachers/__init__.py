"""Teachers. Each is a module with `fit(x, y, context)`, which returns a function from rows to classes."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Predict = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, kw_only=True)
class Context:
    nb_classes: int
    rng: np.random.Generator  # this teacher's own stream
    device: str


@dataclass(frozen=True)
class TeacherKind:
    module: str  # imported only when needed, since torch takes seconds
    uses_features: bool  # else it sees the images

    def load(self) -> Callable[[np.ndarray, np.ndarray, Context], Predict]:
        return importlib.import_module(self.module).fit


TEACHERS = {
    "ridge": TeacherKind("models.teachers.ridge", uses_features=True),
    "cnn": TeacherKind("models.teachers.cnn", uses_features=False),
}
