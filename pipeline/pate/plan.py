"""The plan of a PATE run: its teachers, its mechanism and its student, with every default filled in."""

import dataclasses
import functools
import importlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from models.devices.gpu import uses_gpu
from models.features.names import features_identity
from pipeline.datasets.private_rows import PrivateData
from pipeline.datasets.public_rows import PublicData
from pipeline.datasets.settings import MAX_POOL_ROWS
from pipeline.errors import UserError, check_between
from pipeline.outcomes.base import Outcome
from pipeline.pate.aggregators import aggregator_named
from pipeline.pate.aggregators.base import Aggregator
from pipeline.pate.aggregators.confident import ConfidentGNMax
from pipeline.pate.aggregators.gnmax import GNMax
from pipeline.pate.aggregators.lnmax import LNMax
from pipeline.pate.aggregators.nearest import NearestVotes
from pipeline.pate.aggregators.planning import complete_request, plan_mechanism
from pipeline.pate.aggregators.request import MechanismRequest, Sizes, is_own
from pipeline.pate.aggregators.soft import SoftVotes
from pipeline.pate.defaults import (
    QUERY_FLAGS,
    TEACHER_FLAGS,
    default_aggregator,
    is_table,
    student_settings,
    teacher_settings,
    with_default_rounds,
)
from pipeline.pate.earlier_draws import EarlierDraw
from pipeline.pate.ensemble.settings import (
    GPU_BATCHES,
    QUICK_BATCH_SIZES,
    QUICK_TEACHERS,
    TABLE_RIDGE_BATCH_SIZE,
    UNIT_BATCHES,
    USUAL_BATCHES,
    TeacherSettings,
    teacher_batches,
)
from pipeline.pate.flags import PateFlags
from pipeline.pate.nearest.settings import UnitTeachers
from pipeline.pate.outside.teachers import OutsideTeachers, check_outside_flags
from pipeline.pate.selection import SELECTIONS
from pipeline.pate.student_settings import StudentSettings, has_many_classes
from pipeline.privacy.accounting.budget import Budget
from pipeline.privacy.accounting.costs import Cost
from pipeline.privacy.accounting.extras import Extras
from pipeline.privacy.ledger.recognition import DataIdentity
from pipeline.spec.data import DataFlags
from pipeline.spec.feature_choice import gives_text
from pipeline.spec.plan import Plan
from pipeline.spec.resolving import shared_plan, with_survey_cost
from pipeline.spec.sources import open_data
from pipeline.spec.study_terms import StudyTerms
from pipeline.survey.synthetic_pool import POOL_ROWS

Teachers = TeacherSettings | UnitTeachers | OutsideTeachers

NO_POOL = (
    "On text, vectors or images, PATE needs --public: unlabelled rows, like the private ones, that need no "
    "protection.\nThe teachers' noisy votes label those. RunDPSGD needs no such rows."
)


