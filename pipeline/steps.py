"""The steps that all methods share. A command and an estimator take the same ones.

Each step's result is computed in memory when it is first needed, unless `stored` names a folder that holds
it. So a task caches a step by saving its result, and an estimator writes no private row.
"""

import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from models.features import Featurizer, PublicFeatures
from models.features.embeddings import Embeddings
from models.features.names import is_pretrained
from models.features.rows import Rows
from models.learners.learner import Fitted
from models.learners.recalibrating import outputs_apart
from models.release.model import ReleasedModel, restored_copy
from pipeline.checks.features import ColumnScan, giveaways, row_numbers
from pipeline.checks.near_chance import TrainingRows, near_chance, too_few_rows, unlike_public
from pipeline.checks.problems import Check, Problem, refuse
from pipeline.checks.trial import FailedTrial, Streams, failed_trial
from pipeline.datasets.private_rows import PrivateData
from pipeline.datasets.public_rows import PublicData
from pipeline.datasets.source import Source
from pipeline.datasets.subgroups import by_feature, grouping
from pipeline.errors import NOTHING_CHARGED, ONLY_SURVEY_CHARGED, UserError
from pipeline.messages import Announce, silent
from pipeline.outcomes.base import Counts, Outcome
from pipeline.outcomes.scores.verdict import precision_text
from pipeline.privacy.accounting.costs import RunCost
from pipeline.privacy.ledger.charge import Charge, Purpose
from pipeline.privacy.noise import NoiseSource
from pipeline.privacy.sums import NoisySums
from pipeline.reading.base import FEW_ROWS
from pipeline.release.publishing import Scoring, publish_model
from pipeline.release.statement import Evidence, model_noun
from pipeline.spec.plan import DataPlan, Plan
from pipeline.storage.files import read_array, read_json, write_json
from pipeline.survey.findings import Survey

T = TypeVar("T")
D = TypeVar("D", bound=DataPlan)
R = TypeVar("R", bound=Plan)

HOLDOUT_FILE = "holdout.json"
HOLDOUT_STREAM = 10**6  # of seeded noise, past every step's
BACKBONE_HINT = (
    "the built-in features are usually poor on colour photographs. A pretrained backbone, such as "
    "--features facebook/dinov2-small, does far better for the same epsilon."
)
MODEL_FLAGS = {
    "features",
    "text",
    "device",
    *(role + end for role in ("teacher", "student", "model") for end in ("", "_params")),
}
NONE_HELD_OUT = (
    "By the survey's noisy counts, a fifth of the units would be too few to score the model through the "
    "noise. So all were used for training, and the model has no figures. Evaluate can score it on other rows."
)
UNPROTECTED_ROWS = (
    "Note: the --public and --test rows get no protection, so they must not be those of people who need it."
)


def step(
    name: str, load: Callable[[Path], T]
) -> Callable[[Callable[[Any], T]], functools.cached_property[T]]:
    """Its result is loaded if it is `stored` under this name, and is otherwise computed, once."""
    return lambda compute: functools.cached_property(
        lambda steps: load(steps.stored[name]) if name in steps.stored else compute(steps)
    )


@dataclass(eq=False)
class DataSteps(Generic[D]):
    expected: D  # the plan, as far as it is known before any rows are read
    stored: Mapping[str, Path] = field(default_factory=dict)
    announce: Announce = silent
    progress: Callable[..., None] = silent  # given an activity, and perhaps how much is done, and of what
    purpose: Purpose = "release"

    @functools.cached_property
    def plan(self) -> D:
        return self.expected.for_outcome(self.public.outcome)

    @property
    def source(self) -> Source:
        return self.expected.source

    @step("public", PublicData.load)
    def public(self) -> PublicData:
        return self.source.load_public(self.announce)

    @step("private", PrivateData.load)
    def private(self) -> PrivateData:
        public = self.public
        self.progress(f"Loading {self.source.name}")
        return self.source.load_private(public, self.announce)

    @functools.cached_property
    def features(self) -> PublicFeatures:
        if "features" in self.stored:
            loaded = PublicFeatures.load(self.stored["features"], self.expected.device)
            return dataclasses.replace(loaded, featurizer=self.remembering(loaded.featurizer))
        base, public = self.remembering(self.encoder), self.public
        self.progress("Computing the public features")
        return PublicFeatures.fitted(base, public.pool, public.test_x)

    @functools.cached_property
    def encoder(self) -> Featurizer:
        """The part of the features that is pretrained."""
        if "encoder" in self.stored:
            return Featurizer.load(self.stored["encoder"], self.expected.device)
        return Featurizer.pretrained(self.expected.features, self.public.encoding, self.expected.device)

    def remembering(self, featurizer: Featurizer) -> Featurizer:
        """So that no row goes through a pretrained model twice."""
        return (
            dataclasses.replace(featurizer, embeddings=self._embeddings)
            if is_pretrained(featurizer.name)
            else featurizer
        )

    @functools.cached_property
    def _embeddings(self) -> Embeddings:
        return Embeddings.load(folder for name, folder in self.stored.items() if name.startswith("embedded "))

    @step("rows", lambda folder: read_array(folder / "features.npy"))
    def private_features(self) -> np.ndarray:
        self.progress("Computing the private rows' features")
        return self.features.featurizer(self.private.x)


