"""load_release: a released model as a Python object, which scikit-learn takes for a fitted model."""

import os
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from models.features import Featurizer
from models.learners.snapshot import generators_restored
from models.release.model import edited_files_warning, read_release
from pipeline.errors import UserError
from pipeline.reading.base import FEW_ROWS
from pipeline.reading.options import ReadOptions, fold_value, parse_codes
from pipeline.storage.artifacts import MANIFEST
from pipeline.storage.files import read_json

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from sklearn.utils import Tags


@dataclass(frozen=True, eq=False)
class CumulativeHazard:
    """The hazard summed up to a time. It is `y` at the times `x`, with a constant hazard between them."""

    x: np.ndarray
    y: np.ndarray

    def __call__(self, times: "ArrayLike") -> np.ndarray | float:
        times = np.asarray(times)
        if np.any((times < 0) | (times > self.x[-1])):
            raise ValueError(f"The times must be from 0 to the horizon of {self.x[-1]:g}.")
        return np.interp(times, self.x, self.y)


@dataclass(frozen=True, eq=False)
class SurvivalFunction:
    """The chance of no event by a time. It is `y` at the times `x`, with a constant hazard between them."""

    x: np.ndarray
    y: np.ndarray

    def __call__(self, times: "ArrayLike") -> np.ndarray | float:
        return np.exp(-CumulativeHazard(self.x, _cumulative_hazards(self.y))(times))


def _cumulative_hazards(survival: np.ndarray) -> np.ndarray:
    return np.abs(np.log(survival + 1e-300))


