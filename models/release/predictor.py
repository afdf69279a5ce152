"""load_release: a released model as a Python object."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from models.release.model import ReleasedModel, edited_files_warning, read_release
from pipeline.reading.options import ReadOptions


@dataclass(frozen=True, eq=False)
class Release:
    _model: ReleasedModel

    @property
    def classes(self) -> tuple[str, ...]:
        return self._model.classes

    def predict(self, data: Any, **read_options: Any) -> np.ndarray:
        """The class name for each row of a path, DataFrame or array like the public data."""
        return np.array(self.classes)[self.predict_proba(data, **read_options).argmax(axis=1)]

    def predict_proba(self, data: Any, **read_options: Any) -> np.ndarray:
        """Rows x classes, in the order of `classes`."""
        return self._model.probabilities(self._model.read(data, ReadOptions(**read_options)).x)


def load_release(
    folder: str | os.PathLike[str], *, trust_code: bool = False, device: str = "auto"
) -> Release:
    """Load the student from a release folder. Nothing in the folder is run unless `trust_code` is set."""
    model = read_release(Path(folder), trust_code=trust_code, device=device)
    if warning := edited_files_warning(Path(folder)):
        warnings.warn(warning, stacklevel=2)
    return Release(model)
