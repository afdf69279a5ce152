"""Links between columns, which synthetic rows preserve (McKenna, Miklau and Sheldon, arXiv:2108.04978).

Each column's cells are merged into a few groups. Every pair of columns gets a noisy score: half the L1
distance between its table and the one that independence predicts. One unit moves a score by at most 1. The
pairs of the best spanning tree then have their tables measured, and one unit adds 1 to each of those.
"""

import math
from collections.abc import Sequence

import numpy as np
import scipy

from pipeline.privacy.sums import NoisySums
from pipeline.privacy.vectors import Vectors
from pipeline.survey.findings import GROUPS, Link, groups_of
from pipeline.survey.histogram import Histogram

MAX_LINKED = 60  # columns, as the noise of the scores grows with their number
CHOICE_SHARE = 0.3  # of the links' budget, for the scores. The chosen tables get the rest
SEEN = 2.0  # deviations of noise that a score must reach, unless it is the best
CHUNK_ROWS = 50_000


def measured_links(
    columns: Sequence[Histogram], cells: Sequence[np.ndarray], sums: NoisySums
) -> tuple[Link, ...]:
    """Choose pairs of columns by their noisy scores, and return a noisy table of each pair's groups.

    `cells` has each unit's cell in each column. It always takes two sums, if there are two columns.
    """
    if len(columns) < 2:
        return ()
    groups = [groups_of(each) for each in columns]
    counts = np.array(
        [np.bincount(own, each.cleaned, GROUPS) for own, each in zip(groups, columns, strict=True)]
    )
    shares = (counts + 1e-9) / (counts + 1e-9).sum(axis=1, keepdims=True)
    linked = np.sort(np.argsort((shares**2).sum(axis=1), kind="stable")[:MAX_LINKED])  # the most varied
    tables = _pair_tables(np.column_stack([groups[at][cells[at]] for at in linked]))

    first, second = np.triu_indices(len(linked), 1)
    expected = len(cells[0]) * shares[linked[first], :, None] * shares[linked[second], None, :]
    distances = np.abs(tables[first, second] - expected).sum(axis=(1, 2)) / 2
    scores, deviation = sums.take(
        Vectors.already_clipped(distances), bound=math.sqrt(len(first)), share=CHOICE_SHARE
    )

    # The lowest weights make the tree, so the scores are turned round.
    weights = np.zeros((len(linked),) * 2)
    weights[first, second] = scores.max() + 1 - scores
    tree = scipy.sparse.csgraph.minimum_spanning_tree(weights).tocoo()
    is_seen = scores.max() + 1 - tree.data >= min(SEEN * deviation, scores.max() - 1e-6)
    pairs = sorted(zip(tree.row[is_seen].tolist(), tree.col[is_seen].tolist(), strict=True))
    exact = np.array([tables[pair] for pair in pairs])
    noisy, deviation = sums.rest().take(Vectors.already_clipped(exact), bound=math.sqrt(len(pairs)), share=1)
    return tuple(
        Link(int(linked[one]), int(linked[other]), table.round(2).tolist(), deviation)
        for (one, other), table in zip(pairs, noisy, strict=True)
    )


def _pair_tables(groups: np.ndarray) -> np.ndarray:
    """Count every pair of columns' groups: columns x columns x groups x groups, from units x columns."""
    width = groups.shape[1]
    total = np.zeros((width * GROUPS,) * 2)
    for start in range(0, len(groups), CHUNK_ROWS):
        chunk = groups[start : start + CHUNK_ROWS]
        indicators = np.eye(GROUPS, dtype=np.float32)[chunk].reshape(-1, len(total))
        total += indicators.T @ indicators
    return total.reshape(width, GROUPS, width, GROUPS).transpose(0, 2, 1, 3)
