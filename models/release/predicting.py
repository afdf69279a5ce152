"""The table that Predict writes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from models.release.model import ReleasedModel
from pipeline.outcomes.base import risk_column
from pipeline.reading.column_checks import warning_lines
from pipeline.reading.options import ReadOptions, fold_name


def prediction_table(
    release: ReleasedModel,
    data: Path,
    options: ReadOptions,
    *,
    keep: Sequence[str] = (),
    cutoff: float | None = None,
    positive: str | None = None,
    at: Sequence[float] = (),
) -> tuple[dict[str, Any], list[str]]:
    """Its columns, and any notes on how the data was read."""
    outcome = release.outcome.with_event(positive) if positive else release.outcome
    if cutoff is not None:  # so that a mistake shows before the file is read
        outcome.flagged(np.empty((0, outcome.nb_outputs)), cutoff)
    if at:
        outcome.risks_at(np.empty((0, outcome.nb_outputs)), at)
    names = [fold_name(name) for name in keep]
    kept = release.cells(data, options, names) if keep else []
    loaded = release.read(data, options)
    outputs = release.predict(loaded.x)
    own = {} if cutoff is None else outcome.flagged(outputs, cutoff)
    own |= {name: values for name, values in outcome.predictions(outputs).items() if name not in own}
    for time, risks in zip(at, outcome.risks_at(outputs, at).T if at else (), strict=True):
        own[risk_column(time)] = risks.round(6)
    columns: dict[str, Any] = {"row": np.arange(len(loaded.x))}
    if loaded.files:
        columns["file"] = loaded.files
    if loaded.units:
        columns[release.unit if release.unit and release.unit not in ("row", *own) else "unit"] = list(
            map(str.strip, loaded.units)
        )
    for name, cells in zip(keep, kept, strict=True):
        if name != release.unit:
            columns[f"data_{name}" if name in ("row", *own) else name] = cells
    warnings = (
        ["\n".join(["Warning: check these columns", *warning_lines(loaded.warnings)])]
        if loaded.warnings
        else []
    )
    return columns | own, [*loaded.notes, *warnings]
