"""Noisy Newton steps for a linear model. The private rows give gradients, and public rows the curvature.

Each round takes one noisy sum of the units' gradients g = sum(residual x features). They are first whitened
by the public rows' covariance, and clipped to clip x rows_per_unit^0.75, which is the sum's sensitivity.

Near the best weights w*, the gradient at w is H (w* - w), where H is the curvature. So each round observes
g + H w = H w* + noise. The weights are the posterior mean of w* given all the rounds so far, under a Gaussian
prior whose variance for each column is learned from those same rounds (MacKay 1992). The method is ours.

A small or shifted pool understates the curvature, and a step then overshoots. So the pool is padded, each
step is checked against the next noisy gradient, and more steps are taken while that gradient stays large.
These three guards have constants too. All were tuned on rows cut from the private files of flchain, Adult,
SUPPORT and readmission, with pools of 50 and 200 rows and of the younger half.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import scipy
from threadpoolctl import ThreadpoolController

from models.features import Featurizer
from models.features.column_prior import ColumnPrior
from models.features.directions import Directions
from models.features.rows import Rows
from pipeline.gradient.projected_rows import ProjectedRows
from pipeline.gradient.synthetic_rows import padded_rows, synthetic_rows
from pipeline.outcomes.base import Outcome
from pipeline.privacy.class_counts import ClassCounts, row_weights
from pipeline.privacy.sums import NoisySums
from pipeline.privacy.units.partition import Cohort
from pipeline.privacy.vectors import Noisy

COUNTS_SHARE, SYNTHETIC_SHARE = 0.03, 0.2
EMBEDDED_CLIP = 0.2  # an embedding soon gets most of many classes right, and their gradients are then short
MAX_DIRECTIONS, MAX_WEIGHTS, MIN_DIRECTIONS = 600, 3000, 30
MAX_TYPICAL_ROWS = 10_000
WHITENING = 0.4  # short of a half, so that weak directions take less of the clipped length
FAINT, FADING = 0.6, 0.4  # the signal-to-noise ratio under which a direction fades, and how fast
NOISY_CLIP, AMPLE = 0.6, 40  # the share of the clip at a ratio of 0, and the ratio a column for all of it
USUAL_CURVATURE = 0.2  # of a row whose label is not a class
INTERCEPT_LENGTH, INTERCEPT_VARIANCE = 0.3, 100.0
FORGETTING = 0.7  # a round counts for less once the weights have moved on
EMBEDDED_CAUTION = 1.7  # overstates the curvature, as classes that are stepped apart can overshoot together
FLOOR_ROWS = 30  # with n public rows, no direction is whitened as if under 30/n of the mean variance
OVERSHOOT = 3.0  # deviations of noise by which a gradient must point back along the last step
MAX_EXTRA_STEPS, EXTRA_SHARE = 12, 0.15  # each takes this much of what was left for the last step
SETTLED_GRADIENT = 0.004  # a row, in units of the clip
DOUBT_DRAWS, LEAST_PRIOR = 200, 0.5


class Solution(NamedTuple):
    weights: np.ndarray  # (features, then the intercept) x scores
    class_counts: ClassCounts
    covariance_factor: (
        np.ndarray | None
    )  # D, where D D' is the covariance of the weights that a scorecard shows


def newton_weights(
    outcome: Outcome,
    featurizer: Featurizer,
    rows: Rows,
    cohort: Cohort,
    public: np.ndarray,
    rounds: int,
    clip: float,
    sums: NoisySums,
) -> Solution:
    """`public` holds public rows' features, and may be empty."""
    class_counts = outcome.class_counts(cohort, sums.part(COUNTS_SHARE * (2 if cohort.has_groups else 1)))
    counted = row_weights(cohort, class_counts.cap)
    if len(public) < 2:
        typical = synthetic_rows(rows.features, cohort, class_counts, sums.part(SYNTHETIC_SHARE))
        floor = 0.0
    else:
        typical = padded_rows(featurizer, public[:: -(-len(public) // MAX_TYPICAL_ROWS)])
        floor = FLOOR_ROWS / len(public)
    strength = _signal_to_noise(class_counts, sums.mu) if featurizer.encoding.is_plain_table else np.inf
    space = _Space(featurizer, typical, outcome.nb_outputs, floor, strength)
    projected = ProjectedRows.of(rows, featurizer, space.unscaled(space.metric), cohort)
    fitted = outcome.fitted_outputs
    is_embedded = len(fitted) > 1 and not featurizer.encoding.is_plain_table
    clip, caution = (clip * EMBEDDED_CLIP, EMBEDDED_CAUTION) if is_embedded else (clip, 1)
    # Where the noise is the larger error, a shorter clip gains more than its bias loses.
    clip *= np.interp(strength / max(1, len(featurizer.encoding.columns)), (0, AMPLE), (NOISY_CLIP, 1))
    # The power lies between that for rows that err independently, and that for rows that repeat.
    bound = clip * class_counts.rows_per_unit**0.75

    weights = np.zeros((public.shape[1] + 1, outcome.nb_outputs))
    scale = outcome.label_scale(cohort, class_counts, sums)
    weights[-1] = np.log(class_counts.class_rows / class_counts.class_rows[0])
    weights[-1] -= weights[-1].mean() * (len(fitted) > 1)
    evidence = [_Evidence(space) for _ in fitted]
    latest: Noisy | None = None
    threads = ThreadpoolController()

    def is_unsettled() -> bool:
        """It looks only at noisy sums. A study's rounds are agreed beforehand, so it takes no extra steps."""
        if latest is None or rounds < 2 or sums.noise.sites:
            return False
        noise = 1.5 * latest.total.size * latest.deviation**2
        return bool((latest.total**2).sum() > noise + (SETTLED_GRADIENT * class_counts.rows) ** 2)

    for share in _shares(rounds, 1 - sums.spent, is_unsettled):
        errors = outcome.residuals(projected.scores(space.unscaled(weights)), cohort.y, scale)
        vectors = projected.gradients((counted[:, None] * np.nan_to_num(errors))[:, fitted])
        gradients, deviation = latest = sums.take(vectors, bound=bound, share=share)
        curvatures = outcome.curvatures(space.inputs @ weights, space.lengths, clip, scale)
        curvatures = curvatures / len(curvatures) * class_counts.rows * caution
        # NumPy and SciPy each have threads of their own, which fight over such small matrices.
        with threads.limit(limits=1):
            for column, (index, each) in enumerate(zip(fitted, evidence, strict=True)):
                each.add(gradients[:, column], curvatures[:, column], weights[:, index], deviation, share)
                weights[:, index] = each.posterior_mean()
    weights = scale.spread * space.unscaled(weights)
    weights[-1] += scale.mean
    has_curves = len(fitted) == 1 and featurizer.encoding.is_plain_table
    covariance_factor = (
        scale.spread * space.unscaled(evidence[0].covariance_factor())[:-1] if has_curves else None
    )
    return Solution(weights, class_counts, covariance_factor)


def _signal_to_noise(class_counts: ClassCounts, mu: float) -> float:
    """Of the gradients' sum, if one direction had all the variance and log-odds that vary by about 1."""
    shares = class_counts.class_rows / class_counts.rows
    curvature = (1 - (shares**2).sum()) / 2 if len(shares) > 1 else USUAL_CURVATURE
    return float(mu * curvature * class_counts.rows / class_counts.rows_per_unit**0.75)


def _shares(rounds: int, whole: float, is_unsettled: Callable[[], bool]) -> Iterator[float]:
    """Later steps matter more, and get more. However many there are, their shares add up to the whole."""
    *first, last = np.arange(rounds).clip(min=1) / np.arange(rounds).clip(min=1).sum() * whole
    yield from first
    for _ in range(MAX_EXTRA_STEPS):
        if not is_unsettled():
            break
        yield EXTRA_SHARE * last
        last *= 1 - EXTRA_SHARE
    yield last


class _Space:
    """The inputs (centred, scaled by the prior, then 1), and the coordinates in which they are clipped."""

    def __init__(
        self, featurizer: Featurizer, public: np.ndarray, nb_classes: int, floor: float, strength: float
    ) -> None:
        self.columns = ColumnPrior.of(featurizer, public.shape[1])
        self._scales = self.columns.scales
        most = int(np.clip(MAX_WEIGHTS // max(1, nb_classes - 1), MIN_DIRECTIONS, MAX_DIRECTIONS))
        directions = Directions.of(public * self._scales, most)
        variances, self._centre = directions.spreads**2, directions.centre
        stretch = (variances + (0.01 + floor) * variances.mean()) ** -WHITENING
        # A direction whose gradient would be lost in the noise gives up its part of the clipped length.
        signals = strength * np.maximum(variances / variances.sum(), 1e-6)
        stretch *= (1 + (FAINT / signals) ** 2) ** -FADING
        stretch *= np.sqrt((1 - INTERCEPT_LENGTH**2) / (variances @ stretch**2))
        self.metric = scipy.linalg.block_diag(directions.axes * stretch, INTERCEPT_LENGTH)
        self.inverse_metric = scipy.linalg.block_diag(directions.axes / stretch, 1 / INTERCEPT_LENGTH).T
        self.usual_variance = 1 / variances.sum()  # of a weight, for log-odds that vary by about 1
        self.inputs = np.column_stack([public * self._scales - self._centre, np.ones(len(public))])
        self.public_projected = self.inputs @ self.metric
        self.lengths = np.linalg.norm(self.public_projected, axis=1, keepdims=True)

    def unscaled(self, weights: np.ndarray) -> np.ndarray:
        """The same linear map, of the features as they are."""
        return np.vstack([weights[:-1] * self._scales[:, None], weights[-1] - self._centre @ weights[:-1]])


@dataclass(eq=False)
class _Evidence:
    """One class's rounds so far, as: observed = slopes @ best weights + sampling error + noise."""

    space: _Space
    slopes: np.ndarray | float = 0.0
    observed: np.ndarray | float = 0.0
    noise_variance: float = 0.0
    weight: float = 0.0
    visited: np.ndarray | float = 0.0  # the weights at which the rounds were taken, added up as they are
    lacking: np.ndarray | float = 0.0  # slopes that the public rows were found to lack
    last: tuple[np.ndarray, float] | None = None  # the last round's weights and noise
    prior: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.prior = np.append(
            np.full(len(self.space.columns.kinds), self.space.usual_variance), INTERCEPT_VARIANCE
        )

    def add(
        self, gradient: np.ndarray, curvature: np.ndarray, at: np.ndarray, deviation: float, share: float
    ) -> None:
        self._check_step(gradient, at, deviation)
        slopes = (self.space.public_projected.T * curvature) @ self.space.inputs + self.lacking
        self.visited, self.last = FORGETTING * self.visited + share * at, (at.copy(), deviation)
        self.slopes = FORGETTING * self.slopes + share * slopes
        self.observed = FORGETTING * self.observed + share * (gradient + slopes @ at)
        self.noise_variance = FORGETTING**2 * self.noise_variance + (share * deviation) ** 2
        self.weight = FORGETTING * self.weight + share

    def _check_step(self, gradient: np.ndarray, at: np.ndarray, deviation: float) -> None:
        """The step s should have ended where the gradient g is 0. If g points back along it, it overshot.

        The curvature then gains g g' / |g . s|, the symmetric rank-one update that accounts for g, and the
        earlier rounds are read again with it.
        """
        if self.last is None:
            return
        inverse, (start, earlier) = self.space.inverse_metric, self.last
        step = inverse @ (at - start)
        if (back := -gradient @ step) > OVERSHOOT * np.hypot(deviation, earlier) * np.linalg.norm(step):
            more = np.outer(gradient, gradient @ inverse) / back
            self.lacking = self.lacking + more
            self.slopes = self.slopes + self.weight * more
            self.observed = self.observed + more @ self.visited

    def _averaged(self) -> tuple[np.ndarray, np.ndarray]:
        """The slopes, and the covariance of the sampling error and the noise."""
        slopes = np.asarray(self.slopes) / self.weight
        return slopes, slopes @ self.space.metric + self.noise_variance / self.weight**2 * np.eye(len(slopes))

    def covariance_factor(self) -> np.ndarray:
        """Draws from the posterior, less its mean, by Matheron's rule.

        A column that was shrunk away may only have been hidden by the noise, so no prior is left that narrow.
        """
        (slopes, errors), rng = self._averaged(), np.random.default_rng(0)
        prior = np.maximum(self.prior, LEAST_PRIOR * self.space.usual_variance)[:, None]
        draws = np.sqrt(prior) * rng.standard_normal((len(prior), DOUBT_DRAWS))
        seen = slopes @ draws + np.linalg.cholesky(errors) @ rng.standard_normal((len(errors), DOUBT_DRAWS))
        explained = prior * slopes.T @ np.linalg.solve(slopes @ (prior * slopes.T) + errors, seen)
        return (draws - explained) / np.sqrt(DOUBT_DRAWS)

    def posterior_mean(self) -> np.ndarray:
        space, (slopes, errors) = self.space, self._averaged()
        observed = np.asarray(self.observed) / self.weight
        return space.columns.posterior_mean(observed, slopes, errors, self.prior, space.usual_variance)
