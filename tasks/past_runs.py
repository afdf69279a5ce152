"""Remembering runs, so that later commands can find one without its flags."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from models.features.names import FEATURES, TFIDF
from models.flags.data import DataFlags
from models.flags.declaring import ArtifactFlags, declared
from models.flags.run import USUAL_LEDGERS, RunFlags
from models.methods import METHODS, resolve
from pipeline.errors import UserError
from pipeline.messages import flag
from pipeline.privacy.ledger.charge import Charge
from pipeline.storage.run_history import past_runs, record_run
from tasks.runtime.stage import Inputs, Stage
from tasks.runtime.task import Command, Task
from tasks.surveying import SurveyFirst, Surveying

PLACES = ("artifacts_dir", "ledger_dir", "device")  # they say where a run is, not which
VOTE_FLAGS = {
    *declared(DataFlags),
    *("nb_teachers", "teacher", "teacher_params", "teacher_batches", "vote", "holdout", "seed"),
} - set(PLACES)
PATHS = ("data_dir", "ledger_dir", "private", "public", "test", "schema", "initial_weights")


class RunStep(SurveyFirst):
    """A task whose start, or whose command, makes its run the latest."""

    def remember(self, release: Path | None = None) -> None:
        run = self.settings
        flags = _anchored(run.changed() | {"data_dir": run.data_dir, "ledger_dir": str(run.ledgers().folder)})
        record_run(Path(self.artifacts_dir), self.settings.method, flags, release.name if release else None)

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

    def build(self, inputs: Inputs, folder: Path) -> None:
        self.steps_on(inputs).publish(folder)

    def paid_by(self) -> Charge | None:
        return None

    def finished(self) -> None:
        self.remember(self.folder())
        if charge := self.paid_by():
            charge.note_release(self.folder().name)
        super().finished()


class RunChooser(ArtifactFlags, Command):
    """A command about an earlier run, of one of the methods in `takes`."""

    takes: ClassVar[tuple[Any, ...]] = tuple(method.flags for method in METHODS.values())

    def check_flags(self) -> None:
        # Settled here, because a spawned worker cannot see the command line.
        self._stated = {
            name: value for name, value in self.stated_flags().items() if name in declared(*self.takes)
        }
        self._own_run()

    def methods(self) -> list[str]:
        return [name for name, method in METHODS.items() if method.flags in self.takes]

    def chosen(self) -> RunFlags:
        """With the run's survey, if it needs one."""
        if not resolve(run := self._described_run()).needs_survey:
            return run
        return Surveying(task_for(run, self.artifacts_dir)).settled(may_pay=False).settings

    def _described_run(self) -> RunFlags:
        """With no flags, the latest run. With only data and teacher flags, the latest that had those."""
        which = self._stated.keys() - PLACES
        compared = VOTE_FLAGS if which <= VOTE_FLAGS else declared(*self.takes).keys() - PLACES
        places = {name: value for name, value in self._stated.items() if name in PLACES}
        for run in past_runs(Path(self.artifacts_dir)):
            known = declared(METHODS[run.method].flags) if run.method in self.methods() else {}
            if known and which <= known.keys():
                own = {
                    name: self._stated[name] for name in which if self._stated[name] != known[name].default
                }
                own.setdefault("data_dir", known["data_dir"].default)
                if not which or _anchored(own) == {
                    name: run.flags[name] for name in run.flags.keys() & compared - {"survey"}
                }:
                    return METHODS[run.method].flags(**(run.flags | places))
        return self._own_run()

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
        if name in PATHS and Path(value).is_relative_to(Path.cwd()):
            value = str(Path(value).relative_to(Path.cwd()))
        if name != "survey" and value != (USUAL_LEDGERS if name == "ledger_dir" else known[name].default):
            words += [flag(name)] if value is True else [flag(name), str(value)]
    return shlex.join(words)


def _anchored(flags: Mapping[str, Any]) -> dict[str, Any]:
    """With paths that work from any folder."""

    def is_path(name: str, value: Any) -> bool:
        is_model_file = name in ("teacher", "student", "model", "aggregator") and ".py:" in value
        is_backbone = (
            name in ("features", "text_model") and value not in (*FEATURES, TFIDF) and Path(value).is_dir()
        )
        return name in PATHS or is_model_file or is_backbone

    return {
        name: str(Path(value).expanduser().absolute()) if is_path(name, value) else value
        for name, value in flags.items()
    }
