"""All the flags of a PATE run."""

from typing import Any

import numpy as np

from models.asker import uses_features
from models.ensemble import GPU_BATCHES, MAX_BATCHES, USUAL_BATCHES, teacher_batches
from models.features import Featurizer, features_identity
from models.gpu import uses_gpu
from models.learner import Learner
from models.learners import LEARNERS
from models.selection import SELECTIONS
from models.settings import RAMPS_TEACHER, Defaults, StudentSettings, TeacherSettings, check_suits
from pipeline.aggregation.planning import outvoted_class, thin_shards
from pipeline.aggregation.request import Sizes, flag
from pipeline.aggregation.soft import SoftVotes
from pipeline.datasets import PublicData
from pipeline.drawing import Drawing
from pipeline.errors import UserError, check_between, check_choice
from pipeline.ledger.recognition import DataIdentity
from pipeline.risk.split import Split
from tasks.cluster import is_central
from tasks.flags.base import Flags
from tasks.flags.privacy import MechanismFlags
from tasks.flags.release import CALIBRATION_SHARE, ReleaseFlags
from tasks.parameters import choice, integer, listed, switch, text

HARD_VOTE_FLAGS = ("select", "student_rows", "vote")
SOFT_HINT = (
    "on a table with two classes, --aggregator soft usually gives a better risk score for the same epsilon. "
    "It has no data-dependent epsilon."
)
MODEL_CHOICES = f"{', '.join(LEARNERS)}, file.py:factory"


