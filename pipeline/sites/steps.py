"""The steps of each method in a study. Every party takes them, on its own rows: only the summing differs."""

import dataclasses
import functools
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from models.features import Featurizer, PublicFeatures
from models.features.embedding_pieces import Pieces
from models.features.embeddings import Embeddings
from models.features.names import is_pretrained
from pipeline.checks.near_chance import TrainingRows
from pipeline.data_steps import Features
from pipeline.datasets.overlap import check_rows_apart
from pipeline.datasets.own_files import Files
from pipeline.datasets.private_rows import PrivateData
from pipeline.datasets.public_rows import PublicData
from pipeline.datasets.surveyed import with_synthetic_pool
from pipeline.errors import UserError
from pipeline.gradient.plan import GradientPlan
from pipeline.gradient.settings import Newton
from pipeline.gradient.statement import charged_statement
from pipeline.gradient.steps import GradientSteps, TrainedWeights
from pipeline.pate.aggregators.base import Aggregator
from pipeline.pate.aggregators.nearest import NearestVotes
from pipeline.pate.aggregators.planning import thin_shards_warning, weak_plan_warning
from pipeline.pate.entries import LabelsEntry
from pipeline.pate.forecasts.nearest import NearestForecast
from pipeline.pate.forecasts.private_rows import too_noisy_votes
from pipeline.pate.label import NoisyLabels
from pipeline.pate.nearest.queries import sample_of
from pipeline.pate.partition import partition_data
from pipeline.pate.plan import PatePlan
from pipeline.pate.released_labels import ReleasedLabels
from pipeline.pate.steps import PateSteps
from pipeline.pate.votes import Ballots
from pipeline.privacy.accounting.costs import Cost, GaussianCost, RunCost
from pipeline.privacy.ledger.entry import Entry
from pipeline.privacy.ledger.journal import Record
from pipeline.privacy.ledger.people import row_hashes_of
from pipeline.privacy.noise import NoiseSource
from pipeline.privacy.sums import NoisySums
from pipeline.privacy.units.partition import Partition
from pipeline.sites.plan import study_plan
from pipeline.sites.study import STUDY_FORMAT
from pipeline.sites.survey import can_be_surveyed, secure_survey
from pipeline.spec.study_terms import StudyTerms
from pipeline.steps import R, Steps
from pipeline.storage.artifacts import Artifact
from pipeline.storage.digests import digest_array
from pipeline.storage.files import read_json


