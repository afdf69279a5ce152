"""What Newton steps learn about the labels before they begin."""

from typing import NamedTuple

import numpy as np


class LifeTable(NamedTuple):
    """A noisy estimate of the cumulative hazard, at each of `life_tables.KNOTS`."""

    hazards: np.ndarray
    deviations: np.ndarray  # of the hazards, from noise and chance
    event_share: float  # of the rows


class Scale(NamedTuple):
    """The centre and spread of the labels, which Newton steps standardise them by."""

    mean: float
    spread: float
    life_table: LifeTable | None = None  # the baseline hazard of a time to an event