class PateModelFlags(Flags):
    nb_teachers = integer(250, "Number of teachers")
    teacher = text(None, f"{MODEL_CHOICES} (default: ridge for images, else logistic)")
    teacher_params = text(None, "The teachers' hyperparameters, such as C=5,class_weight=balanced")
    teacher_batches = integer(None, "Tasks among which the teachers are shared (default: 16, or 2 on a GPU)")
    vote = choice(
        None, "What a vote means: class, or risk, which suits a rare outcome (default: risk for two classes)"
    )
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

    @property
    def is_soft(self) -> bool:
        return self.aggregator == SoftVotes.name

    def teacher_settings(self, nb_classes: int | None = None) -> TeacherSettings:
        """The default vote depends on the number of classes, which the flags alone do not give."""
        kind, usual_vote = (
            self.source().kind,
            "risk" if nb_classes == 2 and not self.keeps_former_defaults() else "class",
        )
        if self.vote == "risk" and nb_classes not in (None, 2):
            raise UserError(f"--vote risk is for two classes, and there are {nb_classes}. Leave it out.")
        learner = Learner.parse(
            "--teacher", self.teacher or Defaults.suiting(kind).teacher, self.teacher_params
        )
        check_suits("--teacher", learner, kind)
        if learner == Learner("logistic") and not self.teacher_params and self.features_name() == "ramps":
            learner = RAMPS_TEACHER
        return TeacherSettings(
            nb_teachers=self.nb_teachers,
            learner=learner,
            features=self.features_name(),
            seed=self.seed,
            device=self.device,
            vote=self.vote or usual_vote,
            directions=(self.directions or SoftVotes.directions) if self.is_soft else None,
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
        return StudentSettings.parse(
            self.student, self.student_params, self.student_rows, self.source().kind, self.features_name()
        )

    def selection(self) -> str:
        return self.select or Defaults.suiting(self.source().kind).select

    def asker_uses_features(self) -> bool:
        return not self.is_soft and uses_features(self.selection(), self.aggregator)

    def calibration(self, nb_classes: int | None) -> float:
        """Off for many classes of images, where it would take a second student and every row's features."""
        return self.share_for_calibration(
            CALIBRATION_SHARE * (nb_classes == 2 or self.source().kind != "images")
        )

    def recalibrates_by_graph(self) -> bool:
        """The default student of images uses the pool's graph. Stages are listed before classes are known."""
        may_have_two = self.glyph_classes == 2 or (self.private and len(listed(self.classes)) <= 2)
        return (
            self.source().kind == "images"
            and not self.is_soft
            and self.calibration(2 if may_have_two else None) > 0
        )

    def charged_settings(self, nb_classes: int | None = None) -> dict[str, Any]:
        """With the data and the mechanism, these identify a draw. The student is not among them."""
        extras = {"calibration_share": self.calibration(nb_classes), "holdout": self.holdout}
        is_featured = self.asker_uses_features() or extras["calibration_share"]
        features = {"features": features_identity(self.features_name())} if is_featured else {}
        unit = {"unit": self.unit_column()} if self.unit else {}
        return {
            **self.teacher_settings(nb_classes).to_json(),
            **features,
            **unit,
            **({} if self.is_soft else {"select": self.selection()}),
            **{name: value for name, value in extras.items() if value},
            "draw": self.draw,
        }

    def unit_split(self, nb_classes: int) -> Split:
        return Split(nb_classes=nb_classes, has_unit=bool(self.unit), holdout=self.holdout, seed=self.seed)

    def spending_on(self, data: DataIdentity, public: PublicData, pool_digest: str) -> Drawing:
        columns = () if self.is_former_command() else public.encoding.columns
        return Drawing(
            shelf=self.shelf(),
            data=data,
            pool_digest=pool_digest,
            settings=self.charged_settings(len(public.classes)),
            request=self.request(),
            sizes=Sizes(
                nb_teachers=self.nb_teachers, nb_classes=len(public.classes), pool_rows=len(public.pool)
            ),
            budget=self.wanted_budget(),
            sanitize=self.sanitize_epsilon,
            insecure_noise_seed=self.insecure_noise_seed,
            column_types=[[each.type, len(each.categories), each.limits] for each in columns] or None,
        )

    def doubts(self, spending: Drawing, counts: tuple[int, int], labels: np.ndarray) -> list[str]:
        if spending.stored_entry():
            return []
        rows, units = (round(count * (1 - self.holdout)) for count in counts)
        found = [*spending.warnings(), thin_shards(rows, units, spending.sizes)]
        if spending.sizes.nb_classes == 2 and not self.is_soft:
            found.append(None if "vote" in spending.settings else outvoted_class(float(labels.mean())))
        return list(filter(None, found))

    def hints(self, spending: Drawing) -> list[str]:
        suits_soft = spending.sizes.nb_classes == 2 and self.source().kind != "images"
        return [SOFT_HINT] if suits_soft and not self.is_soft and not spending.stored_entry() else []

    def rehearse(self, spending: Drawing, public: PublicData, featurizer: Featurizer, *, fully: bool) -> None:
        from models.rehearsal import rehearse_learner

        student, teacher = self.student_settings(), self.teacher_settings().learner
        usual = StudentSettings.parse(None, None, None, self.source().kind, self.features_name())
        if student.learner != usual.learner:
            answers = getattr(spending.mechanism, "max_answers", None) if student.rows == "answered" else None
            rehearse_learner(student.learner, public, featurizer, answers, is_released=True)
        if fully:
            rehearse_learner(teacher, public, featurizer, None, is_released=False)

    def check_flags(self) -> None:
        super().check_flags()
        self.teacher_settings()
        self.student_settings()
        check_choice("--select", self.selection(), SELECTIONS)
        check_between("--teacher-batches", self.teacher_batches, 1, MAX_BATCHES)
        if self.is_soft and (stray := next((name for name in HARD_VOTE_FLAGS if getattr(self, name)), None)):
            raise UserError(
                f"{flag(stray)} does not apply to soft votes, which score the whole pool. Leave it out."
            )
        if self.sanitize_epsilon and self.holdout:
            raise UserError(
                "--sanitize-epsilon cannot cover held-out units. Leave out one of it and --holdout."
            )
