"""Noisy Newton steps for a linear model. The private rows give gradients, and public rows the curvature.

Each round takes one noisy sum of the units' gradients g = sum(residual x features). They are first whitened
by the public rows' covariance, and clipped to clip x rows_per_unit^0.75, which is the sum's sensitivity.

Near the best weights w*, the gradient at w is H (w* - w), where H is the Hessian. So each round observes
g + H w = H w* + noise. The weights are the posterior mean of w* given all the rounds so far, under a Gaussian
prior whose variance for each column is learned from those same rounds (MacKay 1992). The method is ours.

A small or shifted pool understates the curvature, and a step then overshoots. So the pool is padded, each
step is checked against the next noisy gradient, and more steps are taken while that gradient stays large.
These three guards have constants too. All were tuned on rows cut from the private files of flchain, Adult,
SUPPORT and readmission, with pools of 50 and 200 rows and of the younger half.
"""

import math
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

# Shares of the budget.
COUNTS_SHARE = 0.03  # for the class counts
SYNTHETIC_SHARE = 0.2  # for synthetic rows, where there are no public ones

# Limits on the size of the problem.
MIN_DIRECTIONS = 30
MAX_DIRECTIONS = 600
MAX_WEIGHTS = 3000
MAX_TYPICAL_ROWS = 10_000

# The coordinates in which gradients are clipped.
WHITENING = 0.4  # a power short of a half, so that weak directions take less of the clipped length
FAINT_SNR = 0.6  # the signal-to-noise ratio under which a direction fades
FADING_POWER = 0.4  # how fast it fades
FLOOR_ROWS = 30  # with n public rows, no direction is whitened as if under 30/n of the mean variance
INTERCEPT_LENGTH = 0.3

# The clip.
EMBEDDED_CLIP = 0.2  # an embedding soon gets most of many classes right, and their gradients are then short
NOISY_CLIP = 0.6  # the share of the clip that is used at a signal-to-noise ratio of 0
AMPLE_SNR = 40  # the ratio for each column at which all of the clip is used
# It lies between the power for rows that err independently, and that for rows that repeat.
ROWS_PER_UNIT_POWER = 0.75

# The steps.
USUAL_CURVATURE = 0.2  # of a row whose label is not a class
EMBEDDED_DAMPING = 1.7  # overstates the curvature, as classes that are stepped apart can overshoot together
FORGETTING = 0.7  # a round counts for less once the weights have moved on
OVERSHOOT = 3.0  # deviations of noise by which a gradient must point back along the last step
MAX_EXTRA_STEPS = 12
EXTRA_SHARE = 0.15  # each extra step takes this much of what was left for the last step
SETTLED_GRADIENT = 0.004  # for each row, in units of the clip

# The prior and the posterior.
INTERCEPT_VARIANCE = 100.0
POSTERIOR_DRAWS = 200
MIN_PRIOR_SHARE = 0.5  # of the usual variance, in those draws


class Solution(NamedTuple):
    """A fitted linear model, with the noisy class counts that were measured on the way."""

    weights: np.ndarray  # (features, then the intercept) x scores
    class_counts: ClassCounts
    # D, where D D' is the covariance of the weights that a scorecard shows.
    covariance_factor: np.ndarray | None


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
    """Fit a linear model to the private `rows` by `rounds` or more noisy Newton steps, paid from `sums`.

    `public` is public rows x features, and may have no rows.
    """
    counts_share = COUNTS_SHARE * (2 if cohort.has_groups else 1)
    class_counts = outcome.calibrator.class_counts(cohort, sums.part(counts_share))
    capped_weights = row_weights(cohort, class_counts.cap)
    if len(public) < 2:
        typical = synthetic_rows(rows.features, cohort, class_counts, sums.part(SYNTHETIC_SHARE))
        variance_floor = 0.0
    else:
        stride = math.ceil(len(public) / MAX_TYPICAL_ROWS)
        typical = padded_rows(featurizer, public[::stride])
        variance_floor = FLOOR_ROWS / len(public)
    is_table = featurizer.encoding.is_plain_table
    snr = _signal_to_noise(class_counts, sums.mu) if is_table else np.inf
    space = _Space(featurizer, typical, outcome.nb_outputs, variance_floor, snr)
    projected = ProjectedRows.of(rows, featurizer, space.unscaled(space.metric), cohort)

    fitted = outcome.loss.fitted_outputs
    damping = 1.0
    if len(fitted) > 1 and not is_table:
        clip *= EMBEDDED_CLIP
        damping = EMBEDDED_DAMPING
    # Where the noise is the larger error, a shorter clip gains more than its bias loses.
    snr_per_column = snr / max(1, len(featurizer.encoding.columns))
    clip *= np.interp(snr_per_column, (0, AMPLE_SNR), (NOISY_CLIP, 1))
    sensitivity = clip * class_counts.rows_per_unit**ROWS_PER_UNIT_POWER

    scale = outcome.loss.label_scale(cohort, class_counts, sums)
    weights = _initial_weights(public.shape[1], outcome, class_counts)
    evidence = [_Evidence(space) for _ in fitted]
    latest: Noisy | None = None
    threads = ThreadpoolController()

    def is_unsettled() -> bool:
        # A study's rounds are agreed beforehand, so it takes no extra steps.
        if latest is None or rounds < 2 or sums.noise.sites:
            return False
        return _is_large(latest, class_counts)

    for share in _shares(rounds, 1 - sums.spent, is_unsettled):
        residuals = outcome.loss.residuals(projected.scores(space.unscaled(weights)), cohort.y, scale)
        weighted_residuals = capped_weights[:, None] * np.nan_to_num(residuals)
        unit_gradients = projected.gradients(weighted_residuals[:, fitted])
        latest = sums.take(unit_gradients, bound=sensitivity, share=share)
        gradients, deviation = latest
        curvatures = outcome.loss.curvatures(space.inputs @ weights, space.lengths, clip, scale)
        curvatures = curvatures / len(curvatures) * class_counts.rows * damping
        # NumPy and SciPy each have threads of their own, which fight over such small matrices.
        with threads.limit(limits=1):
            for column, (index, each) in enumerate(zip(fitted, evidence, strict=True)):
                each.add(gradients[:, column], curvatures[:, column], weights[:, index], deviation, share)
                weights[:, index] = each.posterior_mean()

    weights = scale.spread * space.unscaled(weights)
    weights[-1] += scale.mean
    covariance_factor = None
    if len(fitted) == 1 and is_table:  # only then does a scorecard show curves
        covariance_factor = scale.spread * space.unscaled(evidence[0].covariance_factor())[:-1]
    return Solution(weights, class_counts, covariance_factor)


