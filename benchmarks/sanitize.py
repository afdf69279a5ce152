"""Time to sanitize 9,000 queries, all together and one at a time."""

import time

import numpy as np
from figures import Table

from pipeline.pate.aggregators.confident import ConfidentGNMax
from pipeline.pate.aggregators.sanitizer import Sanitizer
from pipeline.pate.smooth_sensitivity import gnmax_sensitivities
from pipeline.pate.vote_counts import VoteCounts
from pipeline.privacy.noise import NoiseSource

QUERIES, LOOPED = 9000, 300


def simulated_votes() -> np.ndarray:
    rng = np.random.default_rng(0)
    return rng.multinomial(250, rng.dirichlet([6] + [0.1] * 9, size=QUERIES))


def main() -> None:
    votes = VoteCounts(simulated_votes())
    mechanism = ConfidentGNMax(
        threshold=200, sigma1=150, sigma2=40, queries=len(votes), max_answers=len(votes)
    )
    start = time.perf_counter()
    sanitizer = Sanitizer.planned(mechanism, votes.nb_classes, 1e-5)
    sanitizer.draw(votes, np.ones(len(votes), dtype=bool), 1e-5, NoiseSource.from_os())
    together = time.perf_counter() - start

    start = time.perf_counter()
    for row in votes.counts[:LOOPED]:
        gnmax_sensitivities(sanitizer.curve, row[None], np.ones(1), votes.nb_teachers)
    looped = (time.perf_counter() - start) * len(votes) / LOOPED
    table = Table("sanitize", "Queries", "Time", "One query at a time, over that")
    table.add(f"{len(votes):,}", f"{together:.2f} s", f"{looped / together:.0f}")


if __name__ == "__main__":
    main()
