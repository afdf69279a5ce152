"""The stages that prepare the data's features. All methods share them."""

from pathlib import Path

import numpy as np

from models.features.names import features_identity
from pipeline.pate.steps import pool_graph
from tasks.embeddings import FetchEncoder, embedding_stages
from tasks.loading import DataStage, LoadPrivateData, LoadPublicData
from tasks.runtime.stage import Inputs, Stage, contents
from tasks.runtime.task import Task


class ExtractFeatures(DataStage):
    """Fit the featurizer on public data, and store it with the features of the pool and the test rows."""

    kind = "features"
    format_version = 3

    def upstream(self) -> dict[str, Stage]:
        stages: dict[str, Stage] = {"public": self.clone(LoadPublicData)}
        embedded = embedding_stages(self, "public")
        if embedded:
            stages["encoder"] = self.clone(FetchEncoder)
        return stages | embedded

    def key_parts(self, inputs: Inputs) -> object:
        return [contents(inputs), features_identity(self.plan.features)]

    def build(self, inputs: Inputs, folder: Path) -> None:
        self.steps_on(inputs).features.save(folder)


class ExtractPrivateFeatures(DataStage):
    """Store the private rows' features, for the methods that train on all those rows at once."""

    kind = "row-features"
    needs = {"private": LoadPrivateData, "features": ExtractFeatures}

    def upstream(self) -> dict[str, Stage]:
        return super().upstream() | embedding_stages(self, "private")

    def build(self, inputs: Inputs, folder: Path) -> None:
        np.save(folder / "features.npy", self.steps_on(inputs).private_features)


class BuildGraph(DataStage):
    """Link similar rows of the public pool."""

    kind = "graph"
    format_version = 3
    priority = 100  # the longest single task: start it before the teachers' batches
    needs = {"public": LoadPublicData, "features": ExtractFeatures}

    def build(self, inputs: Inputs, folder: Path) -> None:
        pool_graph(self.steps_on(inputs)).save(folder)


def row_stages(task: Task) -> dict[str, Stage]:
    """Return the stages that read the rows, which are all that it takes to find a run's charge."""
    return {"private": task.clone(LoadPrivateData), "public": task.clone(LoadPublicData)}


def pool_stages(task: Task, *, with_graph: bool) -> dict[str, Stage]:
    """Return the stages of the public pool: its rows, its features and, if it is wanted, its graph."""
    stages = {"public": task.clone(LoadPublicData), "features": task.clone(ExtractFeatures)}
    if with_graph:
        stages["graph"] = task.clone(BuildGraph)
    return stages
