"""A student that learns from the labelled rows only."""

from models.kernel_ridge import KernelRidge
from models.pool import Pool
from pipeline.answers import Answers


def fit(pool: Pool, answers: Answers) -> KernelRidge:
    rows, labels = answers.labelled()
    return KernelRidge.fit(pool.features[rows], labels, pool.nb_classes, pool.seed)
