"""The cached stage: a task that builds one artifact, whose key comes from its inputs' content."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

import luigi

from models.learners.snapshot import generators_restored
from pipeline.data_steps import DataRun, DataSteps
from pipeline.errors import UserError
from pipeline.graph import AnyStep, Built, Inputs, PaidStep
from pipeline.privacy.ledger.journal import DamagedLedger
from pipeline.spec.data import DataFlags
from pipeline.spec.declaring import Group
from pipeline.storage.artifacts import Artifact
from pipeline.storage.build_lock import building_alone
from pipeline.storage.digests import digest_json
from tasks.runtime import failures
from tasks.runtime.task import Output, Scheduled, SettingsTask, Task
from tasks.terminal import say

S = TypeVar("S", bound=DataRun)
Seen = dict["Cached", Built | None]  # saves checking a stage twice in one walk of the graph

# The stage that caches each step, for the runs that take these flags. A stage lists itself here.
_STAGES: dict[tuple[type[AnyStep], tuple[Group, ...]], type["Stage"]] = {}


class StageState(NamedTuple):
    """How far a stage has got, with its folder or the damaged file if there is one."""

    status: Literal["done", "missing", "damaged"]
    path: Path | None = None


class RunTask(SettingsTask):
    """A task of a run, which finds the run's other stages by their steps."""

    def target(self) -> Output:
        """Return the task's `output`, for when it has no detour."""
        raise NotImplementedError

    def is_done(self) -> bool:
        """Return whether the task is `complete`, for when it has no detour."""
        raise NotImplementedError

    def output(self) -> Output:
        return self.detour.output() if self.detour else self.target()

    def complete(self) -> bool:
        return self.detour.complete() if self.detour else self.is_done()

    def stage_of(self, step: AnyStep) -> "Stage":
        """Return the stage that caches this step of the run."""
        stage = _STAGES.get((type(step), self.takes)) or _STAGES[type(step), (DataFlags,)]
        return self.clone(stage, **vars(step))

    def stages_of(self, steps: Iterable[AnyStep]) -> dict[str, "Cached"]:
        """Return the stages that cache these steps, by each step's name."""
        return {step.name: self.stage_of(step) for step in steps}


class Cached(RunTask):
    """A task that builds one artifact. All but a comparison are a `Stage`.

    The key is known only once the inputs are built. So damage anywhere upstream makes a task
    incomplete, and if the repaired input comes out the same, the task finds its work done.
    """

    kind: ClassVar[str]  # names the folder of its artifacts
    format_version: ClassVar[int]

    def upstream(self) -> dict[str, "Cached"]:
        """Return the tasks whose content this one's key depends on, by name."""
        raise NotImplementedError

    def key_parts(self, inputs: Inputs) -> object:
        """Return all that the content depends on, or None while that is not yet known."""
        raise NotImplementedError

    def build(self, inputs: Inputs, folder: Path) -> None:
        """Write the artifact's files into `folder`."""
        raise NotImplementedError

    def folder_for(self, key: str) -> Path:
        """Return the folder of the artifact that has this key."""
        return Path(self.artifacts_dir) / "private" / self.kind / key[:16]

    def input_stages(self) -> list["Cached"]:
        """Return the stages of the inputs, which `upstream` names."""
        return list(self._upstream.values())

    def unfinished_inputs(self) -> list["Cached"]:
        return [stage for stage in self.input_stages() if not stage.complete()]

    def requires(self) -> Sequence[Task]:
        return self.input_stages()

    def run(self) -> Scheduled | None:
        self.build_once()
        return None

    def target(self) -> Output:
        return StageTarget(self)

    def is_done(self) -> bool:
        try:
            return self.built({}) is not None
        except failures.EXPLAINED:
            return False  # run() meets the same error, and reports it without a traceback

    def build_once(self) -> None:
        """Build the artifact, unless it is there or another process is building it."""
        inputs = self.inputs()
        artifact = self._artifact(inputs)
        if artifact is None:
            raise self._changed_error()
        with building_alone(self.work_folder(), artifact.key) as draft:
            # Luigi does not look again before run(), and another command may have been here since.
            if artifact.content() is None:
                with artifact.building(draft) as folder, generators_restored():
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

    def inputs(self, stages: dict[str, "Cached"] | None = None) -> dict[str, Built]:
        """Return the artifacts of these stages, or else of the upstream ones. All must be built."""
        inputs = _all_built(stages or self._upstream, {})
        if inputs is None:
            raise self._changed_error()
        return inputs

    @functools.cached_property
    def _upstream(self) -> dict[str, "Cached"]:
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


class Stage(Cached):
    """A task that caches one step of a run. The step gives its inputs, its key and its files."""

    caches: ClassVar[type[AnyStep]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if hasattr(cls, "caches") and cls.takes:
            cls.kind = cls.caches.kind
            cls.format_version = cls.caches.format_version
            _STAGES.setdefault((cls.caches, cls.takes), cls)

    @functools.cached_property
    def step(self) -> AnyStep:
        """The step, whose fields are parameters of this task."""
        fields = dataclasses.fields(self.caches)
        return self.caches(**{field.name: getattr(self, field.name) for field in fields})

    def upstream(self) -> dict[str, Cached]:
        return self.stages_of(self.step.inputs(self.plan))

    def key_parts(self, inputs: Inputs) -> object:
        return self.step.key(self.steps_on(inputs), inputs)

    def build(self, inputs: Inputs, folder: Path) -> None:
        self.step.write(self.steps_on(inputs), folder)

    def steps_on(self, inputs: Inputs) -> DataRun:
        """Return the library's run, which loads these inputs and computes anything else that it needs."""
        return self._steps_of_kind(DataSteps, inputs)

    def _steps_of_kind(self, kind: type[S], inputs: Inputs) -> S:
        assert not self.detour, "a task with a detour must do none of its own work"
        stored = {name: built.folder for name, built in inputs.items()}
        return kind(self.plan, stored, say, self.show_progress, show_losses=self.show_losses)

    def show_losses(self, activity: str, done: int, total: int) -> None:
        self.show_progress(activity, done, total)


class PayingStage(Stage):
    """A stage that pays for its step's result, and then copies it from the ledger."""

    step: PaidStep[Any, Any, Any]

    def stages_to_pay(self) -> dict[str, Cached]:
        """Return the stages that paying reads. They are not `upstream`, as the key names the entry."""
        return self.stages_of(self.step.inputs_to_pay(self.plan))


class StageGroup(RunTask):
    """A task with no work of its own, which is done when all that it requires are."""

    def stages(self) -> Sequence[Stage]:
        """Return the stages that it stands for."""
        raise NotImplementedError

    def is_done(self) -> bool:
        return all(stage.complete() for stage in self.stages())


class StageTarget(luigi.Target):
    """A stage's output, for programs that depend on it."""

    def __init__(self, stage: Cached) -> None:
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


def _all_built(stages: dict[str, Cached], seen: Seen) -> dict[str, Built] | None:
    inputs = {}
    for name, stage in stages.items():
        built = stage.built(seen)
        if built is None:
            return None
        inputs[name] = built
    return inputs
