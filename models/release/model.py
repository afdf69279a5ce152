"""A released student with its preprocessing: all that is needed to predict, on any machine."""

import dataclasses
import importlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError

from models.features import FEATURE_FILES, Featurizer
from models.features.rows import Rows
from models.learners import RESTORERS, Exported, Trained
from models.learners.learner import Fitted
from models.release.migrations import migrated
from pipeline.errors import UserError
from pipeline.outcomes import outcome_from_json
from pipeline.outcomes.base import Outcome
from pipeline.outcomes.recalibration import Recalibration
from pipeline.reading.base import Input, Loaded
from pipeline.reading.column_checks import unlike_columns
from pipeline.reading.encodings import Column
from pipeline.reading.inputs import open_input
from pipeline.reading.options import ReadOptions, Roles
from pipeline.storage.artifacts import MANIFEST, is_intact
from pipeline.storage.files import read_json, read_tensors, write_json, write_tensors

STUDENT_FORMAT = 5
DESCRIPTION = "student.json"
WEIGHTS = "student.safetensors"
STATEMENTS = ("report.json", "PRIVACY.md")
REPORT_KEYS = frozenset({"method", "epsilon", "delta", "settings"})  # every format of report.json has them
CHUNK_ROWS = 20_000
THREADS = 4


@dataclass(frozen=True, eq=False)
class ReleasedModel:
    """A fitted model with its featurizer, and the names of its unit and label columns."""

    featurizer: Featurizer
    fitted: Fitted
    unit: str | None = None
    label: str | None = None  # its column's name

    @property
    def outcome(self) -> Outcome:
        return self.fitted.outcome

    def with_outcome(self, outcome: Outcome) -> Self:
        """Return this model with another form of the same outcome, such as one whose event is named."""
        return dataclasses.replace(self, fitted=dataclasses.replace(self.fitted, outcome=outcome))

    def read(self, data: object, options: ReadOptions) -> Loaded:
        """Read and encode unlabelled rows from a path, a DataFrame or an array.

        Its warnings include the columns that are blank, or unlike the public data's.
        """
        source = self._open(data, options)
        encoding = self.featurizer.encoding.with_missing(options.missing_codes)
        loaded = source.read(encoding, Roles(unit=self.unit), labelled=False)
        unlike = unlike_columns(self.columns(), loaded.x, source.name) if encoding.columns else ()
        return dataclasses.replace(loaded, warnings=[*loaded.warnings, *unlike])

    def cells(self, data: object, options: ReadOptions, names: Sequence[str]) -> list[list[str]]:
        """Return the text of the named columns of `data`, as one list for each column."""
        encoding = self.featurizer.encoding.with_missing(options.missing_codes)
        return self._open(data, options).cells(
            names, encoding, Roles(unit=self.unit), "--keep", labelled=False
        )

    def _open(self, data: object, options: ReadOptions) -> Input:
        return open_input(data, dataclasses.replace(options, part="test"))

    def columns(self) -> list[Column]:
        """Return the columns. Where a release has no usual values, its features' ranges stand in."""
        spans = {each.column: each.values for each in self.featurizer.meanings() if each.kind == "line"}
        columns = enumerate(self.featurizer.encoding.columns)
        return [dataclasses.replace(each, limits=each.limits or spans.get(at, ())) for at, each in columns]

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return the outcome's outputs for encoded rows, as rows x outputs."""
        chunks = [
            Rows(x[start : start + CHUNK_ROWS], self.featurizer) for start in range(0, len(x), CHUNK_ROWS)
        ]
        if len(chunks) < 2 or not (self.featurizer.additive and self.fitted.kind == "dense"):
            return np.concatenate([self.fitted.predict(rows[:]) for rows in chunks])
        # This kind uses one core, and shares nothing between chunks.
        with ThreadPoolExecutor(THREADS) as threads:
            return np.concatenate(list(threads.map(self.fitted.predict, chunks)))


def save_release(folder: Path, release: ReleasedModel) -> None:
    """Write the model and its featurizer into `folder`."""
    fitted = release.fitted
    exported = fitted.model.export() if fitted.model else Exported("constant")
    description = {
        "format": STUDENT_FORMAT,
        **release.outcome.to_json(),
        "unit": release.unit,
        "label": release.label,
        "model": exported.kind,
        "settings": exported.settings,
        "modelled_classes": fitted.present.tolist(),
        "files": sorted(exported.files),
        "recalibration": fitted.recalibration.to_json() if fitted.recalibration else None,
        "smoothing": fitted.smoothing,
    }
    write_json(folder / DESCRIPTION, description)
    write_tensors(folder / WEIGHTS, exported.tensors)
    for name, content in exported.files.items():
        (folder / name).write_bytes(content)
    release.featurizer.save(folder)


