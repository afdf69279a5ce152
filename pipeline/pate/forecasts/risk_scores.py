"""Whether a run will give a useful risk score, from stated numbers alone: the real mechanism, simulated.

The made-up patients have independent normal columns, whose means the event shifts along one direction.
"""

import statistics
from dataclasses import dataclass

import numpy as np
import scipy

from pipeline.checks.near_chance import BEST_AUROCS, COLUMNS
from pipeline.outcomes.classes import rows_needed
from pipeline.outcomes.risk import risk_cutoff
from pipeline.pate.aggregators.base import Aggregator, Mechanism
from pipeline.pate.aggregators.planning import plan_mechanism
from pipeline.pate.aggregators.request import MechanismRequest, Sizes
from pipeline.pate.aggregators.soft import SoftVotes
from pipeline.pate.answers import ABSTAIN
from pipeline.pate.forecasts.labels import TEACHER_COUNTS, Verdict
from pipeline.pate.vote_counts import VoteCounts
from pipeline.privacy.accounting.extras import Extras
from pipeline.privacy.noise import NoiseSource
from pipeline.privacy.sums import NoisySums

RUNS = 9
MAX_QUERIES = 1500
MAX_SUGGESTED = 1000
FEWEST_SUGGESTED = 50


@dataclass(frozen=True)
class RiskOutcome:
    best_auroc: float
    auroc: float
    brier: float  # once recalibrated

    @property
    def kept(self) -> float:
        return (self.auroc - 0.5) / (self.best_auroc - 0.5)


@dataclass(frozen=True)
class RiskForecast:
    sizes: Sizes
    mechanism: Aggregator
    outcomes: dict[str, RiskOutcome]

    @property
    def verdict(self) -> Verdict:
        if self.outcomes["fair"].kept >= 0.75:
            return "yes"
        return "maybe" if self.outcomes["strong"].kept >= 0.6 else "no"


def risk_forecast(
    rows: int,
    prevalence: float,
    pool_rows: int,
    request: MechanismRequest,
    extras: Extras,
    nb_teachers: int | None,
) -> RiskForecast:
    def planned(teachers: int, levels: dict[str, float]) -> RiskForecast:
        sizes = Sizes(nb_teachers=teachers, nb_classes=2, pool_rows=pool_rows)
        mechanism = plan_mechanism(request, sizes, extras=extras)
        outcomes = {name: simulate(mechanism, sizes, rows, prevalence, best) for name, best in levels.items()}
        return RiskForecast(sizes, mechanism, outcomes)

    if nb_teachers is None:
        counts = [
            count for count in TEACHER_COUNTS if count <= min(MAX_SUGGESTED, max(1, rows / rows_needed(2)))
        ]
        counts = [count for count in counts if count >= FEWEST_SUGGESTED] or counts[-1:]
        fair = {"fair": BEST_AUROCS["fair"]}
        nb_teachers = max(counts, key=lambda count: round(planned(count, fair).outcomes["fair"].auroc, 2))
    return planned(nb_teachers, BEST_AUROCS)


def simulate(
    mechanism: Aggregator, sizes: Sizes, rows: int, prevalence: float, best_auroc: float
) -> RiskOutcome:
    rng = np.random.default_rng(0)
    noise = NoiseSource.insecure(0)
    shift = np.sqrt(2) * scipy.special.ndtri(best_auroc)
    alignments = []
    for _ in range(RUNS):
        shards = rng.poisson(rows / sizes.nb_teachers, sizes.nb_teachers)
        events = rng.binomial(shards, prevalence)
        # A teacher's direction is the difference of its two classes' means.
        error = np.sqrt(1 / events.clip(min=1) + 1 / (shards - events).clip(min=1))
        teachers = shift * np.eye(1, COLUMNS) + error[:, None] * rng.standard_normal((len(shards), COLUMNS))
        teachers *= (((events > 0) & (events < shards)) / np.linalg.norm(teachers, axis=1))[:, None]
        student = _student(mechanism, teachers, prevalence, rng, noise)
        alignments.append(student[0] / (np.linalg.norm(student) or 1))
    kept_shift = shift * max(0, statistics.median(alignments))
    scores = scipy.special.ndtri((np.arange(2000) + 0.5) / 2000)
    risks = [
        scipy.special.expit(scipy.special.logit(prevalence) + kept_shift * (scores + kept_shift * side))
        for side in (-0.5, 0.5)
    ]
    brier = (1 - prevalence) * np.mean(risks[0] ** 2) + prevalence * np.mean((1 - risks[1]) ** 2)
    return RiskOutcome(best_auroc, float(scipy.special.ndtr(kept_shift / np.sqrt(2))), float(brier))


def _student(
    mechanism: Aggregator,
    teachers: np.ndarray,
    prevalence: float,
    rng: np.random.Generator,
    noise: NoiseSource,
) -> np.ndarray:
    if isinstance(mechanism, SoftVotes):
        sums = NoisySums(mechanism.cost().mu, noise)
        return sum(mechanism.total(teachers, sums).total for _ in range(mechanism.rounds))  # type: ignore[return-value]
    assert isinstance(mechanism, Mechanism)
    queries = rng.standard_normal((min(mechanism.queries, MAX_QUERIES), COLUMNS))
    spread, ranks = min(prevalence, 1 - prevalence) / 2, teachers.any(axis=1)
    cutoff = (risk_cutoff(prevalence, spread) - prevalence) / spread
    higher = (queries @ teachers[ranks].T > cutoff).sum(axis=1) + rng.binomial(
        (~ranks).sum(), 0.5, len(queries)
    )
    labels = mechanism.answer(VoteCounts.unexpected(np.column_stack([len(teachers) - higher, higher])), noise)
    answered = np.flatnonzero(labels != ABSTAIN)[: mechanism.max_answers]
    if len(np.unique(labels[answered])) < 2:
        return np.zeros(COLUMNS)
    x, y = (values[answered] - values[answered].mean(axis=0) for values in (queries, labels))
    return np.linalg.solve(x.T @ x + COLUMNS * np.eye(COLUMNS), x.T @ y)
