"""Decision trees as flat arrays. A pickle would run code, and would differ from one run to the next."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from models.features.rows import Rows
from models.learners import Exported, Predictor
from pipeline.outcomes.base import Outcome

if TYPE_CHECKING:
    from sklearn.tree import BaseDecisionTree

LEAF = -1  # in place of a child, as in scikit-learn


def export_trees(
    trees: "Sequence[BaseDecisionTree]",
    leaf_values: Sequence[np.ndarray],
    start: np.ndarray,
    *,
    as_scores: bool,
) -> Exported:
    """Export trees whose output is `start` plus, for each tree, the value of the leaf that a row reaches.

    Each of `leaf_values` is one tree's nodes x outputs. With `as_scores`, the sum goes through the inverse
    link.
    """
    tensors = {
        name: np.concatenate([getattr(tree.tree_, name) for tree in trees])
        for name in ("children_left", "children_right", "feature", "threshold")
    }
    roots = np.cumsum([0, *(tree.tree_.node_count for tree in trees[:-1])])
    tensors |= {"roots": roots, "values": np.concatenate(leaf_values), "start": start}
    return Exported("trees", tensors, {"as_scores": as_scores})


def restore(exported: Exported, outcome: Outcome, device: str = "auto") -> Predictor:
    left, right, feature, threshold = (
        exported.tensors[name] for name in ("children_left", "children_right", "feature", "threshold")
    )

    def predict(rows: Rows) -> np.ndarray:
        total = np.tile(exported.tensors["start"], (len(rows), 1))
        for root in exported.tensors["roots"]:
            nodes = np.full(len(rows), root)
            moving = np.flatnonzero(left[nodes] != LEAF)
            while len(moving):
                at = nodes[moving]
                goes_left = rows.features[moving, feature[at]] <= threshold[at]
                nodes[moving] = root + np.where(goes_left, left[at], right[at])
                moving = np.flatnonzero(left[nodes] != LEAF)
            total += exported.tensors["values"][nodes]
        return outcome.link.inverse(total) if exported.settings["as_scores"] else total

    return predict
