"""The public list of classes, and matching labels against it."""

import math
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from pipeline.errors import UserError
from pipeline.reading.base import Loaded
from pipeline.reading.options import (
    FALSE,
    MARKERS,
    TRUE,
    fold_value,
    numeric_codes,
    tidy_value,
    without_signs,
)

MAX_CLASSES = 1000
MAX_NAME = 200
UNKNOWN = -1
MANY_VALUES = 15  # whole numbers, from which a label looks like a quantity
MANY_FRACTIONS = 8  # the same, where some are not whole
NO = frozenset({"0", *FALSE})
YES = frozenset({"1", *TRUE})


def class_list(names: Sequence[str], origin: str) -> tuple[str, ...]:
    """Return one name for each class, in its commonest spelling, in an order that no file's order changes."""
    spellings: dict[str, str] = {}
    for name, _ in sorted(Counter(names).items(), key=lambda item: (-item[1], item[0])):
        spellings.setdefault(fold_value(name), tidy_value(name))
    longest = max(spellings.values(), key=len, default="")
    if len(longest) > MAX_NAME:
        raise UserError(
            f"The class {longest[:40]!r}... in {origin} is over {MAX_NAME} characters. Check --label."
        )
    if not 2 <= len(spellings) <= MAX_CLASSES:
        raise UserError(
            f"A run needs from 2 to {MAX_CLASSES:,} classes, but {origin} gives {len(spellings):,}. "
            "Check --label, or list them all with --classes a,b."
        )
    numbers_first = sorted(spellings, key=lambda key: (int(key) if key.isdecimal() else math.inf, key))
    return tuple(spellings[key] for key in numbers_first)


def classes_in(test: Loaded, name: str, codes: Collection[str]) -> tuple[str, ...]:
    """Return the classes among the test rows' labels, without blanks and the `codes` for missing."""
    folded = {label: fold_value(label) for label in set(test.labels or ())}
    blanks = without_signs(MARKERS, folded.values())
    real = {
        label
        for label, value in folded.items()
        if value not in blanks and value not in codes and test.label_codes.get(label) not in codes
    }
    return class_list([label for label in test.labels or () if label in real], name)


def match_labels(
    loaded: Loaded, classes: Sequence[str], *, drop_unknown: bool, is_private: bool
) -> np.ndarray:
    """Return each row's class index, or UNKNOWN for an unlisted label where `drop_unknown` allows that."""
    labels = loaded.labels or ()
    indices = {fold_value(name): index for index, name in enumerate(classes)}
    by_code = {label: indices.get(code, UNKNOWN) for label, code in loaded.label_codes.items()}
    spellings = _with_other_spellings(indices)
    by_spelling = {
        label: spellings.get(fold_value(label), by_code.get(label, UNKNOWN)) for label in set(labels)
    }
    y = np.array([by_spelling[label] for label in labels], dtype=np.int64)
    is_unknown = y == UNKNOWN
    if is_unknown.all() or (is_unknown.any() and not drop_unknown):
        row = int(np.argmax(is_unknown))
        listed = ", ".join(classes[:10]) + (", ..." if len(classes) > 10 else "")
        if drop_unknown:
            remedy = "No row has a listed label."
        else:
            remedy = "Or leave such rows out with --drop-unknown-labels."
        # The classes are released, so a label that only the private rows have must not join them.
        mend = "Correct it." if is_private else "Correct it, or give the whole list with --classes."
        raise UserError(
            f"The label {labels[row][:60]!r} in {loaded.place(row)} is not among the classes ({listed}).\n"
            f"{mend} {remedy}"
        )
    return y


def _with_other_spellings(indices: dict[str, int]) -> dict[str, int]:
    """Where the two classes are a no and a yes, such as 0 and 1, any spelling of either will do."""
    noes = list(NO.intersection(indices))
    yeses = list(YES.intersection(indices))
    if len(indices) == 2 and noes and yeses:
        return dict.fromkeys(NO, indices[noes[0]]) | dict.fromkeys(YES, indices[yeses[0]])
    return indices


def quantity_advice(labels: Collection[str], *, is_table: bool) -> str | None:
    """Return advice to give a range if these public labels are many numbers, or else None.

    Whole numbers count only in a table, since the classes of arrays and folders are often numbered.
    """
    distinct = {label.strip().lstrip("<>=").replace(",", ".") for label in labels} - {""}
    values = numeric_codes(distinct)
    is_whole = not (values % 1).any()
    fewest = max(0.9 * len(distinct), MANY_VALUES if is_whole else MANY_FRACTIONS)
    if len(values) < fewest or (is_whole and not is_table):
        return None
    low, high = np.quantile(values, [0, 1])
    unit = 10.0 ** math.floor(math.log10(high - low))
    ends = f"{math.floor(low / unit) * unit:g},{math.ceil(high / unit) * unit:g}"
    flag = f"--label-range{'=' if low < 0 else ' '}{ends}"
    return f"The label looks like a quantity. To predict it as a number, give its range, such as {flag}."
