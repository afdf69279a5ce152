"""Columns that say much about the label, but that a survey would leave out or misread.

Each doubtful column is read in the other ways that a flag or an edit would bring about. If one of those says
clearly more about the label, the user is asked before anything is paid.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.checks.association import (
    explained_by_groups,
    explained_by_indicators,
    mean_ranks,
    quantile_groups,
    sample_of,
)
from pipeline.checks.problems import Check, Problem
from pipeline.reading.cells import looks_like_a_date
from pipeline.reading.encodings import MAX_CATEGORIES
from pipeline.survey.cells import Cells, SurveyedRows
from pipeline.survey.counting import Questions, cells_of
from pipeline.survey.findings import Findings
from pipeline.survey.histogram import SEEN, CellKind, Histogram
from pipeline.survey.leaving_out import Reason

# A loss matters if it is this much of the label's variance, and this share of what the best column explains.
LEAST_LOSS = 0.025
LEAST_RELATIVE_LOSS = 0.3
CHANCE = 60  # over the number of rows, it bounds what a reading explains by luck
MOST_UNREAD = 0.2  # of a column's filled cells
QUANTILE_GROUPS = 8  # into which a column of numbers is cut
MOST_TOKENS = 30  # of a column's words or answers
MOST_NUMBERS = 3  # in one cell
MOST_CLASSES = 30  # of the label
FEWEST_CODES = 10
ROUGHNESS = 2.5  # codes explain this many times as much by their values as by their size
LEAST_PATTERNED = 0.7  # of the rows, that must follow the two commonest patterns to be read as numbers
FEWEST_SPACES = 3  # in a usual cell of free text
SEPARATOR = re.compile(r"\s*[;,|]\s*")


class Reading(NamedTuple):
    """Another way to read a column."""

    explained: float  # the share of the label's variance
    advice: str


def lost_columns(
    rows: SurveyedRows, questions: Questions, findings: Findings, *, is_number: bool
) -> Iterator[Problem]:
    """Yield a problem for each column that would say clearly more about the label if read in another way.

    Columns that a flag has settled are skipped. `is_number` says whether the label is a quantity.
    """
    sample, targets = _labelled_sample(rows, questions.label, is_number)
    columns = {
        name: cells.only(sample) for name, cells in rows.columns.items() if not questions.is_vouched_for(name)
    }
    histograms = {each.name: each for each in findings.columns}
    explained = {
        name: _explained_as_surveyed(columns[name], histograms[name], targets)
        for name in columns.keys() & histograms.keys()
    }
    best = max(explained.values(), default=0)
    by_chance = CHANCE / max(1, len(sample))
    least = max(LEAST_LOSS, LEAST_RELATIVE_LOSS * best, by_chance)
    for name, cells in columns.items():
        readings = _other_readings(name, cells, histograms.get(name), findings.left_out.get(name), targets)
        for reading in readings:
            if reading.explained - explained.get(name, 0) >= least:
                fate = "misread" if name in histograms else "left out"
                yield Problem(
                    f"The column {name!r} is a strong predictor of the label (private), but would be "
                    f"{fate}. It has cells such as {_examples(cells, histograms.get(name))}.\n"
                    f"{reading.advice} Or leave it out with --ignore {name}.",
                    Check.COLUMNS,
                )
                break


def _labelled_sample(rows: SurveyedRows, label: str, is_number: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of some rows that have a label, and their targets as rows x values.

    A number's target is its rank. Classes get an indicator each, and any follow-up gets its rank.
    """
    labels = rows.columns[label]
    has_label = ~np.isnan(labels.numbers) if is_number else labels.kinds != CellKind.BLANK
    labelled = np.flatnonzero(has_label[labels.rows])
    sample = labelled[sample_of(len(labelled))]
    if is_number:
        return sample, mean_ranks(labels.numbers[labels.rows[sample]])[:, None]

    hashes = labels.hashes[labels.rows[sample]]
    classes, sizes = np.unique(hashes, return_counts=True)
    commonest = classes[np.argsort(-sizes)[:MOST_CLASSES]]
    targets = (hashes[:, None] == commonest).astype(np.float64)
    if rows.times:
        times = np.nan_to_num(rows.times.numbers[rows.times.rows[sample]])
        targets = np.column_stack([targets, mean_ranks(times)])
    return sample, targets


def _explained_as_surveyed(cells: Cells, histogram: Histogram, targets: np.ndarray) -> float:
    if histogram.type == "category":
        return explained_by_groups(cells_of(cells, histogram)[cells.rows], targets)
    values = cells.days if histogram.type == "date" else cells.numbers_in(histogram.unit)
    return _explained_by_values(values[cells.rows], targets)


def _explained_by_values(values: np.ndarray, targets: np.ndarray) -> float:
    return explained_by_groups(quantile_groups(values, QUANTILE_GROUPS), targets)


def _other_readings(
    name: str, cells: Cells, histogram: Histogram | None, reason: str | None, targets: np.ndarray
) -> Iterator[Reading]:
    if reason in (Reason.CONSTANT, Reason.DUMMY) and not np.isnan(cells.numbers).all():
        advice = (
            f"Nearly everyone has the same value. To keep it and publish its name, give --numeric {name}."
        )
        yield Reading(explained_by_groups(cells.rows, targets), advice)
    elif reason == Reason.UNIQUE or (histogram and _unread_share(cells, histogram) > MOST_UNREAD):
        yield from _as_answers(name, cells, targets)
        yield from _as_numbers(name, cells, targets)
        if reason:
            yield from _as_free_text(name, cells, targets)
    elif histogram and histogram.type == "number" and histogram.is_whole:
        yield from _as_codes(name, cells, histogram, targets)