def _initial_weights(width: int, outcome: Outcome, class_counts: ClassCounts) -> np.ndarray:
    """Return zeros for the features, and intercepts that give the classes their noisy shares."""
    weights = np.zeros((width + 1, outcome.nb_outputs))
    weights[-1] = np.log(class_counts.class_rows / class_counts.class_rows[0])
    if len(outcome.loss.fitted_outputs) > 1:
        weights[-1] -= weights[-1].mean()
    return weights


def _is_large(gradient: Noisy, class_counts: ClassCounts) -> bool:
    """Whether a gradient is longer than noise and a settled model explain. It reads only noisy sums."""
    noise = 1.5 * gradient.total.size * gradient.deviation**2
    settled = (SETTLED_GRADIENT * class_counts.rows) ** 2
    return bool((gradient.total**2).sum() > noise + settled)


def _signal_to_noise(class_counts: ClassCounts, mu: float) -> float:
    """Estimate the signal-to-noise ratio of the gradients' sum.

    It assumes that one direction has all the variance, and that the log-odds vary by about 1.
    """
    shares = class_counts.class_rows / class_counts.rows
    curvature = (1 - (shares**2).sum()) / 2 if len(shares) > 1 else USUAL_CURVATURE
    return float(mu * curvature * class_counts.rows / class_counts.rows_per_unit**ROWS_PER_UNIT_POWER)


def _shares(rounds: int, whole: float, is_unsettled: Callable[[], bool]) -> Iterator[float]:
    """Yield each step's share of the budget, with extra steps before the last while `is_unsettled()`.

    Later steps matter more, and get more. However many there are, their shares add up to the whole.
    """
    proportions = np.arange(rounds).clip(min=1)
    *first, last = proportions / proportions.sum() * whole
    yield from first
    for _ in range(MAX_EXTRA_STEPS):
        if not is_unsettled():
            break
        yield EXTRA_SHARE * last
        last *= 1 - EXTRA_SHARE
    yield last


