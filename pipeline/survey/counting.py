"""The survey's noisy counts. The recipe is ours, and its shares were chosen on rows cut from training data.

In each look, every unit adds a weight w to one cell of each column's histogram, so the look's sensitivity is
the length of the weights. The cells are fixed beforehand, by public things and earlier looks, with one
exception: a column's words. Those come from the data, so a word is kept only if its noisy count is above

    w + sigma (Phi^-1(1 - delta / columns) + 1/4)

A word that one unit alone has then shows, in any column, with probability at most delta (Wilson et al.,
arXiv:1909.01917). The quarter allows for the rounding of a noisy sum.
"""

import dataclasses
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from pipeline.privacy.sums import GRID, NoisySums
from pipeline.privacy.vectors import Noisy, Vectors
from pipeline.reading.classes import MAX_NAME
from pipeline.reading.column_checks import ID_NAME
from pipeline.reading.encodings import MAX_CATEGORIES, Column
from pipeline.reading.inference import CODE_NAME, FEW_VALUES
from pipeline.reading.options import FALSE, MISSING_FEATURE, TRUE, missing_among
from pipeline.reading.units import may_be_id
from pipeline.survey.cells import Cells, SurveyedRows
from pipeline.survey.findings import BLANK, CONSTANT, ID, UNIQUE, Findings
from pipeline.survey.histogram import SEEN, SEEN_CODE, TINY, Histogram, Kind
from pipeline.survey.links import measured_links

# Of the survey's mu squared. The rest goes to the links.
KINDS_SHARE, DISTINCT_SHARE, FIRST_SHARE, LATER_SHARES = 0.08, 0.02, 0.34, (0.1, 0.1, 0.1)
LABEL_WEIGHT, WORDS_WEIGHT = 2.0, 1.4  # a lost class ends a run, and a word must clear a high threshold
SEEN_AMONG_MANY = 4.0  # deviations, for one of the many bins that a first look tries
POWERS = 2.0 ** np.arange(-40, 51)
DECADES = np.arange("1800", "2201", 10, dtype="datetime64[Y]").astype("datetime64[D]").astype(np.float64)
DIAGNOSIS_NAME = re.compile(
    r"(?:(?:primary|secondary|principal|main|admitting)_?)?(?:diag|diagnosis|dx|icd|drg|cpt|zip)[_.]?\d*"
)
OPPOSITES = dict(zip(TRUE + FALSE, FALSE + TRUE, strict=True))


@dataclass(frozen=True, kw_only=True)
class Questions:
    """All that a survey is told. It is public."""

    label: str
    categorical: tuple[str, ...] = ()
    stated: Mapping[str, Column] = dataclasses.field(default_factory=dict)  # by a schema


def take_survey(
    rows: SurveyedRows, questions: Questions, count: Noisy, sums: NoisySums, delta: float
) -> Findings:
    """`count` is the noisy number of units, and `delta` is for the thresholds.

    With a schema there are no thresholds, and the number of noisy sums is always the same.
    """
    units = max(1.0, float(count.total[0]))
    columns, left_out = _typed(rows, questions, units, sums)
    columns = _first_look(rows, columns, questions, sums.part(FIRST_SHARE), delta)
    exempt = {questions.label, *questions.stated}
    left_out |= {
        each.name: UNIQUE
        for each in columns
        if each.size == 2 and not each.has_levels and each.name not in exempt
    }
    for share in LATER_SHARES:
        # Leaving a column out early leaves less noise for the others.
        columns = _later_look(
            rows, [each for each in columns if each.name not in left_out], questions.label, sums.part(share)
        )
        left_out |= {
            each.name: why for each in columns if each.name not in exempt and (why := _unusable(each))
        }
    columns = [each for each in columns if each.name not in left_out]
    features = [each for each in columns if each.name != questions.label]
    cells = [cells_of(rows.columns[each.name], each)[rows.columns[each.name].rows] for each in features]
    return Findings(
        units=(units, count.deviation),
        label=next(each for each in columns if each.name == questions.label),
        columns=tuple(features),
        links=measured_links(features, cells, sums.rest()),
        left_out=dict(sorted(left_out.items())),
    )


def noisy_count(rows: SurveyedRows, sums: NoisySums) -> Noisy:
    return sums.take(Vectors.already_clipped(np.array([float(rows.count)])), bound=1, share=1)


def cells_of(cells: Cells, histogram: Histogram) -> np.ndarray:
    """Each distinct text's cell of the histogram."""
    if histogram.type == "category":
        return histogram.cells_of_words(cells.words)
    return histogram.cells_of_values(cells.days if histogram.type == "date" else cells.numbers)


