"""The cached stage: a task that builds one artifact, whose key comes from its inputs' content."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple, TypeVar

import luigi

from pipeline.data_steps import DataSteps
from pipeline.errors import UserError
from pipeline.privacy.ledger.journal import DamagedLedger
from pipeline.spec.plan import DataPlan
from pipeline.storage.artifacts import Artifact
from pipeline.storage.build_lock import building_alone
from pipeline.storage.digests import digest_json
from tasks.runtime import failures
from tasks.runtime.cluster import is_central
from tasks.runtime.task import Output, Scheduled, SettingsTask, Task
from tasks.terminal import progress, say


@dataclass(frozen=True)
class Built:
    """A finished artifact: its folder, and the digest of its content."""

    folder: Path
    content: str


S = TypeVar("S", bound=DataSteps[DataPlan])
Inputs = dict[str, Built]  # by the names that the steps give them
Seen = dict["Stage", Built | None]  # saves checking a stage twice in one walk of the graph


class StageState(NamedTuple):
    """How far a stage has got, with its folder or the damaged file if there is one."""

    status: Literal["done", "missing", "damaged"]
    path: Path | None = None


class Stage(SettingsTask):
    """A task that builds one artifact.

    The key is known only once the inputs are built. So damage anywhere upstream makes a stage
    incomplete, and if the repaired input comes out the same, the stage finds its work done.
    """

    kind: ClassVar[str]
    needs: ClassVar[Mapping[str, type["Stage"]]] = {}  # its inputs, by the names that the steps give them
    format_version: ClassVar[int] = 1  # raise it when the same key would now give other content

    def upstream(self) -> dict[str, "Stage"]:
        """Return the stages whose content this one's key depends on, each by the steps' name for it."""
        return {name: self.clone(stage) for name, stage in self.needs.items()}

    def key_parts(self, inputs: Inputs) -> object:
        """Return all that the content depends on, or None while that is not yet known."""
        return contents(inputs)

    def build(self, inputs: Inputs, folder: Path) -> None:
        """Write the artifact's files into `folder`."""
        raise NotImplementedError

    def steps_on(self, inputs: Inputs) -> DataSteps[DataPlan]:
        """Return the library's steps for this run, which do the real work.

        They load these inputs from their folders, and compute anything else when it is first needed.
        """
        return self._steps_of_kind(DataSteps, inputs)

    def _steps_of_kind(self, kind: type[S], inputs: Inputs) -> S:
        assert not self.detour, "a task with a detour must do none of its own work"
        stored = {name: built.folder for name, built in inputs.items()}
        return kind(self.plan, stored, say, progress)

    def folder_for(self, key: str) -> Path:
        """Return the folder of the artifact that has this key."""
        return Path(self.artifacts_dir) / "private" / self.kind / key[:16]

    def requires(self) -> Sequence[Task]:
        return list(self._upstream.values())

    def output(self) -> Output:
        if self.detour:
            return self.detour.output()
        return StageTarget(self)

    def complete(self) -> bool:
        if self.detour:
            return self.detour.complete()
        try:
            return self.built({}) is not None
        except failures.EXPLAINED:
            return False  # run() meets the same error, and reports it without a traceback

    def run(self) -> Scheduled | None:
        if self.detour:
            return self.detour.run()
        self.build_once()
        return None

    def build_once(self) -> None:
        """Build the artifact, unless it is there or another process is building it."""
        inputs = self.inputs()
        artifact = self._artifact(inputs)
        if artifact is None:
            raise self._changed_error()
        with building_alone(self.work_folder(), artifact.key) as draft:
            # Luigi does not look again before run(), and another command may have been here since.
            if artifact.content() is None:
                with artifact.building(draft) as folder:
                    self.build(inputs, folder)
                    if self._artifact(self.inputs()) != artifact:
                        raise self._changed_error()

    def show(self) -> None:
        say(f"{self.task_family} is done: {self.folder()}")

    def built(self, seen: Seen) -> Built | None:
        """Return the finished artifact, or None if it or any input is missing or damaged."""
        if self not in seen:
            seen[self] = self._find_built(seen)
        return seen[self]

    def _find_built(self, seen: Seen) -> Built | None:
        artifact = self._artifact_if_known(seen)
        if artifact is None:
            return None
        content = artifact.content()
        return Built(artifact.folder, content) if content else None

    def _artifact_if_known(self, seen: Seen) -> Artifact | None:
        inputs = _all_built(self._upstream, seen)
        if inputs is None:
            return None
        return self._artifact(inputs)

    def state(self, seen: Seen) -> StageState:
        """Return whether the stage is done, missing or damaged."""
        try:
            if built := self.built(seen):
                return StageState("done", built.folder)
            artifact = self._artifact_if_known(seen)
        except failures.EXPLAINED as error:
            seen[self] = None  # so that later stages do not meet the same error
            if isinstance(error, DamagedLedger):
                return StageState("damaged", error.path)
            return StageState("missing")
        if artifact and artifact.folder.exists():
            return StageState("damaged", artifact.folder)
        return StageState("missing")

    def folder(self) -> Path:
        """Return the folder of the artifact, which must be built."""
        built = self.built({})
        if built is None:
            raise self._changed_error()
        return built.folder

    def inputs(self, stages: dict[str, "Stage"] | None = None) -> Inputs:
        """Return the artifacts of these stages, or else of the upstream ones. All must be built."""
        inputs = _all_built(stages or self._upstream, {})
        if inputs is None:
            raise self._changed_error()
        return inputs

    @functools.cached_property
    def _upstream(self) -> dict[str, "Stage"]:
        return self.upstream()

    def _artifact(self, inputs: Inputs) -> Artifact | None:
        parts = self.key_parts(inputs)
        if parts is None:
            return None
        key = digest_json([self.kind, self.format_version, parts])
        return Artifact(self.folder_for(key), key)

    def _changed_error(self) -> UserError:
        return UserError(
            f"The files behind {self.task_family} changed while it ran. Run the same command again."
        )


