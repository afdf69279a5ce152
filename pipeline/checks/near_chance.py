"""Rule 11: a run that is forecast to be little better than guessing stops before its charge.

The forecasts read private counts, so their words are for the terminal alone. They never change a run, and
name no figure for the user to copy into one.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pipeline.checks.problems import Check, Problem
from pipeline.outcomes.base import Outcome

FEWEST_ROWS = 5  # of the second commonest class, whatever the noise
BEST_AUROCS = {"weak": 0.68, "fair": 0.8, "strong": 0.9}  # of a model with no privacy
COLUMNS = 15  # of the simulated table that a forecast is of
COMPARED_ROWS = 5000  # at most, of the private rows and of the public ones


@dataclass(frozen=True)
class TrainingRows:
    """How much there is to learn from. It is private."""

    rows: int
    units: int
    two_commonest: tuple[int, int]
    outcome: Outcome

    @classmethod
    def of(cls, y: np.ndarray, units: int, holdout: float, outcome: Outcome) -> "TrainingRows":
        """Count what is left to train on, once a share `holdout` is held out."""

        def kept(count: int) -> int:
            return round(count * (1 - holdout))

        first, second = outcome.labels.two_commonest(y)
        return cls(kept(len(y)), kept(units), (kept(first), kept(second)), outcome)

    @property
    def effective_sample_size(self) -> float:
        """The size of the signal in a sum of clipped gradients, which is at most the number of units.

        Classes of a and b rows pull that sum apart by about ab / (a + b). A unit's r rows are clipped
        together, which divides that by about the root of r.
        """
        first, second = self.two_commonest
        separation = first * second / max(1, first + second)
        return min(self.units, separation * math.sqrt(self.units / max(1, self.rows)))


def near_chance(reason: str | None) -> list[Problem]:
    """Return the problem to stop for, if a forecast gave a reason."""
    if not reason:
        return []
    return [Problem(f"This run is forecast to be little better than chance. {reason}", Check.FORECAST)]


def too_few_rows(data: TrainingRows) -> str | None:
    """Return a reason to stop if the second commonest label has next to no rows."""
    second = data.two_commonest[1]
    if second == 0:
        return "All the private rows have one label. Check --label, and that the file is the whole export."
    if second < FEWEST_ROWS:
        return f"Only {second} of the rows (private) have the second commonest label. That is far too few."
    return None


def unlike_public(private: np.ndarray, public: np.ndarray, numbers: list[int]) -> str | None:
    """Return a reason to stop if most columns of numbers have another scale in private than in public.

    Features are fitted to the public rows, so such a column is all but constant in them. Both arrays are
    rows x columns, and `numbers` holds the indices of the columns of numbers.
    """
    private = _thinned(private)
    public = _thinned(public)
    lost = []
    for index in numbers:
        cells = _present(private[:, index])
        known = _present(public[:, index])
        if len(np.unique(known)) > 2 and len(np.unique(cells)) > 2:
            low, high = np.quantile(known, [0.01, 0.99])
            usual = np.quantile(cells, [0.05, 0.95])
            overlap = np.ptp(usual.clip(low, high))
            lost.append(np.ptp(usual) > 0 and overlap < 0.02 * (high - low))
    if sum(lost) <= len(lost) / 2:
        return None
    return (
        f"In {sum(lost)} of {len(lost)} columns of numbers, the private rows are on another scale than the "
        "public ones. Scale both in the same way, or neither. In a Pipeline, use transform_input=['public']."
    )


def _thinned(x: np.ndarray) -> np.ndarray:
    return x[:: math.ceil(len(x) / COMPARED_ROWS)]


def _present(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)]


def aurocs_text(aurocs: Iterable[float]) -> str:
    """Say what privacy is forecast to cost, given an AUROC for each of `BEST_AUROCS`.

    >>> aurocs_text([0.64, 0.78, 0.89])
    'Privacy would cost 0.01 to 0.04 in AUROC, depending on how well the columns predict the label'
    """
    losses = [max(0.0, best - auroc) for best, auroc in zip(BEST_AUROCS.values(), aurocs, strict=True)]
    least, most = f"{min(losses):.2f}", f"{max(losses):.2f}"
    if max(losses) < 0.01:
        return "Privacy would cost under 0.01 in AUROC"
    if least == most:
        return f"Privacy would cost about {most} in AUROC"
    return (
        f"Privacy would cost {least} to {most} in AUROC, depending on how well the columns predict the label"
    )
