"""The steps of each method in a study. Every party takes them, on its own rows: only the summing differs."""

import dataclasses
import functools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from models.features import PublicFeatures
from models.features.embeddings import Embeddings
from models.features.names import is_pretrained
from models.gradient.settings import Newton
from models.runs.embedding_pieces import Pieces
from models.runs.gradient_steps import GradientSteps, TrainedWeights
from models.runs.pate_steps import PateSteps
from models.runs.steps import DataSteps
from models.runs.study import StudyPate, StudyRun
from models.student.selection.schedule import round_sizes
from models.teachers.private_rounds import Rounds
from pipeline.accounting.costs import RunCost
from pipeline.datasets.overlap import check_rows_apart
from pipeline.datasets.people import row_marks
from pipeline.datasets.private_rows import PrivateData
from pipeline.datasets.public_rows import PublicData
from pipeline.errors import UserError
from pipeline.gradient.statement import charged_statement
from pipeline.near_chance import TrainingRows, drowned_votes
from pipeline.noise.source import NoiseSource
from pipeline.noise.sums import NoisySums
from pipeline.pate.aggregators.asking import ask_sites
from pipeline.pate.aggregators.base import Aggregator, Mechanism
from pipeline.pate.aggregators.planning import thin_shards, weakness
from pipeline.pate.aggregators.soft import SoftVotes
from pipeline.pate.ballots import Ballots
from pipeline.storage.artifacts import Artifact
from pipeline.storage.digests import digest_array
from pipeline.units.partition import Partition, grouped, seeded_numbers


@dataclass(eq=False, kw_only=True)
class StudySteps(DataSteps[StudyRun]):
    place: tuple[int, int] = (0, 1)  # this site's number, and how many there are
    cache: Path | None = None  # a site is started many times, so it keeps what is slow to compute

    @functools.cached_property
    def public(self) -> PublicData:
        return self.run.agreed

    @functools.cached_property
    def private(self) -> PrivateData:
        """The coordinator has none."""
        public, run = self.public, self.run
        if not run.private:
            return PrivateData.of(
                public.pool[:0], np.empty(0, np.float32 if public.label_range else np.int64)
            )
        private = run.source().load_private(self._as_read_here(), self.announce)
        assert private.people
        if len(public.pool):
            check_rows_apart("The study's public file", row_marks(public.pool), private.people().parsed_rows)
        return private

    @functools.cached_property
    def features(self) -> PublicFeatures:
        loaded = PublicFeatures.load(self.stored["features"], self.run.device)
        featurizer, embeddings = dataclasses.replace(loaded.featurizer, is_trusted=not self.run.private), None
        if is_pretrained(featurizer.name):
            embeddings = Embeddings()
            if self.cache:
                x = self.private.x
                pieces = Pieces(self.cache / "embeddings" / digest_array(x), x)
                embeddings = Embeddings.of_rows(x, pieces.whole(featurizer, self._report))
        return dataclasses.replace(loaded, featurizer=dataclasses.replace(featurizer, embeddings=embeddings))

    def train(self, noise: NoiseSource, stated: dict[str, Any]) -> None:
        """Through every round. `stated` joins the settings in the release."""
        raise NotImplementedError

    def score_on_own_test(self) -> None:
        """The coordinator's test rows are no part of the study."""
        public, features = self.public, self.features
        scored = dataclasses.replace(public, test_x=public.test_x[:0], test_y=public.test_y[:0])
        if self.run.test:
            found = self.run.source().with_test(self._as_read_here(), self.announce)
            scored = dataclasses.replace(public, test_x=found.test_x, test_y=found.test_y)
        self.public = scored
        self.features = dataclasses.replace(features, test=features.featurizer(scored.test_x))

    def _entry(self, stated: dict[str, Any]) -> dict[str, Any]:
        """As a ledger has it on one machine."""
        run = self.run
        settings = run.charged_settings() | stated
        return {"method": run.method, "settings": settings, "cost": run.cost().to_json(), "insecure": False}

    def _as_read_here(self) -> PublicData:
        encoding = self.public.encoding.with_missing(self.run.read_options().missing_codes)
        return dataclasses.replace(self.public, encoding=encoding)

    def _report(self, estimate: str, done: int, total: int) -> None:
        self.progress(f"Embedding the private rows, {estimate}", done, total)


