"""Rows as a model may see them: their features or, for images, the pixels."""

from dataclasses import dataclass, field

import numpy as np

from models.devices.gpu_arrays import to_device
from models.devices.image_geometry import Array
from models.features import Featurizer
from models.features.names import FEATURES


@dataclass(eq=False)
class Rows:
    x: np.ndarray = field(repr=False)
    featurizer: Featurizer | None  # None for a model that only ever reads the pixels
    known_features: np.ndarray | None = field(default=None, repr=False)
    _placed: dict[str, Array] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: np.ndarray | slice) -> "Rows":
        return Rows(
            self.x[rows], self.featurizer, None if self.known_features is None else self.known_features[rows]
        )

    @property
    def features(self) -> np.ndarray:
        if self.known_features is None:
            if self.featurizer is None:
                raise ValueError("This model must be registered with uses_features=True.")
            self.known_features = self.featurizer(self.x)
        return self.known_features

    def linear(self, weights: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
        """A linear map of the features, which a table need not write out."""
        if self.known_features is None and self.featurizer and (additive := self.featurizer.additive):
            return additive.spline_basis(self.x) @ additive.linear(weights, intercepts)
        return self.features @ weights + intercepts

    def features_on(self, device: str) -> Array:
        """Copied to a GPU only once, however many teachers vote on them."""
        if device not in self._placed:
            self._placed[device] = to_device(self.features, device)
        return self._placed[device]

    @property
    def are_images(self) -> bool:
        return self.x.ndim > 2

    @property
    def for_network(self) -> np.ndarray:
        """A torch module sees the images themselves, unless a backbone was chosen to see them for it."""
        has_backbone = self.featurizer is not None and self.featurizer.name not in FEATURES
        return self.x if self.are_images and not has_backbone else self.features
