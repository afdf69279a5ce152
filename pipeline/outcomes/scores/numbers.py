"""How well a model predicts a number: R², and its mean absolute error against always guessing the median."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pipeline.outcomes.scores.classes import UNSCORED
from pipeline.outcomes.scores.intervals import Z, is_enough
from pipeline.outcomes.scores.risks import NO_RISKS

# Every report has the keys of classes and risks too, so that a program can read any report alike.
NO_FIGURES = {
    **UNSCORED,
    **NO_RISKS,
    **dict.fromkeys(("positive", "scored_on", "r2", "r2_interval", "mae", "mae_interval", "mae_baseline")),
    **dict.fromkeys(("predicted_mean", "predicted_mean_interval", "observed_mean", "observed_mean_interval")),
    "scored_rows": 0,
}
MAX_POINTS = 1000  # that the report plots
USEFUL_R2 = 0.2
CLIPPING_ERROR = 0.02  # how far clipping may move a noisy R², beyond what is added back
R2_NOISE = 9  # the noise of R², against that of a count which took the whole cost


def exact_keys(predicted: np.ndarray, truth: np.ndarray) -> dict[str, object]:
    """Return the report's figures for rows that are scored exactly. R²'s error is by the delta method.

    >>> found = exact_keys(np.array([1.0, 2.0, 2.0]), np.array([1.0, 2.0, 3.0]))
    >>> found["r2"], round(found["mae"], 3)
    (0.5, 0.333)
    """
    errors = np.abs(truth - predicted)
    deviations = (truth - truth.mean()) ** 2
    root = np.sqrt(len(truth))
    unexplained = (errors**2).mean() / deviations.mean()
    r2_error = (errors**2 - unexplained * deviations).std() / deviations.mean() / root
    baseline = np.abs(truth - np.median(truth)).mean()
    keys = _keys(1 - unexplained, r2_error, errors.mean(), errors.std() / root, baseline)
    for name, values in (("predicted_mean", predicted), ("observed_mean", truth)):
        keys |= _mean_keys(name, values.mean(), values.std() / root)
    return {"scored_on": "test", "scored_rows": len(truth), **keys}


def noisy_keys(means: Mapping[str, Any], middle: float, step: float) -> dict[str, object] | None:
    """Return the report's figures from `held_out_means`, or None if the rows are too few for their noise.

    The means are in scores, and a score s stands for the label `middle` + `step` x s.
    """
    variance, variance_noise = means["variance"]
    explained, explained_noise = means["explained"]
    if variance <= 0 or not is_enough("r2", means["rows"], R2_NOISE * means.get("rows_deviation", 0)):
        return None
    error, error_noise = means["error"]
    r2 = min(1, explained / variance)
    root = np.sqrt(means["rows"])
    r2_error = np.hypot(explained_noise / variance, 1.2 / root)
    mae = step * max(0, error)
    mae_error = step * np.hypot(error_noise, error / root)
    keys = _keys(r2, r2_error, mae, mae_error, max(0, mae + step * means["error_saved"][0]))
    # The variance is in doubt by a factor.
    factor = 1 + Z * variance_noise / variance
    below, above = np.hypot(Z * r2_error, abs(r2) * np.array([1 - 1 / factor, np.log(factor)]))
    keys["r2_interval"] = [float(r2 - below - CLIPPING_ERROR), float(min(1, r2 + above + CLIPPING_ERROR))]
    for name in {"predicted", "observed"} & means.keys():  # which stored counts may lack
        mean, noise = means[name]
        chance = np.sqrt(max(0, explained if name == "predicted" else variance)) / root
        keys |= _mean_keys(f"{name}_mean", middle + step * mean, step * np.hypot(noise, chance))
    return {"scored_on": "holdout", "scored_rows": round(means["rows"]), **keys}


def failing(figures: Mapping[str, Any], noun: str) -> str:
    """Return the finding for an R² whose interval reaches down to 0.

    >>> failing({"r2": 0.17, "r2_interval": [-0.01, 0.35]}, "model")
    'Too few rows were scored to judge the model: its R² may be -0.01 to 0.35.'
    """
    low, high = figures["r2_interval"]
    if high >= USEFUL_R2:
        return f"Too few rows were scored to judge the {noun}: its R² may be {low:.2f} to {high:.2f}."
    return (
        f"The {noun}'s predictions (R² {figures['r2']:.3f}) are, allowing for chance, "
        "no better than their mean."
    )


def _keys(r2: float, r2_error: float, mae: float, mae_error: float, baseline: float) -> dict[str, object]:
    """Return the keys of both figures, given their standard errors."""
    return {
        "r2": float(r2),
        "r2_interval": [float(r2 - Z * r2_error), float(min(1, r2 + Z * r2_error))],
        "mae": float(mae),
        "mae_interval": [float(max(0, mae - Z * mae_error)), float(mae + Z * mae_error)],
        "mae_baseline": float(baseline),
    }


def _mean_keys(name: str, mean: float, error: float) -> dict[str, object]:
    return {name: float(mean), f"{name}_interval": [float(mean - Z * error), float(mean + Z * error)]}