def noisy_histograms(exact: Sequence[np.ndarray], weights: Sequence[float], sums: NoisySums) -> list[Noisy]:
    """Of histograms in which each unit is counted at most once. A larger weight buys less noise."""
    weighted = np.concatenate([weight * counts for counts, weight in zip(exact, weights, strict=True)])
    total, deviation = sums.take(
        Vectors.already_clipped(weighted), bound=float(np.linalg.norm(weights)), share=1
    )
    parts = np.split(total, np.cumsum([len(counts) for counts in exact])[:-1])
    return [Noisy(part / weight, deviation / weight) for part, weight in zip(parts, weights, strict=True)]


def is_common(noisy: Noisy, delta: float, nb_columns: int) -> np.ndarray:
    """Which words may be published."""
    return noisy.total > 1 + noisy.deviation * (GRID / 2 - scipy.special.ndtri(delta / nb_columns))


def _typed(
    rows: SurveyedRows, questions: Questions, units: float, sums: NoisySums
) -> tuple[list[Histogram], dict[str, str]]:
    """Each column's type, from a count of its cells' kinds, and those that are blank or ids."""
    exact = [np.bincount(each.kinds, each.sizes, len(Kind)) for each in rows.columns.values()]
    kinds = noisy_histograms(exact, [1.0] * len(exact), sums.part(KINDS_SHARE))
    coded = {*questions.categorical, *rows.coded}
    columns = [
        _as_stated(questions.stated[name], found)
        if name in questions.stated
        else _type_of(name, found, name in coded)
        for name, found in zip(rows.columns, kinds, strict=True)
    ]
    certain = {questions.label, *questions.stated, *questions.categorical}
    is_blank = [(found.total[Kind.WHOLE :] < SEEN * found.deviation).all() for found in kinds]
    left_out = {name: BLANK for name in itertools.compress(rows.columns, is_blank) if name not in certain}
    unsure = [
        each
        for each in columns
        if each.name not in certain and (each.has_levels or (each.is_whole and each.type == "number"))
    ]
    if unsure:
        # One unit changes the number of distinct values by at most 1.
        exact = [np.array([len(np.unique(rows.columns[each.name].marks))]) for each in unsure]
        distinct = noisy_histograms(exact, [1.0] * len(exact), sums.part(DISTINCT_SHARE))
        left_out |= {
            each.name: ID for each, found in zip(unsure, distinct, strict=True) if _is_id(each, found, units)
        }
    return [each for each in columns if each.name not in left_out], left_out


def _type_of(name: str, kinds: Noisy, is_coded: bool) -> Histogram:
    counts = np.where(kinds.total > SEEN * kinds.deviation, kinds.total, 0)
    present, numbers = counts[Kind.WHOLE :].sum(), counts[Kind.WHOLE : Kind.DATE].sum()
    is_named_code = DIAGNOSIS_NAME.fullmatch(name) or (
        CODE_NAME.fullmatch(name) and not counts[Kind.FRACTION]
    )
    if counts[Kind.DATE] > present / 2 and not is_coded:
        return Histogram(name=name, type="date", is_whole=True, edges=tuple(DECADES.tolist()))
    if numbers > 0.6 * present and not (is_coded or is_named_code or counts[Kind.CODE]):
        is_whole = counts[Kind.WHOLE] == numbers
        is_percentage = counts[Kind.PERCENTAGE] > numbers / 2
        return Histogram(
            name=name,
            type="number",
            is_whole=bool(is_whole),
            is_percentage=bool(is_percentage),
            edges=_powers(is_whole),
        )
    return Histogram(name=name, type="category", has_levels=bool(numbers + counts[Kind.CODE] > 0.6 * present))


def _as_stated(column: Column, kinds: Noisy) -> Histogram:
    if column.type == "category":
        return Histogram(
            name=column.name, type="category", categories=column.categories, has_levels=column.has_levels
        )
    low, high = column.limits
    fractions = kinds.total[Kind.FRACTION] + kinds.total[Kind.PERCENTAGE]
    is_seen_whole = fractions < SEEN * kinds.deviation < kinds.total[Kind.WHOLE] and low % 1 == high % 1 == 0
    is_whole = bool(column.is_yes_no or column.type == "date" or is_seen_whole)
    inner = (edge for edge in (DECADES if column.type == "date" else _powers(is_whole)) if low < edge <= high)
    return Histogram(
        name=column.name,
        type=column.type,
        is_whole=is_whole,
        edges=tuple(sorted({low, *inner, high + is_whole})),
    )


def _powers(is_whole: bool) -> tuple[float, ...]:
    powers = POWERS[(1 if is_whole else TINY) <= POWERS]
    return (*(-powers[::-1]).tolist(), 0.0, *powers.tolist())


def _is_id(column: Histogram, distinct: Noisy, units: float) -> bool:
    """A quantity, such as an income, may be nearly all different too. So a number also needs an id's name."""
    is_named = ID_NAME.fullmatch(column.name) or may_be_id(column.name)
    least = (
        0.2
        if is_named and not DIAGNOSIS_NAME.fullmatch(column.name)
        else 0.8
        if column.has_levels
        else np.inf
    )
    return bool(distinct.total[0] > max(least * units, SEEN * distinct.deviation))


