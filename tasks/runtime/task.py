"""The base of every task: it turns the library's flags into parameters, and those into settings."""

import contextlib
import dataclasses
import functools
import multiprocessing
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import luigi
from luigi.cmdline_parser import CmdlineParser
from luigi.parameter import ParameterVisibility

from models.features.names import TFIDF
from pipeline.advice import without_unknown_flags
from pipeline.errors import UserError
from pipeline.messages import flag
from pipeline.methods import resolve
from pipeline.sites.waiting import Awaiting
from pipeline.spec.data import DataFlags
from pipeline.spec.declaring import ArtifactFlags, Flags, Group, declared
from pipeline.spec.feature_choice import gives_text
from pipeline.spec.plan import DataPlan
from pipeline.spec.run import RunFlags
from pipeline.storage.files import make_private_folder
from tasks.runtime import configure, failures
from tasks.runtime.cluster import join
from tasks.runtime.config_file import check_config_file, check_none_is_ignored, shared_settings
from tasks.runtime.invocation import Inheritance, is_central, shares_its_job
from tasks.runtime.made_files import MadeFile
from tasks.runtime.parameters import parameter_for
from tasks.runtime.registry import TaskClass, flag_names
from tasks.terminal import progress, say

T = TypeVar("T", bound="Task")
Output = luigi.Target | list[luigi.Target]
Scheduled = Iterator[Sequence[luigi.Task]]  # what a `run` yields, for Luigi to run before it goes on
NAMING_FLAGS = ("dataset", "private", "counts_file", "site", "release", "draw", "part", "share")
Parameters = list[tuple[str, luigi.Parameter[object]]]


class Detour(ABC):
    """What a task does in place of its own work.

    A task that has one hands these methods and Luigi's events over to it. An ordinary run has none. The kinds
    are `DryRun`, `Surveying` for a survey that must come first, `AwaitingFiles` and `WritingShards`.
    """

    runs_every_time: ClassVar[bool] = False  # so it is never complete

    @abstractmethod
    def requires(self) -> Sequence[luigi.Task]: ...

    @abstractmethod
    def complete(self) -> bool: ...

    @abstractmethod
    def output(self) -> Output: ...

    @abstractmethod
    def run(self) -> Scheduled: ...

    def started(self) -> None:  # noqa: B027
        """Called when the task begins to run."""

    def finished(self) -> None:  # noqa: B027
        """Called when it has run."""

    def found_finished(self) -> None:  # noqa: B027
        """Called when there was nothing to run."""


def unless_detoured(run: Callable[[T], Scheduled | None]) -> Callable[[T], Scheduled | None]:
    """Mark a `run` that a user's command can name, and that therefore gives way to the task's detour."""

    @functools.wraps(run)
    def run_or_detour(task: T) -> Scheduled | None:
        if task.detour:
            return task.detour.run()
        return run(task)

    return run_or_detour


