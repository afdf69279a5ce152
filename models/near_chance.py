"""Rule 11: a run that is forecast to be little better than guessing stops before its charge.

The forecasts read private counts, so their words are for the terminal alone. They never change a run, and
name no figure for the user to copy into one.
"""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from pipeline.checks.problems import Check, Problem
from pipeline.outcomes.base import Outcome
from pipeline.pate import forecast, risk_forecast
from pipeline.pate.aggregators.base import Aggregator, Mechanism
from pipeline.pate.aggregators.request import Sizes
from pipeline.pate.aggregators.soft import SoftVotes
from pipeline.privacy.accounting.gdp import gdp_mu

FEWEST_ROWS = 5  # of the second commonest class, whatever the noise
# On subsets of flchain, some of DP-SGD's draws were at chance with a signal of 4, and none was with 16.
LEAST_SIGNAL = 6.0
LEAST_UNITS, LEAST_EVENTS = 420, 20  # times 1 / mu. With fewer, PATE gets under ten answers, or few events
LEAST_AUROCS = {"fair": 0.625, "strong": 0.75}  # a student must be forecast to reach one of them
MOST_FORECAST_COLUMNS = 100  # an embedding's signal lies in its strongest directions
MOST_SOFT_NOISE = 4.0  # times the length of the votes' sum
RAREST_VOTED_CLASS = 0.15  # below it, a fair signal gives about 1 row in 20 or fewer a risk over a half


@dataclass(frozen=True)
class TrainingRows:
    """How much there is to learn from. It is private."""

    rows: int
    units: int
    two_commonest: tuple[int, int]
    outcome: Outcome

    @classmethod
    def of(cls, y: np.ndarray, units: int, holdout: float, outcome: Outcome) -> "TrainingRows":
        counts = len(y), units, *outcome.two_commonest(y)
        rows, units, first, second = (round(count * (1 - holdout)) for count in counts)
        return cls(rows, units, (first, second), outcome)

    @property
    def pull(self) -> float:
        """Classes of a and b rows pull the gradients' sum apart by about ab / (a + b).

        A unit's r rows are clipped together, which divides that by about the root of r.
        """
        first, second = self.two_commonest
        return min(
            self.units, first * second / max(1, first + second) * math.sqrt(self.units / max(1, self.rows))
        )


def near_chance(reason: str | None) -> list[Problem]:
    """The problem to stop for, if a forecast gave a reason."""
    if not reason:
        return []
    return [Problem(f"This run is forecast to be little better than chance. {reason}", Check.FORECAST)]


def too_few_rows(data: TrainingRows) -> str | None:
    second = data.two_commonest[1]
    if second == 0:
        return "All the private rows have one label. Check --label, and that the file is the whole export."
    if second < FEWEST_ROWS:
        return f"Only {second} of the rows (private) have the second commonest label. It needs far more."
    return None


def drowned_gradients(data: TrainingRows, epsilon: float, delta: float) -> str | None:
    """The noise on the gradients' sum is 1 / mu."""
    second = data.two_commonest[1]
    if (signal := data.pull * gdp_mu(epsilon, delta)) >= LEAST_SIGNAL:
        return None
    what = data.outcome.scarce_rows(data.rows, second)
    people = f", from {data.units:,} units in all," if data.units < data.rows else ""
    return (
        f"The noise would drown {what}{people} (private). It would take at least "
        f"{math.ceil(2 * LEAST_SIGNAL / max(signal, 1e-3)):,} times the data, or a larger --epsilon."
    )


@functools.lru_cache(maxsize=64)
def drowned_votes(data: TrainingRows, mechanism: Aggregator, sizes: Sizes) -> str | None:
    """PlanPATE's simulations, for teachers that can know only the classes in their shards."""
    shard = data.rows / sizes.nb_teachers
    if data.outcome.has_event:
        rate = data.two_commonest[1] / data.rows
        aurocs = {
            level: risk_forecast.simulate(
                mechanism, sizes, data.rows, rate, risk_forecast.BEST_AUROCS[level]
            ).auroc
            for level in LEAST_AUROCS
        }
        is_useful = any(aurocs[level] >= least for level, least in LEAST_AUROCS.items())
        finding = f"Columns that give AUROC 0.80 with no privacy would give about {aurocs['fair']:.2f}"
    elif isinstance(mechanism, SoftVotes):
        is_useful = mechanism.noise_to_signal(sizes) <= MOST_SOFT_NOISE * _known_share(data, sizes)
        finding = "The noise would outweigh the teachers' votes several times over"
    else:
        labels = _fair_labels(data, mechanism, sizes)
        is_useful = (right := labels.answers * labels.correct) >= sizes.nb_classes / 2
        finding = f"About {right:.0f} of the labels would be right, for {sizes.nb_classes} classes"
    if is_useful:
        return None
    return (
        f"{finding}, with {shard:.1f} rows a teacher (private). Use RunDPSGD, which needs fewer rows, "
        "or ask PlanPATE what epsilon and teachers would do."
    )


