"""Torch modules as users write them: ordinary ones, and ones that let rows affect each other."""

import torch
from torch import nn


class Custom(nn.Module):
    def __init__(self, forward, **parts):
        super().__init__()
        self.run = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.run(self, x)


def before_a_blank_head(nb_features, nb_classes, change, **parts):
    head = nn.Linear(nb_features, nb_classes)
    nn.init.zeros_(head.weight)
    return Custom(lambda net, x: net.head(change(net, x)), head=head, **parts)


def less_the_largest(nb_features, nb_classes):
    return before_a_blank_head(nb_features, nb_classes, lambda net, x: x - x.amax(0))


def over_the_largest(nb_features, nb_classes):
    return before_a_blank_head(nb_features, nb_classes, lambda net, x: x / x.abs().max())


def bare_batch_norm(nb_features, nb_classes):
    norm = nn.BatchNorm1d(nb_features, affine=False, track_running_stats=False)
    return before_a_blank_head(nb_features, nb_classes, lambda net, x: net.norm(x), norm=norm)


def mixes_only_large_rows(nb_features, nb_classes):
    """No probe on small values can see it."""
    return before_a_blank_head(nb_features, nb_classes, lambda net, x: x - 3 * (x.amax() > 50))


def remembering(place):
    """Once it has seen a large value, it shifts every later row."""

    def factory(nb_features, nb_classes):
        cell, array = [], torch.zeros(1).numpy()

        def change(net, x):
            global SEEN
            if place == "buffer":
                return x - 3 * net.seen.add_(float(x.max() > 50))
            if x.max() > 50:
                net.attribute = SEEN = type(net).shared = array[0] = 1
                cell.append(1)
            found = {"attribute": net.attribute, "global": SEEN, "class": getattr(type(net), "shared", 0)}
            return x - 3 * float({**found, "closure": len(cell), "array": array[0]}[place])

        net = before_a_blank_head(nb_features, nb_classes, change, attribute=0)
        net.register_buffer("seen", torch.zeros(1))
        return net

    return factory


SEEN = 0
in_a_buffer, in_an_attribute, in_a_global = map(remembering, ("buffer", "attribute", "global"))
in_its_class, in_a_closure, in_an_array = map(remembering, ("class", "closure", "array"))


def shortens_its_codes(nb_classes):
    codes, head = nn.Embedding(100, 8, max_norm=0.1), nn.Linear(8, nb_classes)
    return Custom(lambda net, x: net.head(net.codes(x.long()).mean(1)), codes=codes, head=head)


def replaces_its_weights(nb_features, nb_classes):
    def forward(net, x):
        net.head.weight.data = net.head.weight.data * (1 + 9 * float(x.max() > 50))
        return net.head(x)

    return Custom(forward, head=nn.Linear(nb_features, nb_classes))


def adds_to_its_weights(nb_features, nb_classes):
    """With no branch, so that vmap can run it."""

    def forward(net, x):
        with torch.no_grad():
            net.head.bias[:1].add_(9.0 * (x.max() > 50))
        return net.head(x)

    return Custom(forward, head=nn.Linear(nb_features, nb_classes))


def always_random(nb_features, nb_classes):
    head = nn.Linear(nb_features, nb_classes)
    return Custom(lambda net, x: net.head(nn.functional.dropout(x, training=True)), head=head)


def recurrent(kind, nb_classes):
    cell, head = kind(1, 6, batch_first=True), nn.Linear(6, nb_classes)
    return Custom(lambda net, x: net.head(net.cell(x[:, :, None])[0].mean(1)), cell=cell, head=head)


def lstm(nb_classes):
    return recurrent(nn.LSTM, nb_classes)


def gru(nb_classes):
    return recurrent(nn.GRU, nb_classes)


def transformer(nb_classes, dropout=0.1):
    layers = nn.Linear(1, 4), nn.TransformerEncoderLayer(4, 2, 8, dropout, batch_first=True), nn.Flatten()
    return nn.Sequential(nn.Unflatten(1, (-1, 1)), *layers, nn.LazyLinear(nb_classes))


def adds_in_place(nb_features, nb_classes):
    def forward(net, x):
        total = net.first(x)
        total += x
        return net.head(total)

    return Custom(forward, first=nn.Linear(nb_features, nb_features), head=nn.Linear(nb_features, nb_classes))


def spare_layer(nb_features, nb_classes):
    return Custom(lambda net, x: net.head(x), head=nn.Linear(nb_features, nb_classes), spare=nn.Linear(2, 2))


def by_closure(nb_features, nb_classes):
    weights = nn.Parameter(torch.zeros(nb_features, nb_classes))
    return Custom(
        lambda net, x: x @ weights + net.bias, w=weights, bias=nn.Parameter(torch.zeros(nb_classes))
    )


def squeezed(nb_features):
    return Custom(lambda net, x: net.head(x).squeeze(), head=nn.Linear(nb_features, 1))


def sigmoid(nb_features):
    return nn.Sequential(nn.Linear(nb_features, 1), nn.Sigmoid())


def softmax(nb_features, nb_classes):
    return nn.Sequential(nn.Linear(nb_features, nb_classes), nn.Softmax(dim=1))


def log_softmax(nb_features, nb_classes):
    return nn.Sequential(nn.Linear(nb_features, nb_classes), nn.LogSoftmax(dim=1))


def needs_two_rows(nb_features, nb_classes):
    return Custom(
        lambda net, x: net.head(x).squeeze().log_softmax(1), head=nn.Linear(nb_features, nb_classes)
    )


def unsaved_randomness(nb_features, nb_classes):
    mixing, head = torch.randn(nb_features, 8), nn.Linear(8, nb_classes)
    return Custom(lambda net, x: net.head(x @ net.mixing), mixing=mixing, head=head)


def cannot_be_saved(nb_features, nb_classes):
    net = nn.Linear(nb_features, nb_classes)
    net.register_buffer("scale", torch.ones(1, dtype=torch.bfloat16))
    return net


def cannot_be_pickled():
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression()
    model.hook = lambda: None
    return model


class BranchesOnValues(nn.Linear):
    def __init__(self, nb_features, nb_classes):
        super().__init__(nb_features, nb_classes)

    def forward(self, x):
        return super().forward(x if x.isfinite().all() else x.nan_to_num())
