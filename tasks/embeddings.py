"""The stages that put the rows through a pretrained model, once for all methods and settings."""

import contextlib
import importlib
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np

from models.devices.gpu_arrays import uses_gpu
from models.features import FEATURE_FILES
from models.features.embedding_pieces import Pieces
from models.features.embeddings import Embeddings
from models.features.names import ModelName, features_identity, is_pretrained
from pipeline.data_steps import EMBEDDED
from pipeline.spec.data import DataFlags
from pipeline.spec.declaring import integer, switch
from pipeline.storage.digests import digest_file, digest_json
from pipeline.storage.files import read_json
from tasks.loading import DataStage, LoadPrivateData, LoadPublicData
from tasks.runtime.cluster import is_central
from tasks.runtime.configure import threads_for_one_of
from tasks.runtime.stage import Inputs, Stage, contents
from tasks.runtime.task import SettingsTask, Task
from tasks.terminal import progress

SHARES = 8


def _nb_shares(device: str) -> int:
    """Return how many tasks share the embedding of one side's rows.

    Each is a process, which on a GPU would start CUDA and load the model for itself.
    """
    if uses_gpu(device) and not is_central():
        return 1
    return SHARES


class FetchEncoder(DataStage):
    """Fetch the pretrained model, and store it."""

    kind = "encoder"
    format_version = 2
    needs = {"public": LoadPublicData}

    def key_parts(self, inputs: Inputs) -> object:
        name = self.plan.features
        named = ModelName.parse(name)
        settings = sorted(Path(named.model).rglob("*.json")) if named.is_folder else []
        return [contents(inputs), features_identity(name), list(map(digest_file, settings))]

    def build(self, inputs: Inputs, folder: Path) -> None:
        progress("Fetching the pretrained model")
        self.steps_on(inputs).encoder.save(folder)


class EmbeddingStage(DataStage):
    """A stage that joins the pieces which its EmbedShare tasks computed.

    Its key has only the model and the rows, so other labels, units or scored rows change nothing.
    """

    kind = "embeddings"
    side: ClassVar[str]  # "public" or "private"
    files: ClassVar[tuple[str, ...]]  # those that hold the rows, in that side's artifact

    def requires(self) -> Sequence[Task]:
        # Before the shares fork, so that they need not each import it.
        for library in ("models.devices.torch_device", "transformers.modeling_utils"):
            with contextlib.suppress(ImportError):
                importlib.import_module(library)
        return [
            self.clone(EmbedShare, is_private=self.side == "private", share=each)
            for each in range(_nb_shares(self.settings.device))
        ]

    def key_parts(self, inputs: Inputs) -> object:
        description, weights = (inputs["encoder"].folder / name for name in FEATURE_FILES)
        stored = read_json(description)
        rows = [digest_file(inputs[self.side].folder / name) for name in self.files]
        return [
            stored["settings"],
            len(stored["encoding"]["columns"]),
            stored["encoding"]["texts"],
            digest_file(weights),
            rows,
        ]

    def pieces(self, inputs: Inputs) -> Pieces:
        """Return this side's rows in pieces, whose embeddings are kept in the work folder until joined."""
        steps = self.steps_on(inputs)
        if self.side == "private":
            x = steps.private.x
        else:
            x = np.concatenate([steps.public.pool, steps.public.test_x])
        return Pieces(self.work_folder() / digest_json(self.key_parts(inputs)), x)

    def report(self, estimate: str, done: int, total: int) -> None:
        progress(f"Embedding the {self.side} rows, {estimate}", done, total)

    def build(self, inputs: Inputs, folder: Path) -> None:
        pieces = self.pieces(inputs)
        Embeddings.save(folder, pieces.x, pieces.whole(self.steps_on(inputs).encoder, self.report))

    def run(self) -> None:
        self.build_once()
        shutil.rmtree(self.pieces(self.inputs()).folder, ignore_errors=True)


class EmbedPublicRows(EmbeddingStage):
    """Embed the pool and the test rows."""

    side = "public"
    files = ("pool.npy", "test_x.npy")
    needs = {"encoder": FetchEncoder, "public": LoadPublicData}


class EmbedPrivateRows(EmbeddingStage):
    """Embed the private rows."""

    side = "private"
    files = ("x.npy",)
    needs = {"encoder": FetchEncoder, "private": LoadPrivateData}


class EmbedShare(SettingsTask):
    """Embed one share of an EmbeddingStage's pieces, so that workers can do them in parallel."""

    takes = (DataFlags,)
    is_private = switch("Of the private rows")
    share = integer(0, "Which share of the pieces")

    @property
    def stage(self) -> EmbeddingStage:
        return self.clone(EmbedPrivateRows if self.is_private else EmbedPublicRows)

    def requires(self) -> list[Stage]:
        return list(self.stage.upstream().values())

    def complete(self) -> bool:
        if not all(stage.complete() for stage in self.requires()):
            return False
        if self.stage.complete():
            return True
        pieces = self.stage.pieces(self.stage.inputs())
        return not pieces.unfinished(self.share, _nb_shares(self.settings.device))

    def run(self) -> None:
        if self.complete():
            return
        import torch

        inputs = self.stage.inputs()
        pieces = self.stage.pieces(inputs)
        threads = torch.get_num_threads()
        nb_shares = _nb_shares(self.settings.device)
        torch.set_num_threads(min(threads, threads_for_one_of(nb_shares)))
        try:
            unfinished = pieces.unfinished(self.share, nb_shares)
            pieces.compute(unfinished, self.stage.steps_on(inputs).encoder, self.stage.report)
        finally:
            torch.set_num_threads(threads)


def embedding_stages(task: SettingsTask, *sides: str) -> dict[str, Stage]:
    """Return the stages that embed these sides' rows. There are none unless the features are pretrained."""
    if not is_pretrained(task.plan.features):
        return {}
    kinds = {"public": EmbedPublicRows, "private": EmbedPrivateRows}
    return {f"{EMBEDDED}{side}": task.clone(kinds[side]) for side in sides}