def backbone_hint(steps: DataSteps[Any]) -> list[str]:
    are_photographs = len(steps.public.encoding.shape) == 3 and not is_pretrained(steps.expected.features)
    return [BACKBONE_HINT] * are_photographs


class Steps(DataSteps[R], ABC):
    """A whole run is `approve`, `pay` and `publish`."""

    least_trial_share: ClassVar[float]  # see `failed_trial`

    @property
    @abstractmethod
    def charge(self) -> Charge: ...

    @property
    @abstractmethod
    def model(self) -> ReleasedModel: ...

    @abstractmethod
    def warnings(self) -> list[str]:
        """What to know before paying. They may quote private counts, and never change the plan."""

    def hints(self) -> list[str]:
        """What might do better."""
        return [] if not (found := backbone_hint(self)) or self.charge.stored_entry() else found

    @abstractmethod
    def rehearse(self, *, fully: bool) -> None:
        """Try the user's models at no cost. `fully` adds what a real run tries anyway before its charge."""

    def rehearse_own_choices(self) -> None:
        """Before a survey. The built-in defaults work on any table, and are not worth the time."""
        if self.plan.flags.changed().keys() & MODEL_FLAGS:
            self.rehearse(fully=True)

    def approve(self) -> None:
        """Refuse at once whatever can be known to fail."""
        try:
            self.scoring()
        except UserError as error:  # such as a subgroup's column, which a survey's noise left out
            self._refuse([Problem(str(error))])
        self.charge.approve(self.announce)
        self.check_is_worth_paying()

    def check_is_worth_paying(self) -> None:
        """The checks that are quick. Seeded noise is for experiments, and has no budget to waste."""
        if self.charge.stored_entry():
            return
        self._refuse(self.data_problems())
        if self._needs_forecast:
            data = self.training_rows
            self._refuse(near_chance(too_few_rows(data) or self.unlike_public() or self._too_noisy(data)))

    def check_by_trial(self) -> None:
        """The last check, for a user's table where the counts leave it open."""
        if not (self._needs_forecast and self._scan) or self.charge.stored_entry():
            return
        rows = Rows(self._scan.x, self.features.featurizer)
        if self._needs_trial(self._scan):
            failed = failed_trial(self._trial_model, rows, self._scan, self.least_trial_share)
            self._refuse(near_chance(self._why_it_failed(failed) if failed else None))

    def data_problems(self) -> Iterator[Problem]:
        """Signs that the file is not what the flags say, or has a column that no model should use."""
        plan, files, scan = self.plan, self.plan.files, self._scan
        if not files:
            return
        header = self.source.other_columns(self.public)
        numbers, y = (scan.numbers(), scan.y) if scan else ({}, self.private.y)
        if warning := plan.outcome.follow_up_warning(plan.label or "", header, numbers, y):
            yield Problem(warning, Check.FOLLOW_UP)
        if scan and not files.schema and not plan.agreed:
            yield from row_numbers(scan.columns, self.private, files.roles.numeric)
        if scan and not self._was_approved:
            yield from giveaways(scan)

    @functools.cached_property
    def _scan(self) -> ColumnScan | None:
        """None unless the rows are a user's table of plain columns."""
        if not (self.plan.files and self.public.encoding.is_plain_table):
            return None
        return ColumnScan.of(self.public.encoding.columns, self.private, self.plan.outcome)

    @property
    def _survey(self) -> Survey | None:
        return self.plan.files.survey if self.plan.files else None

    @property
    def _was_approved(self) -> bool:
        """Whether the run was judged before its survey was paid for. It is not judged a second time."""
        return bool(self._survey and self.plan.request_digest in self._survey.approved_runs)

    @property
    def _needs_forecast(self) -> bool:
        plan = self.plan
        return not (
            Check.FORECAST in plan.overruled or plan.insecure_noise_seed is not None or self._was_approved
        )

    def _refuse(self, problems: Iterable[Problem]) -> None:
        has_paid_survey = self._survey and not self._survey.is_preview
        refuse(problems, self.plan.overruled, ONLY_SURVEY_CHARGED if has_paid_survey else NOTHING_CHARGED)

    @abstractmethod
    def _needs_trial(self, scan: ColumnScan) -> bool: ...

    @abstractmethod
    def _trial_model(self, noise: Streams) -> Fitted | None:
        """What the real steps would give with this noise. None if they would give no model."""

    @abstractmethod
    def _why_it_failed(self, trial: FailedTrial) -> str: ...

    @property
    def training_rows(self) -> TrainingRows:
        return TrainingRows.of(self.private.y, self.private.counts()[1], self.plan.holdout, self.plan.outcome)

    @abstractmethod
    def forecast(self) -> str:
        """How good the model is likely to be, from the private counts alone."""

    @abstractmethod
    def _too_noisy(self, data: TrainingRows) -> str | None:
        """Why the method's noise would leave nothing of these rows, if it would."""

    def unlike_public(self) -> str | None:
        public, encoding = self.public, self.public.encoding
        known = public.typical_rows
        if encoding.kind == "images" or public.survey or len(known) < FEW_ROWS:
            return None
        numbers = [at for at, each in enumerate(encoding.columns) if each.type == "number"]
        return unlike_public(
            self.private.x, known, numbers if encoding.kind == "table" else [*range(known.shape[1])][:200]
        )

    @abstractmethod
    def pay(self) -> None:
        """Get the run's noisy result into the ledger, unless it is there."""

    @abstractmethod
    def publish(self, folder: Path) -> None:
        """Write the files of the release."""

    @functools.cached_property
    def holdout(self) -> dict[str, Any] | None:
        if not self.plan.holdout:
            return None
        if folder := self.stored.get("scored") or self.stored.get("model"):
            return read_json(folder / HOLDOUT_FILE)
        # The charge paid for one scoring, which may have gone to another student of the same labels.
        model = self._model_name()
        scores = self.charge.record_outcome(
            "scores", lambda: {"model": model, "counts": self._drawn_counts()}, self.announce
        )
        return {"counts": scores["counts"] if scores["model"] == model else None}

    def save_holdout(self, folder: Path) -> None:
        if self.holdout:
            write_json(folder / HOLDOUT_FILE, self.holdout)

    def scoring(self) -> Scoring:
        """It is also called before the charge, so that a misspelt name costs nothing."""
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
        outcome, scoring, y = self.plan.outcome, self.scoring(), self.public.test_y
        rng, counts = np.random.default_rng(0), None
        if self.plan.holdout:
            y = self._held_out.y
            mu = RunCost.of(self.charge.cost).holdout_mu
            counts = self.counted(
                outcome, outcome.simulated_outputs(y, rng), NoisySums(mu, NoiseSource.none())
            )
        elif len(y) == 0:
            return None
        outcome = outcome.with_usual_event(counts, y, lambda: y)
        found = (
            outcome.assess_counts(counts, scoring)
            if counts
            else outcome.assess(outcome.simulated_outputs(y, rng), y, scoring)
        )
        return precision_text(found.keys, outcome.measures([found.keys])[0])

    def covariance_factor(self) -> np.ndarray | None:
        """How far noise and chance may have moved a linear model's weights, if the method can tell."""
        return None

    def _scored(self, folder: Path, pool: Rows, test: Rows) -> Evidence:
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
        is_earlier = self.charge.paid_entry().version != self.charge.version
        if is_earlier and self.plan.unit is None and self.private.has_equal_rows:
            raise UserError(
                "An earlier version paid for this run, and held out other rows, so it cannot be scored now.\n"
                "Write out what was paid for with ShowLedger --entry N --out DIR, or give a new --draw."
            )

    @functools.cached_property
    def _held_out(self) -> PrivateData:
        return self.private.only(~self.plan.split.training_rows(self.private))

    def held_out_counts(self, sums: NoisySums) -> Counts:
        copy = restored_copy(self.model.fitted, self.plan.device)
        return self.counted(
            copy.outcome, outputs_apart(copy, Rows(self._held_out.x, self.model.featurizer)), sums
        )

    def counted(self, outcome: Outcome, outputs: np.ndarray, sums: NoisySums) -> Counts:
        """The noisy counts that score these outputs of the held-out rows."""
        plan, held = self.plan, self._held_out
        groupings = [by_feature(column, self.public, held.x) for column in plan.subgroups]
        return outcome.noisy_counts(outputs, plan.split.cohort(held), groupings, sums)

    def _model_name(self) -> str:
        """Tells apart the models that one charge can give."""
        return ""
