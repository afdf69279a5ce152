"""The table that Predict writes."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from models.release.model import ReleasedModel
from pipeline.datasets.column_doubts import doubt_lines
from pipeline.errors import UserError
from pipeline.reading.classes import event_class
from pipeline.reading.options import ReadOptions, fold_name


def prediction_table(
    release: ReleasedModel,
    data: Path,
    options: ReadOptions,
    *,
    keep: Sequence[str] = (),
    cutoff: float | None = None,
    positive: str | None = None,
) -> tuple[dict[str, Any], list[str]]:
    """Its columns, and any notes on how the data was read."""
    event = None if cutoff is None else _event(release, positive)
    names = [fold_name(name) for name in keep]
    kept = release.cells(data, options, names) if keep else []
    loaded = release.read(data, options)
    own = _predictions(release, loaded.x, event, cutoff)
    columns: dict[str, Any] = {"row": np.arange(len(loaded.x))}
    if loaded.files:
        columns["file"] = loaded.files
    if loaded.units:
        columns[release.unit if release.unit and release.unit not in ("row", *own) else "unit"] = [
            unit.strip() for unit in loaded.units
        ]
    for name, cells in zip(keep, kept, strict=True):
        if name != release.unit:
            columns[f"data_{name}" if name in ("row", *own) else name] = cells
    doubts = (
        ["\n".join(["Warning: check these columns", *doubt_lines(loaded.doubts)])] if loaded.doubts else []
    )
    return columns | own, [*loaded.notes, *doubts]


def _predictions(
    release: ReleasedModel, x: np.ndarray, event: int | None, cutoff: float | None
) -> dict[str, Any]:
    if release.label_range:
        return {
            "prediction": release.numbers(x).round(
                6 - min(0, math.floor(math.log10(release.label_range.step)))
            )
        }
    probabilities = release.probabilities(x)
    rounded, predicted = probabilities.round(6), probabilities.argmax(axis=1)
    own: dict[str, Any] = {}
    if event is not None:
        own["flagged"] = (rounded[:, event] >= cutoff).astype(int)
        predicted = np.where(own["flagged"], event, 1 - event)
    return {
        "prediction": np.array(release.classes, object)[predicted],
        **own,
        **{f"probability_{name}": rounded[:, index] for index, name in enumerate(release.classes)},
    }


def _event(release: ReleasedModel, positive: str | None) -> int:
    if len(release.classes) != 2:
        raise UserError(
            f"--cutoff is for a model of two classes, and this has {len(release.classes) or 'none'}."
        )
    event = event_class(positive, release.classes) if positive else release.positive
    if event is None:
        raise UserError(
            f"This release does not name its event. Give --positive {' or '.join(release.classes)}."
        )
    return event
