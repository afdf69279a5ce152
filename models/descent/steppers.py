"""From the data and the settings to something that takes steps, and from its weights to a release."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from models.descent.network import Network
from models.descent.settings import Descent, Dpsgd, Federated
from models.features import Featurizer
from models.features.tabular import feature_names
from models.learner import Fitted
from models.release import Release, restored, save_release
from models.rows import Rows
from pipeline.claim import Claim, describe
from pipeline.datasets import PrivateData, PublicData
from pipeline.tables import write_csv
from pipeline.training.checkpoints import Stepper
from pipeline.training.clients import Clients, rows_by_unit


@dataclass(frozen=True, eq=False)
class Setup:
    """The public side of a run."""

    settings: Descent
    public: PublicData
    featurizer: Featurizer
    unit: str | None

    def stepper(self, private: PrivateData, features: np.ndarray | None, noise_multiplier: float) -> Stepper:
        settings, network = self.settings, self._network()
        x, y = network.inputs(Rows(private.x, self.featurizer, features)), private.y
        if isinstance(settings, Dpsgd):
            from models.descent.dpsgd import DpsgdStepper

            return DpsgdStepper(
                settings, network, noise_multiplier, x, y, rows_by_unit(private)[0] if self.unit else None
            )
        from models.descent.federated import FederatedStepper

        assert isinstance(settings, Federated)
        clients = Clients.of(
            private, settings.made_up, len(self.public.classes), settings.held_out_share, settings.seed
        )
        test = network.inputs(Rows(self.public.test_x, self.featurizer)), self.public.test_y
        return FederatedStepper(settings, network, noise_multiplier, x, y, clients, test)

    def write_release(self, folder: Path, weights: np.ndarray, claim: Claim) -> None:
        """The network is made afresh, so that nothing but these weights can come from the private rows."""
        exported, classes = self._network().exported(weights), self.public.classes
        model = Fitted(restored(exported, self.featurizer.device), np.arange(len(classes)), len(classes))
        save_release(folder, Release(classes, self.featurizer, model, self.unit))
        describe(folder, claim, self.public, model.probabilities(Rows(self.public.test_x, self.featurizer)))
        if exported.settings.get("layers") == 1 and self.public.encoding.kind == "table":
            self._write_weights(
                folder, np.vstack([exported.tensors["weights_0"], exported.tensors["biases_0"]])
            )

    def _network(self) -> Network:
        settings, featurizer = self.settings, self.featurizer
        return Network.of(
            settings.model, featurizer, len(self.public.classes), settings.seed, featurizer.device
        )

    def _write_weights(self, folder: Path, weights: np.ndarray) -> None:
        names, amounts = zip(*feature_names(self.featurizer), ("(intercept)", 1.0), strict=True)
        log_odds = (weights - weights[:, :1]).astype(np.float64).round(4)
        columns = {
            f"log_odds_{name}": log_odds[:, index] for index, name in enumerate(self.public.classes) if index
        }
        write_csv(folder / "weights.csv", {"feature": names, "per": np.round(amounts, 6), **columns})
