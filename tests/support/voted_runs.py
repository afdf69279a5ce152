"""Mechanisms with votes: from the fixed vectors, and at random."""

import numpy as np
from hypothesis import strategies as st
from workspace import SHARED

from pipeline.pate.aggregators.confident import ConfidentGNMax
from pipeline.pate.aggregators.gnmax import GNMax
from pipeline.pate.aggregators.interactive import InteractiveGNMax
from pipeline.pate.aggregators.lnmax import LNMax
from pipeline.pate.vote_counts import VoteCounts, student_votes


def mechanism_for(case, queries, answers):
    caps = {"sigma2": case["sigma2"], "queries": queries, "max_answers": answers}
    if case["sigma1"] is None:
        return GNMax(**caps)
    kind = InteractiveGNMax if case.get("student_probs") else ConfidentGNMax
    return kind(threshold=case.get("T", 0), sigma1=case["sigma1"], **caps)


def counts_of(case):
    return np.load(SHARED / "votes" / case["file"])[: case["queries"]] if "file" in case else case["counts"]


def run_of(case):
    votes = VoteCounts(counts_of(case))
    if case.get("student_probs"):
        votes = VoteCounts(votes.counts, student_votes(case["student_probs"], votes.nb_teachers))
    answered = np.arange(len(votes)) % (1 if case["T"] is None else 2) == 0
    return mechanism_for(case, len(votes), len(votes)), votes, answered


@st.composite
def random_runs(draw, kinds=(GNMax, ConfidentGNMax, InteractiveGNMax, LNMax)):
    """From 2 to 5,000 teachers and 2 to 150 classes, and from unanimous votes to even ones."""
    teachers = draw(st.sampled_from([2, 3, 5000]) | st.integers(2, 5000))
    classes = draw(st.sampled_from([2, 150]) | st.integers(2, 150))
    rng = np.random.default_rng(draw(st.integers(0, 10_000)))
    shares = rng.dirichlet(np.full(classes, draw(st.sampled_from([0.001, 0.05, 1, 100]))), size=12)
    votes = VoteCounts(rng.multinomial(teachers, shares), student_votes(rng.permutation(shares), teachers))
    noise = teachers * draw(st.sampled_from([0.001, 0.02, 0.2, 3]))
    values = {
        "sigma2": noise,
        "lap_scale": noise,
        "sigma1": 2 * noise,
        "threshold": teachers * draw(st.floats(0, 1.2)),
    }
    kind = draw(st.sampled_from(kinds))
    stated = {name: value for name, value in values.items() if name in kind.parameters()}
    answered = rng.random(12) < (0.6 if "threshold" in stated else 1)
    return kind(queries=12, max_answers=12, **stated), votes, answered


def shuffle(votes, answered, seed):
    rng = np.random.default_rng(seed)
    rows, columns = rng.permutation(len(votes)), rng.permutation(votes.nb_classes)
    return VoteCounts(votes.counts[rows][:, columns], votes.student_votes[rows][:, columns]), answered[rows]
