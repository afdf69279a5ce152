"""Training and running any torch classifier."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from models.devices.torch_device import as_input, resolve_device
from models.features import in_chunks
from models.learners import Context, Exported, Probabilities
from models.learners.batch_plan import BatchPlan, picked
from models.learners.dense import from_scores
from models.learners.probing import Scores, output_kind
from pipeline.errors import UserError

PREDICT_ROWS = 250


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """So that a model's weights and dropout never depend on what was trained before it in this process."""
    # A GPU has a generator only once CUDA has started, which this must not cause.
    with torch.random.fork_rng(devices=range(len(torch.cuda.default_generators))):
        torch.manual_seed(seed)
        yield


def input_shape(x: np.ndarray) -> tuple[int, ...]:
    return tuple(as_input(x[:1], torch.device("cpu")).shape[1:])


@dataclass(frozen=True, eq=False)
class Untrained:
    model: nn.Module
    training: dict[str, Any]
    export: Callable[[], Exported]  # with whatever weights it has by then

    def train(self, x: np.ndarray, y: np.ndarray, context: Context) -> nn.Module:
        device, plan = resolve_device(context.device), BatchPlan.drawn(len(x), self.training, context.rng)
        model = self.model.to(device).train()
        rows, labels, picks = (torch.tensor(values, device=device) for values in (x, y, plan.picks))
        optimiser = torch.optim.Adam(model.parameters(), fused=device.type != "mps")
        for batch, rate in zip(picks, plan.rates.tolist(), strict=True):
            optimiser.param_groups[0]["lr"] = rate
            optimiser.zero_grad()
            loss_of(model(picked(rows, batch)), labels[batch[:, 0]], "mean").backward()
            optimiser.step()
        return model


def checked_scores(model: nn.Module, x: np.ndarray, nb_classes: int) -> Scores:
    """Of a user's module, given two rows."""
    batch = as_input(x, torch.device("cpu"))
    with torch.no_grad():  # also gives lazy layers their sizes
        shape = tuple(model.cpu().eval()(batch).shape[1:])
    if shape != (nb_classes,) and (shape, nb_classes) not in (((1,), 2), ((), 2), ((), 1)):
        raise UserError(
            f"The torch module gives scores of shape {shape} for a row, but "
            + (f"there are {nb_classes} classes." if nb_classes > 1 else "the label is one number.")
        )
    return Scores(model, output_kind(model, batch))


def class_scores(output: torch.Tensor) -> torch.Tensor:
    """Rows x classes. A single output is the second class's log-odds."""
    scores = output.reshape(len(output), -1)
    return nn.functional.pad(scores, (1, 0)) if scores.shape[1] == 1 else scores


def loss_of(output: torch.Tensor, y: torch.Tensor, reduction: str) -> torch.Tensor:
    if y.is_floating_point():
        return nn.functional.huber_loss(output.reshape(len(output)), y, reduction, delta=2.0)
    return nn.functional.cross_entropy(class_scores(output), y, reduction=reduction)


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
