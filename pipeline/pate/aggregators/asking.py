"""Putting queries to a mechanism, round by round, until one of its caps is reached."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.pate.aggregators.base import Mechanism
from pipeline.pate.answers import ABSTAIN, Answers
from pipeline.pate.vote_counts import VoteCounts, student_votes
from pipeline.privacy.noise import NoiseSource
from pipeline.privacy.sums import NoisySums
from pipeline.privacy.vectors import Vectors


@dataclass(frozen=True)
class QuerySelector:
    """The public side of the exchange. It is given earlier answers, and never the votes."""

    next_rows: Callable[[Answers], np.ndarray]  # pool rows, best first
    student: Callable[[Answers], np.ndarray] | None = None  # its probabilities, pool rows x classes


def ask(mechanism: Mechanism, votes: VoteCounts, selector: QuerySelector, noise: NoiseSource) -> Answers:
    answers = Answers()
    while answers.nb_asked < mechanism.queries and answers.nb_answered < mechanism.max_answers:
        rows = selector.next_rows(answers)[: min(mechanism.round_size, mechanism.queries - answers.nb_asked)]
        if len(rows) == 0:
            break
        if mechanism.consults_student and selector.student:
            latest = _round_with_student(mechanism, votes, rows, selector.student(answers)[rows], noise)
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


def ask_sites(
    ballots: np.ndarray,
    nb_classes: int,
    sizes: Sequence[int],
    selector: Callable[[], QuerySelector],
    threshold: float | None,
    sums: NoisySums,
) -> Answers:
    """GNMax by noisy sums of the teachers' ballots, in rounds of these sizes. The counts are then public."""
    assert sums.noise.sites
    answers = Answers()
    for size in sizes:
        rows = (
            sums.noise.sites.agreed(size, functools.partial(_exactly, size, selector, answers))
            % ballots.shape[1]
        )
        votes = Vectors.of_cells(ballots[:, rows] + nb_classes * np.arange(size), size * nb_classes)
        # No vote is negative, so two teachers' vectors are at most a right angle apart.
        total, _ = sums.take(votes, bound=math.sqrt(size), share=size / sum(sizes), sensitivity=math.sqrt(2))
        counts = total.reshape(size, nb_classes)
        is_answered = counts.max(axis=1) >= (-np.inf if threshold is None else threshold)
        answers = answers.followed_by(Answers(rows, np.where(is_answered, counts.argmax(axis=1), ABSTAIN)))
    return answers


def _exactly(count: int, selector: Callable[[], QuerySelector], answers: Answers) -> np.ndarray:
    """A round's size is in the terms, so where the asker wants fewer it is told that those got no answer."""
    rows = np.arange(0)
    while len(rows) < count:
        more = selector().next_rows(answers.followed_by(Answers(rows, np.full(len(rows), ABSTAIN))))
        rows = np.append(rows, more if len(more) else np.arange(count))
    return rows[:count]
