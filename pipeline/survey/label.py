"""What a survey's histogram of the label shows: its classes, or that it is a quantity.

A class that noise made up would spoil the whole model, so a label's cells need a stronger showing than a
feature's. Noise alone then changes a label of 0 and 1 with a chance of under one in a million.
"""

import numpy as np

from pipeline.reading.options import FALSE, TRUE
from pipeline.survey.histogram import SEEN, Histogram
from pipeline.survey.leaving_out import SURE_WORD

# Deviations of noise: for any of the label's hundreds of bins, and for the few beside a class.
SEEN_ANYWHERE = 6.0
SEEN_BESIDE = 5.2
SURE_NUMBER = 7.5  # deviations, above which nearly any draw of noise would find a numbered class
MAX_NUMBERED_CLASSES = 10
FEWEST_COUNT_VALUES = 6
LONG_COUNT = 8
LONG_TAIL_SHARE = 0.1  # of the people, beyond the values that were seen
THIN = 0.05  # of the people, at the last value of a count's tail
LONG_TAIL = 5  # interquartile ranges, from the median to the 97th percentile
YES_NO_PAIRS: tuple[tuple[str, ...], ...] = tuple(zip(FALSE, TRUE, strict=True))


def classes_of(label: Histogram) -> dict[str, int]:
    """Return the label's values that were seen, each with its cell."""
    if label.type == "category":
        is_seen = label.counts > SEEN * label.deviations
        is_pair = len(label.categories) == 2
        return {name: cell for cell, name in enumerate(label.categories) if is_seen[cell] or is_pair}

    lows, highs = label.spans
    # Adding 0 turns -0.0 into 0.0.
    single = {f"{lows[at] + 0.0:.12g}": at for at in range(1, len(lows) - 1) if lows[at] == highs[at]}
    cells = _seen_cells(label)
    seen = {name: cell for name, cell in single.items() if cell in cells}
    if seen and seen.keys() <= {"0", "1"}:  # the other one of the two is a class, however rare it is
        return {name: cell for name, cell in single.items() if name in ("0", "1")}
    return seen


def sure_classes_of(label: Histogram) -> dict[str, int]:
    """Return the classes that a draw of noise would hardly fail to find, given a survey with no noise."""
    classes = classes_of(label)
    if tuple(classes) in (("0", "1"), *YES_NO_PAIRS):
        return classes
    margins = (SURE_WORD if label.type == "category" else SURE_NUMBER) * label.deviations
    return {name: cell for name, cell in classes.items() if label.counts[cell] > margins[cell]}


def range_of(label: Histogram) -> tuple[float, float] | None:
    """Return a range for a label that is a number, or else None.

    The range that was seen is widened by half on each side, as a long tail is too thin to be seen.
    """
    if label.type != "number":
        return None
    low, high = label.limits
    if low >= high:
        return None
    margin = (high - low) / 2
    lowest = low - margin
    if low >= 0:
        lowest = max(lowest, 0)
    return float(f"{lowest:.6g}"), float(f"{high + margin:.6g}")


def is_quantity(label: Histogram) -> bool:
    """Return whether the label is a quantity, as fractions, many whole numbers and counts are.

    A few whole numbers are classes.
    """
    if range_of(label) is None:
        return False
    cells = _seen_cells(label)
    lows, highs = label.spans
    if not label.is_whole or len(cells) == 0:
        return True
    is_wide = (lows[cells] < highs[cells]).any()
    return bool(is_wide or highs[cells[-1]] - lows[cells[0]] >= MAX_NUMBERED_CLASSES) or _is_count(label)


def has_long_tail(label: Histogram) -> bool:
    """Return whether a few people hold much of a quantity's total, as they do of costs."""
    if not is_quantity(label):
        return False
    counts = label.cleaned[:-1]
    lows, highs = label.spans
    cells = np.searchsorted(counts.cumsum() / counts.sum(), [0.25, 0.5, 0.75, 0.97])
    lower, median, upper, top = (lows + highs)[cells] / 2
    return bool(top - median > LONG_TAIL * max(upper - lower, float(label.is_whole)))


def _seen_cells(label: Histogram) -> np.ndarray:
    z_scores = label.counts[:-1] / label.deviations[:-1]
    is_seen = z_scores > SEEN_ANYWHERE
    is_beside = np.convolve(is_seen, np.ones(3), "same") > 0
    return np.flatnonzero(is_seen | (is_beside & (z_scores > SEEN_BESIDE)))


def _is_count(label: Histogram) -> bool:
    """Return whether the values go on past those that were seen, as a count's tail does."""
    cells = _seen_cells(label)
    people = label.cleaned[:-1].sum()
    tail = slice(cells[-1] + 1, -1)
    further = label.counts[tail].cumsum()
    z_scores = further / np.sqrt(label.variances[tail].cumsum())
    if ((z_scores > SEEN_ANYWHERE) & (further > LONG_TAIL_SHARE * people)).any():
        return True

    # A thinner tail shows by its shape: the values rise to one peak, and then fade.
    counts = label.counts[cells]
    slack = 1.5 * SEEN * label.deviations[cells].max()
    steps = np.diff(counts)
    peak = int(counts.argmax())
    has_one_peak = (steps[:peak] > -slack).all() and (steps[peak:] < slack).all()
    if not has_one_peak or counts[-1] > THIN * people + slack:
        return False
    strongest = z_scores.max(initial=0)
    if len(cells) >= FEWEST_COUNT_VALUES:
        return len(cells) >= LONG_COUNT or strongest > SEEN
    return len(cells) > 2 and strongest > SEEN_ANYWHERE
