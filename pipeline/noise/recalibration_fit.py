"""Fitting a recalibration to the private rows, by a few noisy sums.

Scores are log-probabilities, rows x classes. The private rows give gradients, and public rows the rest.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.noise.census import Census, Cohort, row_weights
from pipeline.noise.numbers import recalibrate_number
from pipeline.noise.sums import NoisySums
from pipeline.noise.vectors import Vectors, in_cells
from pipeline.recalibration import Recalibration, parameterised

CENSUS_SHARE, HISTOGRAM_SHARE = 0.15, 0.15
ROUND_SHARES = (0.15, 0.25, 0.6)
MAX_INTERCEPTS = 20  # with more classes, only the slope is fitted
CHANCE = 0.001  # of giving many classes intercepts that they do not need
MAX_STAND_IN_ROWS = 5000
MISMATCH = 0.2  # how far off the public rows may be, as a share of the change that they foretell
MAX_LOG_SLOPE, FAR = 10, 1000
SCORE_EDGES = np.sinh(np.linspace(-4, 4, 25))


class Doubt(NamedTuple):
    """How far off a method's own probabilities tend to be: deviations of the log slope and the log-odds."""

    slope: float
    intercept: float
    forward: float  # the log-odds that it ranks two classes the right way round


SLIGHT_DOUBT, GRAVE_DOUBT = Doubt(0.15, 0.4, 6.0), Doubt(1.0, 2.0, 5.0)
FEW_LABELS_DOUBT = GRAVE_DOUBT._replace(forward=1.5)  # of a student of counted votes
NO_SCALE = Doubt(np.inf, np.inf, np.inf)  # of soft votes on a number


class _Round(NamedTuple):
    levers: np.ndarray  # of the stand-in rows
    offset: np.ndarray  # the noisy gradient, plus what the stand-in rows expected of the labels
    deviation: float


