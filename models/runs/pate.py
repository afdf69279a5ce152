"""The settings of a PATE run: its flags, their defaults, and the key of its draw."""

from typing import Any

from models.devices.gpu_arrays import uses_gpu
from models.features.names import features_identity
from models.learners import LEARNERS
from models.learners.learner import Learner
from models.runs.flags import Flags, hyperparameters, integer, listed, one_of, switch, text
from models.runs.privacy import MechanismFlags
from models.runs.run import CALIBRATION_SHARE, Run
from models.student.selection import SELECTIONS
from models.student.settings import STUDENT_ROWS, StudentSettings
from models.teachers.ensemble import GPU_BATCHES, MAX_BATCHES, USUAL_BATCHES, teacher_batches
from models.teachers.settings import MAX_TEACHERS, NUMBER_TEACHER, RAMPS_TEACHER, VOTES, TeacherSettings
from pipeline.datasets.private_rows import PrivateData
from pipeline.datasets.public_rows import PublicData
from pipeline.errors import UserError
from pipeline.messages import flag
from pipeline.pate.aggregators import AGGREGATORS
from pipeline.pate.aggregators.planning import complete_request
from pipeline.pate.aggregators.request import Sizes
from pipeline.pate.aggregators.soft import SoftVotes
from pipeline.pate.draw import LabelDraw
from pipeline.units.split import Split

NUMBER_CALIBRATION_SHARE = 0.15  # soft votes give only the shape, and this buys the mean and the scale
HARD_VOTE_FLAGS = ("select", "student_rows", "vote")
MODEL_CHOICES = f"{', '.join(LEARNERS)}, file.py:factory"


class PateModelFlags(Flags):
    nb_teachers = integer(250, "Number of teachers").within(1, MAX_TEACHERS)
    teacher = text(None, f"{MODEL_CHOICES} (default: ridge for images, else logistic)")
    teacher_params = hyperparameters("The teachers' hyperparameters, such as C=5,class_weight=balanced")
    teacher_batches = integer(
        None, "Tasks among which the teachers are shared (default: 16, or 2 on a GPU)"
    ).within(1, MAX_BATCHES)
    vote = one_of(
        VOTES,
        None,
        "What a vote means: class, or risk, which suits a rare outcome (default: risk for two classes)",
    )
    student = text(
        None,
        f"{MODEL_CHOICES}, semi-supervised or supervised (default: semi-supervised for images, "
        "else logistic)",
    )
    student_params = hyperparameters("The student's hyperparameters")
    student_rows = one_of(STUDENT_ROWS, None, "What the student learns from: {} (default: auto for images)")
    select = one_of(SELECTIONS, None, "Which rows to ask: {} (default: diverse for images, else uncertain)")


class PateRun(MechanismFlags, Run, PateModelFlags):
    method = "pate"
    needs_pool = True

    sanitize_epsilon = switch("Also publish the data-dependent epsilon, with noise. It is charged")

    @property
    def is_soft(self) -> bool:
        return self.aggregator_name() == SoftVotes.name

    def aggregator_name(self) -> str:
        """A number has no classes to count votes for."""
        is_usual = self.aggregator == MechanismFlags.aggregator.default
        return SoftVotes.name if is_usual and self.predicts_number() else self.aggregator

    def teacher_settings(self, nb_classes: int | None = None) -> TeacherSettings:
        """The default vote depends on the number of classes, which the flags alone do not give."""
        kind, is_number = self.source().kind, self.predicts_number()
        usual_vote = "risk" if nb_classes == 2 and not self.states_mechanism() else "class"
        if self.vote == "risk" and nb_classes not in (None, 2):
            raise UserError(f"--vote risk is for two classes, and there are {nb_classes}. Leave it out.")
        learner = Learner.parse(
            "--teacher",
            self.teacher or ("ridge" if kind == "images" or is_number else "logistic"),
            self.teacher_params,
        )
        learner.check_suits("--teacher", kind)
        if is_number:
            learner = learner.for_number("--teacher", NUMBER_TEACHER if not self.teacher_params else None)
        if learner == Learner("logistic") and not self.teacher_params and self.features_name() == "ramps":
            learner = RAMPS_TEACHER
        directions = (self.directions or SoftVotes.directions) if self.is_soft else None
        features, vote = self.features_name(), self.vote or usual_vote
        return self.filled(
            TeacherSettings, learner=learner, features=features, vote=vote, directions=directions
        )

    def batches(self, *, spans_machines: bool = False) -> list[range]:
        # Across machines, all workers must agree on the batches, whichever of them has a GPU.
        on_gpu = (
            uses_gpu(self.device) and self.teacher_settings().learner.kind.runs_on_gpu and not spans_machines
        )
        return teacher_batches(
            self.nb_teachers, self.teacher_batches or (GPU_BATCHES if on_gpu else USUAL_BATCHES)
        )

    def student_settings(self) -> StudentSettings:
        features = "" if self.states_mechanism() else self.features_name()
        data = self.source().kind, features, self.predicts_number()
        return StudentSettings.parse(self.student, self.student_params, self.student_rows, *data)

    def selection(self) -> str:
        return self.select or ("diverse" if self.source().kind == "images" else "uncertain")

    def asker_uses_features(self) -> bool:
        """If it does, then for images it uses their graph too."""
        consults_student = AGGREGATORS[self.aggregator_name()].consults_student
        return not self.is_soft and (SELECTIONS[self.selection()].uses_features or consults_student)

    def calibration(self, nb_classes: int | None) -> float:
        """Off for many classes of images, where it would take a second student and every row's features."""
        if self.predicts_number():
            return self.calibration_share or NUMBER_CALIBRATION_SHARE
        return self.share_for_calibration(
            CALIBRATION_SHARE * (nb_classes == 2 or self.source().kind != "images")
        )

    def recalibrates_by_graph(self) -> bool:
        """The default student of images uses the pool's graph. Stages are listed before classes are known."""
        may_have_two = self.glyph_classes == 2 or (self.private and len(listed(self.classes)) <= 2)
        is_graphed = self.source().kind == "images" and not self.is_soft
        return is_graphed and self.calibration(2 if may_have_two else None) > 0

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

    def target(self) -> float | None:
        return complete_request(self.request()).epsilon

    def charge(self, private: PrivateData, public: PublicData) -> LabelDraw:
        columns, nb_classes = public.encoding.columns, len(public.classes)
        return LabelDraw(
            **self.terms(private, public),
            pool_digest=public.pool_digest(),
            sizes=Sizes(nb_teachers=self.nb_teachers, nb_classes=nb_classes, pool_rows=len(public.pool)),
            sanitize=self.sanitize_epsilon,
            column_types=[[each.type, len(each.categories), each.limits] for each in columns] or None,
        )

    def student_key(self) -> dict[str, Any]:
        """With the labels, these decide the student."""
        return {**self.student_settings().to_json(), "features": features_identity(self.features_name())}

    def check_flags(self) -> None:
        super().check_flags()
        self.teacher_settings()
        self.student_settings()
        if self.predicts_number() and (not self.is_soft or self.calibration_share == 0):
            raise UserError("A number needs --aggregator soft, and some --calibration-share. Leave both out.")
        if self.is_soft and (stray := next((name for name in HARD_VOTE_FLAGS if getattr(self, name)), None)):
            raise UserError(
                f"{flag(stray)} does not apply to soft votes, which score the whole pool. Leave it out."
            )
        if self.sanitize_epsilon and self.holdout:
            raise UserError(
                "--sanitize-epsilon cannot cover held-out units. Leave out one of it and --holdout."
            )
