"""A released student with its preprocessing. It is stored as numbers, so loading runs no code."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from models.features import Featurizer
from models.kernel_ridge import KernelRidge
from pipeline.artifacts import is_intact
from pipeline.errors import UserError
from pipeline.files import read_json, read_tensors, write_json, write_tensors

STUDENT_FORMAT = 1
DESCRIPTION, WEIGHTS = "student.json", "student.safetensors"


@dataclass(frozen=True, eq=False)
class Release:
    classes: tuple[str, ...]
    _input_shape: tuple[int, ...]
    _featurizer: Featurizer
    _model: KernelRidge

    def predict(self, x: ArrayLike) -> np.ndarray:
        """The class name for each image. `x` is uint8, rows x height x width."""
        images = np.asarray(x)
        if images.dtype != np.uint8 or images.shape[1:] != self._input_shape:
            raise UserError(
                f"This student takes uint8 images of shape (rows, {', '.join(map(str, self._input_shape))}), "
                f"not {images.dtype} of shape {images.shape}."
            )
        return np.array(self.classes)[self._model.scores(self._featurizer(images)).argmax(axis=1)]


def save_release(folder: Path, release: Release) -> None:
    description = {
        "format": STUDENT_FORMAT,
        "model": "kernel-ridge",
        "features": release._featurizer.name,
        "input_shape": release._input_shape,
        "classes": release.classes,
    }
    write_json(folder / DESCRIPTION, description)
    write_tensors(folder / WEIGHTS, {"pool_mean": release._featurizer.pool_mean, **vars(release._model)})


def load_release(folder: str | os.PathLike[str]) -> Release:
    """Load the student from a release folder, or a copy of one."""
    path = Path(folder)
    if not is_intact(path, [DESCRIPTION, WEIGHTS]):
        raise UserError(
            f"{path} is not a release folder, or is damaged. Copy the whole of artifacts/release/<run>."
        )
    description = read_json(path / DESCRIPTION)
    if description["format"] > STUDENT_FORMAT:
        raise UserError(f"{path} was made by a newer pate-pipeline. Upgrade to load it.")
    tensors = read_tensors(path / WEIGHTS)
    featurizer = Featurizer(description["features"], tensors.pop("pool_mean"))
    return Release(
        tuple(description["classes"]), tuple(description["input_shape"]), featurizer, KernelRidge(**tensors)
    )