class Task(Flags, luigi.Task):
    """A Luigi task that takes the flags that it declares or inherits, and those of the groups in `takes`."""

    takes: ClassVar[tuple[Group, ...]] = ()
    may_await_files: ClassVar[bool] = False  # a flag may then name the task that makes its file

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, each in declared(cls, *cls.takes).items():
            if not isinstance(getattr(cls, name, None), luigi.Parameter):
                setattr(cls, name, parameter_for(each))
        if "complete" in vars(cls):
            cls.complete = failures.kept_from_scheduler()(cls.complete)  # type: ignore[method-assign]
        configure.set_up_command_if_named(cls.__name__)

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)
        self.task_id = f"{self.task_family}_{self.task_id[-10:]}"  # without Luigi's first three values
        self.file_makers = {
            name: made for name, made in self.param_kwargs.items() if isinstance(made, MadeFile)
        }
        failures.shorten_logged_failures()
        with failures.usage_errors():
            if self.file_makers:
                self._check_file_makers()
            else:
                self.check_flags()
            if shares_its_job() and self._is_root() and multiprocessing.parent_process() is None:
                join(self, leaves_output=self.leaves_output())

    def _is_root(self) -> bool:
        return CmdlineParser.get_instance().known_args.root_task == self.task_family

    def __getstate__(self) -> tuple[dict[str, object], Inheritance | None]:
        is_for_a_worker = multiprocessing.context.get_spawning_popen() is not None
        return vars(self), Inheritance.of_this_process() if is_for_a_worker else None

    def __setstate__(self, state: tuple[dict[str, object], Inheritance | None]) -> None:
        attributes, inheritance = state
        vars(self).update(attributes)
        if inheritance:
            inheritance.adopt()
            failures.shorten_logged_failures()

    def _check_file_makers(self) -> None:
        """Check all that can be before the files exist."""
        for name, made in self.file_makers.items():
            if not self.may_await_files:
                raise UserError(f"{self.task_family} cannot wait for a task. Give {flag(name)} {made.path}.")
            made.path  # noqa: B018 - which refuses a task that makes no single file

    def __repr__(self) -> str:
        shown = (f"{name}={getattr(self, name)}" for name in self._shown_flags())
        return f"{self.task_family}({', '.join(shown)})"

    def _shown_flags(self) -> list[str]:
        """Return the flags that name this task in Luigi's log and on luigid's page."""
        parameters = dict(self.get_params())
        shown = (name for name in NAMING_FLAGS if name in parameters)
        return [name for name in shown if name == "part" or getattr(self, name) != parameters[name]._default]

    def _get_param_visibilities(self) -> dict[str, int]:
        """Tell luigid to show only those. Its names would otherwise list all of some eighty flags."""
        visibilities = super()._get_param_visibilities()
        hidden = visibilities.keys() - set(self._shown_flags())
        return visibilities | dict.fromkeys(hidden, ParameterVisibility.HIDDEN.serialize())

    def show_progress(self, activity: str, done: int | None = None, total: int = 1) -> None:
        """Show progress on the terminal and on luigid's page, which gets no count and no figure."""
        progress(activity, done, total)
        if is_central() and getattr(self, "set_status_message", None):  # which Luigi sets while a task runs
            self.set_status_message(activity.partition(",")[0])
            if done is not None:
                self.set_progress_percentage(100 * done // total)

    @classmethod
    @functools.cache
    def get_params(cls) -> Parameters:
        """Return the parameters from a cache. Luigi would search the class several times for each task."""
        return super().get_params()

    @classmethod
    def get_param_values(
        cls, params: Parameters, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> list[tuple[str, object]]:
        """Add the settings under [pate], and refuse any in luigi.cfg that would be ignored."""
        if len(kwargs) == len(params):  # as for most stages, which get every flag from their run
            return super().get_param_values(params, args, kwargs)
        with failures.usage_errors():
            check_config_file()
            values = super().get_param_values(params, args, cls.shared_settings(kwargs) | dict(kwargs))
            check_none_is_ignored(cls, dict(values), kwargs.keys(), cls.shares_flags_with)
        return values

    @classmethod
    def shared_settings(cls, given: Mapping[str, object]) -> dict[str, object]:
        """Return the settings that the task takes from [pate], where it has the `given` values."""
        return shared_settings(cls, given.keys())

    @classmethod
    def shares_flags_with(cls, other: TaskClass) -> bool:
        """Whether a user may expect that task's settings to hold when this one runs."""
        return issubclass(cls, other)

    @property
    def detour(self) -> Detour | None:
        """What this task must do in place of its own work, if anything."""
        return None

    @failures.kept_from_scheduler()
    def deps(self) -> list[luigi.Task]:
        """Return what Luigi schedules first, which is the task's `requires` unless it has a detour."""
        if self.detour:
            return list(self.detour.requires())
        return super().deps()

    def advised(self, message: str) -> str:
        """Return a message from the library, as this task should show it."""
        return message

    def saved_traceback(self, text: str) -> Path | None:
        """Write the traceback of a user's own code to a private file, if the task has a folder for one."""
        return None

    def on_failure(self, exception: BaseException) -> str:
        """Return the text that Luigi sends to luigid and by email, which leaves out the cause."""
        return f"{self.task_family} failed. {failures.WITHHELD}"

    def leaves_output(self) -> bool:
        """Whether it writes to the artifacts, which workers on several machines must then share."""
        return True

    def is_the_command(self) -> bool:
        """Whether this is the task that the user typed."""
        return self.task_family in sys.argv

    def stated_flags(self) -> dict[str, object]:
        """Return the flags that were typed, or that differ from the defaults and from [pate]."""
        parser = CmdlineParser.get_instance()
        typed = vars(parser.known_args) if parser else {}
        shared = self.shared_settings({})
        stated = {}
        for name, parameter in self.get_params():
            value = getattr(self, name)
            if value != shared.get(name, parameter._default) or typed.get(name):
                stated[name] = value
        return stated

    def started(self) -> None:
        """Called when the task begins to run."""

    def finished(self) -> None:
        """Called when it has run."""
        if self.is_the_command():
            self.show()

    def found_finished(self) -> None:
        """Called when there was nothing to run."""
        if self.is_the_command():
            self.show()

    def show(self) -> None:
        """Tell the user the result, when this is the task that the command named."""

    def run_here(self) -> bool:
        """Run the task and all that it needs in this process. Returns whether it is then complete."""
        if self.complete():
            return True
        has_succeeded = luigi.build([self], local_scheduler=True, workers=1)
        return has_succeeded and self.complete()


Task.event_handler(luigi.Event.START)(lambda task: (task.detour or task).started())
Task.event_handler(luigi.Event.SUCCESS)(lambda task: (task.detour or task).finished())
Task.event_handler(luigi.Event.DEPENDENCY_PRESENT)(lambda task: (task.detour or task).found_finished())
Task.event_handler(luigi.Event.FAILURE)(failures.on_failure)
Task.event_handler(luigi.Event.PROCESS_FAILURE)(failures.on_process_failure)
configure.set_defaults_in_builds_of(Task)


class Command(Task):
    """A task that reports on something, and so runs every time."""

    def complete(self) -> bool:
        return False

    def leaves_output(self) -> bool:
        return False

    def advised(self, message: str) -> str:
        """Leave out any advice to give a flag of a training run that this command lacks."""
        return without_unknown_flags(message, flag_names(self))

    def announce(self, message: str) -> None:
        """Show a note or a warning from the library."""
        say(self.advised(message))


class OtherParties(luigi.ExternalTask):
    """A task that is never complete. Waiting for it makes Luigi end with the status for missing data."""

    def complete(self) -> bool:
        return False


class AwaitingCommand(Command):
    """A command that may end unfinished, with status 3, because others have yet to act."""

    def proceed(self) -> None:
        """Do all that can be done now, and raise Awaiting if others must act before the rest."""
        raise NotImplementedError

    def run(self) -> Iterator[luigi.Task]:
        try:
            self.proceed()
        except Awaiting as awaited:
            say(str(awaited))
            yield OtherParties()


class SettingsTask(ArtifactFlags, Task):
    """A task that takes one kind of run's flags, which `takes` names, and resolves them to a plan."""

    settings: DataFlags  # the flags' values, in the class that `takes` names
    plan: DataPlan
    serves_every_method: ClassVar[bool] = False  # it is a part of a run of any method

    @classmethod
    def shares_flags_with(cls, other: TaskClass) -> bool:
        """All the stages of a run have one set of flags."""
        if not issubclass(other, SettingsTask):
            return False
        return other.serves_every_method or other.takes == cls.takes

    def check_flags(self) -> None:
        (kind,) = self.takes
        assert isinstance(kind, type) and issubclass(kind, DataFlags)
        self.settings = kind(**{name: getattr(self, name) for name in declared(kind)})
        # A comparison has a run's flags, but no one method.
        if isinstance(self.settings, RunFlags) and hasattr(self.settings, "method"):
            self.plan = resolve(self.settings)
        else:
            self.plan = DataPlan.resolve(self.settings)
        if shares_its_job():
            self.plan = dataclasses.replace(self.plan, spans_machines=True)

    @functools.cached_property
    def _clones(self) -> dict[tuple[object, ...], Any]:
        """The tasks that `clone` has made. Each is of the class in its key."""
        return {}

    @property
    def is_on_command_line(self) -> bool:
        """Whether the `luigi` command runs it. A program may run the same task object many times."""
        return CmdlineParser.get_instance() is not None

    def clone(self, cls: type[T] | None = None, **flags: object) -> T:
        """Return another task of the same run: one of class `cls`, with this task's flags and `flags`."""
        if cls and cls.takes == (DataFlags,):
            flags = self._shared_stage_flags() | flags
        key = (cls, *flags.items())
        if key not in self._clones:  # Luigi takes a millisecond to find even a task that it has made before
            self._clones[key] = super().clone(cls, **flags)
        return self._clones[key]

    def work_folder(self) -> Path:
        """Make and return the folder for locks and unfinished output. It is private, even for a release."""
        private = Path(self.artifacts_dir) / "private"
        make_private_folder(private)
        (private / "work").mkdir(exist_ok=True)
        return private / "work"

    def saved_traceback(self, text: str) -> Path | None:
        with contextlib.suppress(OSError):
            path = self.work_folder() / f"{self.task_id}.traceback.txt"
            path.write_text(text, encoding="utf-8")
            return path
        return None

    def _shared_stage_flags(self) -> dict[str, object]:
        """Return the flags to change for a stage that all methods share, which follow from this run's."""
        settings = self.settings
        # With --time, --positive says how labels are read. Otherwise it changes only the report.
        positive = settings.positive if settings.time else None
        flags: dict[str, object] = {"protect_rows": settings.protect_rows, "positive": positive}
        if self.plan.features == "standard" and self.plan.source.kind == "table":
            flags["features"] = "standard"
        if gives_text(settings):
            flags |= {"features": None, "text_model": settings.text_model or TFIDF}
        return flags
