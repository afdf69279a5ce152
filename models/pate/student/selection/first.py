"""The papers' way: ask the pool's rows in order."""

from collections.abc import Callable

import numpy as np

from models.pate.student.pool import Pool
from pipeline.pate.answers import Answers


def selector(pool: Pool, nb_answers: int) -> Callable[[Answers], np.ndarray]:
    return lambda answers: np.arange(answers.nb_asked, len(pool.rows))
