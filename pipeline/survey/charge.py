"""Paying for a survey once. Runs of any method with the same draw and reading flags share it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.messages import Announce
from pipeline.privacy.accounting.budget import Budget
from pipeline.privacy.accounting.costs import SurveyCost
from pipeline.privacy.accounting.target import Target
from pipeline.privacy.ledger.charge import Charge
from pipeline.privacy.ledger.entry import Entry
from pipeline.privacy.ledger.journal import Record
from pipeline.privacy.noise import NoiseSource
from pipeline.privacy.sums import NoisySums
from pipeline.storage.digests import digest_json
from pipeline.survey.cells import SurveyedRows
from pipeline.survey.counting import Questions, noisy_count, take_survey
from pipeline.survey.findings import Survey

COUNT_SHARE = 0.004  # of a run's mu squared, for the count of its units
SHARE_RANGE = (0.03, 0.33)  # of it, for the whole survey
THRESHOLD_SHARE = 1 / 1000  # of its delta
SURVEY_STREAM = 2**30  # of seeded noise


def survey_share(units: float, mu: float) -> float:
    """The survey's share of a run's mu squared. More people, or a larger epsilon, need a smaller one.

    >>> [round(survey_share(units, mu=0.268), 2) for units in (1000, 5000, 50_000)]
    [0.33, 0.25, 0.1]
    """
    return float(np.clip(0.25 * (max(units, 1) * mu / 1340) ** -0.4, *SHARE_RANGE))


@dataclass(frozen=True, kw_only=True)
class SurveyCharge(Charge[Entry]):
    """The charge for a survey of one private table."""

    rows: SurveyedRows
    questions: Questions
    epsilon: float  # of the whole run, of which it takes a share

    def _planned_cost(self, budget: Budget | None) -> SurveyCost:
        return self.most_cost(budget)

    def most_cost(self, budget: Budget | None) -> SurveyCost:
        """The most that the survey can cost. A noisy count sets its real cost, as a Renyi filter allows."""
        needs_thresholds = any(name not in self.questions.stated for name in self.rows.columns)
        delta = THRESHOLD_SHARE * min(self.delta, budget.delta if budget else 1) * needs_thresholds
        whole = Target.under(budget, self.epsilon, self.delta - delta).largest_mu()
        return SurveyCost(whole * math.sqrt(SHARE_RANGE[1]), delta)

    def _entry_of(self, record: Record) -> Entry:
        return Entry(record)

    def keys_with(self, parts: Record) -> Iterator[str]:
        """Stored ledgers depend on this layout. It has no epsilon, so that all runs share the entry."""
        yield digest_json({**parts, "survey": self.settings, "noise_seed": self.insecure_noise_seed})

    def drawn(self, most: SurveyCost, noise: NoiseSource) -> Record:
        """Take the survey with this noise, and return it as its entry stores it."""
        whole = NoisySums(most.mu / math.sqrt(SHARE_RANGE[1]), noise)
        count = noisy_count(self.rows, whole.part(COUNT_SHARE))
        share = survey_share(float(count.total[0]), whole.mu)
        findings = take_survey(self.rows, self.questions, count, whole.part(share - COUNT_SHARE), most.delta)
        cost = SurveyCost(min(most.mu, whole.mu * math.sqrt(share)), most.delta)
        return Survey(findings=findings, cost=cost, most=most).to_json()

    def survey_once(self, approved_runs: list[str], announce: Announce) -> Path:
        """Pay for the survey unless it is paid for, and return the file of its entry.

        The entry also notes the runs that were checked beforehand.
        """
        most = self.most_cost(self.ledger.budget() or self.budget)
        approved = {"approved_runs": approved_runs}
        if self.pay(lambda: self.drawn(most, self.noise(SURVEY_STREAM)) | approved, announce):
            announce(f"Surveyed the columns, and charged the ledger {self.ledger.folder}")
        return self.ledger.journal.path_of(self.paid_entry().record)