class Release:
    """A released model, with the methods of a scikit-learn estimator.

    It is already fitted, so `fit` and `clone` leave it as it is. A pickle holds the release's files.
    """

    def __init__(self, folder: Path, trust_code: bool, device: str, labels: Sequence[Any] | None) -> None:
        with generators_restored():
            self._model = read_release(folder, trust_code=trust_code, device=device)
        self._options = trust_code, device, labels
        listed = {MANIFEST, *read_json(folder / MANIFEST)["files"]}
        self._files = {path.name: path.read_bytes() for path in folder.iterdir() if path.name in listed}
        self._outcome = self._model.outcome
        classes = self._outcome.classes
        names = list(map(fold_value, classes))
        self._labels = np.array(classes) if labels is None else np.unique(labels)
        stated = [fold_value(str(label)) for label in self._labels]
        if sorted(stated) != sorted(names):
            raise UserError(f"classes must be this model's: {', '.join(classes)}.")
        self._order = [names.index(name) for name in stated]  # each label's position in the model's classes

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes' names, in the order of `predict_proba`'s columns."""
        return tuple(self._outcome.classes[index] for index in self._order)

    @property
    def classes_(self) -> np.ndarray:
        """The values that `predict` gives for the classes, in the same order."""
        if not np.array_equal(self._labels, np.sort(self._labels)):
            warnings.warn(
                "scikit-learn's scorers expect the classes in sorted order, and these are not. "
                "Give load_release the labels of your y, as classes=[...].",
                stacklevel=2,
            )
        return self._labels

    def predict(self, data: object, **read_options: Any) -> np.ndarray:
        """Return the class or number of each row of a path, DataFrame or array like the public data."""
        outputs = self._model.predict(self._read(data, read_options))
        return self._outcome.predictions.predicted(outputs, self._labels[np.argsort(self._order).astype(int)])

    def predict_proba(self, data: object, **read_options: Any) -> np.ndarray:
        """Return the probabilities as rows x classes, in the order of `classes`."""
        if not self.classes:
            raise UserError(
                f"This model predicts {self._outcome.noun}, and has no probabilities. Use predict."
            )
        return self._model.predict(self._read(data, read_options))[:, self._order]

    def predict_survival_function(
        self, data: object, return_array: bool = False, **read_options: Any
    ) -> np.ndarray:
        """Return a `SurvivalFunction` for each row or, as rows x times, its values at `unique_times_`."""
        outputs = self._model.predict(self._read(data, read_options))
        curves = 1 - self._outcome.predictions.risks_at(outputs, self.unique_times_.tolist())
        if return_array:
            return curves
        return np.array([SurvivalFunction(self.unique_times_, curve) for curve in curves], dtype=object)

    def predict_cumulative_hazard_function(
        self, data: object, return_array: bool = False, **read_options: Any
    ) -> np.ndarray:
        """Return a `CumulativeHazard` for each row or, as rows x times, its values at `unique_times_`."""
        curves = _cumulative_hazards(self.predict_survival_function(data, True, **read_options))
        if return_array:
            return curves
        return np.array([CumulativeHazard(self.unique_times_, curve) for curve in curves], dtype=object)

    @property
    def unique_times_(self) -> np.ndarray:
        """The times at which a survival model's curves are known. It is empty for any other model."""
        return self._outcome.predictions.times

    def _read(self, data: object, read_options: dict[str, Any]) -> np.ndarray:
        model = self._model
        is_frame = hasattr(data, "columns")
        if is_frame and model.featurizer.encoding.kind == "vectors":
            data = np.asarray(data, dtype=np.float64)
        stated = read_options.pop("missing", None)
        if isinstance(stated, str):
            codes = stated.split(",")
        else:
            codes = [str(code) for code in np.ravel(np.array(stated or [], object))]
        loaded = model.read(data, ReadOptions(**read_options, missing_codes=parse_codes(codes)))
        x = loaded.x
        if len(x) >= FEW_ROWS:
            for found in loaded.warnings:
                if found.share == 1:
                    warnings.warn(f"Column {found.column!r}: {found.finding}.", stacklevel=2)
        if is_frame:
            _restore_none(x, model.featurizer)
        return x

    def score(self, X: object, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy, R² or Harrell's C, whichever suits the outcome."""
        return self._outcome.metrics.estimator_score(y, self.predict(X), sample_weight)

    def fit(self, X: object = None, y: object = None, **unused: object) -> Self:
        return self

    def get_params(self, deep: bool = True) -> dict[str, object]:
        return {}

    def __sklearn_clone__(self) -> Self:
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> "Tags":
        from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

        kind = self._outcome.estimator_type
        return Tags(
            estimator_type=kind,
            target_tags=TargetTags(required=False),
            classifier_tags=ClassifierTags() if kind == "classifier" else None,
            regressor_tags=RegressorTags() if kind == "regressor" else None,
            input_tags=InputTags(allow_nan=True),
        )

    def __reduce__(self) -> tuple[object, ...]:
        return unpacked, (self._files, *self._options)

    def __repr__(self) -> str:
        return f"Release({self._outcome.description})"


def load_release(
    folder: str | os.PathLike[str],
    *,
    trust_code: bool = False,
    device: str = "auto",
    classes: Sequence[Any] | None = None,
) -> Release:
    """Load the student from a release folder. Nothing in the folder is run unless `trust_code` is set.

    Given `classes`, such as [0, 1], it predicts those values in place of the classes' names, and sorts them.
    """
    release = Release(Path(folder), trust_code, device, classes)
    if warning := edited_files_warning(Path(folder)):
        warnings.warn(warning, stacklevel=2)
    return release


def unpacked(files: dict[str, bytes], trust_code: bool, device: str, labels: Sequence[Any] | None) -> Release:
    """Rebuild a `Release` from its files. Stored pickles call this by name."""
    if device not in ("auto", "cpu"):
        from models.devices.torch_device import is_present

        if not is_present(device):  # the pickle was made on another machine
            device = "auto"
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        return Release(Path(folder), trust_code, device, labels)


def _restore_none(x: np.ndarray, featurizer: Featurizer) -> None:
    """pandas reads the category None as missing. Where no public cell was missing, that can be undone."""
    for index, column in enumerate(featurizer.encoding.columns):
        if "none" not in column.categories:
            continue
        is_missing = np.isnan(x[:, index])
        if not is_missing.any():
            continue
        none_code = column.categories.index("none")
        indicators = featurizer.tensors.get("indicators", np.empty(0)).tolist()
        if [index, none_code] not in indicators:
            continue
        if [index, -1] not in indicators:
            x[is_missing, index] = none_code
        elif not (x[:, index] == none_code).any():
            warnings.warn(
                f"This model tells None from a blank in {column.name!r}, and pandas reads both as missing. "
                "Read the file with keep_default_na=False, or give its path.",
                stacklevel=3,
            )
