"""Whether nearest votes will work, from counts alone: how far a class's votes stand above the noise."""

import math
from dataclasses import dataclass

from pipeline.checks.near_chance import TrainingRows
from pipeline.pate.aggregators.nearest import NearestVotes
from pipeline.pate.forecasts.labels import Verdict

# Signal-to-noise ratios. docs/how-to/planning.md has the accuracies from which they were chosen.
LEAST_SIGNAL = 5.0
GOOD_SIGNAL = 12.0
# The student learns from the pool alone, so that must show every class a few times.
LEAST_POOL_ROWS = 20
LEAST_POOL_ROWS_A_CLASS = 3


@dataclass(frozen=True)
class NearestForecast:
    """Some rows, beside the noise that their votes would get."""

    data: TrainingRows
    aggregator: NearestVotes
    pool_rows: int  # that differ from one another

    @property
    def class_units(self) -> float:
        """The units of an average class or, where the rarer of two is the event, those that show it."""
        if self.data.outcome.has_event:
            return self.data.effective_sample_size
        return self.data.units / len(self.data.outcome.classes)

    @property
    def signal_to_noise(self) -> float:
        return self.class_units * self.aggregator.cost().mu

    @property
    def least_pool_rows(self) -> int:
        return max(LEAST_POOL_ROWS, LEAST_POOL_ROWS_A_CLASS * len(self.data.outcome.classes))

    @property
    def verdict(self) -> Verdict:
        if self.pool_rows < self.least_pool_rows:
            return "no"
        if self.signal_to_noise >= GOOD_SIGNAL:
            return "yes"
        return "maybe" if self.signal_to_noise >= LEAST_SIGNAL else "no"

    def times_the_rows(self) -> int:
        """Return how many times the rows would make the verdict "yes"."""
        return math.ceil(GOOD_SIGNAL / max(self.signal_to_noise, 1e-3))

    def small_pool(self) -> str | None:
        """Return a reason to stop if the pool could not teach a student, however good its labels were."""
        if self.pool_rows >= self.least_pool_rows:
            return None
        return (
            f"The public pool has only {self.pool_rows:,} different row(s), and the student learns from "
            f"those alone. Give at least {self.least_pool_rows:,}, and better thousands, or use RunDPSGD."
        )

    def reason_to_stop(self) -> str | None:
        if reason := self.small_pool():
            return reason
        if self.verdict != "no":
            return None
        return (
            f"The noise would outweigh the votes of about {self.class_units:,.0f} units a class (private). "
            f"It would take {self.times_the_rows():,} times the data, fewer classes, or a larger --epsilon."
        )

    def text(self) -> str:
        whose = "The rarer class's" if self.data.outcome.has_event else "An average class's"
        return (
            f"{whose} votes would be {self.signal_to_noise:,.0f} times the noise. From "
            f"{GOOD_SIGNAL:.0f} on, most of the accuracy survives"
        )
