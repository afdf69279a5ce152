"""Remembering runs, so that later commands can find one without its flags."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from models.features.names import FEATURES, TFIDF
from pipeline.errors import UserError
from pipeline.messages import flag
from pipeline.methods import METHODS, resolve
from pipeline.privacy.ledger.charge import Charge
from pipeline.spec.data import DataFlags
from pipeline.spec.declaring import ArtifactFlags, declared
from pipeline.spec.run import USUAL_LEDGERS, RunFlags
from pipeline.storage.run_history import PastRun, past_runs, record_run
from pipeline.storage.stored_paths import from_working_folder
from tasks.runtime.stage import Stage
from tasks.runtime.task import Command, Task
from tasks.surveying import SurveyFirst, Surveying

PLACES = ("artifacts_dir", "ledger_dir", "device")  # they say where a run is, not which
VOTE_FLAGS = {
    *declared(DataFlags),
    *("nb_teachers", "teacher", "teacher_params", "teacher_batches", "vote", "holdout", "seed"),
} - set(PLACES)
PATHS = ("data_dir", "ledger_dir", "private", "public", "test", "schema", "survey", "initial_weights")


class RunStep(SurveyFirst):
    """A task whose start, or whose command, makes its run the latest."""

    def remember(self, release: Path | None = None) -> None:
        run = self.settings
        flags = _anchored(run.changed() | {"data_dir": run.data_dir, "ledger_dir": str(run.ledgers().folder)})
        paths = [name for name, value in flags.items() if _is_path(name, value)]
        record_run(Path(self.artifacts_dir), run.method, flags, paths, release.name if release else None)

    def started(self) -> None:
        self.remember()

    def found_finished(self) -> None:
        if self.is_the_command() or self.settings.survey:
            self.remember()
        super().found_finished()


class ReleaseStage(RunStep, Stage):
    """It writes the release. Every input is public, so the key, which names the folder, is public too."""

    kind = "release"

    def folder_for(self, key: str) -> Path:
        prefix = "" if self.settings.insecure_noise_seed is None else "INSECURE-"
        return Path(self.artifacts_dir) / "release" / f"{prefix}{key[:16]}"

    def paid_by(self) -> Charge | None:
        """The charge whose entry should name this release, if there is one."""
        return None

    def record_release(self) -> None:
        """Name the finished release in the list of runs and in its ledger.

        A rerun does this too, since a kill may have come just after the release appeared.
        """
        folder = self.folder()
        self.remember(folder)
        if charge := self.paid_by():
            charge.note_release(folder.name)
            charge.ledger.clear_abandoned_files()

    def finished(self) -> None:
        self.record_release()
        super().finished()

    def found_finished(self) -> None:
        self.record_release()
        super().found_finished()


class RunChooser(ArtifactFlags, Command):
    """A command about an earlier run, of one of the methods in `takes`."""

    takes: ClassVar[tuple[Any, ...]] = tuple(method.flags for method in METHODS.values())

    # Luigi would reuse one task for Status() and Status(seed=0), which may mean different runs.
    _Register__instance_cache = None

    def __init__(self, **flags: Any) -> None:
        self._passed = [name for name, value in flags.items() if value is not None]
        super().__init__(**flags)

    def check_flags(self) -> None:
        # Settled here, because a spawned worker cannot see the command line.
        stated = self.stated_flags() | {name: getattr(self, name) for name in self._passed}
        self._stated = {name: value for name, value in stated.items() if name in declared(*self.takes)}
        self._own_run()

    def methods(self) -> list[str]:
        return [name for name, method in METHODS.items() if method.flags in self.takes]

    def chosen(self) -> RunFlags:
        """With the run's survey, if it needs one."""
        if not resolve(run := self._described_run()).needs_survey:
            return run
        return Surveying(task_for(run, self.artifacts_dir)).settled(may_pay=False).settings

    def _described_run(self) -> RunFlags:
        """The latest run that the stated flags describe, or else a new run of those flags."""
        places = {name: value for name, value in self._stated.items() if name in PLACES}
        for run in past_runs(Path(self.artifacts_dir)):
            if run.method in self.methods() and self._describes(run):
                return METHODS[run.method].flags(**(run.flags | places))
        return self._own_run()

    def _describes(self, run: PastRun) -> bool:
        """Data and teacher flags describe any run that had them. With any other, all its flags must match."""
        known = declared(METHODS[run.method].flags)
        stated = {name: value for name, value in self._stated.items() if name not in PLACES}
        if not stated.keys() <= known.keys():
            return False
        defaults = {name: each.default for name, each in known.items()}
        compared = stated.keys() if stated.keys() <= VOTE_FLAGS else known.keys() - {*PLACES, "survey"}
        wanted, had = _anchored(defaults | stated), _anchored(defaults | run.flags)
        return all(wanted[name] == had[name] for name in compared)

    def _own_run(self) -> RunFlags:
        """Of the first method that accepts the flags."""
        errors = []
        for kind in (METHODS[method].flags for method in self.methods()):
            if self._stated.keys() <= declared(kind).keys():
                try:
                    return resolve(kind(**self._stated)).flags
                except UserError as error:
                    errors.append(error)
        raise errors[0] if errors else UserError("These flags are not those of one method. Give one run's.")


def task_for(run: RunFlags, artifacts_dir: str) -> Any:
    return Task.named(METHODS[run.method].command)(**run.values(), artifacts_dir=artifacts_dir)


def flags_text(method: str, flags: Mapping[str, Any]) -> str:
    """As typed from the current folder."""
    words, known = [], declared(METHODS[method].flags)
    for name, value in flags.items():
        if _is_path(name, value):
            value = from_working_folder(value)
        if name != "survey" and value != (USUAL_LEDGERS if name == "ledger_dir" else known[name].default):
            words += [flag(name)] if value is True else [flag(name), str(value)]
    return shlex.join(words)


def _anchored(flags: Mapping[str, Any]) -> dict[str, Any]:
    """With paths that work from any folder."""
    return {
        name: str(Path(value).expanduser().absolute()) if _is_path(name, value) else value
        for name, value in flags.items()
    }


def _is_path(name: str, value: Any) -> bool:
    if value is None:
        return False
    if name in ("teacher", "student", "model", "aggregator"):
        return ".py:" in value
    if name in ("features", "text_model"):
        return value not in (*FEATURES, TFIDF) and Path(value).is_dir()
    return name in PATHS
