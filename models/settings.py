"""Which models a run uses."""

import re
from dataclasses import dataclass
from typing import Any

from models.features import FEATURES
from models.teachers import TEACHERS
from pipeline.errors import UserError, check_between, check_choice

MAX_TEACHERS = 100_000


@dataclass(frozen=True, kw_only=True)
class TeacherSettings:
    nb_teachers: int
    teacher: str
    features: str
    seed: int = 0
    device: str = "auto"

    def __post_init__(self) -> None:
        check_between("--nb-teachers", self.nb_teachers, 1, MAX_TEACHERS)
        check_choice("--teacher", self.teacher, TEACHERS)
        check_choice("--features", self.features, FEATURES)
        check_between("--seed", self.seed, 0, 2**32 - 1)
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", self.device):
            raise UserError(f"--device must be auto, cpu, mps, cuda or cuda:N; not {self.device!r}.")

    @property
    def uses_features(self) -> bool:
        return TEACHERS[self.teacher].uses_features

    def to_json(self) -> dict[str, Any]:
        """What decides the votes. The device only decides how fast they come."""
        features = {"features": self.features} if self.uses_features else {}
        return {"nb_teachers": self.nb_teachers, "teacher": self.teacher, **features, "seed": self.seed}
