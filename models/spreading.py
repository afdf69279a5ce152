"""Spreading the few answers over the pool's graph."""

import numpy as np

from models.pool import Pool
from pipeline.answers import Answers

# A class with more answers would flood its neighbours. Dividing by a class's whole mass (power 1)
# stops that, but assumes classes of equal size; this holds up when they are not.
MASS_POWER = 0.75
DOUBT = 0.01  # the mass that every class has, spread evenly, before any answer


def spread(pool: Pool, answers: Answers) -> np.ndarray:
    """A score for each pool row and class. It is all zero in a part of the graph that no answer reaches."""
    seeds = np.zeros((len(pool.features), pool.nb_classes))
    seeds[answers.labelled()] = 1
    scores = pool.require_graph().diffused(seeds, int(seeds.sum()))
    return scores / np.maximum(scores.sum(axis=0), 1) ** MASS_POWER


def spread_beliefs(pool: Pool, answers: Answers) -> np.ndarray:
    """Class probabilities for each pool row: uniform before any answer, and unsure far from one."""
    scores = spread(pool, answers) + DOUBT / len(pool.features)
    return scores / scores.sum(axis=1, keepdims=True)
