"""Loading the two sides of the data, and preparing the public one."""

from pathlib import Path
from typing import Any

from models.features import PublicFeatures
from models.pool import Pool
from pipeline.datasets import PublicData
from tasks.base import Inputs, Stage, Task, contents
from tasks.flags import DataFlags, FeatureFlags
from tasks.terminal import progress


class FetchData(DataFlags, Task):
    def complete(self) -> bool:
        return self.source().is_available()

    def run(self) -> None:
        progress(f"Downloading {self.dataset} to {self.data_dir}")
        self.source().fetch()


class LoadPrivateData(DataFlags, Stage):
    kind = "rows"

    def requires(self) -> list[Any]:
        return [self.clone(FetchData)]

    def key_parts(self, inputs: Inputs) -> Any:
        return self.source().private_fingerprint()

    def build(self, inputs: Inputs, folder: Path) -> None:
        progress(f"Loading {self.source().name}")
        self.source().load_private().save(folder)


class LoadPublicData(DataFlags, Stage):
    kind = "public"

    def requires(self) -> list[Any]:
        return [self.clone(FetchData)]

    def key_parts(self, inputs: Inputs) -> Any:
        return self.source().public_fingerprint()

    def build(self, inputs: Inputs, folder: Path) -> None:
        self.source().load_public().save(folder)


class ExtractFeatures(FeatureFlags, Stage):
    kind = "features"

    def upstream(self) -> dict[str, Stage]:
        return {"public": self.clone(LoadPublicData)}

    def key_parts(self, inputs: Inputs) -> Any:
        return [contents(inputs), self.features_name()]

    def build(self, inputs: Inputs, folder: Path) -> None:
        progress("Computing the public features")
        public = PublicData.load(inputs["public"].folder)
        PublicFeatures.of(self.features_name(), public.pool, public.test_x).save(folder)


class BuildGraph(FeatureFlags, Stage):
    kind = "graph"
    priority = 100  # the longest single task: start it before the teachers' batches

    def upstream(self) -> dict[str, Stage]:
        return pool_stages(self, with_graph=False)

    def build(self, inputs: Inputs, folder: Path) -> None:
        from models.graph import PoolGraph

        progress("Linking similar rows of the public pool")
        pool = load_pool(inputs, seed=0)
        PoolGraph.of(pool.features, pool.nb_classes).save(folder)


def pool_stages(task: Task, *, with_graph: bool) -> dict[str, Stage]:
    """The stages that `load_pool` reads."""
    graph = {"graph": task.clone(BuildGraph)} if with_graph else {}
    return {"public": task.clone(LoadPublicData), "features": task.clone(ExtractFeatures), **graph}


def load_pool(inputs: Inputs, seed: int) -> Pool:
    from models.graph import PoolGraph

    return Pool(
        features=PublicFeatures.load(inputs["features"].folder).pool,
        nb_classes=len(PublicData.load(inputs["public"].folder).classes),
        seed=seed,
        graph=PoolGraph.load(inputs["graph"].folder) if "graph" in inputs else None,
    )
