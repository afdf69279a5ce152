"""The steps that all methods share, after the data's: paying, scoring on held-out units, and publishing.

A command and an estimator take the same ones.
"""

import dataclasses
import functools
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TypeVar

import numpy as np

from models.features.rows import Rows
from models.learners.learner import Fitted
from models.learners.recalibrating import outputs_apart
from models.release.model import ReleasedModel, restored_copy
from pipeline.checks.problems import Problem
from pipeline.data_steps import DataSteps
from pipeline.datasets.private_rows import PrivateData
from pipeline.datasets.subgroups import by_feature, grouping
from pipeline.errors import UserError
from pipeline.graph import AnyStep
from pipeline.outcomes.base import Outcome
from pipeline.outcomes.holdout_counts import Counts
from pipeline.outcomes.scores.verdict import precision_text
from pipeline.preflight import Preflight
from pipeline.privacy.accounting.costs import RunCost
from pipeline.privacy.ledger.charge import Charge
from pipeline.privacy.ledger.journal import Record
from pipeline.privacy.noise import NoiseSource, Streams
from pipeline.privacy.sums import NoisySums
from pipeline.release.publishing import Scoring, publish_model
from pipeline.release.statement import Evidence, model_noun
from pipeline.spec.plan import Plan
from pipeline.storage.files import read_json, write_json

R = TypeVar("R", bound=Plan, covariant=True)

HOLDOUT_FILE = "holdout.json"
HOLDOUT_STREAM = 10**6  # of seeded noise, past every step's
NONE_HELD_OUT = (
    "By the survey's noisy counts, a fifth of the units would be too few to score the model through the "
    "noise. So all were used for training, and the model has not been scored. Evaluate can score it on "
    "other rows."
)
UNPROTECTED_ROWS = (
    "Note: the --public and --test rows get no protection, so they must not be those of people who need it."
)


