"""Rows as a model may see them: their features or, for images, the pixels."""

from dataclasses import dataclass, field

import numpy as np

from models.devices.gpu_arrays import to_device
from models.devices.image_geometry import Array
from models.features import Featurizer
from models.features.names import FEATURES


@dataclass(eq=False)
class Rows:
    """Encoded rows `x`, whose features are computed when they are first needed."""

    x: np.ndarray = field(repr=False)
    featurizer: Featurizer | None  # None for a model that only ever reads the pixels
    known_features: np.ndarray | None = field(default=None, repr=False)
    _features_by_device: dict[str, Array] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: np.ndarray | slice) -> "Rows":
        features = None if self.known_features is None else self.known_features[rows]
        return Rows(self.x[rows], self.featurizer, features)

    @property
    def features(self) -> np.ndarray:
        if self.known_features is None:
            if self.featurizer is None:
                raise ValueError("This model must be registered with uses_features=True.")
            self.known_features = self.featurizer(self.x)
        return self.known_features

    def linear(self, weights: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
        """Return `features @ weights + intercepts`, without writing out a table's features."""
        if self.known_features is None and self.featurizer and self.featurizer.additive:
            additive = self.featurizer.additive
            return additive.spline_basis(self.x) @ additive.linear(weights, intercepts)
        return self.features @ weights + intercepts

    def features_on(self, device: str) -> Array:
        """Return the features on this device.

        They are copied only once, however many teachers vote on them.
        """
        if device not in self._features_by_device:
            self._features_by_device[device] = to_device(self.features, device)
        return self._features_by_device[device]

    @property
    def are_images(self) -> bool:
        return self.x.ndim > 2

    @property
    def for_network(self) -> np.ndarray:
        """What a torch module sees: the images themselves, or the features of a backbone or other data."""
        has_backbone = self.featurizer is not None and self.featurizer.name not in FEATURES
        return self.x if self.are_images and not has_backbone else self.features