class _Space:
    """The public inputs, and the coordinates in which gradients are clipped.

    An input is a row's features, scaled by the prior and centred, and then a 1. `metric`, as inputs x
    coordinates, whitens an input in part.
    """

    def __init__(
        self, featurizer: Featurizer, public: np.ndarray, nb_classes: int, variance_floor: float, snr: float
    ) -> None:
        self.columns = ColumnPrior.of(featurizer, public.shape[1])
        self._scales = self.columns.scales
        most = int(np.clip(MAX_WEIGHTS // max(1, nb_classes - 1), MIN_DIRECTIONS, MAX_DIRECTIONS))
        directions = Directions.of(public * self._scales, most)
        self._centre = directions.centre
        variances = directions.spreads**2
        stretch = (variances + (0.01 + variance_floor) * variances.mean()) ** -WHITENING
        # A direction whose gradient would be lost in the noise gives up its part of the clipped length.
        signals = snr * np.maximum(variances / variances.sum(), 1e-6)
        stretch *= (1 + (FAINT_SNR / signals) ** 2) ** -FADING_POWER
        stretch *= np.sqrt((1 - INTERCEPT_LENGTH**2) / (variances @ stretch**2))
        self.metric = scipy.linalg.block_diag(directions.axes * stretch, INTERCEPT_LENGTH)
        self.inverse_metric = scipy.linalg.block_diag(directions.axes / stretch, 1 / INTERCEPT_LENGTH).T
        self.usual_variance = 1 / variances.sum()  # of a weight, for log-odds that vary by about 1
        self.inputs = np.column_stack([public * self._scales - self._centre, np.ones(len(public))])
        self.public_projected = self.inputs @ self.metric
        self.lengths = np.linalg.norm(self.public_projected, axis=1, keepdims=True)

    def unscaled(self, weights: np.ndarray) -> np.ndarray:
        """Turn weights on the inputs into the same linear map of the features as they are."""
        coefficients, intercepts = weights[:-1], weights[-1]
        return np.vstack([coefficients * self._scales[:, None], intercepts - self._centre @ coefficients])


@dataclass(eq=False)
class _Evidence:
    """One class's rounds so far, as: observed = hessian @ best weights + sampling error + noise.

    The Hessian is clipped coordinates x inputs. It, `observed` and `iterate_sum` are sums over the rounds,
    in which each counts by its share of the budget and decays by FORGETTING.
    """

    space: _Space
    hessian: np.ndarray | float = 0.0
    observed: np.ndarray | float = 0.0
    noise_variance: float = 0.0  # of `observed`
    total_weight: float = 0.0  # of the rounds, which turns those sums into averages
    iterate_sum: np.ndarray | float = 0.0  # of the weights at which the rounds were taken
    sr1_correction: np.ndarray | float = 0.0  # what the public rows' Hessian was found to lack
    last_round: tuple[np.ndarray, float] | None = None  # its weights, and its noise's deviation
    prior_variances: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        feature_variances = np.full(len(self.space.columns.kinds), self.space.usual_variance)
        self.prior_variances = np.append(feature_variances, INTERCEPT_VARIANCE)

    def add(
        self, gradient: np.ndarray, curvature: np.ndarray, iterate: np.ndarray, deviation: float, share: float
    ) -> None:
        """Add a round: the noisy gradient at the weights `iterate`, and each public row's curvature there."""
        self._correct_overshoot(gradient, iterate, deviation)
        hessian = (self.space.public_projected.T * curvature) @ self.space.inputs + self.sr1_correction
        self.last_round = iterate.copy(), deviation
        self.iterate_sum = FORGETTING * self.iterate_sum + share * iterate
        self.hessian = FORGETTING * self.hessian + share * hessian
        self.observed = FORGETTING * self.observed + share * (gradient + hessian @ iterate)
        self.noise_variance = FORGETTING**2 * self.noise_variance + (share * deviation) ** 2
        self.total_weight = FORGETTING * self.total_weight + share

    def _correct_overshoot(self, gradient: np.ndarray, iterate: np.ndarray, deviation: float) -> None:
        """The step s should have ended where the gradient g is 0. If g points back along it, it overshot.

        The Hessian then gains g g' / |g . s|, the symmetric rank-one (SR1) update that accounts for g, and
        the earlier rounds are read again with it.
        """
        if self.last_round is None:
            return
        last_iterate, last_deviation = self.last_round
        inverse_metric = self.space.inverse_metric
        step = inverse_metric @ (iterate - last_iterate)
        overshoot = -gradient @ step
        if overshoot > OVERSHOOT * np.hypot(deviation, last_deviation) * np.linalg.norm(step):
            update = np.outer(gradient, gradient @ inverse_metric) / overshoot
            self.sr1_correction = self.sr1_correction + update
            self.hessian = self.hessian + self.total_weight * update
            self.observed = self.observed + update @ self.iterate_sum

    def _averaged(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the averaged Hessian, and the covariance of the sampling error and the noise."""
        hessian = np.asarray(self.hessian) / self.total_weight
        sampling_covariance = hessian @ self.space.metric
        noise_covariance = self.noise_variance / self.total_weight**2 * np.eye(len(hessian))
        return hessian, sampling_covariance + noise_covariance

    def covariance_factor(self) -> np.ndarray:
        """Return D, as inputs x draws, where D D' estimates the posterior's covariance.

        Its columns are scaled draws from the posterior, less its mean, by Matheron's rule. A column of the
        table that was shrunk away may only have been hidden by the noise, so no prior is left that narrow.
        """
        hessian, covariance = self._averaged()
        rng = np.random.default_rng(0)
        prior = np.maximum(self.prior_variances, MIN_PRIOR_SHARE * self.space.usual_variance)[:, None]
        draws = np.sqrt(prior) * rng.standard_normal((len(prior), POSTERIOR_DRAWS))
        errors = np.linalg.cholesky(covariance) @ rng.standard_normal((len(covariance), POSTERIOR_DRAWS))
        observed = hessian @ draws + errors
        marginal_covariance = hessian @ (prior * hessian.T) + covariance
        explained = prior * hessian.T @ np.linalg.solve(marginal_covariance, observed)
        return (draws - explained) / np.sqrt(POSTERIOR_DRAWS)

    def posterior_mean(self) -> np.ndarray:
        """Return the best weights given the rounds so far. It also updates `prior_variances`."""
        hessian, covariance = self._averaged()
        observed = np.asarray(self.observed) / self.total_weight
        return self.space.columns.posterior_mean(
            observed, hessian, covariance, self.prior_variances, self.space.usual_variance
        )
