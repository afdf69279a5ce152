"""The stages that read the data. All methods share them."""

import functools
from pathlib import Path
from typing import Any

from pipeline.spec.data import DataFlags
from tasks.runtime.stage import Inputs, Stage, contents
from tasks.runtime.task import SettingsTask
from tasks.terminal import progress


class FetchData(SettingsTask):
    takes = (DataFlags,)
    serves_every_method = True

    def complete(self) -> bool:
        return self.plan.source.is_available()

    def run(self) -> None:
        progress(f"Downloading {self.settings.dataset} to {self.settings.data_dir}")
        self.plan.source.fetch()


class DataStage(Stage):
    takes = (DataFlags,)
    serves_every_method = True


class LoadStage(DataStage):
    """A stage whose key comes from the user's files."""

    def fingerprint(self) -> Any:
        source = self.plan.source
        return source.public_fingerprint() if self.kind == "public" else source.private_fingerprint()

    def key_parts(self, inputs: Inputs) -> Any:
        return [contents(inputs), self._first_fingerprint if self.looks_once else self.fingerprint()]

    def build(self, inputs: Inputs, folder: Path) -> None:
        steps = self.steps_on(inputs)
        (steps.public if self.kind == "public" else steps.private).save(folder)
        if self.key_parts(inputs)[1] != self.fingerprint():
            raise self._changed()

    @functools.cached_property
    def _first_fingerprint(self) -> Any:
        return self.fingerprint()


class LoadPublicData(LoadStage):
    kind = "public"
    format_version = 5

    def requires(self) -> list[Any]:
        return [self.clone(FetchData)]


class LoadPrivateData(LoadStage):
    kind = "rows"
    format_version = 6
    needs = {"public": LoadPublicData}
