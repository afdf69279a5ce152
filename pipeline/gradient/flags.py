"""The flags of DP-SGD and of federated averaging. `plan.py` fills in their defaults."""

from pipeline.gradient import NETWORKS
from pipeline.gradient.noise_scale import MULTIPLIER_RANGE
from pipeline.privacy.accounting.target import EPSILON_RANGE
from pipeline.privacy.units.clients import MAX_CLIENTS, PARTITIONS
from pipeline.spec.declaring import (
    Flags,
    Heading,
    hyperparameters,
    integer,
    number,
    number_or_auto,
    one_of,
    path,
    switch,
    text,
)
from pipeline.spec.run import RunFlags

MAX_STEPS = 100_000
SIZE_RANGE = (1e-6, 1e6)  # of a clip or a learning rate
OPTIMIZERS = ("newton", "adam", "sgd")


class NetworkFlags(Flags):
    """The flags that choose the model to train."""

    heading = Heading.TRAINING

    model = text("linear", f"{', '.join(NETWORKS)}, or file.py:factory for a torch module")
    model_params = hyperparameters("The model's hyperparameters, such as hidden_layer_sizes=(200,200)")
    initial_weights = path(
        None, "Public weights for your own module to start from, as a .safetensors state_dict"
    )


class ClientFlags(Flags):
    """The flags that say who a federated run's clients are."""

    heading = Heading.FEDERATED

    clients = integer(
        None, "Deal the rows out to this many made-up clients (default: 3000 for built-in data)"
    ).within(2, MAX_CLIENTS)
    partition = one_of(PARTITIONS, None, "How --clients get their rows: {} (default: iid)")
    expected_clients = integer(
        None, "Roughly how many --unit values there are. The figure is published (default: 1000)"
    ).within(1, 10**10)


class GradientFlags(RunFlags, NetworkFlags):
    """The flags that DP-SGD and federated averaging share."""

    heading = Heading.TRAINING

    epsilon = number(
        None, "The worst-case epsilon to meet (default: 1, unless --noise-multiplier is given)"
    ).within(*EPSILON_RANGE)
    noise_multiplier = number(
        None, "The noise's standard deviation, as a multiple of the clip (default: derived from epsilon)"
    ).within(*MULTIPLIER_RANGE)
    sample_rate = number(None, "Each unit's or client's chance of being in a step (default: 0.1)").within(
        1e-6, 1
    )
    clip = number_or_auto(
        "The largest L2 norm of a gradient or an update, or auto (default: auto, but fixed for images)"
    ).within(*SIZE_RANGE)
    clip_quantile = number(
        None,
        "Share of the gradients that --clip auto does not shorten (default: 0.9, or 0.7 in a federated run)",
    ).within(0.01, 0.99)
    learning_rate = number(
        None, "Step size; in a federated run, that of each client (default: suits the model)"
    ).within(*SIZE_RANGE)


class DpsgdFlags(GradientFlags):
    """All the flags of a DP-SGD run, which may take Newton steps."""

    heading = Heading.TRAINING
    method = "dpsgd"

    steps = integer(None, "Noisy steps to take (default: 200, or 6 for newton)").within(1, MAX_STEPS)
    optimizer = one_of(
        OPTIMIZERS, None, "One of {} (default: newton for a linear model of a table or a backbone, else adam)"
    )
    expected_units = integer(
        None, "Roughly how many rows or units there are, for sgd. The figure is published (default: 10000)"
    ).within(1)


class FederatedFlags(GradientFlags, ClientFlags):
    """All the flags of a federated run."""

    heading = Heading.FEDERATED
    method = "federated"

    rounds = integer(100, "Rounds of averaging").within(1, MAX_STEPS)
    local_epochs = integer(1, "Passes that a client makes over its rows in a round").within(1, 1000)
    local_batch = integer(10, "Rows in a client's step; 0 for all, which with one epoch is FedSGD").within(
        0, 10**9
    )
    local_rows = integer(0, "Most rows that a client uses in a round, picked at random; 0 for all").within(
        0, 10**9
    )
    server_optimizer = one_of(("sgd", "adam"), "sgd", "How the server applies the average of the updates: {}")
    server_learning_rate = number(None, "The server's step size (default: 1 for sgd, 0.02 for adam)").within(
        *SIZE_RANGE
    )
    row_cap = integer(
        None, "Rows at which a client gets the full weight (default: 20 for --clients, else 1)"
    ).within(1, 10**9)
    availability = number(1.0, "A client's chance of being available for a round").within(0.001, 1)
    dropout = number(0.0, "A sampled client's chance of not reporting").within(0, 0.999)
    min_clients = integer(
        2, "Fewest clients that a round must expect or, with --no-privacy, must hear from"
    ).within(1, 10**9)
    held_out_share = number(0.1, "Share of the clients that only evaluate").within(0, 0.9)
    evaluate_every = integer(10, "Rounds between evaluations").within(1, MAX_STEPS)
    no_privacy = switch("Plain FedAvg. Its model has NO guarantee, and is kept out of release/")

    def check_flags(self) -> None:
        if self.private and self.clients and not self.unit:
            self.protect_rows = True  # --clients names the unit
        super().check_flags()
