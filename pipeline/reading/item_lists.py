"""A list in one cell of a schema, such as a column's categories: `north|south`."""

import re
from collections.abc import Sequence

SEPARATORS = "|\n;,"  # a cell is split at the first of these that it has
PADDING = r"[ \t\r]*"
QUOTED = r'"((?:[^"]|"")*)"'


def join_items(items: Sequence[str]) -> str:
    """Return the cell that `split_items` reads as these items.

    >>> join_items(["head|neck", "leg"]), join_items(["one, two"])
    ('"head|neck"|leg', 'one, two|')
    """
    cell = "|".join(map(_quoted_if_need_be, items))
    # A bar ends a list of one, so that its item is never split at its commas.
    return f"{cell}|" if len(items) == 1 else cell


def split_items(cell: str) -> list[str]:
    """Return the items of a cell. One that holds the separator goes in double quotes, as in a CSV file.

    >>> split_items('"head|neck" | leg'), split_items('5", 6"'), split_items('"a;b", c')
    (['head|neck', 'leg'], ['5"', '6"'], ['a;b', 'c'])
    """
    any_separator = f"[{SEPARATORS}]"
    whole_quoted = rf"(?:^|(?<={any_separator})){PADDING}{QUOTED}{PADDING}(?={any_separator}|\Z)"
    outside_quotes = re.sub(whole_quoted, "", cell)
    separator = next((mark for mark in SEPARATORS if mark in outside_quotes), ",")
    item = rf"{PADDING}(?:{QUOTED}{PADDING}|([^{separator}]*))(?:[{separator}]|\Z)"
    items = [quoted.replace('""', '"') or plain for quoted, plain in re.findall(item, cell)]
    return [item.strip() for item in items if item.strip()]


def _quoted_if_need_be(item: str) -> str:
    if "|" in item or '"' in item:
        return '"' + item.replace('"', '""') + '"'
    return item