@dataclass(eq=False, kw_only=True)
class StudySteps(Steps[R]):
    """What the steps of every method share in a study, for one site or for the coordinator."""

    place: tuple[int, int] = (0, 1)  # this site's number, and how many there are
    cache: Path | None = None  # a site is started many times, so it keeps what is slow to compute

    @functools.cached_property
    def public(self) -> PublicData:
        assert self.expected.agreed
        return self.expected.agreed.public

    @property
    def source(self) -> Files:
        source = self.expected.source
        assert isinstance(source, Files)
        return source

    @property
    def is_site(self) -> bool:
        """Whether this party is a site, and not the coordinator, who has no private rows."""
        return self.source.files.private is not None

    @functools.cached_property
    def private(self) -> PrivateData:
        public = self.public
        if not self.is_site:
            return PrivateData.of(public.pool[:0], public.outcome.labels.dummy(0))
        private = self.source.load_private(self._as_read_here(), self.announce)
        assert private.people
        if len(public.pool):
            check_rows_apart(
                "The study's public file", row_hashes_of(public.pool), private.people().parsed_rows
            )
        return private

    @functools.cached_property
    def features(self) -> PublicFeatures:
        loaded = PublicFeatures.load(self.stored[Features().name], self.plan.device)
        featurizer = dataclasses.replace(loaded.featurizer, is_trusted=not self.is_site)
        embeddings = None
        if is_pretrained(featurizer.name):
            embeddings = Embeddings()
            if self.cache:
                x = self.private.x
                pieces = Pieces(self.cache / "embeddings" / digest_array(x), x)
                embeddings = Embeddings.of_rows(x, pieces.whole(featurizer, self._report))
        return dataclasses.replace(loaded, featurizer=dataclasses.replace(featurizer, embeddings=embeddings))

    @functools.cached_property
    def cost(self) -> Cost:
        """The run's cost, without any survey."""
        return self.plan.cost(self.public)

    @property
    def whole_cost(self) -> Cost:
        """The run's cost with the survey's. Both are Gaussian, like all that a secure sum adds."""
        ((run,),) = self.cost.cases()
        survey = self.plan.survey_cost
        assert isinstance(run, GaussianCost)
        return GaussianCost(math.hypot(run.mu, survey.mu)) if survey else self.cost

    def take_rounds(self, noise: NoiseSource, stated: Record) -> None:
        """Take all the study's rounds. `stated` joins the settings in the release."""
        self.take_survey(noise)
        self.train(noise, stated)
        self.take_scores(noise)

    def take_scores(self, noise: NoiseSource) -> None:
        """Take the rounds that score the model on held-out units, if there are any."""
        mu = RunCost.of(self.cost).holdout_mu
        if mu:
            self.holdout = {"counts": self.held_out_counts(NoisySums(mu, noise))}
        else:
            self.holdout = None

    def take_survey(self, noise: NoiseSource) -> None:
        """Take the survey's rounds, if there are any, and use the synthetic pool that they give."""
        if cost := self.plan.survey_cost:
            self.private  # noqa: B018 - a site's file is checked before its first message
            survey = secure_survey(self.source, self.public, cost, noise)
            self.use_pool(with_synthetic_pool(self.public, survey))

    def use_pool(self, public: PublicData) -> None:
        """Replace the public rows, and fit the features to them."""
        base = Featurizer.pretrained(self.plan.features, public.encoding, self.plan.device)
        self.public = public
        self.features = PublicFeatures.fitted(base, public.pool, public.test_x)

    def train(self, noise: NoiseSource, stated: Record) -> None:
        """Take the rounds that train the model."""
        raise NotImplementedError

    def score_on_own_test(self) -> None:
        """Replace the test rows with this party's own, if it has any. They are no part of the study."""
        public = self.public
        features = self.features
        scored = dataclasses.replace(public, test_x=public.test_x[:0], test_y=public.test_y[:0])
        if self.source.files.test:
            found = self.source.with_test(self._as_read_here(), self.announce)
            scored = dataclasses.replace(public, test_x=found.test_x, test_y=found.test_y)
        self.public = scored
        self.features = dataclasses.replace(features, test=features.featurizer(scored.test_x))

    def _record(self, stated: Record) -> Record:
        """Return the heading of the entry that the same run would have on one machine."""
        plan = self.plan
        settings = plan.settings | stated
        return {"method": plan.method, "settings": settings, "cost": self.cost.to_json(), "insecure": False}

    def _as_read_here(self) -> PublicData:
        """Return the public rows, with this party's own codes for missing values."""
        encoding = self.public.encoding.with_missing(self.source.files.options.missing_codes)
        return dataclasses.replace(self.public, encoding=encoding)

    def _report(self, estimate: str, done: int, total: int) -> None:
        self.progress(f"Embedding the private rows, {estimate}", done, total)


class StudyGradientSteps(StudySteps[GradientPlan], GradientSteps):
    """The steps of a gradient method in a study."""

    def train(self, noise: NoiseSource, stated: Record) -> None:
        plan = self.plan
        features = self.features
        setup = dataclasses.replace(self.setup(features.featurizer), public_features=features)
        stepper = setup.whole_run(self.private, self.row_features(), RunCost.of(self.cost))
        nb_steps = 1 if isinstance(plan.descent, Newton) else plan.descent.steps
        for number in range(nb_steps):
            stepper.step(number, noise)
        statement = charged_statement(Entry(self._record(stated)), plan.delta)
        self.weights = TrainedWeights(features.featurizer, stepper.state(), statement)

    def warnings(self) -> list[str]:
        return []


