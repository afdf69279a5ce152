"""The stages that read the data and prepare its features. All methods share them."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from models.features import features_identity
from models.runs.data import Preparation
from tasks.runtime.stage import Inputs, Stage, contents
from tasks.runtime.task import SettingsTask, Task
from tasks.terminal import progress


class FetchData(SettingsTask):
    takes = (Preparation,)

    def complete(self) -> bool:
        return self.settings.source().is_available()

    def run(self) -> None:
        progress(f"Downloading {self.settings.dataset} to {self.settings.data_dir}")
        self.settings.source().fetch()


class DataStage(Stage):
    takes = (Preparation,)
    settings: Preparation


class LoadStage(DataStage):
    """A stage whose key comes from the user's files."""

    def fingerprint(self) -> Any:
        source = self.steps_on({}).source
        return source.public_fingerprint() if self.kind == "public" else source.private_fingerprint()

    def key_parts(self, inputs: Inputs) -> Any:
        return [contents(inputs), self._first_fingerprint if self.settings.looks_once else self.fingerprint()]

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
    format_version = 3

    def requires(self) -> list[Any]:
        return [self.clone(FetchData)]


class LoadPrivateData(LoadStage):
    kind = "rows"
    format_version = 4
    needs = {"public": LoadPublicData}


class ExtractFeatures(DataStage):
    kind = "features"
    format_version = 3
    needs = {"public": LoadPublicData}

    def key_parts(self, inputs: Inputs) -> Any:
        return [contents(inputs), features_identity(self.settings.features_name())]

    def build(self, inputs: Inputs, folder: Path) -> None:
        self.steps_on(inputs).features.save(folder)


class ExtractPrivateFeatures(DataStage):
    """For the methods that train on all the private rows at once."""

    kind = "row-features"
    needs = {"private": LoadPrivateData, "features": ExtractFeatures}

    def build(self, inputs: Inputs, folder: Path) -> None:
        np.save(folder / "features.npy", self.steps_on(inputs).private_features)


class BuildGraph(DataStage):
    kind = "graph"
    format_version = 3
    priority = 100  # the longest single task: start it before the teachers' batches
    needs = {"public": LoadPublicData, "features": ExtractFeatures}

    def build(self, inputs: Inputs, folder: Path) -> None:
        self.steps_on(inputs).graph.save(folder)


def row_stages(task: Task) -> dict[str, Stage]:
    """All that a run's charge is found by."""
    return {"private": task.clone(LoadPrivateData), "public": task.clone(LoadPublicData)}


def pool_stages(task: Task, *, with_graph: bool) -> dict[str, Stage]:
    graph = {"graph": task.clone(BuildGraph)} if with_graph else {}
    return {"public": task.clone(LoadPublicData), "features": task.clone(ExtractFeatures), **graph}
