"""Vote counts laid out as tables. They are private."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.votes import VoteCounts

MAX_CLASS_COLUMNS = 12
LEADERS = ("First", "Second", "Third")


def counts_columns(votes: VoteCounts, classes: Sequence[str]) -> dict[str, Any]:
    by_class = {f"votes_{name}": votes.counts[:, index] for index, name in enumerate(classes)}
    top = np.array(classes)[votes.counts.argmax(axis=1)]
    return {"row": np.arange(len(votes)), "top_class": top, **by_class}


def counts_preview(votes: VoteCounts, classes: Sequence[str]) -> tuple[list[str], list[list[Any]]]:
    """Headers and rows for a terminal: every class if they fit, and otherwise each query's leaders."""
    if len(classes) <= MAX_CLASS_COLUMNS:
        rows = [[row, classes[counts.argmax()], *counts] for row, counts in enumerate(votes.counts)]
        return ["Row", "Top", *classes], rows
    leaders = np.argsort(-votes.counts, axis=1, kind="stable")[:, : len(LEADERS)]
    rows = [
        [row, *(f"{classes[index]}: {votes.counts[row, index]}" for index in indices)]
        for row, indices in enumerate(leaders)
    ]
    return ["Row", *LEADERS], rows
