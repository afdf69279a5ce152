"""The settings of a DP-SGD or federated run: its flags, their defaults, and the key of its charge."""

from typing import Any

from models.features.names import features_identity, is_pretrained
from models.gradient import NETWORKS
from models.gradient.settings import AUTO, Descent, Dpsgd, Federated, Newton
from models.learners.learner import Learner
from models.runs.flags import (
    Flags,
    hyperparameters,
    integer,
    number,
    number_or_auto,
    one_of,
    switch,
    text,
)
from models.runs.run import CALIBRATION_SHARE, IMAGE_CALIBRATION_SHARE, Run
from pipeline.datasets.private_rows import PrivateData
from pipeline.datasets.public_rows import PublicData
from pipeline.errors import UserError
from pipeline.gradient.calibration import MULTIPLIER_RANGE, FullBatchRequest, StepsRequest
from pipeline.gradient.training import Training
from pipeline.messages import flag
from pipeline.pate.aggregators.request import DEFAULT_EPSILON, EPSILON_RANGE
from pipeline.storage.digests import digest_json
from pipeline.units.clients import MAX_CLIENTS, PARTITIONS, MadeUpClients

USUAL_CLIENTS, USUAL_EXPECTED_CLIENTS = 3000, 1000
MAX_STEPS, SIZE_RANGE = 100_000, (1e-6, 1e6)
NUMBER_CALIBRATION_SHARE = 0.2  # clipping pulls a skewed label towards its median, and this restores its mean
OPTIMIZERS = ("newton", "adam", "sgd")
SAMPLING_FLAGS = ("sample_rate", "learning_rate", "expected_units", "clip_quantile")


class NetworkFlags(Flags):
    model = text("linear", f"{', '.join(NETWORKS)}, or file.py:factory for a torch module")
    model_params = hyperparameters("The model's hyperparameters, such as hidden_layer_sizes=(200,200)")


class ClientFlags(Flags):
    clients = integer(
        None, "Deal the rows out to this many made-up clients (default: 3000 for built-in data)"
    ).within(2, MAX_CLIENTS)
    partition = one_of(PARTITIONS, None, "How --clients get their rows: {} (default: iid)")
    expected_clients = integer(
        None, "Roughly how many --unit values there are. It is published (default: 1000)"
    ).within(1, 10**10)


class GradientRun(Run, NetworkFlags):
    epsilon = number(None, "Worst-case target (default: 1, unless --noise-multiplier is given)").within(
        *EPSILON_RANGE
    )
    noise_multiplier = number(
        None, "The noise's deviation over the clip (default: derived from epsilon)"
    ).within(*MULTIPLIER_RANGE)
    sample_rate = number(None, "Each unit's or client's chance of being in a step (default: 0.1)").within(
        1e-6, 1
    )
    clip = number_or_auto(
        "The longest that a gradient or an update may be, or auto (default: auto, but fixed for images)"
    ).within(*SIZE_RANGE)
    clip_quantile = number(
        None, "Share of the lengths that --clip auto leaves whole (default: 0.9, or 0.7 in a federated run)"
    ).within(0.01, 0.99)
    learning_rate = number(
        None, "Step size; in a federated run, the clients' own (default: suits the model)"
    ).within(*SIZE_RANGE)

    def descent(self) -> Descent:
        raise NotImplementedError

    def learner(self) -> Learner:
        learner = Learner.parse("--model", self.model, self.model_params, NETWORKS)
        learner.check_suits("--model", self.source().kind)
        return learner

    def stores_row_features(self) -> bool:
        """Newton steps use a table's ramps without writing them out."""
        is_additive = self.features_name() == "ramps" and self.source().kind == "table"
        return self.learner().kind.uses_features and not (is_additive and isinstance(self.descent(), Newton))

    def counts_on_sampling(self) -> bool:
        return not isinstance(self.descent(), Newton)

    def request(self) -> StepsRequest:
        is_derived = self.epsilon is None and self.noise_multiplier is None
        descent = self.descent()
        kind = StepsRequest if self.counts_on_sampling() else FullBatchRequest
        epsilon = DEFAULT_EPSILON if is_derived else self.epsilon
        return self.filled(kind, rate=descent.sample_rate, steps=descent.steps, epsilon=epsilon)

    def charged_settings(self, nb_classes: int | None = None) -> dict[str, Any]:
        """With the data and the noise, these identify a run."""
        unit = {"unit": self.unit_column()} if self.unit else {}
        features = features_identity(self.features_name())
        return {**self.descent().to_json(), "features": features, **unit, "draw": self.draw}

    def states_mechanism(self) -> bool:
        return self.clip != AUTO and (self.clip is not None or self.noise_multiplier is not None)

    def charge(self, private: PrivateData, public: PublicData) -> Training:
        terms, descent = self.terms(private, public), self.descent()
        if isinstance(descent, Federated) and descent.made_up:
            rows = terms["ledgers"], terms["data"]
            terms["ledgers"], terms["data"] = descent.made_up.own_ledger(*rows)
            terms["dealt_from"] = rows if self.private else None
        return Training(
            **terms, public_digest=digest_json([public.pool_digest(), public.encoding.identity()])
        )

    def check_flags(self) -> None:
        super().check_flags()
        self.descent()
        if getattr(self, "partition", None) == "label-skew" and self.predicts_number():
            raise UserError("--partition label-skew deals out classes, and the label is a number. Use iid.")

    def _shared_settings(self) -> dict[str, Any]:
        usual = IMAGE_CALIBRATION_SHARE if self.source().kind == "images" else CALIBRATION_SHARE
        usual = NUMBER_CALIBRATION_SHARE if self.predicts_number() else usual
        return {"model": self.learner(), "calibration_share": self.share_for_calibration(usual)}

    def _clip_settings(self, fixed: float, quantile: float) -> dict[str, Any]:
        is_fixed = self.states_mechanism() or (self.source().kind == "images" and self.clip_quantile is None)
        if (clip := _or(self.clip, fixed if is_fixed else AUTO)) != AUTO:
            self._refuse(("clip_quantile",), "to a fixed clip")
            return {"clip": clip, "clip_quantile": 0.0}
        return {"clip": AUTO, "clip_quantile": _or(self.clip_quantile, quantile)}

    def _refuse(self, names: tuple[str, ...], when: str) -> None:
        if stray := next((name for name in names if getattr(self, name) is not None), None):
            raise UserError(f"{flag(stray)} does not apply {when}. Leave it out.")


