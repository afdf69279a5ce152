"""The tasks of DP-SGD and federated averaging: a stage that pays and trains, and one that releases."""

from pathlib import Path

from pipeline.commands.summaries import training_summary
from pipeline.gradient.charge import REUSED_MODEL
from pipeline.gradient.checkpoints import Checkpoint
from pipeline.gradient.flags import DpsgdFlags, FederatedFlags
from pipeline.gradient.plan import FederatedPlan, GradientPlan
from pipeline.gradient.steps import PUBLIC_FILES, GradientSteps
from pipeline.privacy.ledger.charge import Charge
from pipeline.steps import HOLDOUT_FILE
from pipeline.storage.digests import digest_file
from tasks.data import ExtractFeatures, ExtractPrivateFeatures, row_stages
from tasks.dry_run import Spender
from tasks.embeddings import embedding_stages
from tasks.loading import LoadPublicData
from tasks.past_runs import ReleaseStage, RunStep
from tasks.runtime.stage import Inputs, Stage, contents
from tasks.runtime.task import Task
from tasks.terminal import say, say_summary


class GradientStage(Stage):
    """A cached stage of a DP-SGD or federated run."""

    plan: GradientPlan

    def steps_on(self, inputs: Inputs) -> GradientSteps:
        return self._steps_of_kind(GradientSteps, inputs)


class TrainingStage(RunStep, GradientStage):
    """A stage that trains on the private rows, and stores the weights."""

    kind = "model"
    format_version = 2

    def requires(self) -> list[Task]:
        return [*super().requires(), *self.feature_stages().values()]

    def upstream(self) -> dict[str, Stage]:
        return row_stages(self)

    def feature_stages(self) -> dict[str, Stage]:
        """Return the stages that training reads, apart from the rows."""
        stages: dict[str, Stage] = {"features": self.clone(ExtractFeatures)}
        if self.plan.stores_row_features:
            stages["rows"] = self.clone(ExtractPrivateFeatures)
        return stages | embedding_stages(self, "public", "private")


class ChargedStage(TrainingStage):
    """Pay for a run and train it. The key names the ledger's result, so only a new run changes it."""

    def run(self) -> None:
        steps = self.steps_on(self.inputs() | self.inputs(self.feature_stages()))
        self.plan.ledgers.retry_after_race(steps.approve)
        steps.pay()
        self.build_once()

    def key_parts(self, inputs: Inputs) -> object:
        charge = self.steps_on(inputs).charge
        if not charge.is_settled():
            return None
        return [charge.outcome("result"), charge.delta]

    def build(self, inputs: Inputs, folder: Path) -> None:
        if self.plan.holdout:
            inputs = inputs | self.inputs(self.feature_stages())
        steps = self.steps_on(inputs)
        steps.weights.save(folder)
        steps.save_holdout(folder)

    def found_finished(self) -> None:
        say(REUSED_MODEL)


class TrainDPSGD(ChargedStage):
    """Train by DP-SGD."""

    takes = (DpsgdFlags,)


class TrainFederated(ChargedStage):
    """Train by DP-FedAvg."""

    takes = (FederatedFlags,)


class TrainPlainFederated(TrainingStage):
    """Train by federated averaging with no privacy. It charges nothing, and its model is never released."""

    takes = (FederatedFlags,)
    plan: FederatedPlan

    def upstream(self) -> dict[str, Stage]:
        return super().upstream() | self.feature_stages()

    def key_parts(self, inputs: Inputs) -> object:
        plan = self.plan
        return [contents(inputs), plan.settings, plan.descent.evaluate_every, plan.insecure_noise_seed]

    def build(self, inputs: Inputs, folder: Path) -> None:
        checkpoint = Checkpoint(folder.with_suffix(".checkpoint"))  # beside the draft, which a rerun empties
        self.steps_on(inputs).unprotected_weights(checkpoint).save(folder)
        checkpoint.path.unlink()


class TrainedRelease(Spender, ReleaseStage, GradientStage):
    """Write the release of a trained model."""

    format_version = 4

    def trainer(self) -> TrainingStage:
        """Return the stage that trains the model."""
        raise NotImplementedError

    def upstream(self) -> dict[str, Stage]:
        public = {"public": self.clone(LoadPublicData), **embedding_stages(self, "public")}
        return {"model": self.trainer(), **public}

    def key_parts(self, inputs: Inputs) -> object:
        names = list(PUBLIC_FILES)
        if self.plan.holdout:
            names.append(HOLDOUT_FILE)
        files = [digest_file(inputs["model"].folder / name) for name in names]
        return [inputs["public"].content, files, self.plan.report_key()]

    def build(self, inputs: Inputs, folder: Path) -> None:
        self.steps_on(inputs).publish(folder)

    def release_stage(self) -> "TrainedRelease":
        return self

    def last_stages(self) -> list[Stage]:
        return [*self.trainer().upstream().values(), *self.trainer().feature_stages().values(), self]

    def paid_by(self) -> Charge | None:
        if not self.plan.spends:
            return None
        trainer = self.trainer()
        return trainer.steps_on(trainer.inputs()).charge

    def found_finished(self) -> None:
        self.trainer().found_finished()
        super().found_finished()

    def show(self) -> None:
        trainer = self.trainer()
        say_summary(training_summary(trainer.steps_on(trainer.inputs()), self.folder(), trainer.folder()))


class RunDPSGD(TrainedRelease):
    """Train a model on the private rows with clipped, noisy gradients. It needs no public pool."""

    takes = (DpsgdFlags,)

    def trainer(self) -> TrainingStage:
        return self.clone(TrainDPSGD)


class RunFederated(TrainedRelease):
    """Train by federated averaging, simulated on this machine, with a guarantee for each client."""

    takes = (FederatedFlags,)
    settings: FederatedFlags

    def trainer(self) -> TrainingStage:
        if self.settings.no_privacy:
            return self.clone(TrainPlainFederated)
        return self.clone(TrainFederated)

    def folder_for(self, key: str) -> Path:
        if self.settings.no_privacy:
            return Path(self.artifacts_dir) / "private" / "unprotected" / f"NO-GUARANTEE-{key[:16]}"
        return super().folder_for(key)