@dataclass(frozen=True, kw_only=True, eq=False)
class PatePlan(Plan):
    """The settings of a PATE run. They follow from its flags and from public values alone.

    >>> plan = PatePlan.of(nb_teachers=100)
    >>> plan.teachers.learner.name, plan.selection, plan.target
    ('ridge', 'diverse', 1.0)
    """

    flags_type = PateFlags

    flags: PateFlags = field(repr=False)
    teachers: Teachers
    request: MechanismRequest
    selection: str
    student: StudentSettings
    has_topics: bool  # counted votes on texts of three classes or more, which fall into clusters
    sanitizes: bool
    extends: int | None  # the number of the draw whose answers it adds to
    free_threshold: float | None  # in a study, whose coordinator sees the noisy counts anyway

    @classmethod
    def resolve(
        cls, flags: DataFlags, outcome: Outcome | None = None, agreed: StudyTerms | None = None
    ) -> Self:
        assert isinstance(flags, PateFlags)
        _check_pool(flags, agreed)
        check_outside_flags(flags)
        source = open_data(flags, agreed)
        can_synthesize_pool = source.kind == "table" and not flags.text
        if flags.private is not None and not (agreed or flags.public or can_synthesize_pool):
            raise UserError(NO_POOL)

        outcome = outcome or source.expected_outcome
        has_text = bool(agreed.public.encoding.texts if agreed else flags.text)
        request = _request(flags, outcome, agreed, is_table=is_table(source, has_text=has_text))
        is_stated = request.states_mechanism
        _check_flags_suit(request, flags, outcome)
        # Recalibration needs the private rows.
        usual_share = (0.0, 0.0) if flags.counts_file else outcome.defaults.pate_recalibration
        shared = shared_plan(
            flags, source, outcome, agreed, is_stated=is_stated, recalibration=usual_share, needs_pool=True
        )

        has_topics = has_text and len(outcome.classes) > 2 and request.counts_votes and not is_stated
        teachers: Teachers
        if flags.counts_file:
            teachers = OutsideTeachers.of(flags, outcome)
        elif request.aggregator == NearestVotes.name:
            teachers = UnitTeachers(features=shared.features, seed=flags.seed)
        else:
            teachers = teacher_settings(shared, flags, request, has_topics=has_topics)
        student = student_settings(shared, flags, request, has_text=has_text, has_topics=has_topics)
        _check_texts_are_taken(flags, teachers, student)

        completed = complete_request(with_default_rounds(shared, flags, request))
        is_gaussian = not (
            is_stated or flags.sanitize_epsilon or flags.sigma2 or request.aggregator == LNMax.name
        )
        return cls(
            **vars(with_survey_cost(shared, completed.epsilon, is_gaussian=is_gaussian)),
            teachers=teachers,
            has_topics=has_topics,
            request=completed,
            selection=flags.select or ("diverse" if source.kind == "images" else "uncertain"),
            student=student,
            extends=flags.extend_draw,
            sanitizes=flags.sanitize_epsilon,
            free_threshold=flags.threshold if request.threshold is None else None,
        )

    @property
    def is_soft(self) -> bool:
        return self.request.aggregator == SoftVotes.name

    @property
    def is_nearest(self) -> bool:
        return self.request.aggregator == NearestVotes.name

    @property
    def counts_votes(self) -> bool:
        return self.request.counts_votes

    @property
    def trains_teachers(self) -> bool:
        """Whether the run itself fits a model to each shard."""
        return isinstance(self.teachers, TeacherSettings)

    @property
    def outside(self) -> OutsideTeachers | None:
        """The teachers, if they were trained elsewhere."""
        return self.teachers if isinstance(self.teachers, OutsideTeachers) else None

    @property
    def chooses_candidates(self) -> bool:
        """Whether the teachers vote on a diverse few of the pool's rows, and not on all or the first."""
        return self.trains_teachers and bool(self.flags.candidates) and self.selection != "first"

    @property
    def ensemble(self) -> TeacherSettings:
        """The settings of the teachers, for a run whose teachers are models."""
        assert isinstance(self.teachers, TeacherSettings)
        return self.teachers

    @property
    def target(self) -> float | None:
        return self.request.epsilon

    @property
    def settings(self) -> dict[str, Any]:
        """The public settings that decide the draw. The student is not among them, so a new one is free."""
        settings = self.teachers.ledger_settings()
        if (self.queries_use_features or self.calibration_share) and self.features:
            settings["features"] = features_identity(self.features)
        if self.unit:
            settings["unit"] = self.unit
        if self.counts_votes:
            settings["select"] = self.selection
        if self.has_topics:
            settings["has_topics"] = True
        if self.calibration_share:
            settings["calibration_share"] = self.calibration_share
        if self.holdout:
            settings["holdout"] = self.holdout
        # A recalibration is of the default student, and earlier versions had another for these runs.
        if self.features == "ramps" and self.calibration_share > 0 and has_many_classes(self.outcome):
            settings["many_classes"] = True
        settings |= self.survey_settings
        settings["draw"] = self.draw
        if self.extends is not None:
            settings["extends_draw"] = self.extends
        if self.free_threshold is not None:
            settings["threshold"] = self.free_threshold
        return settings

    @property
    def student_key(self) -> dict[str, Any]:
        """The settings that, with the labels, decide the student."""
        return {**self.student.to_json(), "features": features_identity(self.features)}

    @property
    def queries_use_features(self) -> bool:
        """Whether the draw's queries use the pool's features. If so, for images they use its graph too."""
        consults_student = aggregator_named(self.request.aggregator).consults_student
        return self.counts_votes and (SELECTIONS[self.selection].uses_features or consults_student)

    @property
    def recalibrates_by_graph(self) -> bool:
        """Whether recalibration needs the pool's graph, as the default student of images does."""
        return self.source.kind == "images" and self.counts_votes and self.calibration_share > 0

    @property
    def smooths_by_graph(self) -> bool:
        """Whether nearest votes may smooth their labels along the pool's graph."""
        return self.is_nearest and self.source.kind == "images" and len(self.outcome.classes) > 2

    def identity_of(self, private: PrivateData) -> DataIdentity:
        """With teachers from elsewhere, their votes are all the private data that there is."""
        if not self.outside:
            return super().identity_of(private)
        data = self.identity(self.outside.digest, None)
        return dataclasses.replace(data, name=self.flags.name or data.name)

    def import_learners(self) -> None:
        super().import_learners()
        self.teachers.preload()
        if self.counts_votes:
            importlib.import_module(SELECTIONS[self.selection].module)

    @functools.cached_property
    def batches(self) -> list[range]:
        """The numbers of the shards in each batch, which one task takes."""
        if self.outside:
            return []
        return teacher_batches(self.teachers.nb_shards, self.flags.teacher_batches or self._usual_batches())

    def _usual_batches(self) -> int:
        # Across machines, all workers must agree on the batches, whichever of them has a GPU.
        has_gpu = uses_gpu(self.device) and not self.spans_machines
        kind = self.source.kind
        if isinstance(self.teachers, UnitTeachers):
            return GPU_BATCHES if has_gpu else UNIT_BATCHES[kind]
        learner = self.ensemble.learner
        most = GPU_BATCHES if has_gpu and learner.kind.runs_on_gpu else USUAL_BATCHES
        if learner.file or learner.name not in QUICK_TEACHERS:
            return most
        size = QUICK_BATCH_SIZES[kind]
        if learner.name == "ridge" and kind != "images":
            size = TABLE_RIDGE_BATCH_SIZE
        return min(most, math.ceil(self.ensemble.nb_teachers / size))

    def sizes(self, public: PublicData) -> Sizes:
        """Return the public sizes from which the mechanism's defaults are derived."""
        nb_classes = len(self.outcome.voting.choices)
        rows = POOL_ROWS if self.survey_cost else len(public.pool)
        if self.flags.candidates:
            if self.flags.candidates > rows:
                raise UserError(f"--candidates is more than the pool's {rows:,} rows. Lower it.")
            rows = self.flags.candidates
        return Sizes(nb_teachers=self.teachers.nb_shards, nb_classes=nb_classes, pool_rows=rows)

    def nb_nearest_queries(self, public: PublicData) -> int:
        """Return the number of queries of nearest votes."""
        sizes = self.sizes(public)
        NearestVotes.check_sizes(self.request, sizes)
        return NearestVotes.nb_queries(self.request, sizes)

    def aggregator(
        self, public: PublicData, budget: Budget | None = None, earlier: Sequence[EarlierDraw] = ()
    ) -> Aggregator:
        """Return the aggregator, with every parameter derived to meet the target under any budget.

        The target also covers the `earlier` draws that this one extends, whose rows are not asked again.
        """
        sizes = self.sizes(public)
        unasked = sizes.pool_rows - sum(draw.answers.nb_asked for draw in earlier)
        wanted = max(self.request.queries or 1, self.request.max_answers or 1)
        if (earlier or self.flags.candidates) and unasked < wanted:
            raise UserError(
                f"The teachers vote on only {unasked:,} rows that are not yet asked, and this draw needs "
                f"{wanted:,}. Ask fewer, or give them more: a larger pool, or more --candidates."
            )
        sizes = dataclasses.replace(sizes, pool_rows=unasked)
        return plan_mechanism(self.request, sizes, budget, self.sanitizes, self._extras(earlier))

    def cost(
        self, public: PublicData, budget: Budget | None = None, earlier: Sequence[EarlierDraw] = ()
    ) -> Cost:
        own = self.aggregator(public, budget, earlier).cost()
        return self._extras(earlier).added_to(own, self.target, self.delta, budget)

    def _extras(self, earlier: Sequence[EarlierDraw]) -> Extras:
        return dataclasses.replace(Extras.of(self.settings), earlier=tuple(draw.cost for draw in earlier))


