"""Training and running any torch classifier."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from models.device import as_input, resolve_device
from models.features import in_chunks
from models.learners import Context, Probabilities
from models.learners.dense import from_scores
from pipeline.errors import UserError

MIN_STEPS = 100
PREDICT_ROWS = 250
MAX_SHIFT = 2


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """So that a model's weights and dropout never depend on what was trained before it in this process."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def input_shape(x: np.ndarray) -> tuple[int, ...]:
    return tuple(as_input(x[:1], torch.device("cpu")).shape[1:])


def train(model: nn.Module, x: np.ndarray, y: np.ndarray, training: dict[str, Any], context: Context) -> None:
    device = resolve_device(context.device)
    with torch.no_grad():  # also gives lazy layers their sizes
        shape = tuple(model.to(device).eval()(as_input(x[:2], device)).shape[1:])
    if shape != (context.nb_classes,) and (shape, context.nb_classes) not in (((1,), 2), ((), 2)):
        raise UserError(
            f"The torch module gives scores of shape {shape} for a row, "
            f"but there are {context.nb_classes} classes."
        )

    batch = training["batch_size"]
    steps = max(MIN_STEPS, training["epochs"] * math.ceil(len(x) / batch))
    optimiser = torch.optim.Adam(model.train().parameters(), fused=device.type != "mps")
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, training["learning_rate"], total_steps=steps)
    for _ in range(steps):
        rows = context.rng.integers(len(x), size=batch)
        scores = model(as_input(_shifted(x[rows], context.rng) if x.ndim > 2 else x[rows], device)).reshape(
            batch, -1
        )
        if scores.shape[1] == 1:
            scores = nn.functional.pad(scores, (1, 0))
        optimiser.zero_grad()
        nn.functional.cross_entropy(scores, torch.tensor(y[rows], device=device)).backward()
        optimiser.step()
        schedule.step()


def predictor(model: nn.Module, device_name: str) -> Probabilities:
    device = resolve_device(device_name)
    model.to(device).eval()

    @torch.inference_mode()
    def scores(x: np.ndarray) -> np.ndarray:
        return model(as_input(x, device)).reshape(len(x), -1).cpu().numpy()

    return lambda rows: from_scores(in_chunks(scores, rows.for_network, PREDICT_ROWS))


def weights_of(model: nn.Module) -> dict[str, np.ndarray]:
    return {name: tensor.detach().cpu().numpy() for name, tensor in model.state_dict().items()}


def load_weights(model: nn.Module, weights: dict[str, np.ndarray]) -> nn.Module:
    model.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})
    return model


def _shifted(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    count, height, width = images.shape[:3]
    down, across = rng.integers(-MAX_SHIFT, MAX_SHIFT + 1, size=(2, count, 1))
    rows, columns = (
        (np.arange(height) + down).clip(0, height - 1),
        (np.arange(width) + across).clip(0, width - 1),
    )
    return images[np.arange(count)[:, None, None], rows[:, :, None], columns[:, None, :]]
