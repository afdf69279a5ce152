"""Putting queries to a mechanism, round by round, until one of its caps is reached."""

from collections.abc import Callable

import numpy as np

from pipeline.aggregation.base import Mechanism
from pipeline.answers import ABSTAIN, Answers
from pipeline.noise import NoiseSource
from pipeline.votes import VoteCounts

# Proposes the next pool rows, best first. It is given earlier answers, and never the votes.
Selector = Callable[[Answers], np.ndarray]


def ask(mechanism: Mechanism, votes: VoteCounts, selector: Selector, noise: NoiseSource) -> Answers:
    answers = Answers()
    while answers.nb_asked < mechanism.queries and answers.nb_answered < mechanism.max_answers:
        rows = selector(answers)[: mechanism.queries - answers.nb_asked]
        if len(rows) == 0:
            break
        labels = mechanism.answer(votes[rows], noise)
        kept = within_cap(labels, mechanism.max_answers - answers.nb_answered)
        answers = answers.followed_by(Answers(rows[kept], labels[kept]))
    return answers


def within_cap(labels: np.ndarray, max_answers: int) -> np.ndarray:
    """Which queries came before the cap was reached. Later ones are dropped whole, abstentions too."""
    answered = labels != ABSTAIN
    return np.cumsum(answered, axis=-1) - answered < max_answers