class LateStage(Stage):
    """A stage whose other inputs are scheduled only after the labels, so a refused run trains nothing."""

    def requires(self) -> Sequence[Task]:
        if is_central():  # a worker can run only what it scheduled, and just one would see them yielded
            return super().requires()
        return [self._upstream["labels"]]

    def run(self) -> Scheduled:
        if self.detour:
            yield from self.detour.run()
            return
        yield [stage for stage in self._upstream.values() if not stage.complete()]
        self.build_once()


class StageGroup(SettingsTask):
    """A task with no work of its own, which is done when all its stages are."""

    def stages(self) -> Sequence[Stage]:
        """Return the stages that it requires."""
        raise NotImplementedError

    def target(self) -> Output:
        """Return the task's `output`, for when it has no detour."""
        raise NotImplementedError

    def requires(self) -> Sequence[Stage]:
        return self.stages()

    def output(self) -> Output:
        if self.detour:
            return self.detour.output()
        return self.target()

    def complete(self) -> bool:
        if self.detour:
            return self.detour.complete()
        return all(stage.complete() for stage in self.stages())

    def run(self) -> Scheduled | None:
        if self.detour:
            return self.detour.run()
        return None


class StageTarget(luigi.Target):
    """A stage's output, for programs that depend on it."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage

    def exists(self) -> bool:
        return self._stage.complete()

    @property
    def path(self) -> str:
        """The artifact's folder, once it is built."""
        return str(self._stage.folder())

    def __str__(self) -> str:
        return self._stage.kind


class BatchesTarget(luigi.Target):
    """The output of a task whose work is shared among several stages of one kind."""

    def __init__(self, batches: Sequence[Stage]) -> None:
        self._batches = batches

    def exists(self) -> bool:
        return all(batch.complete() for batch in self._batches)

    @property
    def path(self) -> str:
        """The folder that holds the batches' folders, once they are built. Other runs' are there too."""
        return str(self._batches[0].folder().parent)

    @property
    def paths(self) -> list[str]:
        """The folder of each of this run's batches."""
        return [str(batch.folder()) for batch in self._batches]

    def __str__(self) -> str:
        return self._batches[0].kind


def contents(inputs: Inputs) -> dict[str, str]:
    """Return the digest of each input, for a key."""
    return {name: built.content for name, built in inputs.items()}


def _all_built(stages: dict[str, Stage], seen: Seen) -> Inputs | None:
    inputs = {}
    for name, stage in stages.items():
        built = stage.built(seen)
        if built is None:
            return None
        inputs[name] = built
    return inputs
