"""A linear model, or a multi-layer perceptron, on the features."""

import itertools

from torch import nn

from models.features.rows import Rows
from models.learners import Context, Exported
from models.learners.dense import export_layers
from models.learners.networks import Untrained, seeded
from pipeline.errors import UserError

MAX_WIDTH = 10_000


def untrained(rows: Rows, context: Context) -> Untrained:
    """Make a network of dense layers with ReLU between them. With no hidden layer, it starts at zero."""
    hidden = context.params.get("hidden_layer_sizes", [])
    if not all(isinstance(size, int) and 1 <= size <= MAX_WIDTH for size in hidden):
        raise UserError(
            f"hidden_layer_sizes must be whole numbers from 1 to {MAX_WIDTH:,}, such as (200,200)."
        )
    with seeded(context.seed()):
        sizes = [rows.features.shape[1], *hidden, context.outcome.nb_outputs]
        layers = [nn.Linear(inputs, outputs) for inputs, outputs in itertools.pairwise(sizes)]
    if not hidden:  # it has no symmetry to break, and random weights would only be more noise
        for weights in layers[0].parameters():
            nn.init.zeros_(weights)

    def export() -> Exported:
        return export_layers(
            [layer.weight.detach().cpu().numpy().T for layer in layers],
            [layer.bias.detach().cpu().numpy() for layer in layers],
        )

    modules: list[nn.Module] = [layers[0]]
    for layer in layers[1:]:
        modules += [nn.ReLU(), layer]
    return Untrained(nn.Sequential(*modules), {}, export)
