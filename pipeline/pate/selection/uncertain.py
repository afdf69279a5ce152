"""Start with a few typical rows, then ask, in rounds, where a model of the answers so far is least sure."""

from collections.abc import Callable

import numpy as np

from pipeline.pate.answers import Answers
from pipeline.pate.selection import diverse, informative
from pipeline.pate.semi_supervised.pool import Pool, later_round_size, typical_answers
from pipeline.pate.semi_supervised.spreading import interim_probabilities

SHORTLIST = 5  # times a round's size, from which unlike rows are picked
# An answer spreads to the rows around it, so it must be typical of an ambiguous region, not its oddest row.
CLUSTERED_SHORTLIST_SHARE = 0.15


def selector(pool: Pool, nb_answers: int) -> Callable[[Answers], np.ndarray]:
    """Return a function that picks the next round's rows, by margin sampling after the first round.

    A plain table with two classes goes to `informative` instead.
    """
    if pool.nb_classes == 2 and pool.rows.featurizer and pool.rows.featurizer.encoding.is_plain_table:
        return informative.selector(pool, nb_answers)
    first = typical_answers(pool, nb_answers)
    size = later_round_size(nb_answers)
    points = diverse.positions(pool, first)
    typical = diverse.ClusterSelector.of(points, pool.features, first, pool.seed)
    shortlist_size = SHORTLIST * size
    if pool.is_clustered:
        shortlist_size = max(shortlist_size, round(CLUSTERED_SHORTLIST_SHARE * len(points)))

    def next_rows(answers: Answers) -> np.ndarray:
        labelled, labels = answers.labelled()
        unasked = np.setdiff1d(np.arange(len(pool.rows)), answers.rows)
        if len(labelled) < first or len(unasked) == 0:
            return typical(answers)
        if len(np.unique(labels)) == 1:
            return _outliers(pool, unasked, answers.rows, size)
        ranked = np.sort(interim_probabilities(pool, answers)[unasked], axis=1)
        margins = ranked[:, -1] - ranked[:, -2]
        shortlist = unasked[np.argsort(margins, kind="stable")[:shortlist_size]]
        unlike = diverse.ClusterSelector.of(points[shortlist], pool.features[shortlist], size, pool.seed)
        return shortlist[unlike(Answers())]

    return next_rows


def _outliers(pool: Pool, unasked: np.ndarray, asked: np.ndarray, count: int) -> np.ndarray:
    """Pick rows by farthest-first traversal from those already asked.

    With only one class seen there is no boundary yet, and a rare class lies far from what was asked.
    """
    from sklearn.metrics import pairwise_distances_argmin_min

    features = pool.features[unasked]
    distances = pairwise_distances_argmin_min(features, pool.features[asked])[1]
    picked = []
    for _ in range(min(count, len(unasked))):
        picked.append(int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(features - features[picked[-1]], axis=1))
        distances[picked] = -1
    return unasked[picked]