class Steps(DataSteps[R], ABC):
    """A whole run, which is `approve`, `pay` and `publish`."""

    @property
    @abstractmethod
    def scoring_step(self) -> AnyStep:
        """The step whose artifact holds the noisy scores of the held-out units."""

    @property
    @abstractmethod
    def charge(self) -> Charge:
        """What the run pays, and its entry in the ledger."""

    @property
    @abstractmethod
    def checks(self) -> Preflight:
        """The checks that come before the charge."""

    @property
    @abstractmethod
    def model(self) -> ReleasedModel:
        """The model that follows from what was paid for."""

    def approve(self) -> None:
        """Refuse at once whatever can be known to fail."""
        try:
            self.scoring()
        except UserError as error:  # such as a subgroup's column, which a survey's noise left out
            self.checks.refuse([Problem(str(error))])
        self.charge.approve(self.announce)
        self.checks.check_quickly()

    @abstractmethod
    def pay(self) -> None:
        """Get the run's noisy result into the ledger, unless it is there."""

    @abstractmethod
    def publish(self, folder: Path) -> None:
        """Write the files of the release."""

    @abstractmethod
    def trial_model(self, noise: Streams) -> Fitted | None:
        """What the real steps would give with this throw-away noise. None if they would give no model."""

    def note_unprotected_rows(self) -> None:
        """Remind the user that the public files are outside the guarantee."""
        files = self.plan.files
        if files and (files.public or files.test):
            self.announce(UNPROTECTED_ROWS)

    @functools.cached_property
    def holdout(self) -> Record | None:
        """The noisy counts that score the model on the held-out units, if any are held out."""
        if not self.plan.holdout:
            return None
        if self.scoring_step.name in self.stored:
            return read_json(self.stored[self.scoring_step.name] / HOLDOUT_FILE)
        # The charge paid for one scoring, which may have gone to another student of the same labels.
        model = self._model_name()
        scores = self.charge.record_prepaid(
            "scores", lambda: {"model": model, "counts": self._drawn_counts()}, self.announce
        )
        return {"counts": scores["counts"] if scores["model"] == model else None}

    def save_holdout(self, folder: Path) -> None:
        if self.holdout:
            write_json(folder / HOLDOUT_FILE, self.holdout)

    def scoring(self) -> Scoring:
        """What the report must show. A run calls it before its charge, so that a misspelt name is free."""
        plan = self.plan
        if plan.positive:
            plan.outcome.with_event(plan.positive)
        groupings = [grouping(name, self.public, self.source, bool(plan.holdout)) for name in plan.subgroups]
        return Scoring(
            noun=model_noun(plan.method),
            groupings=groupings,
            cutoffs=plan.cutoffs,
            label=plan.label,
            positive=plan.positive,
            findings=[NONE_HELD_OUT] if plan.is_too_small_to_score else [],
        )

    def precision(self) -> str | None:
        """How precise the release's figures are likely to be, for a fair model. It is private."""
        outcome = self.plan.outcome
        scoring = self.scoring()
        rng = np.random.default_rng(0)
        if self.plan.holdout:
            y = self._held_out.y
            sums = NoisySums(RunCost.of(self.charge.cost).holdout_mu, NoiseSource.none())
            counts = self.counted(outcome, outcome.metrics.simulated_outputs(y, rng), sums)
            outcome = outcome.with_usual_event(counts, y, lambda: y)
            found = outcome.metrics.assess_counts(counts, scoring)
        elif len(y := self.public.test_y):
            outcome = outcome.with_usual_event(None, y, lambda: y)
            found = outcome.metrics.assess(outcome.metrics.simulated_outputs(y, rng), y, scoring)
        else:
            return None
        return precision_text(found.keys, outcome.metrics.measures([found.keys])[0])

    def covariance_factor(self) -> np.ndarray | None:
        """D, where D D' is the covariance of a linear model's weights. None if the method cannot tell."""
        return None

    def publish_model(self, folder: Path, pool: Rows, test: Rows) -> Evidence:
        """Write the model into a release, and return its scores for the statement."""
        scoring = dataclasses.replace(
            self.scoring(), holdout=self.holdout, covariance_factor=self.covariance_factor()
        )
        return publish_model(folder, self.model, self.public, pool, test, scoring)

    def _drawn_counts(self) -> Counts:
        self._check_split_is_unchanged()
        self.progress("Scoring on the held-out units")
        paid = RunCost.of(self.charge.paid_entry().cost)
        return self.held_out_counts(NoisySums(paid.holdout_mu, self.charge.noise(HOLDOUT_STREAM)))

    def _check_split_is_unchanged(self) -> None:
        """Earlier versions kept equal rows on one side of the holdout, and may have trained on today's."""
        is_earlier = self.charge.paid_entry().version != self.charge.request.version
        if is_earlier and self.plan.unit is None and self.private.has_equal_rows:
            raise UserError(
                "An earlier version paid for this run, and held out other rows, so it cannot be scored now.\n"
                "Write out what was paid for with ShowLedger --entry N --out DIR, or give a new --draw."
            )

    @functools.cached_property
    def _held_out(self) -> PrivateData:
        return self.private.only(~self.plan.split.training_rows(self.private))

    def held_out_counts(self, sums: NoisySums) -> Counts:
        """Score a copy of the model on the held-out rows, so that the model itself remembers none."""
        copy = restored_copy(self.model.fitted, self.plan.device)
        return self.counted(
            copy.outcome, outputs_apart(copy, Rows(self._held_out.x, self.model.featurizer)), sums
        )

    def counted(self, outcome: Outcome, outputs: np.ndarray, sums: NoisySums) -> Counts:
        """The noisy counts that score these outputs of the held-out rows."""
        plan = self.plan
        held = self._held_out
        groupings = [by_feature(column, self.public, held.x) for column in plan.subgroups]
        return outcome.metrics.noisy_counts(outputs, plan.split.cohort(held), groupings, sums)

    def _model_name(self) -> str:
        """Tells apart the models that one charge can give."""
        return ""
