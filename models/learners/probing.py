"""Trying a user's torch module, to see what its output means and whether it would be of any use."""

import contextlib
from collections.abc import Iterator

import torch
from torch import nn

from models.learners.snapshot import unchanged

PERTURBATIONS = 8
TINY = 1e-7


class Scores(nn.Module):
    """A user's module, with its output as rows x scores.

    `output` says what the module itself gives: "scores", or probabilities from a "softmax" or a "sigmoid".
    """

    def __init__(self, inner: nn.Module, output: str) -> None:
        super().__init__()
        self.inner = inner
        self.output = output

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        values = self.inner(x).reshape(len(x), -1)  # squeeze() drops the axis of a batch of one
        if self.output == "softmax":
            return torch.log(values + TINY)
        if self.output == "sigmoid":
            return torch.log(values + TINY) - torch.log(1 - values + TINY)
        return values


@contextlib.contextmanager
def perturbed(model: nn.Module, deviation: float, seed: int = 0) -> Iterator[None]:
    """Add Gaussian noise to the weights for a while, since a head of zeros hides whatever comes before it."""
    generator = torch.Generator().manual_seed(seed)
    with unchanged(model), torch.random.fork_rng(devices=[]):
        for weights in model.parameters():
            if weights.requires_grad:
                noise = torch.randn(weights.shape, generator=generator).to(weights)
                weights.data.add_(noise, alpha=deviation)
        yield


@torch.no_grad()
def output_kind(model: nn.Module, x: torch.Tensor) -> str:
    """Return whether the module ends in "scores", a "softmax" or a "sigmoid".

    Scores leave the range from 0 to 1 once the weights are large. Probabilities never do.
    """
    outputs = []
    for seed in range(PERTURBATIONS):
        with perturbed(model, 3, seed):
            outputs.append(model.eval()(x).reshape(len(x), -1).clone())
        if ((outputs[-1] < 0) | (outputs[-1] > 1)).any():
            return "scores"
    values = torch.cat(outputs)
    values = values[values.isfinite().all(dim=1)]
    if not (values > 0.1).any():
        return "scores"
    if values.shape[1] > 1 and (values.sum(dim=1) - 1).abs().max() < 1e-3:
        return "softmax"
    return "sigmoid"


@torch.no_grad()
def mixes_rows(model: nn.Module, x: torch.Tensor) -> bool:
    """Whether a row's output depends on the others in its batch, or the module keeps statistics of them.

    The guarantee does not rest on this: it only saves a useless model.
    """
    rows = torch.cat([torch.zeros_like(x[:1]), x])
    for first in rows[:2]:
        outputs = []
        for second in rows:
            with perturbed(model, 0.1):
                torch.manual_seed(0)
                before = [buffer.clone() for buffer in model.buffers()]
                outputs.append(model.train()(torch.stack([first, second]))[0].clone())
                if not all(map(torch.equal, before, model.buffers())):
                    return True
        if not all(
            torch.allclose(outputs[0], each, rtol=1e-4, atol=1e-5, equal_nan=True) for each in outputs
        ):
            return True
    return False


@torch.no_grad()
def changes_weights(model: nn.Module, x: torch.Tensor) -> bool:
    """Whether a forward pass in training mode alters the module's own weights."""
    with perturbed(model, 3):
        before = [weights.clone() for weights in model.parameters()]
        model.train()(x)
        return not all(map(torch.equal, before, model.parameters()))