def recalibrate(
    scores: np.ndarray,
    cohort: Cohort,
    public_scores: np.ndarray,
    sums: NoisySums,
    doubt: Doubt = GRAVE_DOUBT,
    census: Census | None = None,
) -> Recalibration:
    from scipy.optimize import least_squares
    from scipy.special import chdtri

    if cohort.nb_classes == 1:
        return recalibrate_number(scores[:, 0], cohort, public_scores[:, 0], sums, doubt.slope, census)
    census = census or Census.taken(cohort, sums.part(CENSUS_SHARE))
    weights, nb_classes = row_weights(cohort, census.cap), cohort.nb_classes
    if len(public_scores):
        stand_in = public_scores[:: -(-len(public_scores) // MAX_STAND_IN_ROWS)]
    else:
        stand_in = _bought_scores(scores, cohort, weights / census.cap, sums.part(HISTOGRAM_SHARE))
    width, left = nb_classes if nb_classes <= MAX_INTERCEPTS else 0, 1 - sums.spent
    stand_in = np.asfortranarray(stand_in)  # sums across a few classes are far quicker by column
    model = parameterised(stand_in)
    # Among many classes, an intercept that follows noise costs accuracy and gains little.
    spreads = np.array([doubt.slope, *[doubt.intercept / (np.sqrt(2) if width == 2 else 4)] * width])

    def foretold(values: np.ndarray, levers: Sequence[np.ndarray] = ()) -> tuple[np.ndarray, np.ndarray]:
        """The log-odds of each class's mean probability, and the moments expected under each lever."""
        probabilities = model(values)(stand_in)
        means, moments = probabilities.mean(axis=0), np.empty((len(levers), 1 + width))
        moments[:, 0] = [np.einsum("ij,ij", probabilities, each) / len(stand_in) for each in levers]
        moments[:, 1:], logs = means[:width], np.log(means + 1e-12)
        return logs - logs.mean(), census.rows * moments

    def expected(values: np.ndarray, levers: np.ndarray) -> np.ndarray:
        return foretold(values, [levers])[1][0]

    def log_odds(values: np.ndarray) -> np.ndarray:
        return foretold(values)[0]

    def misfit(values: np.ndarray, errors: list[float]) -> np.ndarray:
        odds, moments = foretold(values, [each.levers for each in rounds])
        gradients = np.array([each.offset for each in rounds]) - moments
        surprise = np.append(values[0], (odds - own_log_odds)[:width]) / spreads
        # A heavy tail, since a method that is far off is rare but needs the repair most.
        prior = surprise * np.sqrt(2 / (1 + np.hypot(1, surprise / 2)))
        return np.concatenate([prior, values / FAR, (gradients / np.array(errors)[:, None]).ravel()])

    def fitted(start: np.ndarray, errors: list[float]) -> np.ndarray:
        free = least_squares(misfit, start, args=(errors,), bounds=limits)
        if width <= 2:
            return free.x
        # A slope alone barely changes a prediction, so intercepts must beat it by more than noise would.
        tied = least_squares(
            lambda slope: misfit(np.pad(slope, (0, width)), errors), start[:1], bounds=limits[:, :1]
        )
        return (
            free.x if 2 * (tied.cost - free.cost) > chdtri(width - 1, CHANCE) else np.pad(tied.x, (0, width))
        )

    values, visited, own_log_odds = np.zeros(1 + width), [], log_odds(np.zeros(1 + width))
    if doubt.slope == GRAVE_DOUBT.slope and width == 2:
        own_log_odds = np.log(census.class_rows) - np.log(census.class_rows).mean()
        values = least_squares(lambda at: np.append(log_odds(at) - own_log_odds, at[0]), values).x
    rounds: list[_Round] = []
    limits = np.outer([-1, 1], [MAX_LOG_SLOPE, *[np.inf] * width])
    for share in ROUND_SHARES:
        now = model(values)
        levers, errors = _levers(now, stand_in), -now(scores)
        errors[np.arange(len(errors)), cohort.y] += 1
        vectors = cohort.vectors(_moments(errors, levers(scores), width), weights)
        # No single row reaches the bound, since clipping by label is what ruins a rare event's risk.
        gradient, deviation = sums.take(vectors, bound=np.sqrt(3) * census.reach, share=share * left)
        here = expected(values, levers(stand_in))
        rounds.append(_Round(np.asfortranarray(levers(stand_in)), gradient + here, deviation))
        visited.append(here)
        for _ in range(2):
            moved = (expected(values, each.levers) - at for each, at in zip(rounds, visited, strict=True))
            slack = [
                float(np.hypot(each.deviation, MISMATCH * np.linalg.norm(change)))
                for each, change in zip(rounds, moved, strict=True)
            ]
            values = fitted(values, slack)
    forward, cost = model(values), (misfit(values, slack) ** 2).sum() / 2
    if width != 2:
        return forward
    # Noisy labels can teach a student the opposite order, which no positive slope would mend.
    model = parameterised(stand_in, sign=-1.0)
    backward = least_squares(misfit, np.append(0, values[1:]), args=(slack,), bounds=limits)
    return model(backward.x) if backward.cost + doubt.forward < cost else forward


def _levers(now: Recalibration, typical: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """What a row's error is multiplied by, to tell of the slope. They span 1, and depend on no label."""
    if typical.shape[1] > 2:
        return lambda scores: (now.slope * (scores - scores.max(axis=1, keepdims=True)) / 4).clip(min=-1)
    # A row tells most where its outcome is in doubt.
    odds, doubts = typical[:, 1] - typical[:, 0], now(typical).prod(axis=1) + 1e-9
    centre = np.average(odds, weights=doubts)
    spread = 1.5 * np.sqrt(np.average((odds - centre) ** 2, weights=doubts)) or 1
    return lambda scores: ((scores[:, 1:] - scores[:, :1] - centre) / spread).clip(-1, 1) * [-0.5, 0.5]


def _moments(errors: np.ndarray, levers: np.ndarray, width: int) -> np.ndarray:
    return np.column_stack([(errors * levers).sum(axis=1), errors[:, :width]])


def _bought_scores(scores: np.ndarray, cohort: Cohort, weights: np.ndarray, sums: NoisySums) -> np.ndarray:
    """With no public rows, made-up scores that follow a noisy histogram of each class's log-odds."""
    rivals, size = cohort.nb_classes - 1, len(SCORE_EDGES) + 1
    cells = np.searchsorted(SCORE_EDGES, scores[:, 1:] - scores[:, :1]) + size * np.arange(rivals)
    marks = in_cells(cells, np.ones(cells.shape), rivals * size)
    vectors = Vectors.of_sparse(cohort.units.summing(weights) @ marks)
    counts, deviation = sums.take(vectors, bound=np.sqrt(rivals), share=1)
    rng, edges = np.random.default_rng(0), np.pad(SCORE_EDGES, 1, mode="edge")
    columns = [np.zeros(2000)]
    for histogram in counts.reshape(rivals, size):
        kept = np.where(histogram > 2.5 * deviation, histogram, histogram == histogram.max())
        picked = rng.choice(size, 2000, p=kept / kept.sum())
        columns.append(rng.uniform(edges[picked], edges[picked + 1]))
    return np.column_stack(columns)
