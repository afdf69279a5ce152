"""Recalibrating a model of classes on the private rows, by a few noisy sums. The method is ours.

The new probabilities are p = softmax(a s + b), for log-probabilities s. At the best a and b, the gradient of
the log loss is zero: the sums over the rows of (y - p) . z(s) and of (y - p), for a one-hot label y. Here
z(s), the slope's covariate, is s centred and clipped to a range of 1.

Each of three rounds takes that gradient as one noisy sum. A row's part is at most sqrt(3) long, so a unit
of up to `cap` rows is clipped to sqrt(3 cap), which is the sum's sensitivity. Public rows then say how the
gradient would change at other values of a and b, and least squares finds those that explain all the rounds,
under a `Prior`. The constants were chosen on validation rows, cut from the benchmarks' training data.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from pipeline.outcomes.recalibration import LOOSE_PRIOR, Prior, Recalibration, softmax
from pipeline.privacy.class_counts import ClassCounts, row_weights, unit_vectors
from pipeline.privacy.sums import NoisySums
from pipeline.privacy.units.partition import Cohort
from pipeline.privacy.vectors import Vectors, in_cells

COUNTS_SHARE, HISTOGRAM_SHARE = 0.15, 0.15
ROUND_SHARES = (0.15, 0.25, 0.6)
MAX_INTERCEPTS = 20  # with more classes, only the slope is fitted
FEW_CLASSES = 6  # that always get intercepts, since a slope alone would shift their shares
CHANCE = 0.001  # of giving many classes intercepts that they do not need
MAX_TYPICAL_ROWS = 5000
MISMATCH = 0.2  # how far off the public rows may be, as a share of the change that they forecast
UNTAUGHT = -4.5  # a log-probability at or under that which smoothing gives to an exact 0
MAX_LOG_SLOPE, FAR = 10, 1000
SCORE_EDGES = np.sinh(np.linspace(-4, 4, 25))


class _Round(NamedTuple):
    covariates: np.ndarray  # z(s) of the public rows
    offset: np.ndarray  # the noisy gradient, plus the sum of p . z(s) and p that the public rows forecast
    deviation: float


def recalibrate(
    scores: np.ndarray,
    cohort: Cohort,
    public_scores: np.ndarray,
    sums: NoisySums,
    prior: Prior,
    class_counts: ClassCounts,
) -> Recalibration:
    weights, nb_classes = row_weights(cohort, class_counts.cap), scores.shape[1]
    if len(public_scores):
        typical = public_scores[:: -(-len(public_scores) // MAX_TYPICAL_ROWS)]
    else:
        typical = _synthetic_scores(scores, cohort, weights / class_counts.cap, sums.part(HISTOGRAM_SHARE))
    width, left = nb_classes if nb_classes <= MAX_INTERCEPTS else 0, 1 - sums.spent
    typical = np.asfortranarray(typical)  # sums across a few classes are far quicker by column
    # With no intercepts to mend them, a slope about the typical scores would favour the rarest classes.
    model = parameterised(typical if width else np.zeros((1, nb_classes)))
    # A student gives no chance to a class that none of its labels named. Only an intercept can mend that.
    is_untaught = (np.ptp(typical, axis=0) < 1e-6) & (typical[0] < UNTAUGHT) & (nb_classes > 2)
    rows = class_counts.rows
    if not width:  # so those classes' rows would only flatten the slope
        weights, rows = weights * ~is_untaught[cohort.y], float(class_counts.class_rows[~is_untaught].sum())
    # Among many classes, an intercept that follows noise costs accuracy and gains little.
    spreads = np.array([prior.slope, *[prior.intercept / (np.sqrt(2) if width == 2 else 4)] * width])

    def forecast(values: np.ndarray, covariates: Sequence[np.ndarray] = ()) -> tuple[np.ndarray, np.ndarray]:
        """The log-odds of each class's mean probability, and the moments expected under each covariate."""
        probabilities = softmax(model(values)(typical))
        means, moments = probabilities.mean(axis=0), np.empty((len(covariates), 1 + width))
        moments[:, 0] = [np.einsum("ij,ij", probabilities, each) / len(typical) for each in covariates]
        moments[:, 1:], logs = means[:width], np.log(means + 1e-12)
        return logs - logs.mean(), rows * moments

    def expected(values: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        return forecast(values, [covariates])[1][0]

    def log_odds(values: np.ndarray) -> np.ndarray:
        return forecast(values)[0]

    def misfit(values: np.ndarray, errors: list[float]) -> np.ndarray:
        odds, moments = forecast(values, [each.covariates for each in rounds])
        gradients = np.array([each.offset for each in rounds]) - moments
        surprise = np.append(values[0], (odds - own_log_odds)[:width]) / spreads
        # A heavy tail, since a method that is far off is rare but needs the repair most.
        penalty = surprise * np.sqrt(2 / (1 + np.hypot(1, surprise / 2)))
        return np.concatenate([penalty, values / FAR, (gradients / np.array(errors)[:, None]).ravel()])

    def fitted(start: np.ndarray, errors: list[float]) -> np.ndarray:
        free = scipy.optimize.least_squares(misfit, start, args=(errors,), bounds=limits)
        if width <= FEW_CLASSES or is_untaught.any():
            return free.x
        # A slope alone barely changes a prediction, so intercepts must beat it by more than noise would.
        tied = scipy.optimize.least_squares(
            lambda slope: misfit(np.pad(slope, (0, width)), errors), start[:1], bounds=limits[:, :1]
        )
        return (
            free.x
            if 2 * (tied.cost - free.cost) > scipy.special.chdtri(width - 1, CHANCE)
            else np.pad(tied.x, (0, width))
        )

    values, visited, own_log_odds = np.zeros(1 + width), [], log_odds(np.zeros(1 + width))
    if prior.slope == LOOSE_PRIOR.slope and (width == 2 or (width and is_untaught.any())):
        own_log_odds = np.log(class_counts.class_rows) - np.log(class_counts.class_rows).mean()
        values = scipy.optimize.least_squares(
            lambda at: np.append(log_odds(at) - own_log_odds, at[0]), values
        ).x
    rounds: list[_Round] = []
    limits = np.outer([-1, 1], [MAX_LOG_SLOPE, *[np.inf] * width])
    for share in ROUND_SHARES:
        now = model(values)
        covariates, errors = _covariates(now, typical), -softmax(now(scores))
        errors[np.arange(len(errors)), cohort.y] += 1
        vectors = unit_vectors(cohort, _moments(errors, covariates(scores), width), weights)
        # No single row reaches the bound, since clipping by label is what ruins a rare event's risk.
        gradient, deviation = sums.take(vectors, bound=np.sqrt(3) * class_counts.l2_bound, share=share * left)
        here = expected(values, covariates(typical))
        rounds.append(_Round(np.asfortranarray(covariates(typical)), gradient + here, deviation))
        visited.append(here)
        for _ in range(2):
            moved = (expected(values, each.covariates) - at for each, at in zip(rounds, visited, strict=True))
            slack = [
                float(np.hypot(each.deviation, MISMATCH * np.linalg.norm(change)))
                for each, change in zip(rounds, moved, strict=True)
            ]
            values = fitted(values, slack)
    forward, cost = model(values), (misfit(values, slack) ** 2).sum() / 2
    if width != 2:
        return forward
    # Noisy labels can teach a student the opposite order, which no positive slope would mend.
    model = parameterised(typical, sign=-1.0)
    backward = scipy.optimize.least_squares(misfit, np.append(0, values[1:]), args=(slack,), bounds=limits)
    return model(backward.x) if backward.cost + prior.forward < cost else forward


def _covariates(now: Recalibration, typical: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """z(s), by which a row's residual is multiplied for the slope's gradient. It depends on no label."""
    if typical.shape[1] > 2:
        return lambda scores: (now.slope * (scores - scores.max(axis=1, keepdims=True)) / 4).clip(min=-1)
    # A row tells most where its outcome is in doubt.
    odds, variances = typical[:, 1] - typical[:, 0], softmax(now(typical)).prod(axis=1) + 1e-9
    centre = np.average(odds, weights=variances)
    spread = 1.5 * np.sqrt(np.average((odds - centre) ** 2, weights=variances)) or 1
    return lambda scores: ((scores[:, 1:] - scores[:, :1] - centre) / spread).clip(-1, 1) * [-0.5, 0.5]


def _moments(errors: np.ndarray, covariates: np.ndarray, width: int) -> np.ndarray:
    return np.column_stack([(errors * covariates).sum(axis=1), errors[:, :width]])


def _synthetic_scores(scores: np.ndarray, cohort: Cohort, weights: np.ndarray, sums: NoisySums) -> np.ndarray:
    """With no public rows, made-up scores that follow a noisy histogram of each class's log-odds."""
    rivals, size = scores.shape[1] - 1, len(SCORE_EDGES) + 1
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


def matching(scores: np.ndarray, probabilities: np.ndarray) -> Recalibration:
    """It minimises the cross-entropy from the other model's probabilities."""
    centred = scores - scores.mean(axis=0)
    model = parameterised(scores, -1.0 if (centred * probabilities).sum() < 0 else 1.0)

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        now = model(values)
        logs = scipy.special.log_softmax(now.slope * scores + now.intercepts, axis=1)
        errors = np.exp(logs) - probabilities
        gradient = np.append(now.slope * (errors * centred).sum(), errors.sum(axis=0))
        return -(probabilities * logs).sum() / len(scores), gradient / len(scores)

    start = np.zeros(1 + scores.shape[1])
    limits = [(-10, 10)] + [(None, None)] * scores.shape[1]
    return model(
        scipy.optimize.minimize(loss, start, jac=True, bounds=limits, method="L-BFGS-B", tol=1e-12).x
    )


def parameterised(typical: np.ndarray, sign: float = 1.0) -> Callable[[np.ndarray], Recalibration]:
    """A log slope, about the typical score so that it leaves the mean risk alone, then any intercepts.

    A `sign` of -1 reverses the scores' order.
    """
    centre = typical.mean(axis=0) - typical.mean()

    def model(values: np.ndarray) -> Recalibration:
        slope = sign * float(np.exp(values[0]))
        intercepts = (1 - slope) * centre + (values[1:] if len(values) > 1 else 0)
        return Recalibration(slope, tuple(intercepts.tolist()))

    return model
