"""Loading the two sides of the data, and preparing the public one."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from luigi.cmdline_parser import CmdlineParser

from models.features import Featurizer, PublicFeatures, features_identity
from models.pool import Pool
from models.rows import Rows
from pipeline.datasets import PrivateData, PublicData, Source
from tasks.base import Inputs, Stage, Task, contents
from tasks.flags.data import DataFlags
from tasks.parameters import switch
from tasks.terminal import progress, say


class FetchData(DataFlags, Task):
    def complete(self) -> bool:
        return self.source().is_available()

    def run(self) -> None:
        progress(f"Downloading {self.dataset} to {self.data_dir}")
        self.source().fetch()


class DataStage(DataFlags, Stage):
    """It knows only the data flags, so the run that needs it says how the files are read."""

    former_reader = switch("Read the files as ledger format 1 did")


class LoadStage(DataStage):
    """A stage whose key comes from the user's files."""

    def files(self) -> Source:
        return self.source(former_reader=self.former_reader)

    def fingerprint(self) -> Any:
        raise NotImplementedError

    def load(self, inputs: Inputs, folder: Path) -> None:
        raise NotImplementedError

    def key_parts(self, inputs: Inputs) -> Any:
        # A command looks once, since listing a large folder is slow. A program may edit files between runs.
        return [
            contents(inputs),
            self._first_fingerprint if CmdlineParser.get_instance() else self.fingerprint(),
        ]

    def build(self, inputs: Inputs, folder: Path) -> None:
        self.load(inputs, folder)
        if self.key_parts(inputs)[1] != self.fingerprint():
            raise self._changed()

    @functools.cached_property
    def _first_fingerprint(self) -> Any:
        return self.fingerprint()


class LoadPublicData(LoadStage):
    kind = "public"

    def requires(self) -> list[Any]:
        return [self.clone(FetchData)]

    def fingerprint(self) -> Any:
        return self.files().public_fingerprint()

    def load(self, inputs: Inputs, folder: Path) -> None:
        self.files().load_public(say).save(folder)


class LoadPrivateData(LoadStage):
    kind = "rows"
    format_version = 2

    def upstream(self) -> dict[str, Stage]:
        return {"public": self.clone(LoadPublicData)}

    def fingerprint(self) -> Any:
        return self.files().private_fingerprint()

    def load(self, inputs: Inputs, folder: Path) -> None:
        progress(f"Loading {self.source().name}")
        self.files().load_private(PublicData.load(inputs["public"].folder), say).save(folder)


class ExtractFeatures(DataStage):
    kind = "features"
    format_version = 3

    def upstream(self) -> dict[str, Stage]:
        return {"public": self.clone(LoadPublicData)}

    def key_parts(self, inputs: Inputs) -> Any:
        return [contents(inputs), features_identity(self.features_name())]

    def build(self, inputs: Inputs, folder: Path) -> None:
        progress("Computing the public features")
        public = PublicData.load(inputs["public"].folder)
        PublicFeatures.of(
            self.features_name(), public.encoding, public.pool, public.test_x, self.device
        ).save(folder)


class ExtractPrivateFeatures(DataStage):
    """For the methods that train on all the private rows at once."""

    kind = "row-features"

    def upstream(self) -> dict[str, Stage]:
        return {"private": self.clone(LoadPrivateData), "features": self.clone(ExtractFeatures)}

    def build(self, inputs: Inputs, folder: Path) -> None:
        progress("Computing the private rows' features")
        featurizer = Featurizer.load(inputs["features"].folder, self.device)
        np.save(folder / "features.npy", featurizer(PrivateData.load(inputs["private"].folder).x))


class BuildGraph(DataStage):
    kind = "graph"
    format_version = 3
    priority = 100  # the longest single task: start it before the teachers' batches

    def upstream(self) -> dict[str, Stage]:
        return pool_stages(self, with_graph=False)

    def build(self, inputs: Inputs, folder: Path) -> None:
        from models.graph import PoolGraph

        progress("Linking similar rows of the public pool")
        features, public = (
            PublicFeatures.load(inputs["features"].folder),
            PublicData.load(inputs["public"].folder),
        )
        is_ordered = features.featurizer.is_whitened
        PoolGraph.of(features.pool, len(public.classes), strongest_first=is_ordered).save(folder)


def pool_stages(task: Task, *, with_graph: bool) -> dict[str, Stage]:
    """The stages that `load_pool` reads."""
    graph = {"graph": task.clone(BuildGraph)} if with_graph else {}
    return {"public": task.clone(LoadPublicData), "features": task.clone(ExtractFeatures), **graph}


def load_pool(inputs: Inputs, seed: int) -> Pool:
    from models.graph import PoolGraph

    public, features = (
        PublicData.load(inputs["public"].folder),
        PublicFeatures.load(inputs["features"].folder),
    )
    return Pool(
        rows=Rows(public.pool, features.featurizer, features.pool),
        nb_classes=len(public.classes),
        seed=seed,
        graph=PoolGraph.load(inputs["graph"].folder) if "graph" in inputs else None,
    )
