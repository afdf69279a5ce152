"""The stages that train on the private rows by DP-SGD or federated averaging."""

from pathlib import Path
from typing import Any

from pipeline.gradient.charge import REUSED_MODEL
from pipeline.gradient.checkpoints import Checkpoint
from pipeline.gradient.flags import DpsgdFlags, FederatedFlags
from pipeline.gradient.plan import FederatedPlan, GradientPlan
from tasks.data import ExtractFeatures, ExtractPrivateFeatures, row_stages
from tasks.embeddings import embedding_stages
from tasks.past_runs import RunStep
from tasks.runtime.stage import Inputs, Stage, contents
from tasks.runtime.task import Task
from tasks.terminal import say


class TrainingStage(RunStep, Stage):
    kind = "model"
    format_version = 2
    plan: GradientPlan

    def upstream(self) -> dict[str, Stage]:
        return row_stages(self)

    def requires(self) -> list[Task]:
        return [*super().requires(), *self.feature_stages().values()]

    def feature_stages(self) -> dict[str, Stage]:
        rows = {"rows": self.clone(ExtractPrivateFeatures)} if self.plan.stores_row_features else {}
        return {
            "features": self.clone(ExtractFeatures),
            **rows,
            **embedding_stages(self, "public", "private"),
        }


class ChargedStage(TrainingStage):
    """Its key names the ledger's result, so only a new run changes it."""

    def key_parts(self, inputs: Inputs) -> Any:
        training = self.steps_on(inputs).charge
        return [training.outcome("result"), training.delta] if training.is_settled() else None

    def run(self) -> None:
        steps = self.steps_on(self.inputs() | self.inputs(self.feature_stages()))
        self.plan.ledgers.retry_after_race(steps.approve)
        steps.pay()
        super().run()

    def build(self, inputs: Inputs, folder: Path) -> None:
        steps = self.steps_on(inputs | self.inputs(self.feature_stages()) if self.plan.holdout else inputs)
        steps.weights.save(folder)
        steps.save_holdout(folder)

    def found_finished(self) -> None:
        say(REUSED_MODEL)


class TrainDPSGD(ChargedStage):
    takes = (DpsgdFlags,)


class TrainFederated(ChargedStage):
    takes = (FederatedFlags,)


class TrainPlainFederated(TrainingStage):
    takes = (FederatedFlags,)
    plan: FederatedPlan

    def upstream(self) -> dict[str, Stage]:
        return super().upstream() | self.feature_stages()

    def key_parts(self, inputs: Inputs) -> Any:
        plan = self.plan
        return [contents(inputs), plan.settings, plan.descent.evaluate_every, plan.insecure_noise_seed]

    def build(self, inputs: Inputs, folder: Path) -> None:
        checkpoint = Checkpoint(folder.with_suffix(".checkpoint"))  # beside the draft, which a rerun empties
        self.steps_on(inputs).unprotected_weights(checkpoint).save(folder)
        checkpoint.path.unlink()
