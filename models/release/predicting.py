"""The table that Predict writes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from models.release.model import ReleasedModel
from pipeline.outcomes.base import Outcome
from pipeline.outcomes.parts.predictions import risk_column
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
    """Return the table's columns by name, and any notes on how the data was read.

    `keep` names columns of `data` to copy. `cutoff` flags the rows by their risk of the event, which
    `positive` may name. `at` lists the times at which to give a survival model's risks.
    """
    outcome = release.outcome.with_event(positive) if positive else release.outcome
    if cutoff is not None:  # so that a mistake shows before the file is read
        outcome.predictions.flagged(np.empty((0, outcome.nb_outputs)), cutoff)
    if at:
        outcome.predictions.risks_at(np.empty((0, outcome.nb_outputs)), at)
    names = [fold_name(name) for name in keep]
    kept = release.cells(data, options, names) if keep else []
    loaded = release.read(data, options)
    predictions = _prediction_columns(outcome, release.predict(loaded.x), cutoff, at)

    taken_names = ("row", *predictions)
    columns: dict[str, Any] = {"row": np.arange(len(loaded.x))}
    if loaded.files:
        columns["file"] = loaded.files
    if loaded.units:
        unit_name = release.unit if release.unit and release.unit not in taken_names else "unit"
        columns[unit_name] = [unit.strip() for unit in loaded.units]
    for name, cells in zip(keep, kept, strict=True):
        if name != release.unit:
            columns[f"data_{name}" if name in taken_names else name] = cells
    notes = list(loaded.notes)
    if loaded.warnings:
        notes.append("\n".join(["Warning: check these columns", *warning_lines(loaded.warnings)]))
    return columns | predictions, notes


def _prediction_columns(
    outcome: Outcome, outputs: np.ndarray, cutoff: float | None, at: Sequence[float]
) -> dict[str, np.ndarray]:
    columns = {} if cutoff is None else outcome.predictions.flagged(outputs, cutoff)
    for name, values in outcome.predictions.columns(outputs).items():
        columns.setdefault(name, values)
    if at:
        for time, risks in zip(at, outcome.predictions.risks_at(outputs, at).T, strict=True):
            columns[risk_column(time)] = risks.round(6)
    return columns
