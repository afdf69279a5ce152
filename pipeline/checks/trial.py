"""A trial of a run's real steps with throw-away noise, scored on the private rows.

A forecast from counts cannot know whether the columns say anything, or whether a teacher can learn from its
shard. A trial can. Its models are never kept, and its result may stop the run but change nothing else.
"""

import functools
import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from models.features.rows import Rows
from models.learners.learner import Fitted
from models.learners.recalibrating import outputs_apart
from pipeline.checks.association import gini
from pipeline.checks.features import ColumnScan
from pipeline.checks.near_chance import TrainingRows
from pipeline.privacy.noise import NoiseSource, Streams

LEAST_GINI = 0.1  # an AUROC of 0.55
COMFORTABLE = 1.5  # times the least, above which one trial settles it
TRIALS = 3
CLEAR_SHARE = 0.01  # of the label's variance, under which a column's showing may be chance


@dataclass(frozen=True)
class FailedTrial:
    """The median Gini coefficient of a failed trial's models, beside that of a simple model with no noise."""

    gini: float
    reference_gini: float

    @property
    def has_signal(self) -> bool:
        """Whether the columns say clearly more about the label than a model must."""
        return self.reference_gini > COMFORTABLE * LEAST_GINI

    def reason(self, remedy: str) -> str:
        """Explain the failure. `remedy` says what would work, if the columns have something to learn from."""
        if not self.has_signal:
            return "In a trial (private), the columns hardly predicted the label at all. Check --label."
        kept = max(0.0, self.gini / self.reference_gini)
        return (
            f"In a trial (private), it ranked the rows only {kept:.0%} as well as a simple model with no "
            f"privacy does. {remedy}"
        )


class Standard(NamedTuple):
    """The shares that a trial must reach, of the Gini coefficients of two models with no privacy."""

    of_best_column: float
    of_additive_model: float = 0.0


def signal_to_noise(scan: ColumnScan, data: TrainingRows, mu: float) -> float:
    """Estimate the signal-to-noise ratio of the best column's part of one noisy sum of gradients.

    All the columns share that sum. The estimate is rough.
    """
    share = float(scan.explained[0].max(initial=0))
    if share < CLEAR_SHARE:
        return 0.0
    return mu * math.sqrt(share * data.effective_sample_size * data.units / len(scan.columns))


def failed_trial(
    train: Callable[[Streams], Fitted | None], rows: Rows, scan: ColumnScan, standard: Standard
) -> FailedTrial | None:
    """Try the run up to `TRIALS` times, and return the failure, or None if it does well enough.

    `train` takes the real steps with the noise that it is given. `rows` are those of the scan.
    """
    view = scan.views[0]
    best = scan.best_gini()
    additive = scan.additive_gini() if standard.of_additive_model else 0.0
    least = max(LEAST_GINI, standard.of_best_column * best, standard.of_additive_model * additive)
    found = []
    for trial in range(TRIALS):
        # The noise is seeded, so that one command always comes to the same decision.
        model = train(functools.partial(NoiseSource.insecure, trial))
        outputs = outputs_apart(model, rows) if model else np.zeros(view.values.shape)
        found.append(gini(outputs, view.values))
        if found[0] > COMFORTABLE * least:
            return None
    median = statistics.median(found)
    if median < least:
        return FailedTrial(median, max(best, additive))
    return None