def edited_files_warning(path: Path) -> str | None:
    """Return a warning if any of the release's files differs from its manifest, and otherwise None."""
    names = sorted({*STATEMENTS, *read_json(path / MANIFEST)["files"]})
    edited = [name for name in names if not is_intact(path, [name])]
    if not edited:
        return None
    return (
        f"{', '.join(map(repr, edited))} in {path} changed after the release was made, so the epsilon and "
        "scores that it states may be false. Get a fresh copy."
    )


def read_report(path: Path) -> dict[str, Any]:
    """Return the report.json of the release in `path`, which states its guarantee."""
    try:
        report = read_json(path / "report.json")
    except (OSError, ValueError):
        report = None
    if not (isinstance(report, dict) and report.keys() >= REPORT_KEYS):
        raise UserError(
            f"{path / 'report.json'} is missing or damaged. Get a fresh copy of the whole folder."
        )
    return report


def read_release(path: Path, *, trust_code: bool, device: str, if_own: str = "") -> ReleasedModel:
    """Load the model alone, and try it on one row so that files which do not fit together show at once.

    A model from its author's own file is not tried, and needs `trust_code`. `if_own` replaces the message
    that refuses it.
    """
    try:
        release, is_own = _assembled(path, trust_code, device, if_own)
        encoding = release.featurizer.encoding
        row = np.zeros((1, *encoding.shape), np.uint8 if encoding.kind == "images" else np.float32)
        if not is_own:
            release.predict(row)
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError, SafetensorError) as error:
        raise UserError(
            f"The model files in {path} do not fit together. Get a fresh copy of the whole folder."
        ) from error
    return release


def _assembled(path: Path, trust_code: bool, device: str, if_own: str) -> tuple[ReleasedModel, bool]:
    """Return the release, and whether it comes from its author's own file."""
    _check_intact(path, [DESCRIPTION])
    stored = read_json(path / DESCRIPTION)
    if stored["format"] > STUDENT_FORMAT or stored["model"] not in ("constant", *RESTORERS):
        raise UserError(f"{path} was made by a newer pate-pipeline. Upgrade to load it.")
    if stored["model"] == "own-file" and not trust_code:
        raise UserError(
            if_own
            or f"The student in {path} comes from its author's own file, so loading it runs their code.\n"
            "If you trust them, add --trust-code (trust_code=True in Python)."
        )
    _check_intact(path, [WEIGHTS, *FEATURE_FILES, *stored["files"]])

    files = {name: (path / name).read_bytes() for name in stored["files"]}
    exported = Exported(stored["model"], read_tensors(path / WEIGHTS), stored["settings"], files)
    outcome = outcome_from_json(stored)
    present = np.array(stored["modelled_classes"])
    if stored.get("positive") not in (None, *range(outcome.nb_outputs)):
        raise ValueError("The event is not one of the classes.")
    model = None if exported.kind == "constant" else restored(exported, outcome, device)
    recalibration = Recalibration.from_json(stored.get("recalibration"))
    fitted = Fitted(model, present, outcome, recalibration, stored.get("smoothing", 0.0))
    featurizer = migrated(Featurizer.load(path, device), stored)
    return ReleasedModel(featurizer, fitted, stored["unit"], stored.get("label")), exported.kind == "own-file"


def restored(exported: Exported, outcome: Outcome, device: str) -> Trained:
    """Rebuild a model from its export."""
    restorer = importlib.import_module(RESTORERS[exported.kind])
    return Trained(restorer.restore(exported, outcome, device), lambda: exported)


def frozen(fitted: Fitted) -> Fitted:
    """Return the model with its export fixed now, whatever rows a user's own model may see and keep later."""
    if fitted.model is None:
        return fitted
    exported = fitted.model.export()
    return dataclasses.replace(fitted, model=dataclasses.replace(fitted.model, export=lambda: exported))


def restored_copy(fitted: Fitted, device: str) -> Fitted:
    """Return a copy for scoring private rows, so that the model which is released never sees one."""
    copy = restored(fitted.model.export(), fitted.outcome, device) if fitted.model else None
    return dataclasses.replace(fitted, model=copy)


def _check_intact(path: Path, names: list[str]) -> None:
    if not is_intact(path, names):
        raise UserError(
            f"{path} is not a release folder, or is damaged. Give the whole of artifacts/release/<run>."
        )
