"""Remembering runs, so that later commands can find one without its flags."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import luigi
from luigi.cmdline_parser import CmdlineParser

from models.features import FEATURES
from pipeline.aggregation.request import flag
from pipeline.history import past_runs, record_run
from tasks.base import Task
from tasks.flags.data import DataFlags
from tasks.flags.pate import PateFlags
from tasks.parameters import declared

PARAMETERS = declared(PateFlags)
PLACES = ("artifacts_dir", "ledger_dir", "device")  # they say where a run is, not which
VOTE_FLAGS = {
    *declared(DataFlags),
    "nb_teachers",
    "teacher",
    "teacher_params",
    "teacher_batches",
    "vote",
    "holdout",
    "seed",
} - set(PLACES)
PATHS = ("data_dir", "ledger_dir", "private", "public", "test", "schema")


class RunStep(PateFlags, Task):
    """A task whose start, or whose command, makes its run the latest."""

    def remember(self, release: Path | None = None) -> None:
        record_run(Path(self.artifacts_dir), run_flags(self), release.name if release else None)

    def found_finished(self) -> None:
        if self.task_family in sys.argv:
            self.remember()
        super().found_finished()


RunStep.event_handler(luigi.Event.START)(lambda task: task.is_dry_run() or task.remember())


class RunChooser(PateFlags, Task):
    """A task about an earlier run."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Settled here, because a spawned worker cannot see the command line.
        self._typed = _stated(self)

    @property
    def chosen(self) -> dict[str, Any]:
        """With no flags, the latest run's. With only data and teacher flags, the latest that had those."""
        own, which = {name: getattr(self, name) for name in PARAMETERS}, self._typed - set(PLACES)
        for run in past_runs(Path(self.artifacts_dir)) if which <= VOTE_FLAGS else []:
            if not which or _votes_part(run.flags) == _votes_part(run_flags(self)):
                places = {
                    name: own[name] for name in PLACES if name in self._typed or name == "artifacts_dir"
                }
                return {**run.flags, **places}
        return own


def run_flags(task: PateFlags) -> dict[str, Any]:
    """The flags that differ from the defaults, with paths that work from any folder."""
    values = {name: _anchored(name, getattr(task, name)) for name in PARAMETERS if name != "artifacts_dir"}
    return {name: value for name, value in values.items() if value != PARAMETERS[name]._default}


def flags_text(flags: Mapping[str, Any]) -> list[str]:
    """As typed from the current folder."""
    words = []
    for name, value in flags.items():
        if name in PATHS and Path(value).is_relative_to(Path.cwd()):
            value = str(Path(value).relative_to(Path.cwd()))
        if value != PARAMETERS[name]._default:
            words += [flag(name)] if value is True else [flag(name), str(value)]
    return words


def _stated(task: PateFlags) -> set[str]:
    changed = {name for name, parameter in PARAMETERS.items() if getattr(task, name) != parameter._default}
    parser = CmdlineParser.get_instance()
    return changed | {name for name in PARAMETERS if parser and getattr(parser.known_args, name, None)}


def _votes_part(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if name in VOTE_FLAGS}


def _anchored(name: str, value: Any) -> Any:
    is_model_file = name in ("teacher", "student") and ".py:" in str(value)
    is_backbone_folder = name == "features" and value not in (None, *FEATURES) and Path(value).is_dir()
    if value is not None and (name in PATHS or is_model_file or is_backbone_folder):
        return str(Path(value).expanduser().absolute())
    return value
