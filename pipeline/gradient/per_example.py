"""Each example's gradient, clipped and added up: by Opacus for built-in models, in isolation for a user's."""

import contextlib
import warnings

import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from torch.nn.utils import parameters_to_vector

from pipeline.gradient.clipping import Clipping
from pipeline.gradient.mapped import MappedGradients
from pipeline.gradient.network import Network


class Hooked:
    """Takes per-example gradients from Opacus's hooks.

    It is quick, but true only for a model that keeps the rows of a batch apart and remembers nothing.
    """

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
        """Return the sum of the rows' clipped gradients, as one flat vector."""
        self._clipper.max_grad_norm = clipping.clip
        self._clipper.zero_grad(set_to_none=True)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Full backward hook is firing")
            self._network.loss(x, y).backward()
        parts = list(map(_finite, self._clipper.grad_samples))
        if clipping.is_auto:
            lengths = torch.stack([part.flatten(1).norm(dim=1) for part in parts]).norm(dim=0)
            clipping.count_lengths(lengths.cpu().numpy())
        self._clipper.clip_and_accumulate()
        sums = [weights.summed_grad.contiguous() for weights in self._network.learned]  # type: ignore[attr-defined]
        return parameters_to_vector(sums)


class Isolated:
    """Shows the module one example at a time, from a state that no other example has touched."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._mapped = MappedGradients.of(network)
        network.model.train()

    def clipped_sum(self, x: torch.Tensor, y: torch.Tensor, clipping: Clipping) -> torch.Tensor:
        """Return the sum of the rows' clipped gradients, as one flat vector."""
        gradients = _finite(self.gradients(x, y))
        lengths = gradients.norm(dim=1)
        clipping.count_lengths(lengths.cpu().numpy())
        return (clipping.clip / lengths).clamp(max=1) @ gradients

    def gradients(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        """Return the unclipped gradients as rows x weights, by vmap if it can run them and else by a loop."""
        if self._mapped:
            with contextlib.suppress(Exception):
                return self._mapped(x[:, None], y[:, None])
        return self._network.row_gradients(x, y)


def _finite(gradients: torch.Tensor) -> torch.Tensor:
    """Zero NaN and infinity in place. One row's NaN would pass through the clip, and show in every weight."""
    return gradients if gradients.sum().isfinite() else gradients.nan_to_num_(0, 0, 0)