def _first_look(
    rows: SurveyedRows, columns: list[Histogram], questions: Questions, sums: NoisySums, delta: float
) -> list[Histogram]:
    """Numbers by their power of 2, dates by decade, and words one by one."""
    unknown = [each.name for each in columns if each.type == "category" and each.name not in questions.stated]
    words = {name: sorted(set(filter(_may_be_category, rows.columns[name].words))) for name in unknown}
    exact = [
        _word_counts(rows.columns[each.name], words[each.name]) if each.name in words else _counts(rows, each)
        for each in columns
    ]
    weights = [
        LABEL_WEIGHT if each.name == questions.label else WORDS_WEIGHT if each.name in words else 1.0
        for each in columns
    ]
    found = []
    for each, noisy in zip(columns, noisy_histograms(exact, weights, sums), strict=True):
        if each.name in words:
            found.append(_with_words(each, words[each.name], noisy, is_common(noisy, delta, len(words))))
            continue
        counted = dataclasses.replace(
            each, counts=noisy.total, variances=np.full(each.size, noisy.deviation**2)
        )
        if each.type != "category":
            counted = _narrowed(counted, each.name in (*questions.stated, questions.label))
        found.append(counted.without_rare() if len(each.categories) > FEW_VALUES else counted)
    return found


def _may_be_category(word: str) -> bool:
    return len(word) <= MAX_NAME and (word not in MISSING_FEATURE or word in ("none", "-"))


def _word_counts(cells: Cells, words: list[str]) -> np.ndarray:
    places = {word: at for at, word in enumerate(words)}
    return np.bincount([places.get(word, len(words)) for word in cells.words], cells.sizes, len(words) + 1)[
        :-1
    ]


def _with_words(column: Histogram, words: list[str], noisy: Noisy, is_kept: np.ndarray) -> Histogram:
    """Only the kept words' counts may be used. The other cells' are unknown until the next look."""
    counts = {words[at]: noisy.total[at] for at in np.flatnonzero(is_kept)}
    common = sorted(counts.keys() - missing_among(counts), key=lambda word: (-counts[word], word))[
        :MAX_CATEGORIES
    ]
    # Where only "no" is seen, "yes" is worth counting, and naming it reveals nobody's word.
    names = sorted({*common, *(OPPOSITES[word] for word in common if word in OPPOSITES and len(common) == 1)})
    known = np.array([counts.get(name, np.nan) for name in names] + [np.nan] * 2)
    variances = np.where(np.isnan(known), 1e6, 1) * noisy.deviation**2
    return dataclasses.replace(
        column, categories=tuple(names), counts=np.nan_to_num(known), variances=variances
    )


def _narrowed(column: Histogram, is_stated: bool) -> Histogram:
    """To the bins that were seen, and one more on each side."""
    seen = np.flatnonzero(column.counts[:-1] > SEEN_AMONG_MANY * np.sqrt(column.variances[:-1]))
    if len(seen) == 0:
        return column if is_stated else column.merged(np.arange(column.size) // (column.size - 1), edges=())
    first, last = max(0, seen[0] - 2), min(len(column.edges) - 1, seen[-1] + 1)
    homes = np.append((np.arange(column.size - 1) - first).clip(0, last - first + 1), last - first + 2)
    return column.merged(homes, edges=column.edges[first : last + 1])


def _later_look(rows: SurveyedRows, columns: list[Histogram], label: str, sums: NoisySums) -> list[Histogram]:
    weights = np.array(
        [LABEL_WEIGHT if each.name == label else WORDS_WEIGHT if each.has_levels else 1.0 for each in columns]
    )
    deviations = np.linalg.norm(weights) / weights / sums.mu
    finer = [
        each.finer(deviation, to_units=each.name == label and each.is_whole)
        for each, deviation in zip(columns, deviations, strict=True)
    ]
    noisy = noisy_histograms([_counts(rows, each) for each, _ in finer], weights.tolist(), sums)
    return [
        each.updated(earlier, parents, *found)
        for earlier, (each, parents), found in zip(columns, finer, noisy, strict=True)
    ]


def _counts(rows: SurveyedRows, histogram: Histogram) -> np.ndarray:
    cells = rows.columns[histogram.name]
    return np.bincount(cells_of(cells, histogram), cells.sizes, histogram.size)


def _unusable(column: Histogram) -> str | None:
    if column.type != "category":
        return CONSTANT if column.limits[0] >= column.limits[1] else None
    if not column.categories:
        return UNIQUE
    return CONSTANT if np.count_nonzero(column.counts > SEEN_CODE * np.sqrt(column.variances)) < 2 else None
