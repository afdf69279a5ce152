"""Private learning from Python: the scikit-learn estimators, and load_release."""

import importlib
from typing import TYPE_CHECKING

from models.release.predictor import Release, load_release

if TYPE_CHECKING:
    from models.estimators import (
        DPSGDClassifier,
        DPSGDRegressor,
        DPSGDSurvival,
        PATEClassifier,
        PATERegressor,
        PATESurvival,
    )

__all__ = [
    "DPSGDClassifier",
    "DPSGDRegressor",
    "DPSGDSurvival",
    "PATEClassifier",
    "PATERegressor",
    "PATESurvival",
    "Release",
    "load_release",
]


def __getattr__(name: str) -> type:
    """Import the estimators on first use, since scikit-learn takes a second that most commands can save."""
    if name not in __all__:
        raise AttributeError(f"module 'models' has no attribute {name!r}")
    return getattr(importlib.import_module("models.estimators"), name)