def _check_pool(flags: PateFlags, agreed: StudyTerms | None) -> None:
    check_between("--stdnt-share", flags.stdnt_share, 2, MAX_POOL_ROWS)
    if agreed and len(agreed.public.pool) == 0 and not agreed.is_surveyed:
        raise UserError(
            "PATE needs --public, unlabelled rows for the teachers to vote on, or a table's --schema."
        )


def _request(
    flags: PateFlags, outcome: Outcome, agreed: StudyTerms | None, *, is_table: bool
) -> MechanismRequest:
    """Return the request for a mechanism. In a study, counted votes always go through plain GNMax."""
    # A study's terms name any aggregator that its data chose.
    is_own_data = flags.private is not None and not agreed
    usual = default_aggregator(set(flags.changed()), outcome, is_own_data=is_own_data, is_table=is_table)
    request = flags.request(usual)
    if is_own(request.aggregator) and flags.insecure_noise_seed is None:
        raise UserError(
            "Your own aggregator's cost cannot be checked, so it is only for data that needs no protection.\n"
            "Use Compare --benchmark, or give --insecure-noise-seed. AuditPrivacy can attack it."
        )
    if not (agreed and request.counts_votes):
        return request
    if request.aggregator not in (ConfidentGNMax.name, GNMax.name):
        raise UserError(
            "Across sites, --aggregator must be confident-gnmax, gnmax, soft or nearest, whose noise is "
            "Gaussian."
        )
    return dataclasses.replace(request, aggregator=GNMax.name, threshold=None)