class StudyPateSteps(StudySteps[PatePlan], PateSteps):
    """The steps of PATE in a study, where each site trains some of the teachers."""

    @property
    def aggregator(self) -> Aggregator:
        return self.plan.aggregator(self.public)

    @property
    def teachers(self) -> range:
        """This party's teachers, which are dealt out evenly since the sites' sizes are private.

        The coordinator has one with no rows, which gives the votes' shape.
        """
        total = self.plan.teachers.nb_shards
        if self.plan.is_nearest:  # whose shards only divide a site's own work
            return range(total)
        if not self.is_site:
            return range(1)
        site, nb_sites = self.place
        return range(total * site // nb_sites, total * (site + 1) // nb_sites)

    @functools.cached_property
    def shards(self) -> Partition:
        return partition_data(self.private, self.plan, self.teachers)

    @functools.cached_property
    def own_ballots(self) -> Ballots:
        """The votes of this party's teachers, which are cached if it has a cache."""
        if not self.cache:
            return self.ballots(self.teachers)
        artifact = Artifact(self.cache / "teachers", self.private.digest())
        if artifact.content() is None:
            self.progress(f"Training {len(self.teachers):,} teachers")
            with artifact.building(self.cache / f".teachers-{os.getpid()}") as folder:
                self.ballots(self.teachers).save(folder)
        return Ballots.load(artifact.folder)

    def train(self, noise: NoiseSource, stated: Record) -> None:
        mechanism = NoisyLabels(cost=self.cost, aggregator=self.aggregator)
        self._noise = noise
        ballots = None if self.plan.is_nearest else self.own_ballots
        drawn = mechanism.draw(self.labelling(ballots), lambda _: noise)
        self._entry = LabelsEntry(self._record(stated) | drawn)

    def clusters(self) -> np.ndarray:
        """Return the coordinator's clusters of the pool, since k-means may differ between machines."""
        assert self._noise.sites
        pool_rows = len(self.public.pool)
        count = len(range(pool_rows)[sample_of(pool_rows)])
        return self._noise.sites.agreed(count, super().clusters) % self.plan.nb_nearest_queries(self.public)

    def too_noisy_on_any_rows(self) -> str | None:
        """Return a reason to stop if even teachers with plenty of rows would fail.

        The coordinator knows no site's size, so it can forecast no more than that.
        """
        sizes = self.plan.sizes(self.public)
        rows = 100 * sizes.nb_teachers * sizes.nb_classes
        plenty = TrainingRows(rows, rows, (rows // 2, rows // 2), self.public.outcome)
        if isinstance(self.aggregator, NearestVotes):  # whose signal grows with the rows, without limit
            pool_rows = sizes.pool_rows if self.plan.survey_cost else self.public.nb_distinct_pool_rows()
            return NearestForecast(plenty, self.aggregator, pool_rows).small_pool()
        if too_noisy_votes(plenty, self.aggregator, sizes):
            return "The noise would outweigh the votes at any sites. Raise --epsilon or --nb-teachers."
        return None

    def paid_labels(self) -> ReleasedLabels:
        return self._entry.released(self.expected.delta)

    def warnings(self) -> list[str]:
        if self.is_site and not self.plan.is_nearest:
            found = thin_shards_warning(*self.private.counts(), len(self.teachers), self.public.outcome)
        else:
            found = weak_plan_warning(self.aggregator, self.plan.sizes(self.public))
        return [found] if found else []


AnySteps = StudyGradientSteps | StudyPateSteps


def study_steps(
    method: str, flags: dict[str, Any], inputs: Path, *, study_format: int = STUDY_FORMAT, **options: Any
) -> AnySteps:
    """Return one party's steps. `inputs` is the folder of the study's public rows and features."""
    try:
        public = PublicData.load(inputs / "public")
        features = read_json(inputs / "features/features.json")["name"]
    except (OSError, ValueError, TypeError, LookupError):
        raise UserError(
            "The study's public inputs do not fit together. Ask the coordinator to propose it again."
        ) from None
    agreed = StudyTerms(
        public,
        features,
        is_surveyed=study_format > 1 and can_be_surveyed(public),
        shrinks_by_column=study_format > 1,
        restores_class_shares=study_format > 2,
    )
    plan = study_plan(method, flags, agreed)
    stored = {Features().name: inputs / "features"}
    if isinstance(plan, GradientPlan):
        return StudyGradientSteps(plan, stored, **options)
    assert isinstance(plan, PatePlan)
    _, nb_sites = options.get("place", (0, 1))
    if not plan.is_nearest and plan.ensemble.nb_teachers < nb_sites:
        raise UserError("--nb-teachers counts all the sites' teachers, and each site needs one. Raise it.")
    return StudyPateSteps(plan, stored, **options)
