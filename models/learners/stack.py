"""Many networks of one shape, trained at once as a single batched model. It pays on a GPU.

No network's rows may move another's weights, even by a rounding error. So every tensor's shape comes from
the settings alone, and a network whose plan has ended is left untouched while the others go on.
"""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.func import functional_call, stack_module_state

from models.devices.torch_device import as_input
from models.features import in_chunks
from models.learners.networks import BatchPlan, class_scores, picked

# Adam's constants, as in torch.
BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-8
PREDICT_VALUES = 100_000_000  # of inputs and activations, over all the networks, in one pass


class Stack:
    """Networks of one shape, whose weights and buffers are stacked along a new first axis."""

    def __init__(self, models: Sequence[nn.Module], device: torch.device) -> None:
        self.size = len(models)
        self.device = device
        self.weights, self.buffers = stack_module_state([model.to(device).train() for model in models])
        self._skeleton = copy.deepcopy(models[0])

    def train(self, x: np.ndarray, y: np.ndarray, plans: Sequence[BatchPlan]) -> None:
        """Train each network by its own plan, with Adam.

        Each plan picks only its own network's rows of `x`.
        """
        steps = max(len(plan.rates) for plan in plans)
        padded_picks = [np.resize(plan.picks, (steps, *plan.picks.shape[1:])) for plan in plans]
        padded_rates = [np.pad(plan.rates, (0, steps - len(plan.rates))) for plan in plans]
        arrays = x, y, np.stack(padded_picks, axis=1), np.stack(padded_rates, axis=1, dtype=np.float32)
        rows, labels, picks, rates = (torch.tensor(values, device=self.device) for values in arrays)
        learned = [weight for weight in self.weights.values() if weight.requires_grad]
        moments = [(torch.zeros_like(weight), torch.zeros_like(weight)) for weight in learned]
        self._skeleton.train()
        for step, (batches, rate) in enumerate(zip(picks, rates, strict=True), start=1):
            earlier = [buffer.clone() for buffer in self.buffers.values()]
            inputs = picked(rows, batches.flatten(0, 1)).unflatten(0, batches.shape[:2])
            scores = self._scores(inputs, network_axis=0)
            losses = nn.functional.cross_entropy(scores.mT, labels[batches[:, :, 0]], reduction="none")
            gradients = torch.autograd.grad(losses.mean(dim=1).sum(), learned, materialize_grads=True)
            with torch.no_grad():
                for weight, gradient, (first, second) in zip(learned, gradients, moments, strict=True):
                    move = _adam_direction(gradient, first, second, step)
                    # A network whose plan has ended has a rate of 0.
                    weight -= torch.where(_each(rate, move) > 0, _each(rate, move) * move, 0)
                for buffer, before in zip(self.buffers.values(), earlier, strict=True):
                    buffer.copy_(torch.where(_each(rate, buffer) > 0, buffer, before))

    @torch.no_grad()
    def classes(self, x: np.ndarray) -> np.ndarray:
        """Return each network's best class for each row, as networks x rows."""
        self._skeleton.eval()
        if len(x) == 0:
            return np.empty((self.size, 0), dtype=np.int64)

        def best(chunk: np.ndarray) -> np.ndarray:
            return self._scores(as_input(chunk, self.device), None).argmax(dim=2).T.cpu().numpy()

        return in_chunks(best, x, max(1, PREDICT_VALUES // (self.size * self.values_per_row(x)))).T

    @torch.no_grad()
    def values_per_row(self, x: np.ndarray) -> int:
        """Count the numbers that one network holds for a row like those of `x`: inputs and activations."""
        blank = np.zeros_like(x[:1])
        sizes = [blank.size]

        def count(_layer: nn.Module, _inputs: object, output: object) -> None:
            parts = output if isinstance(output, tuple) else (output,)
            sizes.extend(part.numel() for part in parts if isinstance(part, torch.Tensor))

        model = copy.deepcopy(self._skeleton).eval()
        for layer in model.modules():
            if not any(layer.children()):
                layer.register_forward_hook(count)
        model(as_input(blank, self.device))
        return sum(sizes)

    def _scores(self, inputs: torch.Tensor, network_axis: int | None) -> torch.Tensor:
        """Return networks x rows x classes. With no `network_axis`, all the networks get the same rows."""

        def run(
            weights: dict[str, torch.Tensor], buffers: dict[str, torch.Tensor], batch: torch.Tensor
        ) -> torch.Tensor:
            return class_scores(functional_call(self._skeleton, (weights, buffers), (batch,)))

        run_all = torch.vmap(run, (0, 0, network_axis), randomness="different")
        return run_all(self.weights, self.buffers, inputs)


def _adam_direction(
    gradient: torch.Tensor, first: torch.Tensor, second: torch.Tensor, step: int
) -> torch.Tensor:
    """Update Adam's first and second moments in place, and return its step before the learning rate."""
    first.lerp_(gradient, 1 - BETAS[0])
    second.lerp_(gradient.square(), 1 - BETAS[1])
    mean = first / (1 - BETAS[0] ** step)
    mean_square = second / (1 - BETAS[1] ** step)
    return mean / (mean_square.sqrt() + ADAM_EPSILON)


def _each(values: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """Reshape one value for each network, to broadcast over its part of a stacked tensor."""
    return values.reshape(-1, *[1] * (like.ndim - 1))