class DpsgdRun(GradientRun):
    method = "dpsgd"

    steps = integer(None, "Noisy steps to take (default: 200, or 6 for newton)").within(1, MAX_STEPS)
    optimizer = one_of(
        OPTIMIZERS, None, "One of {} (default: newton for a linear model of a table or a backbone, else adam)"
    )
    expected_units = integer(
        None, "Roughly how many rows or units there are, for sgd. It is published (default: 10000)"
    ).within(1)

    def states_mechanism(self) -> bool:
        return self.optimizer != "newton" and super().states_mechanism()

    def descent(self) -> Dpsgd | Newton:
        learner, kind = self.learner(), self.source().kind
        if self._optimizer() == "newton":
            self._refuse(SAMPLING_FLAGS, "to --optimizer newton, which uses every row in every step")
            if self.clip == AUTO:
                raise UserError(
                    "--clip auto is for --optimizer adam or sgd. Newton steps scale their own clip."
                )
            own: dict[str, Any] = {"sample_rate": 1.0, "learning_rate": 1.0, "clip_quantile": 0.0}
            return self.filled(
                Newton, steps=_or(self.steps, 6), clip=_or(self.clip, 1.0), **own, **self._shared_settings()
            )
        return self.filled(
            Dpsgd,
            steps=_or(self.steps, 200),
            sample_rate=_or(self.sample_rate, 0.1),
            learning_rate=_or(
                self.learning_rate,
                Dpsgd.usual_learning_rate(
                    learner, kind, self.features_name(), is_number=self.predicts_number()
                ),
            ),
            optimizer=self._optimizer(),
            expected_units=_or(self.expected_units, 10_000),
            **self._clip_settings(0.3, 0.9),
            **self._shared_settings(),
        )

    def _optimizer(self) -> str:
        """A flag of the sampled steps asks for them."""
        if self.optimizer:
            return self.optimizer
        learner = self.learner()
        has_few_directions = self.source().kind == "table" or is_pretrained(self.features_name())
        suits = learner.name == "linear" and not learner.file and has_few_directions
        is_sampled = any(getattr(self, name) is not None for name in (*SAMPLING_FLAGS, "steps", "clip"))
        return "newton" if suits and not is_sampled and not self.states_mechanism() else "adam"


class FederatedRun(GradientRun, ClientFlags):
    method = "federated"

    rounds = integer(100, "Rounds of averaging").within(1, MAX_STEPS)
    local_epochs = integer(1, "Passes that a client makes over its rows in a round").within(1, 1000)
    local_batch = integer(10, "Rows in a client's step; 0 for all, which with one epoch is FedSGD").within(
        0, 10**9
    )
    server_learning_rate = number(1.0, "Scales the average of the updates").within(*SIZE_RANGE)
    row_cap = integer(
        None, "Rows at which a client gets the full weight (default: 20 for --clients, else 1)"
    ).within(1, 10**9)
    availability = number(1.0, "A client's chance of being available for a round").within(0.001, 1)
    dropout = number(0.0, "A sampled client's chance of not reporting").within(0, 0.999)
    min_clients = integer(2, "Fewest clients for a round: expected or, with --no-privacy, heard from").within(
        1, 10**9
    )
    held_out_share = number(0.1, "Share of the clients that only evaluate").within(0, 0.9)
    evaluate_every = integer(10, "Rounds between evaluations").within(1, MAX_STEPS)
    no_privacy = switch("Plain FedAvg. Its model has NO guarantee, and is kept out of release/")

    def states_mechanism(self) -> bool:
        return self.no_privacy or super().states_mechanism()

    def descent(self) -> Federated:
        learner, made_up = self.learner(), self._made_up_clients()
        data = self.source().kind, self.features_name()
        return self.filled(
            Federated,
            steps=self.rounds,
            sample_rate=_or(self.sample_rate, 0.1),
            learning_rate=_or(
                self.learning_rate,
                Federated.usual_learning_rate(learner, *data, is_number=self.predicts_number()),
            ),
            made_up=made_up,
            expected_clients=made_up.count if made_up else _or(self.expected_clients, USUAL_EXPECTED_CLIENTS),
            row_cap=_or(self.row_cap, 20 if made_up else 1),
            is_private=not self.no_privacy,
            **self._clip_settings(Federated.usual_clip(learner, *data), 0.7),
            **self._shared_settings(),
        )

    def check_flags(self) -> None:
        self.protect_rows |= bool(self.private and self.clients and not self.unit)  # --clients names the unit
        super().check_flags()
        if self.no_privacy:
            private_only = ("epsilon", "noise_multiplier", "budget", "clip", "row_cap", "calibration_share")
            self._refuse((*private_only, *["holdout"] * bool(self.holdout)), "with --no-privacy")

    def spends(self) -> bool:
        return not self.no_privacy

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


def _or(stated: Any, usual: Any) -> Any:
    return usual if stated is None else stated
