"""Each example's gradient, clipped and added up: by Opacus for built-in models, in isolation for a user's."""

import contextlib
import warnings

import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from torch.func import functional_call, grad, vmap
from torch.nn.utils import parameters_to_vector

from models.devices.torch_device import scaled
from models.gradient.clipping import Clipping
from models.gradient.network import Network
from models.learners.networks import LOSSES
from models.learners.probing import shaken
from models.learners.snapshot import unchanged


class Hooked:
    """Quick, but true only for a model that keeps the rows of a batch apart and remembers nothing."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._watched = GradSampleModule(network.model.train(), loss_reduction="sum")
        self._clipper = DPOptimizer(
            torch.optim.SGD(network.learned),
            noise_multiplier=0,  # its step is never taken
            max_grad_norm=1,
            expected_batch_size=None,
            loss_reduction="sum",
        )

    def clipped_sum(self, x: torch.Tensor, y: torch.Tensor, clipping: Clipping) -> torch.Tensor:
        self._clipper.max_grad_norm = clipping.clip
        self._clipper.zero_grad(set_to_none=True)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Full backward hook is firing")
            self._network.loss(x, y).backward()
        parts = list(map(_finite, self._clipper.grad_samples))
        if clipping.is_auto:
            clipping.mark(
                torch.stack([part.flatten(1).norm(dim=1) for part in parts]).norm(dim=0).cpu().numpy()
            )
        self._clipper.clip_and_accumulate()
        sums = [weights.summed_grad.contiguous() for weights in self._network.learned]  # type: ignore[attr-defined]
        return parameters_to_vector(sums)


class Isolated:
    """The module sees a batch of one example, from a state that no other example has touched."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._names = [name for name, weights in network.model.named_parameters() if weights.requires_grad]
        # A layer that works in place, as GRU does, needs a copy of the weights for each row.
        self._weight_axes = next(([axis] for axis in (None, 0) if self._mapping_agrees(axis)), [])
        network.model.train()

    def clipped_sum(self, x: torch.Tensor, y: torch.Tensor, clipping: Clipping) -> torch.Tensor:
        gradients = _finite(self.gradients(x, y))
        lengths = gradients.norm(dim=1)
        clipping.mark(lengths.cpu().numpy())
        return (clipping.clip / lengths).clamp(max=1) @ gradients

    def gradients(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        for axis in self._weight_axes:
            with contextlib.suppress(Exception):
                return self._mapped(x, y, axis)
        return self._one_by_one(x, y)

    def _mapped(self, x: torch.Tensor, y: torch.Tensor, weight_axis: int | None) -> torch.Tensor:
        """vmap runs many batches of one at once, and refuses any operation that would join them."""
        model, loss_of = self._network.model, LOSSES[self._network.outcome.loss]

        def loss(weights: dict[str, torch.Tensor], row: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
            return loss_of(functional_call(model, weights, (scaled(row[None]),)), label[None], "sum")

        weights = {name: each.detach() for name, each in zip(self._names, self._network.learned, strict=True)}
        if weight_axis is not None:
            weights = {name: each.expand(len(y), *each.shape).clone() for name, each in weights.items()}
        with unchanged(model), warnings.catch_warnings(action="ignore"):
            found = vmap(grad(loss), (weight_axis, 0, 0), randomness="different")(weights, x, y)
        return torch.cat([found[name].reshape(len(y), -1) for name in self._names], dim=1)

    def _one_by_one(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        network, learned = self._network, self._network.learned
        found = network.weights.new_zeros((len(y), len(network.weights)))
        with unchanged(network.model) as snapshot:
            for row in range(len(y)):
                # The run is paid for, so an example that fails counts for nothing, and stops nothing.
                with contextlib.suppress(Exception):
                    loss = network.loss(x[row : row + 1].clone(), y[row : row + 1])
                    parts = torch.autograd.grad(loss, learned, materialize_grads=True)
                    found[row] = torch.cat([part.to_dense().reshape(-1) for part in parts])
                snapshot.restore()
        return found

    def _mapping_agrees(self, weight_axis: int | None) -> bool:
        """vmap cannot run every module, and misses weights that one reaches by another route."""
        x, y = self._network.sample_batch()
        with contextlib.suppress(Exception), shaken(self._network.model, 0.1):
            self._network.model.train()
            self._mapped(x, y, weight_axis)
            self._network.model.eval()  # no dropout, so that the two can be compared
            mapped, looped = _finite(self._mapped(x, y, weight_axis)), _finite(self._one_by_one(x, y))
            return bool((mapped - looped).norm() <= 1e-3 * looped.norm())
        return False


def _finite(gradients: torch.Tensor) -> torch.Tensor:
    """One row's NaN would pass through the clip, and show in every weight."""
    return gradients if gradients.sum().isfinite() else gradients.nan_to_num_(0, 0, 0)
