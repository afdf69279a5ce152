"""The gradients of many separate batches in one call.

In DP-SGD each batch is a single row. In a federated run each is one client's.
"""

import contextlib
import warnings
from dataclasses import dataclass
from typing import Self

import torch
from torch.backends import cudnn
from torch.func import functional_call, grad, vmap

from models.devices.torch_device import scaled
from models.learners.networks import LOSSES
from models.learners.probing import perturbed
from models.learners.snapshot import unchanged
from pipeline.gradient.network import Network


@dataclass(frozen=True, eq=False)
class MappedGradients:
    """Computes a gradient for each of many batches.

    vmap runs the module on each batch by itself, and refuses any operation that would join two.
    """

    network: Network
    copies_weights: bool  # for each batch, as a layer that works in place needs. GRU is one

    @classmethod
    def of(cls, network: Network, *, each_has_weights: bool = False) -> Self | None:
        """Return a mapping that gives what a loop over single rows does, or None if none does.

        vmap cannot run every module, and misses weights that one reaches by another route.
        """
        x, y = network.sample_batch()
        for copies_weights in (True,) if each_has_weights else (False, True):
            mapped = cls(network, copies_weights)
            # cuDNN's convolutions round to TF32, which is too coarse for the comparison.
            with contextlib.suppress(Exception), perturbed(network.model, 0.1), cudnn.flags(enabled=False):
                network.model.train()
                mapped(x[:, None], y[:, None])
                network.model.eval()  # no dropout, so that the two can be compared
                found = mapped(x[:, None], y[:, None]).nan_to_num(0, 0, 0)
                expected = network.row_gradients(x, y).nan_to_num(0, 0, 0)
                if (found - expected).norm() <= 1e-3 * expected.norm():
                    return mapped
        return None

    def __call__(
        self,
        x: torch.Tensor,
        y: torch.Tensor,
        loss_weights: torch.Tensor | None = None,
        weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Return the gradients as batches x weights.

        `x` and `y` begin with the axes batches x rows, as do `loss_weights`, which multiply the rows' losses.
        `weights`, as batches x weights, are each batch's own. Without them, all use the network's.
        """
        network = self.network
        loss_of = LOSSES[network.outcome.loss.name]
        learned = {name: each for name, each in network.model.named_parameters() if each.requires_grad}
        if weights is None and self.copies_weights:
            weights = network.weights.expand(len(y), -1)
        named = {name: each.detach() for name, each in learned.items()}
        if weights is not None:
            parts = weights.split([each.numel() for each in named.values()], dim=1)
            named = {
                name: part.unflatten(1, named[name].shape or (1,)).detach().clone().requires_grad_()
                for name, part in zip(named, parts, strict=True)
            }

        def loss(
            own: dict[str, torch.Tensor], rows: torch.Tensor, labels: torch.Tensor, factors: torch.Tensor
        ) -> torch.Tensor:
            output = functional_call(network.model, own, (scaled(rows),))
            return (loss_of(output, labels, "none") * factors).sum()

        if loss_weights is None:
            loss_weights = torch.ones(y.shape[:2], device=y.device)
        with unchanged(network.model), warnings.catch_warnings(action="ignore"), _mappable(network.model):
            if weights is None:
                gradients_of = vmap(grad(loss), (None, 0, 0, 0), randomness="different")
                found = tuple(gradients_of(named, x, y, loss_weights).values())
            else:
                # Each batch has its own weights, so the sum's gradient keeps them apart. torch.func.grad
                # would do too, but first imports a compiler, which takes a second.
                losses = vmap(loss, randomness="different")(named, x, y, loss_weights)
                found = torch.autograd.grad(losses.sum(), list(named.values()), materialize_grads=True)
        return torch.cat([part.reshape(len(y), -1) for part in found], dim=1)


def _mappable(model: torch.nn.Module) -> contextlib.AbstractContextManager[object]:
    """Turn cuDNN off for a recurrent model, since vmap cannot run its kernels."""
    is_recurrent = any(isinstance(layer, torch.nn.RNNBase) for layer in model.modules())
    return cudnn.flags(enabled=False) if is_recurrent else contextlib.nullcontext()
