"""How much of the signal noisy gradients would keep. It reads private counts, and is for the terminal."""

import math

import numpy as np
import scipy

from pipeline.checks.near_chance import BEST_AUROCS, COLUMNS, TrainingRows, aurocs_text
from pipeline.privacy.accounting.gdp import gdp_mu

# On subsets of flchain, some of DP-SGD's draws were at chance with a signal of 4, and none was with 16.
LEAST_SIGNAL = 6.0
MOST_FORECAST_COLUMNS = 100  # an embedding's signal lies in its strongest directions


def too_noisy_gradients(data: TrainingRows, epsilon: float, delta: float) -> str | None:
    """Return a message if the noise would drown the gradients, and otherwise None.

    The noise on their sum is 1 / mu, so the signal-to-noise ratio is mu x the effective sample size.
    """
    second_class_rows = data.two_commonest[1]
    signal = data.effective_sample_size * gdp_mu(epsilon, delta)
    if signal >= LEAST_SIGNAL:
        return None
    scarce_rows = data.outcome.labels.scarce_rows(data.rows, second_class_rows)
    people = f", from {data.units:,} units in all," if data.units < data.rows else ""
    multiple = math.ceil(2 * LEAST_SIGNAL / max(signal, 1e-3))
    return (
        f"The noise would outweigh {scarce_rows}{people} (private). It would take at least "
        f"{multiple:,} times the data, or a larger --epsilon."
    )


def gradients_forecast(data: TrainingRows, width: int, mu: float) -> str:
    """Describe the AUROCs to expect or, with no event, the share of a signal that would survive.

    For `width` independent normal columns and an effective sample size of n, each weight has a variance of
    about 1.5 width / (mu n)^2.
    """
    width = int(np.clip(width, COLUMNS, MOST_FORECAST_COLUMNS))
    noise_variance = 1.5 * (width / (mu * max(data.effective_sample_size, 1e-9))) ** 2
    # The distance between the means of two normal classes of deviation 1 that gives each AUROC.
    shifts = math.sqrt(2) * scipy.special.ndtri(list(BEST_AUROCS.values()))
    kept = shifts / np.sqrt(shifts**2 + noise_variance)
    if data.outcome.has_event:
        return aurocs_text(scipy.special.ndtr(kept * shifts / math.sqrt(2)))
    _, fair, _ = kept
    return f"About {fair:.0%} of a moderate signal would survive the noise"