def _check_flags_suit(request: MechanismRequest, flags: PateFlags, outcome: Outcome) -> None:
    """Refuse any flag that this aggregator would have to ignore."""
    if request.aggregator == SoftVotes.name:
        flags.refuse(QUERY_FLAGS, "to soft votes, which score the whole pool")
    if request.aggregator == NearestVotes.name:
        flags.refuse(TEACHER_FLAGS, "to nearest votes, in which every unit is a teacher and has no model")
        flags.refuse(QUERY_FLAGS, "to nearest votes, which score the whole pool")
        flags.refuse(["sanitize_epsilon"], "to nearest votes, which have no data-dependent epsilon")
        if not outcome.classes:
            raise UserError(f"Nearest votes are for classes, and not {outcome.noun}. Use --aggregator soft.")
    if flags.sanitize_epsilon and flags.holdout:
        raise UserError("--sanitize-epsilon cannot cover held-out units. Leave out one of it and --holdout.")
    if flags.extend_draw is not None:
        _check_can_extend(flags)


def _check_can_extend(flags: PateFlags) -> None:
    flags.refuse(["sanitize_epsilon"], "with --extend-draw")
    if flags.extend_draw == flags.draw:
        raise UserError(f"--extend-draw {flags.draw} needs a new draw. Add --draw {flags.draw + 1}.")
    if flags.private is not None and not flags.public:
        raise UserError(
            "--extend-draw needs --public. Without it, each draw surveys the table and makes up another pool."
        )


def _check_texts_are_taken(flags: PateFlags, teachers: Teachers, student: StudentSettings) -> None:
    """Refuse to hand texts to built-in models, which would ignore that."""
    is_taken = student.learner.takes_text
    if flags.text and (flags.student_features or "").strip().lower() == "none" and not is_taken:
        raise UserError("--student-features none gives texts to a --student FILE.py:factory. Give one.")
    if isinstance(teachers, TeacherSettings):
        is_taken = is_taken or teachers.learner.takes_text
    if gives_text(flags) and not is_taken:
        raise UserError(
            "With --text, --features none gives texts to your own model. Give --teacher FILE.py:factory, or "
            "choose a --text-model instead."
        )
