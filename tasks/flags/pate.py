"""All the flags of a PATE run."""

from typing import Any

from models.asker import uses_features
from models.ensemble import GPU_BATCHES, MAX_BATCHES, USUAL_BATCHES, teacher_batches
from models.features import features_identity
from models.gpu import uses_gpu
from models.learner import Learner
from models.learners import LEARNERS
from models.selection import SELECTIONS
from models.settings import Defaults, StudentSettings, TeacherSettings, check_suits
from pipeline.aggregation.request import Sizes
from pipeline.datasets import PublicData
from pipeline.drawing import Drawing
from pipeline.errors import check_between, check_choice
from pipeline.ledger.shelf import DataIdentity
from tasks.cluster import is_central
from tasks.flags.base import Flags
from tasks.flags.privacy import MechanismFlags
from tasks.flags.release import ReleaseFlags
from tasks.parameters import choice, integer, switch, text

MODEL_CHOICES = f"{', '.join(LEARNERS)}, file.py:factory"


class PateModelFlags(Flags):
    nb_teachers = integer(250, "Number of teachers")
    teacher = text(None, f"{MODEL_CHOICES} (default: ridge for images, else logistic)")
    teacher_params = text(None, "The teachers' hyperparameters, such as C=5,class_weight=balanced")
    teacher_batches = integer(None, "Tasks among which the teachers are shared (default: 16, or 2 on a GPU)")
    student = text(
        None,
        f"{MODEL_CHOICES}, semi-supervised or supervised (default: semi-supervised for images, "
        "else logistic)",
    )
    student_params = text(None, "The student's hyperparameters")
    student_rows = choice(
        None, "What the student learns from: auto, pool or answered (default: auto for images)"
    )
    select = choice(
        None, f"Which rows to ask: {', '.join(SELECTIONS)} (default: diverse for images, else uncertain)"
    )


class PateFlags(MechanismFlags, ReleaseFlags, PateModelFlags):
    """Every PATE stage takes them all, so that any stage's name can replace RunPATE in a command."""

    needs_pool = True

    sanitize_epsilon = switch("Also publish the data-dependent epsilon, with noise. It is charged")

    def teacher_settings(self) -> TeacherSettings:
        kind = self.source().kind
        learner = Learner.parse(
            "--teacher", self.teacher or Defaults.suiting(kind).teacher, self.teacher_params
        )
        check_suits("--teacher", learner, kind)
        return TeacherSettings(
            nb_teachers=self.nb_teachers,
            learner=learner,
            features=self.features_name(),
            seed=self.seed,
            device=self.device,
        )

    def batches(self) -> list[range]:
        # Across machines, all workers must agree on the batches, whichever of them has a GPU.
        on_gpu = (
            uses_gpu(self.device) and self.teacher_settings().learner.kind.runs_on_gpu and not is_central()
        )
        return teacher_batches(
            self.nb_teachers, self.teacher_batches or (GPU_BATCHES if on_gpu else USUAL_BATCHES)
        )

    def student_settings(self) -> StudentSettings:
        return StudentSettings.parse(self.student, self.student_params, self.student_rows, self.source().kind)

    def selection(self) -> str:
        return self.select or Defaults.suiting(self.source().kind).select

    def asker_uses_features(self) -> bool:
        return uses_features(self.selection(), self.aggregator)

    def charged_settings(self) -> dict[str, Any]:
        """With the data and the mechanism, these identify a draw. The student is not among them."""
        features = {"features": features_identity(self.features_name())} if self.asker_uses_features() else {}
        unit = {"unit": self.unit_column()} if self.unit else {}
        return {
            **self.teacher_settings().to_json(),
            **features,
            **unit,
            "select": self.selection(),
            "draw": self.draw,
        }

    def states_mechanism(self) -> bool:
        return bool(self.request().given().keys() - {"rounds", "confidence"})

    def spending_on(self, data: DataIdentity, public: PublicData, pool_digest: str) -> Drawing:
        return Drawing(
            shelf=self.shelf(),
            data=data,
            pool_digest=pool_digest,
            settings=self.charged_settings(),
            request=self.request(),
            sizes=Sizes(
                nb_teachers=self.nb_teachers, nb_classes=len(public.classes), pool_rows=len(public.pool)
            ),
            budget=self.wanted_budget(),
            sanitize=self.sanitize_epsilon,
            insecure_noise_seed=self.insecure_noise_seed,
        )

    def check_flags(self) -> None:
        super().check_flags()
        self.teacher_settings()
        self.student_settings()
        check_choice("--select", self.selection(), SELECTIONS)
        check_between("--teacher-batches", self.teacher_batches, 1, MAX_BATCHES)
