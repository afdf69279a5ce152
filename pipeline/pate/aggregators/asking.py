"""Putting queries to a mechanism, round by round, until one of its caps is reached."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pipeline.noise.source import NoiseSource
from pipeline.pate.aggregators.base import Mechanism
from pipeline.pate.answers import ABSTAIN, Answers
from pipeline.pate.votes import VoteCounts, student_votes


@dataclass(frozen=True)
class Asker:
    """The public side of the exchange. It is given earlier answers, and never the votes."""

    next_rows: Callable[[Answers], np.ndarray]  # pool rows, best first
    student: Callable[[Answers], np.ndarray] | None = None  # its probabilities, pool rows x classes


def ask(mechanism: Mechanism, votes: VoteCounts, asker: Asker, noise: NoiseSource) -> Answers:
    answers = Answers()
    while answers.nb_asked < mechanism.queries and answers.nb_answered < mechanism.max_answers:
        rows = asker.next_rows(answers)[: min(mechanism.round_size, mechanism.queries - answers.nb_asked)]
        if len(rows) == 0:
            break
        if mechanism.consults_student and asker.student:
            latest = _round_with_student(mechanism, votes, rows, asker.student(answers)[rows], noise)
        else:
            latest = Answers(rows, mechanism.answer(votes[rows], noise))
        answers = answers.followed_by(latest.until(mechanism.max_answers - answers.nb_answered))
    return answers


def _round_with_student(
    mechanism: Mechanism, votes: VoteCounts, rows: np.ndarray, probabilities: np.ndarray, noise: NoiseSource
) -> Answers:
    expected = student_votes(probabilities, votes.nb_teachers)
    labels = mechanism.answer(VoteCounts(votes.counts[rows], expected), noise)
    kept = (labels == ABSTAIN) & mechanism.keeps_student_label(probabilities)
    return Answers(rows, labels, expected, np.where(kept, probabilities.argmax(axis=1), ABSTAIN))
