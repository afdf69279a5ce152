"""A small convolutional network, trained on the images themselves."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from models.features.rows import Rows
from models.learners import Context, Exported, Predictor, Trained, networks
from pipeline.outcomes.base import Outcome

MAX_GRID = 8  # of the last layer, whatever the images' size


class _Pooling(nn.AdaptiveAvgPool2d):
    """Average pooling to a fixed grid. Apple's GPUs refuse sides that the grid does not divide."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if images.device.type == "mps":
            return super().forward(images.cpu()).to(images.device)
        return super().forward(images)


def network(input_shape: Sequence[int], nb_classes: int) -> nn.Module:
    """Make two strided convolutions and a linear layer, for inputs of channels x height x width."""
    channels, *sides = input_shape
    quartered = [math.ceil(side / 4) for side in sides]  # by the two strides
    height, width = (min(MAX_GRID, side) for side in quartered)
    model = nn.Sequential(
        nn.Conv2d(channels, 16, 5, stride=2, padding=2),
        nn.ReLU(inplace=True),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.ReLU(inplace=True),
        nn.Identity() if [height, width] == quartered else _Pooling((height, width)),
        nn.Flatten(),
        nn.Linear(32 * height * width, nb_classes),
    )
    return model.to(memory_format=torch.channels_last)


def untrained(rows: Rows, context: Context) -> networks.Untrained:
    """Make the network for these rows, with initial weights from the context's stream."""
    settings = {"input_shape": networks.input_shape(rows.x), "nb_classes": context.outcome.nb_outputs}
    with networks.seeded(context.seed()):
        model = network(networks.input_shape(rows.x), context.outcome.nb_outputs)
    return networks.Untrained(
        model, context.params, lambda: Exported("cnn", networks.weights_of(model), settings)
    )


def fit(rows: Rows, y: np.ndarray, context: Context) -> Trained:
    made = untrained(rows, context)
    model = made.train(rows.x, y, context)
    return Trained(_on_pixels(model, context.outcome, context.device), made.export)


def restore(exported: Exported, outcome: Outcome, device: str = "auto") -> Predictor:
    model = networks.load_weights(network(**exported.settings), exported.tensors)
    return _on_pixels(model, outcome, device)


def _on_pixels(model: nn.Module, outcome: Outcome, device: str) -> Predictor:
    """Return a predictor that reads the images themselves, even where the rows have a backbone."""
    predict = networks.predictor(model, outcome, device)
    return lambda rows: predict(Rows(rows.x, None))
