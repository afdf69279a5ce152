"""The flags of DP-SGD and of federated averaging."""

from typing import Any

from models.descent import NETWORKS
from models.descent.settings import OPTIMIZERS, Descent, Dpsgd, Federated
from models.features import features_identity
from models.learner import Learner
from models.settings import check_suits
from pipeline.aggregation.request import DEFAULT_EPSILON, flag
from pipeline.datasets import PublicData
from pipeline.digests import digest_json
from pipeline.errors import UserError
from pipeline.ledger.shelf import DataIdentity
from pipeline.training.calibration import StepsRequest
from pipeline.training.charging import Training
from pipeline.training.clients import PARTITIONS, MadeUpClients
from tasks.flags.base import Flags
from tasks.flags.release import ReleaseFlags
from tasks.parameters import choice, integer, number, switch, text

USUAL_CLIENTS, USUAL_EXPECTED_CLIENTS = 3000, 1000


class NetworkFlags(Flags):
    model = text("linear", f"{', '.join(NETWORKS)}, or file.py:factory for a torch module")
    model_params = text(None, "The model's hyperparameters, such as hidden_layer_sizes=(200,200)")


class ClientFlags(Flags):
    clients = integer(
        None, "Deal the rows out to this many made-up clients (default: 3000 for built-in data)"
    )
    partition = choice(None, f"How --clients get their rows: {', '.join(PARTITIONS)} (default: iid)")
    expected_clients = integer(
        None, "Roughly how many --unit values there are. It is published (default: 1000)"
    )


class TrainingFlags(ReleaseFlags, NetworkFlags):
    epsilon = number(None, "Worst-case target (default: 1, unless --noise-multiplier is given)")
    noise_multiplier = number(None, "The noise's deviation over the clip (default: derived from epsilon)")
    sample_rate = number(0.1, "Each unit's or client's chance of being in a step")
    clip = number(None, "The longest that a gradient or an update may be (default: suits the model)")
    learning_rate = number(None, "Step size; in a federated run, the clients' own (default: suits the model)")

    def descent(self) -> Descent:
        raise NotImplementedError

    def learner(self) -> Learner:
        learner = Learner.parse("--model", self.model, self.model_params, NETWORKS)
        check_suits("--model", learner, self.source().kind)
        return learner

    def request(self) -> StepsRequest:
        is_derived = self.epsilon is None and self.noise_multiplier is None
        return StepsRequest(
            rate=self.sample_rate,
            steps=self.descent().steps,
            epsilon=DEFAULT_EPSILON if is_derived else self.epsilon,
            delta=self.delta,
            noise_multiplier=self.noise_multiplier,
        )

    def charged_settings(self) -> dict[str, Any]:
        """With the data and the noise, these identify a run."""
        unit = {"unit": self.unit_column()} if self.unit else {}
        return {
            **self.descent().to_json(),
            "features": features_identity(self.features_name()),
            **unit,
            "draw": self.draw,
        }

    def states_mechanism(self) -> bool:
        return self.noise_multiplier is not None or isinstance(self.clip, float)

    def spending_on(self, data: DataIdentity, public: PublicData, pool_digest: str) -> Training:
        shelf, descent = self.shelf(), self.descent()
        if isinstance(descent, Federated) and descent.made_up:
            shelf, data = descent.made_up.own_ledger(shelf, data)
        return Training(
            shelf=shelf,
            data=data,
            public_digest=digest_json([pool_digest, public.encoding.to_json()]),
            method=descent.method,
            settings=self.charged_settings(),
            request=self.request(),
            budget=self.wanted_budget(),
            insecure_noise_seed=self.insecure_noise_seed,
        )

    def check_flags(self) -> None:
        super().check_flags()
        self.request()


class DpsgdFlags(TrainingFlags):
    steps = integer(200, "Noisy steps to take")
    optimizer = choice("adam", f"One of {', '.join(OPTIMIZERS)}")
    expected_units = integer(10_000, "Roughly how many rows or units there are, for sgd. It is published")

    def descent(self) -> Dpsgd:
        learner = self.learner()
        return Dpsgd(
            model=learner,
            steps=self.steps,
            sample_rate=self.sample_rate,
            clip=_or(self.clip, 0.3),
            learning_rate=_or(
                self.learning_rate,
                Dpsgd.usual_learning_rate(learner, self.source().kind, self.features_name()),
            ),
            seed=self.seed,
            optimizer=self.optimizer,
            expected_units=self.expected_units,
        )


class FederatedFlags(TrainingFlags, ClientFlags):
    rounds = integer(100, "Rounds of averaging")
    local_epochs = integer(1, "Passes that a client makes over its rows in a round")
    local_batch = integer(10, "Rows in a client's step; 0 for all, which with one epoch is FedSGD")
    server_learning_rate = number(1.0, "Scales the average of the updates")
    row_cap = integer(None, "Rows at which a client gets the full weight (default: 20 for --clients, else 1)")
    availability = number(1.0, "A client's chance of being available for a round")
    dropout = number(0.0, "A sampled client's chance of not reporting")
    min_clients = integer(2, "Fewest clients for a round: expected or, with --no-privacy, heard from")
    held_out_share = number(0.1, "Share of the clients that only evaluate")
    evaluate_every = integer(10, "Rounds between evaluations")
    no_privacy = switch("Plain FedAvg. Its model has NO guarantee, and is kept out of release/")

    def descent(self) -> Federated:
        learner, made_up = self.learner(), self._made_up_clients()
        data = self.source().kind, self.features_name()
        return Federated(
            model=learner,
            steps=self.rounds,
            sample_rate=self.sample_rate,
            clip=_or(self.clip, Federated.usual_clip(learner, *data)),
            learning_rate=_or(self.learning_rate, Federated.usual_learning_rate(learner, *data)),
            seed=self.seed,
            made_up=made_up,
            expected_clients=made_up.count if made_up else _or(self.expected_clients, USUAL_EXPECTED_CLIENTS),
            local_epochs=self.local_epochs,
            local_batch=self.local_batch,
            server_learning_rate=self.server_learning_rate,
            row_cap=_or(self.row_cap, 20 if made_up else 1),
            availability=self.availability,
            dropout=self.dropout,
            held_out_share=self.held_out_share,
            min_clients=self.min_clients,
            evaluate_every=self.evaluate_every,
            is_private=not self.no_privacy,
        )

    def check_flags(self) -> None:
        super().check_flags()
        if self.no_privacy:
            self._refuse(("epsilon", "noise_multiplier", "budget", "clip", "row_cap"), "with --no-privacy")

    def _made_up_clients(self) -> MadeUpClients | None:
        if self.unit:
            self._refuse(("clients", "partition"), "with --unit, whose values are the clients")
            return None
        if self.private and self.clients is None:
            raise UserError(
                "Say who the clients are: the values of a --unit column, or --clients N made-up ones."
            )
        self._refuse(("expected_clients",), "without --unit")
        return MadeUpClients(_or(self.clients, USUAL_CLIENTS), self.partition or "iid", self.seed)

    def _refuse(self, names: tuple[str, ...], when: str) -> None:
        if stray := next((name for name in names if getattr(self, name) is not None), None):
            raise UserError(f"{flag(stray)} does not apply {when}. Leave it out.")


def _or(stated: Any, usual: Any) -> Any:
    return usual if stated is None else stated
