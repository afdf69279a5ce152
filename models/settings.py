"""Which models a run uses, and the defaults that suit each kind of data."""

import re
from dataclasses import dataclass
from typing import Any, Self

from models.features import features_identity
from models.learner import Learner
from pipeline.errors import UserError, check_between, check_choice
from pipeline.reading.encodings import Kind

MAX_TEACHERS = 100_000
VOTES = ("class", "risk")
STUDENT_ROWS = ("auto", "pool", "answered")
# Names for a learner together with the rows that it learns from.
STUDENT_RECIPES = {"semi-supervised": ("kernel-ridge", "auto"), "supervised": ("kernel-ridge", "answered")}
RAMPS_TEACHER = Learner("logistic", {"C": "auto"})
RAMPS_STUDENT = Learner("logistic", {"C": 1.0})  # held back more, as a few answers face many features


@dataclass(frozen=True)
class Defaults:
    teacher: str
    student: str
    student_rows: str
    select: str

    @classmethod
    def suiting(cls, kind: Kind) -> Self:
        """Images fall into clusters, which a graph can follow. Tables seldom do."""
        if kind == "images":
            return cls("ridge", "semi-supervised", "auto", "diverse")
        return cls("logistic", "logistic", "answered", "uncertain")


def check_device(device: str) -> None:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device):
        raise UserError(f"--device must be auto, cpu, mps, cuda or cuda:N; not {device!r}.")


def check_suits(flag: str, learner: Learner, kind: Kind) -> None:
    if not learner.kind.uses_features and kind != "images":
        raise UserError(f"{flag} {learner.name} needs images, but this is {kind} data. Try mlp.")


@dataclass(frozen=True, kw_only=True)
class TeacherSettings:
    nb_teachers: int
    learner: Learner
    features: str
    seed: int = 0
    device: str = "auto"
    vote: str = "class"
    directions: int | None = None  # of a soft vote, where there is one

    def __post_init__(self) -> None:
        check_between("--nb-teachers", self.nb_teachers, 1, MAX_TEACHERS)
        check_between("--seed", self.seed, 0, 2**32 - 1)
        check_choice("--vote", self.vote, VOTES)

    @property
    def uses_features(self) -> bool:
        return self.learner.kind.uses_features or self.directions is not None

    def to_json(self) -> dict[str, Any]:
        """What decides the votes. The device only decides how fast they come."""
        features = {"features": features_identity(self.features)} if self.uses_features else {}
        return {
            "nb_teachers": self.nb_teachers,
            **self.learner.to_json("teacher"),
            **features,
            "seed": self.seed,
            **({} if self.vote == "class" else {"vote": self.vote}),
            **({"directions": self.directions} if self.directions else {}),
        }


@dataclass(frozen=True)
class StudentSettings:
    learner: Learner
    rows: str

    @classmethod
    def parse(
        cls, name: str | None, params: str | None, rows: str | None, kind: Kind, features: str = ""
    ) -> Self:
        defaults = Defaults.suiting(kind)
        name = name or defaults.student
        name, usual_rows = STUDENT_RECIPES.get(
            name.strip().lower().replace("_", "-"), (name, defaults.student_rows)
        )
        check_choice("--student-rows", rows or usual_rows, STUDENT_ROWS)
        learner = Learner.parse("--student", name, params)
        check_suits("--student", learner, kind)
        if features == "ramps" and learner == Learner("logistic") and not params:
            learner = RAMPS_STUDENT
        return cls(learner, rows or usual_rows)

    def to_json(self) -> dict[str, Any]:
        return {**self.learner.to_json("student"), "student_rows": self.rows}
