"""The whole job, by DP-SGD or by federated averaging."""

import csv
import dataclasses
from pathlib import Path
from typing import Any

from models.publishing import publish
from models.rows import Rows
from pipeline.claim import METHOD_NAMES, Claim, describe
from pipeline.digests import digest_file
from pipeline.figures import epsilon_text
from pipeline.files import read_json, read_tensors
from pipeline.ledger.overview import total_fields
from tasks.base import Inputs, Stage
from tasks.data import LoadPublicData
from tasks.dry_run import Spender
from tasks.flags.report import HOLDOUT_FILE
from tasks.flags.training import DpsgdFlags, FederatedFlags, TrainingFlags
from tasks.summary import guarantee_field, quality_fields
from tasks.terminal import say, say_fields
from tasks.training import (
    CLAIM,
    HISTORY_FILE,
    PUBLIC_FILES,
    WEIGHTS,
    ChargedStage,
    TrainDPSGD,
    TrainFederated,
    TrainingStage,
    TrainPlainFederated,
)


class TrainedRelease(Spender, TrainingFlags, Stage):
    """The key, which names the folder, covers only what is public."""

    kind = "release"
    format_version = 2

    def trainer(self) -> TrainingStage:
        raise NotImplementedError

    def upstream(self) -> dict[str, Stage]:
        return {"model": self.trainer(), "public": self.clone(LoadPublicData)}

    def key_parts(self, inputs: Inputs) -> Any:
        names = (*PUBLIC_FILES, *[HOLDOUT_FILE] * bool(self.holdout))
        files = [digest_file(inputs["model"].folder / name) for name in names]
        return [inputs["public"].content, files, self.report_key()]

    def folder_for(self, key: str) -> Path:
        return self.release_folder(key)

    def build(self, inputs: Inputs, folder: Path) -> None:
        trained = inputs["model"].folder
        setup = self.trainer().setup(trained, inputs["public"].folder)
        public, release = setup.public, setup.release(read_tensors(trained / WEIGHTS))
        release = dataclasses.replace(release, _former_reader=self.keeps_former_reader())
        pool, test = (Rows(x, setup.featurizer) for x in (public.pool, public.test_x))
        evidence = publish(folder, release, public, pool, test, self.scoring(public, trained))
        describe(folder, Claim(**read_json(trained / CLAIM)), public, evidence)

    def found_finished(self) -> None:
        self.trainer().found_finished()
        super().found_finished()

    def show(self) -> None:
        folder, trainer = self.folder(), self.trainer()
        report = read_json(folder / "report.json")
        fields = [*quality_fields(report, "Model"), guarantee_field(report)]
        is_newton = report["settings"].get("optimizer") == "newton"
        if report["epsilon"] is not None:
            older = epsilon_text(report["moments_accountant_epsilon"])
            fields += [] if is_newton else [("Moments accountant", f"{older} (the older, looser figure)")]
            fields += [("Unit of privacy", report["unit"])]
        if isinstance(trainer, ChargedStage):
            noise = "{steps:,} steps, sample rate {sample_rate:g}, noise multiplier {noise_multiplier:g}"
            if is_newton:
                noise = "{steps} full-batch Newton steps"
            fields += [("Mechanism", noise.format(**report["mechanism"]))]
            fields += [
                *total_fields(trainer.training(trainer.inputs()).ledger, self.delta),
                ("Release", str(folder)),
            ]
        else:
            fields += [("Model (private)", str(folder))]
        fields += [("Report", str(folder / "report.html")), *self._private_fields()]
        say_fields(
            f"{METHOD_NAMES[report['method']]} on {self.source().name}: {self.learner().name} model", fields
        )
        for note in filter(
            None,
            [
                *report["findings"],
                report.get("note"),
                self.source().note,
                self.former_note(len(report["classes"])),
            ],
        ):
            say(note)
        if report["pool_rows"] or report["test_rows"]:
            say("The public pool and the test rows get no protection.")

    def _private_fields(self) -> list[tuple[str, str]]:
        return []


class RunDPSGD(DpsgdFlags, TrainedRelease):
    """Train a model on the private rows with clipped, noisy gradients. It needs no public pool."""

    def trainer(self) -> TrainingStage:
        return self.clone(TrainDPSGD)


class RunFederated(FederatedFlags, TrainedRelease):
    """Train by federated averaging, simulated on this machine, with a guarantee for each client."""

    def spends(self) -> bool:
        return not self.no_privacy

    def trainer(self) -> TrainingStage:
        return self.clone(TrainPlainFederated if self.no_privacy else TrainFederated)

    def folder_for(self, key: str) -> Path:
        if self.no_privacy:
            return Path(self.artifacts_dir) / "private" / "unprotected" / f"NO-GUARANTEE-{key[:16]}"
        return super().folder_for(key)

    def _private_fields(self) -> list[tuple[str, str]]:
        path = self.trainer().folder() / HISTORY_FILE
        *_, last = csv.DictReader(path.read_text(encoding="utf-8").splitlines())
        accuracy = last["held_out_accuracy"]
        held_out = (
            [("Held-out clients", f"{float(accuracy):.1%} accuracy (private: do not publish)")]
            if accuracy
            else []
        )
        return [*held_out, ("History (private)", str(path))]