def too_few_for_teachers(data: TrainingRows, mu: float) -> str | None:
    """For an event, where the number of teachers follows that of the units.

    It is a plain threshold, so that more rows never turn a pass into a stop. A trial judges the rest.
    """
    shortfall = max(LEAST_UNITS / (mu * data.units), LEAST_EVENTS / (mu * max(data.pull, 1e-9)))
    if shortfall <= 1:
        return None
    return (
        f"PATE's teachers would need about {shortfall:.1f} times the rows (private). Use RunDPSGD, which "
        "needs fewer, or a larger --epsilon."
    )


def gradients_forecast(data: TrainingRows, width: int, mu: float) -> str:
    """For `width` independent normal columns, each weight has a variance of about 1.5 width / (mu pull)^2."""
    width = int(np.clip(width, risk_forecast.COLUMNS, MOST_FORECAST_COLUMNS))
    noise = 1.5 * (width / (mu * max(data.pull, 1e-9))) ** 2
    shifts = math.sqrt(2) * scipy.special.ndtri(list(risk_forecast.BEST_AUROCS.values()))
    kept = shifts / np.sqrt(shifts**2 + noise)
    if data.outcome.has_event:
        return _aurocs_text(scipy.special.ndtr(kept * shifts / math.sqrt(2)))
    return f"About {kept[1]:.0%} of a fair signal would survive the noise"


def votes_forecast(data: TrainingRows, mechanism: Aggregator, sizes: Sizes) -> str:
    if data.outcome.has_event:
        rate = max(1, data.two_commonest[1]) / data.rows
        levels = risk_forecast.BEST_AUROCS.values()
        return _aurocs_text(
            risk_forecast.simulate(mechanism, sizes, data.rows, rate, best).auroc for best in levels
        )
    if isinstance(mechanism, SoftVotes):
        return f"The noise would be {mechanism.noise_to_signal(sizes):.2f} times as long as unanimous votes"
    labels = _fair_labels(data, mechanism, sizes)
    return f"Fair teachers would give about {labels.answers:.0f} labels, {labels.correct:.0%} of them right"


def _aurocs_text(aurocs: Iterable[float]) -> str:
    best, found = (
        ", ".join(f"{each:.2f}" for each in row) for row in (risk_forecast.BEST_AUROCS.values(), aurocs)
    )
    return f"AUROC {found}, where no privacy would give {best}"


def _known_share(data: TrainingRows, sizes: Sizes) -> float:
    """Of the classes, that a teacher's shard holds."""
    return -math.expm1(-data.rows / sizes.nb_teachers / data.outcome.teacher_rows[0])


def _fair_labels(data: TrainingRows, mechanism: Aggregator, sizes: Sizes) -> Any:
    assert isinstance(mechanism, Mechanism)
    skill = forecast.SKILLS["fair"] * _known_share(data, sizes)
    return forecast.simulate(mechanism, sizes, skill + (1 - skill) / sizes.nb_classes, queries=2000)


def unlike_public(private: np.ndarray, public: np.ndarray, numbers: list[int]) -> str | None:
    """Features are fitted to the public rows, so a column on another scale is all but constant in them."""
    ours, theirs = (x[:: -(-len(x) // 5000)] for x in (private, public))
    lost = []
    for index in numbers:
        cells, known = (values[~np.isnan(values)] for values in (ours[:, index], theirs[:, index]))
        if len(np.unique(known)) > 2 and len(np.unique(cells)) > 2:
            low, high = np.quantile(known, [0.01, 0.99])
            usual = np.quantile(cells, [0.05, 0.95])
            lost.append(np.ptp(usual) > 0 and np.ptp(usual.clip(low, high)) < 0.02 * (high - low))
    if sum(lost) <= len(lost) / 2:
        return None
    return (
        f"In {sum(lost)} of {len(lost)} columns of numbers, the private rows are on another scale than the "
        "public ones. Give both as they are or, in a Pipeline, use transform_input=['public']."
    )