def _is_unread(cells: Cells, histogram: Histogram) -> np.ndarray:
    """Return, for each distinct text, whether it is filled and yet gets no value or category of its own."""
    nowhere = histogram.size - (2 if histogram.type == "category" else 1)
    return (cells_of(cells, histogram) == nowhere) & (cells.kinds != CellKind.BLANK)


def _unread_share(cells: Cells, histogram: Histogram) -> float:
    filled = cells.sizes[cells.kinds != CellKind.BLANK].sum()
    return float(cells.sizes[_is_unread(cells, histogram)].sum() / max(filled, 1))


def _as_answers(name: str, cells: Cells, targets: np.ndarray) -> Iterator[Reading]:
    """Read a cell as several answers, such as "diabetes;cancer" where all that apply are to be ticked."""
    answers = [SEPARATOR.split(word) for word in cells.words]
    has_several = np.array([len(each) > 1 for each in answers]) & np.isnan(cells.numbers)
    if np.average(has_several, weights=cells.sizes) > MOST_UNREAD:
        advice = f"If a cell lists several answers, give each a column of its own, or give --text {name}."
        yield Reading(_explained_by_tokens(answers, cells, targets), advice)


def _as_free_text(name: str, cells: Cells, targets: np.ndarray) -> Iterator[Reading]:
    """Read the cells by their words, if they usually have several."""
    mean_spaces = np.average([word.count(" ") for word in cells.words], weights=cells.sizes)
    if mean_spaces >= FEWEST_SPACES:
        advice = f"If it is free text, give --text {name} to RunDPSGD."
        tokens = [word.split() for word in cells.words]
        yield Reading(_explained_by_tokens(tokens, cells, targets), advice)


def _explained_by_tokens(tokens: list[list[str]], cells: Cells, targets: np.ndarray) -> float:
    """Return what the commonest tokens explain. `tokens` has a list for each distinct text."""
    counts: Counter[str] = Counter()
    for own, size in zip(tokens, cells.sizes.tolist(), strict=True):
        counts.update(dict.fromkeys(own, size))
    # A token that is a whole cell is a rare category, which no flag would mend.
    parts = {token for own in tokens if len(own) > 1 for token in own}
    common = [token for token, _ in counts.most_common() if token in parts][:MOST_TOKENS]
    indicators = np.array([[token in own for token in common] for own in tokens], np.float64)
    return explained_by_indicators(indicators[cells.rows], targets)


def _as_numbers(name: str, cells: Cells, targets: np.ndarray) -> Iterator[Reading]:
    """Read a cell by each of the numbers that it holds, such as the two in 120/80."""
    numbers = np.full((len(cells.words), MOST_NUMBERS), np.nan)
    for own, word in zip(numbers, cells.words, strict=True):
        found = re.findall(r"\d{1,15}(?:\.\d+)?", word)[:MOST_NUMBERS]
        own[: len(found)] = list(map(float, found))
    # Codes such as A320 hold numbers too, but what stands around theirs varies.
    patterns: Counter[str] = Counter()
    for word, size in zip(cells.words, cells.sizes.tolist(), strict=True):
        pattern = "date" if looks_like_a_date(word) else re.sub(r"[\d.,]*\d", "0", word)
        patterns[pattern] += size
    common = dict(patterns.most_common(2))
    share_without_numbers = np.isnan(numbers[cells.rows, 0]).mean()
    if share_without_numbers > 0.5 or sum(common.values()) < LEAST_PATTERNED * len(cells.rows):
        return

    units = set(cells.units.tolist()) - {""}
    if "date" in common:
        advice = "Write its years with four digits, as two leave the century unknown."
    elif np.isnan(cells.numbers[cells.rows]).mean() > 0.5:
        advice = "Give each number in it a column of its own."
    elif len(units) > 1:
        advice = "Write all its numbers in one unit."
    else:
        advice = f"To read it as a number, give --numeric {name}."
    yield Reading(max(_explained_by_values(each[cells.rows], targets) for each in numbers.T), advice)


def _as_codes(name: str, cells: Cells, histogram: Histogram, targets: np.ndarray) -> Iterator[Reading]:
    """Read whole numbers as categories, if the label follows each value and not its size."""
    usual_count = histogram.counts.sum() / len(cells.kinds)
    are_common = usual_count > SEEN * np.median(histogram.deviations)  # or no survey could name them
    is_whole = not (np.nan_to_num(cells.numbers) % 1).any()
    if not (FEWEST_CODES <= len(cells.kinds) <= MAX_CATEGORIES and are_common and is_whole):
        return
    explained = explained_by_groups(cells.rows, targets)
    if explained > ROUGHNESS * _explained_as_surveyed(cells, histogram, targets):
        advice = f"If its numbers are codes, give --categorical {name}, and otherwise --numeric {name}."
        yield Reading(explained, advice)


def _examples(cells: Cells, histogram: Histogram | None) -> str:
    """Quote a few cells, from among the unread ones if there are any."""
    is_shown = cells.kinds != CellKind.BLANK
    if histogram and _is_unread(cells, histogram).any():
        is_shown = _is_unread(cells, histogram)
    examples = cells.texts.filter(pa.array(is_shown))[:3].to_pylist()
    return ", ".join(repr(text[:40]) for text in examples)
