"""Noisy Newton steps for a linear model. The private rows give gradients, and public rows the curvature.

Each round's gradient is a noisy, linear view of the best weights. The weights are the posterior mean given
all the rounds so far, under a prior whose width for each column is learned from those same rounds.

A small or shifted pool understates the curvature, and a step then overshoots. So the pool is padded, each
step is checked against the next noisy gradient, and more steps are taken while that gradient stays large.
These three guards are ours. Their constants were tuned on rows cut from the private files of flchain, Adult,
SUPPORT and readmission, with pools of 50 and 200 rows and of the younger half.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import block_diag, cho_factor, cho_solve
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from models.features import Featurizer
from models.features.directions import Directions
from models.features.rows import Rows
from models.gradient.placed_rows import PlacedRows
from models.gradient.stand_in import bought_rows, padded_rows
from pipeline.noise.census import Census, Cohort, row_weights
from pipeline.noise.numbers import Means, Scale
from pipeline.noise.sums import NoisySums
from pipeline.noise.vectors import Noisy

CENSUS_SHARE, SCALE_SHARE, STAND_IN_SHARE = 0.03, 0.06, 0.2
NUMBER_CLIP = 1.0  # spreads of a number, beyond which its error is clipped
EMBEDDED_CLIP = 0.2  # an embedding soon gets most of many classes right, and their gradients are then short
MAX_DIRECTIONS, MAX_WEIGHTS, MIN_DIRECTIONS = 600, 3000, 30
MAX_STAND_IN_ROWS = 10_000
KIND_SCALES = {"line": 0.73, "bend": 0.4, "flag": 1.0}  # a bend must earn its place against the straight line
WHITENING = 0.4  # short of a half, so that weak directions take less of the clipped length
INTERCEPT_LENGTH, INTERCEPT_VARIANCE = 0.3, 100.0
FORGETTING = 0.7  # a round counts for less once the weights have moved on
CAUTION = 1.3  # overstates the curvature, since a step too long costs more than one too short
EMBEDDED_CAUTION = 1.7  # times that, as classes that are stepped apart can overshoot together
PRIOR_ROUNDS, PRIOR_WEIGHT = 3, 3.0
DOUBTED_ROWS = 30  # with n public rows, no direction is whitened as if under 30/n of the mean variance
OVERSHOOT = 3.0  # deviations of noise by which a gradient must point back along the last step
MAX_EXTRA_STEPS, EXTRA_SHARE = 12, 0.15  # each takes this much of what was left for the last step
SETTLED_GRADIENT = 0.004  # a row, in units of the clip


def newton_weights(
    featurizer: Featurizer,
    rows: Rows,
    cohort: Cohort,
    public: np.ndarray,
    rounds: int,
    clip: float,
    sums: NoisySums,
) -> tuple[np.ndarray, Census]:
    """Features, then the intercept, x classes. `public` holds public rows' features, and may be empty."""
    census = Census.taken(cohort, sums.part(CENSUS_SHARE * (2 if cohort.has_groups else 1)))
    counted = row_weights(cohort, census.cap)
    if len(public) < 2:
        stand_in, doubt = (
            bought_rows(featurizer, rows.features, cohort, census, sums.part(STAND_IN_SHARE)),
            0.0,
        )
    else:
        stand_in = padded_rows(featurizer, public[:: -(-len(public) // MAX_STAND_IN_ROWS)])
        doubt = DOUBTED_ROWS / len(public)
    space = _Space(featurizer, stand_in, cohort.nb_classes, doubt)
    placed = PlacedRows.of(rows, featurizer, space.unscaled(space.metric), cohort)
    is_embedded = cohort.nb_classes > 2 and not featurizer.encoding.is_plain_table
    clip, caution = (clip * EMBEDDED_CLIP, EMBEDDED_CAUTION) if is_embedded else (clip, 1)
    bound = clip * census.rows_per_unit**0.75  # between rows that err independently and rows that repeat

    weights = np.zeros((public.shape[1] + 1, cohort.nb_classes))
    is_number = cohort.nb_classes == 1
    scale = Means(cohort, census).scale(cohort.y, sums.part(SCALE_SHARE)) if is_number else Scale(0, 1)
    weights[-1] = np.log(census.class_rows / census.class_rows[0])
    fitted = range(1, 2) if cohort.nb_classes == 2 else range(cohort.nb_classes)
    weights[-1] -= weights[-1].mean() * (len(fitted) > 1)
    evidence = [_Evidence(space) for _ in fitted]
    latest: Noisy | None = None

    def is_unsettled() -> bool:
        """It looks only at noisy sums. A study's rounds are agreed beforehand, so it takes no extra steps."""
        if latest is None or rounds < 2 or sums.noise.sites:
            return False
        noise = 1.5 * latest.total.size * latest.deviation**2
        return bool((latest.total**2).sum() > noise + (SETTLED_GRADIENT * census.rows) ** 2)

    for share in _shares(rounds, 1 - sums.spent, is_unsettled):
        scores = placed.scores(space.unscaled(weights))
        if is_number:
            errors = (((cohort.y - scale.mean) / scale.spread)[:, None] - scores) / NUMBER_CLIP
        else:
            errors = -softmax(scores, axis=1)
            errors[np.arange(len(errors)), cohort.y] += 1
        vectors = placed.gradients((counted[:, None] * np.nan_to_num(errors))[:, fitted])
        gradients, deviation = latest = sums.take(vectors, bound=bound, share=share)
        curvatures = space.curvatures(weights, fitted, clip) * census.rows * caution
        # NumPy and SciPy each have threads of their own, which fight over such small matrices.
        with threadpool_limits(1):
            for column, (index, each) in enumerate(zip(fitted, evidence, strict=True)):
                each.add(gradients[:, column], curvatures[:, column], weights[:, index], deviation, share)
                weights[:, index] = each.posterior_mean()
    weights = scale.spread * space.unscaled(weights)
    weights[-1] += scale.mean
    return weights, census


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

    def __init__(self, featurizer: Featurizer, public: np.ndarray, nb_classes: int, doubt: float) -> None:
        meanings = featurizer.meanings()
        kinds = np.array([list(KIND_SCALES).index(each.kind) for each in meanings] or [0] * public.shape[1])
        columns = np.array([each.column for each in meanings] or [0] * public.shape[1])
        self.kinds, self.groups = kinds, columns * len(KIND_SCALES) + kinds
        self._scales = np.array(list(KIND_SCALES.values()))[kinds]
        most = int(np.clip(MAX_WEIGHTS // max(1, nb_classes - 1), MIN_DIRECTIONS, MAX_DIRECTIONS))
        directions = Directions.of(public * self._scales, most)
        variances, self._centre = directions.spreads**2, directions.centre
        stretch = (variances + (0.01 + doubt) * variances.mean()) ** -WHITENING
        stretch *= np.sqrt((1 - INTERCEPT_LENGTH**2) / (variances @ stretch**2))
        self.metric = block_diag(directions.axes * stretch, INTERCEPT_LENGTH)
        self.inverse_metric = block_diag(directions.axes / stretch, 1 / INTERCEPT_LENGTH).T
        self.usual_variance = 1 / variances.sum()  # of a weight, for log-odds that vary by about 1
        self.inputs = np.column_stack([public * self._scales - self._centre, np.ones(len(public))])
        self.public_placed = self.inputs @ self.metric

    def unscaled(self, weights: np.ndarray) -> np.ndarray:
        """The same linear map, of the features as they are."""
        return np.vstack([weights[:-1] * self._scales[:, None], weights[-1] - self._centre @ weights[:-1]])

    def curvatures(self, weights: np.ndarray, fitted: range, clip: float) -> np.ndarray:
        """Each public row's part in each class's curvature, allowing for the clip."""
        if weights.shape[1] == 1:
            return np.full((len(self.inputs), 1), min(1, clip) / NUMBER_CLIP / len(self.inputs))
        chances = softmax(self.inputs @ weights, axis=1)
        squares = (chances[:, fitted] ** 2).sum(axis=1, keepdims=True)
        errors = squares + np.where(np.isin(np.arange(chances.shape[1]), fitted), 1 - 2 * chances, 0)
        lengths = np.sqrt(errors.clip(min=1e-12)) * np.linalg.norm(self.public_placed, axis=1, keepdims=True)
        kept = np.minimum(1, clip / lengths)
        rivals = ((chances * kept).sum(axis=1, keepdims=True) - chances * kept) / (1 - chances).clip(min=1e-9)
        parts = chances * (1 - chances) * ((1 - chances) * kept + chances * rivals)
        return CAUTION * parts[:, fitted].clip(min=1e-5) / len(chances)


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
        self.prior = np.append(np.full(len(self.space.kinds), self.space.usual_variance), INTERCEPT_VARIANCE)

    def add(
        self, gradient: np.ndarray, curvature: np.ndarray, at: np.ndarray, deviation: float, share: float
    ) -> None:
        self._check_step(gradient, at, deviation)
        slopes = (self.space.public_placed.T * curvature) @ self.space.inputs + self.lacking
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

    def posterior_mean(self) -> np.ndarray:
        space, slopes = self.space, np.asarray(self.slopes) / self.weight
        errors = slopes @ space.metric + self.noise_variance / self.weight**2 * np.eye(len(slopes))
        for _ in range(PRIOR_ROUNDS):
            solved = cho_solve(cho_factor((slopes * self.prior) @ slopes.T + errors), slopes)
            mean = self.prior * (self.observed / self.weight @ solved)
            # MacKay's update, with each column leaning on the others of its kind.
            determined, squares = (self.prior * (slopes * solved).sum(axis=0))[:-1], mean[:-1] ** 2
            variance = np.full(len(squares), space.usual_variance)
            for sets in (space.kinds, space.groups):
                size, count = (np.bincount(sets, values)[sets] for values in (squares, determined))
                variance = (size + PRIOR_WEIGHT * variance) / (count + PRIOR_WEIGHT)
            self.prior[:-1] = variance
        return mean
