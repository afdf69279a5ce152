"""PATE's part of the checks before a charge."""

import dataclasses
import functools
from typing import Protocol

from models.features import PublicFeatures
from models.learners.snapshot import generators_restored
from pipeline.checks.features import ColumnScan
from pipeline.checks.near_chance import TrainingRows
from pipeline.checks.rehearsal import rehearse_learner, rehearse_publishing
from pipeline.checks.trial import FailedTrial, Standard, signal_to_noise
from pipeline.pate.aggregators.base import Aggregator
from pipeline.pate.aggregators.planning import weak_sanitizing_warning
from pipeline.pate.count_checks import CountChecks
from pipeline.pate.forecasts.private_rows import (
    too_few_for_teachers,
    votes_forecast,
)
from pipeline.pate.plan import PatePlan
from pipeline.pate.student_settings import StudentSettings
from pipeline.pate.votes import Tally
from pipeline.preflight import Preflight, Run
from pipeline.privacy.accounting.gdp import gdp_mu

SOFT_HINT = (
    "on a table with one event, --aggregator soft usually gives a better risk score for the same epsilon. "
    "It has no data-dependent epsilon."
)
# The signal-to-noise ratio above which the default teachers need no trial.
CLEAR_SIGNAL = 25  # for one score
CLEAR_SIGNAL_OF_CLASSES = 70


class PateRun(Run, Protocol):
    """What the checks may see of a PATE run's steps."""

    @property
    def plan(self) -> PatePlan: ...
    @property
    def aggregator(self) -> Aggregator: ...
    @property
    def votes(self) -> Tally: ...
    @property
    def student_features(self) -> PublicFeatures: ...


class PateChecks(Preflight):
    """Whether the teachers have enough rows, and their votes would survive the noise."""

    run: PateRun
    # It is higher than for DP-SGD, which is the better choice below it.
    trial_standard = Standard(of_best_column=0.6, of_additive_model=0.55)

    def warnings(self) -> list[str]:
        plan = self.run.plan
        # These teachers' shards are small on purpose.
        is_sized_by_default = not plan.flags.nb_teachers and (plan.survey_cost or plan.is_soft)
        counts = self._counts
        found = counts.warnings(judges_shards=not is_sized_by_default)
        if plan.sanitizes and (weak := weak_sanitizing_warning(counts.aggregator, counts.sizes, plan.delta)):
            found.append(weak)
        return found

    def hints(self) -> list[str]:
        found = super().hints()
        plan = self.run.plan
        if (
            plan.outcome.has_event
            and plan.counts_votes
            and plan.trains_teachers
            and plan.source.kind != "images"
        ):
            found.append(SOFT_HINT)
        return found

    @generators_restored()
    def rehearse(self, *, fully: bool) -> None:
        plan = self.run.plan
        public = self.run.public
        featurizer = self.run.student_features.featurizer
        rehearse_publishing(public, featurizer)
        student = plan.student
        usual = StudentSettings.parse(None, None, None, plan.source.kind, plan.outcome, plan.features)
        if student.learner != usual.learner and (plan.flags.student or plan.flags.student_params):
            most_rows = None
            if student.rows == "answered" and plan.extends is None:
                most_rows = getattr(self.run.aggregator, "max_answers", None)
            is_masked = student.rows == "masked"
            rehearse_learner(
                student.learner, public, featurizer, most_rows, is_released=True, is_masked=is_masked
            )
        if fully and plan.trains_teachers:
            rehearse_learner(
                plan.ensemble.learner, public, self.run.features.featurizer, None, is_released=False
            )

    @property
    def _needs_forecast(self) -> bool:
        """More answers are judged with the earlier ones, which have passed."""
        return super()._needs_forecast and self.run.plan.extends is None

    def forecast(self) -> str:
        return votes_forecast(self.training_rows, self.run.aggregator, self._counts.sizes)

    def too_noisy(self, data: TrainingRows) -> str | None:
        if reason := self._counts.silenced_class():
            return reason
        plan = self.run.plan
        is_stated = plan.flags.nb_teachers or plan.request.states_mechanism or plan.is_nearest
        if plan.survey_cost and not is_stated and plan.outcome.has_event and plan.target:
            # A holdout that the run chose for itself begins at some size, and must not cause a stop there.
            private = self.run.private
            rows = TrainingRows.of(private.y, private.counts()[1], plan.flags.holdout or 0, plan.outcome)
            return too_few_for_teachers(rows, gdp_mu(plan.target, plan.delta))
        return self._counts.too_noisy()

    def _needs_trial(self, scan: ColumnScan) -> bool:
        plan = self.run.plan
        if plan.target is None or plan.request.states_mechanism or self.has_chosen_models:
            return True
        clear = CLEAR_SIGNAL_OF_CLASSES if len(plan.outcome.classes) > 2 else CLEAR_SIGNAL
        return signal_to_noise(scan, self.training_rows, gdp_mu(plan.target, plan.delta)) < clear

    def _why_it_failed(self, trial: FailedTrial) -> str:
        plan = self.run.plan
        if plan.is_nearest:
            return trial.reason("On a table, leave out --aggregator nearest, or use RunDPSGD.")
        shard = self.training_rows.rows / plan.ensemble.nb_teachers
        if plan.flags.changed().keys() & {"teacher", "teacher_params"}:
            return trial.reason(
                f"This teacher may be unable to learn from {shard:.0f} rows, as a tree that cannot split is. "
                "Let it learn from fewer, lower --nb-teachers, or use RunDPSGD."
            )
        return trial.reason(
            f"A teacher has {shard:.0f} rows for {len(self.run.public.encoding.columns):,} columns. Use "
            "RunDPSGD, which needs fewer rows, or leave out columns with --ignore."
        )

    @functools.cached_property
    def _counts(self) -> CountChecks:
        plan = self.run.plan
        sizes = plan.sizes(self.run.public)
        if plan.is_nearest:
            sizes = dataclasses.replace(sizes, pool_rows=self.run.public.nb_distinct_pool_rows())
        return CountChecks(self.training_rows, self.run.aggregator, sizes, plan.teachers.vote)