class StudyGradientSteps(StudySteps, GradientSteps):
    run: Any

    def train(self, noise: NoiseSource, stated: dict[str, Any]) -> None:
        run, features = self.run, self.features
        setup = dataclasses.replace(self._setup(features.featurizer), public_features=features)
        stepper = setup.whole_run(self.private, self._inputs(), RunCost.of(run.cost()))
        for number in range(1 if isinstance(run.descent(), Newton) else run.descent().steps):
            stepper.step(number, noise)
        statement = charged_statement(self._entry(stated), run.delta)
        self.weights = TrainedWeights(features.featurizer, stepper.state(), statement)

    def doubts(self) -> list[str]:
        return []


class StudyPateSteps(StudySteps, PateSteps):
    run: StudyPate

    @property
    def mechanism(self) -> Aggregator:
        return self.run.mechanism()

    @property
    def teachers(self) -> range:
        """Dealt out evenly, since the sites' sizes are private. With no rows, one gives the votes' shape."""
        (number, count), total = self.place, self.run.nb_teachers
        return range(total * number // count, total * (number + 1) // count) if self.run.private else range(1)

    @functools.cached_property
    def shards(self) -> Partition:
        private, run, own = self.private, self.run, self.teachers
        owners = seeded_numbers(private.unit_hashes, run.seed) % np.uint64(len(own)) + np.uint64(own.start)
        return grouped(owners, private.row_hashes, run.nb_teachers)

    @functools.cached_property
    def own_ballots(self) -> Ballots:
        if not self.cache:
            return self.ballots(self.teachers)
        artifact = Artifact(self.cache / "teachers", self.private.digest())
        if artifact.content() is None:
            self.progress(f"Training {len(self.teachers):,} teachers")
            with artifact.building(self.cache / f".teachers-{os.getpid()}") as folder:
                self.ballots(self.teachers).save(folder)
        return Ballots.load(artifact.folder)

    def train(self, noise: NoiseSource, stated: dict[str, Any]) -> None:
        run, mechanism, ballots = self.run, self.run.mechanism(), self.own_ballots
        rounds = Rounds(self.pool, self.private, self.shards, self._split(), ballots.soft_votes)
        sums = NoisySums(mechanism.cost().mu, noise)  # type: ignore[attr-defined]
        if isinstance(mechanism, SoftVotes):
            answers = rounds.soft_answers(mechanism, sums)
        else:
            assert isinstance(mechanism, Mechanism)
            sizes = (
                round_sizes(self.pool, mechanism.queries)
                if run.selection() == "uncertain"
                else [mechanism.queries]
            )
            asker = functools.cache(self.asker)  # which only the coordinator needs
            votes = ballots.classes[:, : len(self.public.pool)]
            answers = ask_sites(votes, self.public.nb_outputs, sizes, asker, run.threshold, sums)
        entry = self._entry(stated) | {"answers": answers.to_json(), "mechanism": mechanism.to_json()}
        if (mu := RunCost.of(run.cost()).calibration_mu) and answers.nb_answered:
            entry["recalibration"] = rounds.recalibration(answers, NoisySums(mu, noise)).to_json()
        self._entries = [entry]

    def drowned_on_any_rows(self) -> str | None:
        """The coordinator knows no site's size, so it forecasts for teachers with plenty of rows."""
        sizes = self.run.sizes()
        rows = 100 * sizes.nb_teachers * sizes.nb_classes
        plenty = TrainingRows(rows, rows, (rows // 2, rows // 2), bool(self.public.label_range))
        if drowned_votes(plenty, self.mechanism, sizes):
            return "The noise would drown the votes of any sites. Raise --epsilon or --nb-teachers."
        return None

    def paid_entries(self) -> list[dict[str, Any]]:
        return self._entries

    def doubts(self) -> list[str]:
        sizes, is_number = self.run.sizes(), bool(self.public.label_range)
        if not self.run.private:
            return list(filter(None, [weakness(self.run.mechanism(), sizes)]))
        own = dataclasses.replace(sizes, nb_teachers=len(self.teachers))
        return list(filter(None, [thin_shards(*self.private.counts(), own, is_number=is_number)]))


def study_steps(run: StudyRun, **options: Any) -> StudyGradientSteps | StudyPateSteps:
    if isinstance(run, StudyPate) and run.nb_teachers < options.get("place", (0, 1))[1]:
        raise UserError("--nb-teachers counts all the sites' teachers, and each site needs one. Raise it.")
    return (StudyPateSteps if isinstance(run, StudyPate) else StudyGradientSteps)(run, **options)
