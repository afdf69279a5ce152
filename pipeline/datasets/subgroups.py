"""The groups of rows, such as by sex or age, for which a risk score is also judged."""

import difflib
import itertools
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from pipeline.datasets.public_rows import PublicData
from pipeline.datasets.source import Source
from pipeline.errors import UserError
from pipeline.outcomes.scores.intervals import Grouping
from pipeline.reading.encodings import Column
from pipeline.reading.options import MARKERS, fold_name, fold_value, tidy_value

MAX_GROUPS = 20
FEW_NUMBERS = 10  # a column with no more distinct numbers gets a group for each
OTHER = "(other)"
BLANK = "(missing)"


def by_text(column: str, cells: Sequence[str]) -> Grouping:
    """Group rows by their cells' text, and name each group by its commonest spelling.

    This is for public rows only, since they decide which groups there are.
    """
    counts = Counter(cells)
    spellings: dict[str, str] = {}
    sizes: Counter[str] = Counter()
    for cell, count in sorted(counts.items(), key=lambda item: (-item[1], item[0])):
        if (value := fold_value(cell)) not in MARKERS:
            spellings.setdefault(value, tidy_value(cell))
            sizes[value] += count
    kept = sorted(value for value, _ in sizes.most_common(MAX_GROUPS))
    places = {value: index for index, value in enumerate(kept)} | dict.fromkeys(MARKERS, len(kept) + 1)
    groups = {cell: places.get(fold_value(cell), len(kept)) for cell in counts}
    names = [*(spellings[value] for value in kept), OTHER, BLANK]
    return Grouping(column, names, np.array([groups[cell] for cell in cells], dtype=np.int64))


def with_bands(stated: str) -> tuple[str, tuple[float, ...]]:
    """Parse an item of --subgroups into a column and the values at which its bands start.

    >>> with_bands("Age:65:50"), with_bands("Q1: sex")
    (('age', (50.0, 65.0)), ('q1:_sex', ()))
    """
    match = re.fullmatch(r"(.+?)((?::\s*-?\d+\.?\d*\s*)*)", stated, re.DOTALL)
    assert match
    return fold_name(match[1]), tuple(sorted(set(map(float, match[2].split(":")[1:]))))


def by_feature(stated: str, public: PublicData, x: np.ndarray) -> Grouping:
    """Group the converted rows `x` by the column that `stated`, an item of --subgroups, names.

    The rows may be private, since the public ones or the stated bands decide which groups there are.
    """
    name, starts = with_bands(stated)
    index, column = next(pair for pair in enumerate(public.encoding.columns) if pair[1].name == name)
    values = x[:, index]
    known = public.typical_rows[:, index]
    known = known[~np.isnan(known)]
    if column.type == "category":
        nb_categories = len(column.categories)
        sizes = np.bincount(known.astype(np.int64), minlength=nb_categories)[:nb_categories]
        listed = np.sort(np.argsort(-sizes, kind="stable")[:MAX_GROUPS])
    elif len(known):
        listed = np.unique(known)
    elif column.limits == (0, 1):
        listed = np.arange(2)
    else:
        listed = np.arange(len(column.categories))

    if starts:
        between = [f"{low:g} to under {high:g}" for low, high in itertools.pairwise(starts)]
        names = [f"under {starts[0]:g}", *between, f"{starts[-1]:g} and over"]
        members = np.searchsorted(np.array(starts, np.float32), values, "right")
    elif column.type == "category" or 0 < len(listed) <= FEW_NUMBERS:
        names = [*(column.text(value) for value in listed), OTHER]
        members = np.where(np.isin(values, listed), np.searchsorted(listed, values), len(listed))
    else:
        names, members = _by_quartile(column, known, values)
    return Grouping(name, [*names, BLANK], np.where(np.isnan(values), len(names), members))


def _by_quartile(column: Column, known: np.ndarray, values: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return the names of the bands between the quartiles of `known`, and the band of each value."""
    sample = known
    if not len(sample):
        lowest, highest = column.limits
        sample = np.linspace(lowest, highest, 5, dtype=np.float32)
    edges = np.unique(np.quantile(sample, [0.25, 0.5, 0.75], method="nearest"))
    texts = [column.text(edge) for edge in edges]
    between = [f"over {low}, up to {high}" for low, high in itertools.pairwise(texts)]
    return [f"up to {texts[0]}", *between, f"over {texts[-1]}"], np.searchsorted(edges, values)


def grouping(stated: str, public: PublicData, source: Source, has_holdout: bool) -> Grouping:
    """Group the test rows by a column that --subgroups names."""
    if public.encoding.kind != "table":
        raise UserError("--subgroups is for a table with two classes. Leave it out.")
    if not (has_holdout or len(public.test_y)):
        raise UserError("--subgroups needs rows to score. Give --test or --holdout.")
    types = {column.name: column.type for column in public.encoding.columns}
    name, starts = with_bands(stated)
    if starts and (types.get(name) != "number" or len(starts) >= MAX_GROUPS):
        raise UserError(
            f"--subgroups {stated} needs a column of numbers that the model uses, in up to {MAX_GROUPS} "
            "bands."
        )
    is_text = types.get(name, "category") == "category" and not has_holdout
    if is_text and (cells := source.test_cells(name, public)) is not None:
        return by_text(name, cells)
    if name in types:
        return by_feature(stated, public, public.test_x)
    near = "".join(f" (the nearest is {each!r})" for each in difflib.get_close_matches(name, types, n=1))
    where = "that the model uses, as noisy figures need" if has_holdout else "of the test rows"
    raise UserError(f"--subgroups names {name!r}, which is not a column {where}{near}.")
