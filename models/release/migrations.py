"""Bringing a stored release up to today's format as it loads, so that it predicts as it did."""

import dataclasses
from typing import Any

from models.features import Featurizer
from pipeline.reading.encodings import Column
from pipeline.reading.options import MISSING_FEATURE

FIRST_MISSING = {"", *r"? - -- . na n/a n.a. #n/a <na> nan nat null \n missing".split()}  # noqa: SIM905


def migrated(featurizer: Featurizer, description: dict[str, Any]) -> Featurizer:
    """Return a stored featurizer that reads cells as it did when it was released.

    `description` is the release's student.json. Format 3 marks the models that format 1 had trained.
    """
    is_first = description.get("former_reader", description["format"] < 3)
    return with_first_columns(featurizer) if is_first else featurizer


def with_first_columns(featurizer: Featurizer) -> Featurizer:
    """Return the featurizer with columns that read their cells as format 1 did.

    Format 1 had one way to read all cells. Today each column says how its own are read.
    """

    def stated(column: Column) -> Column:
        if column.type != "category":
            return dataclasses.replace(column, in_points=True, limit_is_missing=True, in_ticks=True)
        # These were unknown values, not missing ones. A category with no feature of its own acts the same.
        unknown = sorted(MISSING_FEATURE - FIRST_MISSING - set(column.categories))
        return dataclasses.replace(column, categories=(*column.categories, *unknown))

    encoding = featurizer.encoding
    columns = tuple(map(stated, encoding.columns))
    return dataclasses.replace(featurizer, encoding=dataclasses.replace(encoding, columns=columns))
