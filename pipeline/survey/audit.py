"""An attack on the survey's thresholds: how often does a word that one unit alone has get published?"""

from dataclasses import dataclass

import numpy as np
import scipy

from pipeline.privacy.noise import NoiseSource
from pipeline.privacy.sums import NoisySums
from pipeline.survey import counting

COLUMNS, TRIALS, ERROR = 5, 200_000, 1e-4
MEASURABLE_DELTA = 0.01  # at a real delta, even a far lower threshold would seldom show a word


@dataclass(frozen=True)
class ThresholdAudit:
    claimed: float
    shown: int  # trials in which some column showed the word
    lower_bound: float  # on the chance of that, by Clopper and Pearson

    @property
    def passed(self) -> bool:
        return self.lower_bound <= self.claimed


def audit_thresholds(delta: float, mu: float, noise: NoiseSource) -> list[ThresholdAudit]:
    """The survey's own noise and thresholds, on a unit with a word of its own in every column."""
    counts = counting.noisy_histograms([np.ones(TRIALS)] * COLUMNS, [1.0] * COLUMNS, NoisySums(mu, noise))
    audits = []
    for claimed in (delta, MEASURABLE_DELTA):
        shown = int(np.any([counting.is_common(each, claimed, COLUMNS) for each in counts], axis=0).sum())
        bound = float(scipy.special.betaincinv(shown, TRIALS - shown + 1, ERROR)) if shown else 0.0
        audits.append(ThresholdAudit(claimed, shown, bound))
    return audits
