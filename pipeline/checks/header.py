"""Whether a private table's header is really its first row. The columns' names are published."""

import itertools
from collections.abc import Iterator

from pipeline.checks.problems import Check, Problem
from pipeline.messages import first_few
from pipeline.reading.options import fold_name
from pipeline.reading.sheets import VALUE
from pipeline.survey.cells import Cells, SurveyedRows

MOST_WORDS = 1000  # of a column, that are compared with its name


def missing_header(rows: SurveyedRows, label: str) -> Iterator[Problem]:
    """Yield a problem if many of the columns' names look like cells, or the label's looks like a class.

    A name looks like a cell if it is a number or a date, or if it is one of its own column's words.
    """
    values = [name for name in rows.columns if VALUE.fullmatch(name)]
    if _are_column_numbers(values, len(rows.columns)):
        values = []
    words = [name for name, cells in rows.columns.items() if _is_own_word(name, cells)]

    width = len(rows.columns)
    is_record = len(values) > width / 4 or len(values) + len(words) > max(width / 2, 2)
    could_be_class = label in ("yes", "no", "true", "false", *values)
    is_label_a_class = could_be_class and _has_cell(label, rows.columns[label])
    if is_record or is_label_a_class:
        yield Problem(
            "The private table seems to have no header: its columns are named "
            f"{first_few([*values, *words])}. Names are published, so add a header or give a --schema. In "
            "pandas, read the file with header=None.",
            Check.HEADER,
        )


def _are_column_numbers(names: list[str], width: int) -> bool:
    """Return whether the names are positions, as pandas gives with no header, or even steps, like years."""
    if not all(name.isdecimal() for name in names):
        return False
    numbers = sorted(map(int, names))
    steps = {later - earlier for earlier, later in itertools.pairwise(numbers)}
    if len(names) >= width - 1 and len(names) > 1 and numbers[-1] <= 2 * width:
        return True
    return len(names) > 2 and len(steps) == 1


def _is_own_word(name: str, cells: Cells) -> bool:
    return not VALUE.fullmatch(name) and _has_cell(name, cells)


def _has_cell(name: str, cells: Cells) -> bool:
    return len(cells.kinds) <= MOST_WORDS and name in map(fold_name, cells.words)
