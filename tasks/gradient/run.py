"""RunDPSGD and RunFederated: the whole job, and its summary."""

import csv
from pathlib import Path
from typing import Any

from pipeline.gradient.flags import DpsgdFlags, FederatedFlags
from pipeline.gradient.plan import FederatedPlan, GradientPlan
from pipeline.gradient.steps import HISTORY_FILE, PUBLIC_FILES
from pipeline.privacy.accounting.rounding import epsilon_text
from pipeline.privacy.ledger.charge import Charge
from pipeline.steps import HOLDOUT_FILE
from pipeline.storage.digests import digest_file
from pipeline.storage.files import read_json
from tasks.dry_run import Spender
from tasks.embeddings import embedding_stages
from tasks.gradient.training import (
    TrainDPSGD,
    TrainFederated,
    TrainingStage,
    TrainPlainFederated,
)
from tasks.loading import LoadPublicData
from tasks.past_runs import ReleaseStage
from tasks.runtime.stage import Inputs, Stage
from tasks.summary import guarantee_field, say_summary


class TrainedRelease(Spender, ReleaseStage):
    format_version = 4
    plan: GradientPlan

    def trainer(self) -> TrainingStage:
        raise NotImplementedError

    def upstream(self) -> dict[str, Stage]:
        return {
            "model": self.trainer(),
            "public": self.clone(LoadPublicData),
            **embedding_stages(self, "public"),
        }

    def key_parts(self, inputs: Inputs) -> Any:
        names = (*PUBLIC_FILES, *[HOLDOUT_FILE] * bool(self.plan.holdout))
        files = [digest_file(inputs["model"].folder / name) for name in names]
        return [inputs["public"].content, files, self.plan.report_key()]

    def release_stage(self) -> Stage:
        return self

    def last_stages(self) -> list[Stage]:
        return [*self.trainer().upstream().values(), *self.trainer().feature_stages().values(), self]

    def found_finished(self) -> None:
        self.trainer().found_finished()
        super().found_finished()

    def paid_by(self) -> Charge | None:
        trainer = self.trainer()
        return trainer.steps_on(trainer.inputs()).charge if self.plan.spends else None

    def show(self) -> None:
        plan, folder, trainer = self.plan, self.folder(), self.trainer()
        report = read_json(folder / "report.json")
        is_newton = report["settings"].get("optimizer") == "newton"
        fields = [guarantee_field(report)]
        if report["epsilon"] is not None:
            older = epsilon_text(report["moments_accountant_epsilon"])
            fields += [] if is_newton else [("Moments accountant", f"{older} (the older, looser figure)")]
            fields += [("Unit of privacy", report["unit"])]
        if plan.spends:
            noise = "{steps:,} steps, sample rate {sample_rate:g}, noise multiplier {noise_multiplier:g}"
            noise = "{steps} full-batch Newton steps" if is_newton else noise
            fields += [("Mechanism", noise.format(**report["mechanism"]))]
        steps = trainer.steps_on(trainer.inputs())
        say_summary(steps, folder, f"{plan.descent.model.name} model", fields, self._private_fields())

    def _private_fields(self) -> list[tuple[str, str]]:
        return []


class RunDPSGD(TrainedRelease):
    """Train a model on the private rows with clipped, noisy gradients. It needs no public pool."""

    takes = (DpsgdFlags,)

    def trainer(self) -> TrainingStage:
        return self.clone(TrainDPSGD)


class RunFederated(TrainedRelease):
    """Train by federated averaging, simulated on this machine, with a guarantee for each client."""

    takes = (FederatedFlags,)
    plan: FederatedPlan

    def trainer(self) -> TrainingStage:
        return self.clone(TrainPlainFederated if self.settings.no_privacy else TrainFederated)

    def folder_for(self, key: str) -> Path:
        if self.settings.no_privacy:
            return Path(self.artifacts_dir) / "private" / "unprotected" / f"NO-GUARANTEE-{key[:16]}"
        return super().folder_for(key)

    def _private_fields(self) -> list[tuple[str, str]]:
        path = self.trainer().folder() / HISTORY_FILE
        *_, last = csv.DictReader(path.read_text(encoding="utf-8").splitlines())
        accuracy = last["held_out_accuracy"]
        held_out = accuracy and f"{float(accuracy):.1%} accuracy (private: do not publish)"
        return [*[("Held-out clients", held_out)] * bool(held_out), ("History (private)", str(path))]
