"""The stages that read the data and compute its features. All methods share them.

Each caches one step of `pipeline.data_steps`.
"""

import contextlib
import functools
import importlib
import shutil
from collections.abc import Sequence
from pathlib import Path

from models.devices.gpu import uses_gpu
from models.features.embedding_pieces import Pieces
from pipeline.data_steps import (
    EmbeddedRows,
    Encoder,
    Features,
    PrivateEmbeddings,
    PrivateFeatures,
    PrivateRows,
    PublicEmbeddings,
    PublicRows,
)
from pipeline.graph import Built, Inputs
from pipeline.spec.data import DataFlags
from pipeline.spec.declaring import integer, switch
from tasks.runtime.invocation import shares_its_job
from tasks.runtime.machine import threads_for_one_of
from tasks.runtime.stage import Cached, Stage
from tasks.runtime.task import SettingsTask, Task
from tasks.terminal import progress

EMBEDDING_SHARES = 8


class FetchData(SettingsTask):
    """Download a built-in data set, unless its files are there."""

    takes = (DataFlags,)
    serves_every_method = True

    def complete(self) -> bool:
        return self.plan.source.is_available()

    def run(self) -> None:
        progress(f"Downloading {self.settings.dataset} to {self.settings.data_dir}")
        self.plan.source.fetch()


class DataStage(Stage):
    """A stage that takes only the data's flags, so that runs of every method share its artifact."""

    takes = (DataFlags,)
    serves_every_method = True


class LoadStage(DataStage):
    """A stage whose key comes from the user's files."""

    def key_parts(self, inputs: Inputs) -> object:
        # Listing a large folder is slow, so a command looks once. A program may edit files between runs.
        if not self.is_on_command_line:
            return super().key_parts(inputs)
        built = tuple(inputs.values())
        if built not in self._first_keys:
            self._first_keys[built] = super().key_parts(inputs)
        return self._first_keys[built]

    def build(self, inputs: Inputs, folder: Path) -> None:
        super().build(inputs, folder)
        if self.key_parts(inputs) != super().key_parts(inputs):
            raise self._changed_error()

    @functools.cached_property
    def _first_keys(self) -> dict[tuple[Built, ...], object]:
        return {}


class LoadPublicData(LoadStage):
    """Read the pool and the test rows, which also settle the columns and the classes."""

    caches = PublicRows

    def requires(self) -> list[FetchData]:
        return [self.clone(FetchData)]


class LoadPrivateData(LoadStage):
    """Read the private rows."""

    caches = PrivateRows


class ExtractFeatures(DataStage):
    """Fit the featurizer on public data, and store it with the features of the pool and the test rows."""

    caches = Features


class ExtractPrivateFeatures(DataStage):
    """Store the private rows' features, for the methods that train on all those rows at once."""

    caches = PrivateFeatures


# Pretrained features. The rows go through the model once, for all methods and settings.


class FetchEncoder(DataStage):
    """Fetch the pretrained model, and store it."""

    caches = Encoder


class EmbeddingStage(DataStage):
    """A stage that joins the pieces which its EmbedShare tasks computed."""

    step: EmbeddedRows

    def requires(self) -> Sequence[Task]:
        # Before the shares fork, so that they need not each import it.
        for library in ("models.devices.torch_device", "transformers.modeling_utils"):
            with contextlib.suppress(ImportError):
                importlib.import_module(library)
        is_private = isinstance(self.step, PrivateEmbeddings)
        return [self.clone(EmbedShare, is_private=is_private, share=each) for each in range(self.nb_shares)]

    def run(self) -> None:
        self.build_once()
        shutil.rmtree(self.pieces().folder, ignore_errors=True)

    def pieces(self) -> Pieces:
        return self.step.pieces(self.steps_on(self.inputs()), self.work_folder())

    @property
    def nb_shares(self) -> int:
        """How many tasks share the work. Each is a process, which on a GPU loads the model for itself."""
        if uses_gpu(self.settings.device) and not shares_its_job():
            return 1
        return EMBEDDING_SHARES


class EmbedPublicRows(EmbeddingStage):
    """Embed the pool and the test rows."""

    caches = PublicEmbeddings


class EmbedPrivateRows(EmbeddingStage):
    """Embed the private rows."""

    caches = PrivateEmbeddings


class EmbedShare(SettingsTask):
    """Embed one share of an EmbeddingStage's pieces, so that workers can do them in parallel."""

    takes = (DataFlags,)
    serves_every_method = True
    is_private = switch("Of the private rows")
    share = integer(0, "Which share of the pieces")

    @property
    def stage(self) -> EmbeddingStage:
        return self.clone(EmbedPrivateRows if self.is_private else EmbedPublicRows)

    def requires(self) -> list[Cached]:
        return self.stage.input_stages()

    def complete(self) -> bool:
        stage = self.stage
        if stage.unfinished_inputs():
            return False
        return stage.complete() or not stage.pieces().unfinished(self.share, stage.nb_shares)

    def run(self) -> None:
        if self.complete():
            return
        import torch

        stage = self.stage
        steps = stage.steps_on(stage.inputs())
        pieces = stage.pieces()
        threads = torch.get_num_threads()
        torch.set_num_threads(min(threads, threads_for_one_of(stage.nb_shares)))
        try:
            unfinished = pieces.unfinished(self.share, stage.nb_shares)
            pieces.compute(unfinished, steps.encoder, functools.partial(stage.step.report, steps))
        finally:
            torch.set_num_threads(threads)
