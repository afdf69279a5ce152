"""The base of every task: it turns the library's flags into parameters, and those into settings."""

import functools
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, TypeVar

import luigi
from luigi.cmdline_parser import CmdlineParser

from pipeline.advice import without_lacking_flags
from pipeline.methods import resolve
from pipeline.sites.waiting import Awaiting
from pipeline.spec.data import DataFlags
from pipeline.spec.declaring import ArtifactFlags, Flags, Group, declared
from pipeline.spec.plan import DataPlan
from tasks.runtime import configure, failures
from tasks.runtime.cluster import is_central, join
from tasks.runtime.config_file import check_config_file, check_none_is_ignored
from tasks.runtime.parameters import parameter_for
from tasks.runtime.registry import flag_names
from tasks.terminal import say

T = TypeVar("T", bound="Task")
Output = luigi.Target | list[luigi.Target]
Scheduled = Iterator[Sequence[luigi.Task]]  # what a `run` yields, for Luigi to run before it goes on


class Detour(ABC):
    """What a task does in place of its own work: a dry run, or the survey that must come first."""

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


class Task(Flags, luigi.Task):
    """A Luigi task that takes the flags that it declares or inherits, and those of the groups in `takes`."""

    takes: ClassVar[tuple[Group, ...]] = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, each in declared(cls, *cls.takes).items():
            if not isinstance(getattr(cls, name, None), luigi.Parameter):
                setattr(cls, name, parameter_for(each))
        if "complete" in vars(cls):
            cls.complete = failures.kept_from_scheduler()(cls.complete)  # type: ignore[method-assign]
        configure.if_named_by_the_command(cls.__name__)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        failures.shorten_logged_failures()
        with failures.usage_errors():
            self.check_flags()
            parser = CmdlineParser.get_instance()
            if is_central() and parser and parser.known_args.root_task == self.task_family:
                join(self, leaves_output=self.leaves_output())

    @classmethod
    @functools.cache
    def get_params(cls) -> list[tuple[str, Any]]:
        """Luigi would search the whole class again, several times for each task that it makes."""
        return super().get_params()

    @classmethod
    def get_param_values(cls, params: Any, args: Any, kwargs: Any) -> list[tuple[str, Any]]:
        """Luigi reads luigi.cfg here, so this is where a setting that it would ignore is refused."""
        if len(kwargs) == len(params):  # as for most stages, which get every flag from their run
            return super().get_param_values(params, args, kwargs)
        with failures.usage_errors():
            check_config_file()
            values = super().get_param_values(params, args, kwargs)
            check_none_is_ignored(cls, dict(values), kwargs.keys())
        return values

    @classmethod
    def shares_flags_with(cls, other: type["Task"]) -> bool:
        """Whether a user may expect that task's settings to hold when this one runs."""
        return issubclass(cls, other)

    @property
    def detour(self) -> Detour | None:
        """What this task must do in place of its own work, if anything."""
        return None

    @failures.kept_from_scheduler()
    def deps(self) -> list[luigi.Task]:
        """Luigi schedules these, which are the task's `requires` unless it has a detour."""
        if self.detour:
            return list(self.detour.requires())
        return super().deps()

    def advised(self, message: str) -> str:
        """A message from the library, as this task should show it."""
        return message

    def on_failure(self, exception: BaseException) -> str:
        """Luigi sends this to luigid, and by email."""
        return f"{self.task_family} failed. {failures.WITHHELD}"

    @staticmethod
    def named(family: str) -> Any:
        return getattr(sys.modules["tasks"], family)

    def leaves_output(self) -> bool:
        """Whether it writes to the artifacts, which workers on several machines must then share."""
        return True

    def is_the_command(self) -> bool:
        """Whether this is the task that the user typed."""
        return self.task_family in sys.argv

    def stated_flags(self) -> dict[str, Any]:
        """The flags that were typed, or that differ from the defaults."""
        parser = CmdlineParser.get_instance()
        typed = vars(parser.known_args) if parser else {}
        values = ((name, getattr(self, name), parameter._default) for name, parameter in self.get_params())
        return {name: value for name, value, default in values if value != default or typed.get(name)}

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
        return self.complete() or (luigi.build([self], local_scheduler=True, workers=1) and self.complete())


Task.event_handler(luigi.Event.START)(lambda task: (task.detour or task).started())
Task.event_handler(luigi.Event.SUCCESS)(lambda task: (task.detour or task).finished())
Task.event_handler(luigi.Event.DEPENDENCY_PRESENT)(lambda task: (task.detour or task).found_finished())
Task.event_handler(luigi.Event.FAILURE)(failures.on_failure)
Task.event_handler(luigi.Event.PROCESS_FAILURE)(failures.on_process_failure)
configure.in_builds_of(Task)


class Command(Task):
    """A task that reports on something, and so runs every time."""

    def complete(self) -> bool:
        return False

    def leaves_output(self) -> bool:
        return False

    def advised(self, message: str) -> str:
        """The library advises the flags of a training run, of which a command may have only some."""
        return without_lacking_flags(message, flag_names(self))

    def announce(self, message: str) -> None:
        """Show a note or a warning from the library."""
        say(self.advised(message))


class OtherParties(luigi.ExternalTask):
    """Luigi ends with the status for missing data when a task waits for this."""

    def complete(self) -> bool:
        return False


class AwaitingCommand(Command):
    """A command that may end unfinished, with status 3, because others have yet to act."""

    def proceed(self) -> None:
        raise NotImplementedError

    def run(self) -> Iterator[luigi.Task]:
        try:
            self.proceed()
        except Awaiting as awaited:
            say(str(awaited))
            yield OtherParties()


class SettingsTask(ArtifactFlags, Task):
    """A task that takes one kind of run's flags, which `takes` names, and resolves them to a plan."""

    settings: Any
    plan: Any
    serves_every_method: ClassVar[bool] = False  # it is a part of a run of any method

    @classmethod
    def shares_flags_with(cls, other: type[Task]) -> bool:
        """All the stages of a run have one set of flags."""
        if not issubclass(other, SettingsTask):
            return False
        return other.serves_every_method or other.takes == cls.takes

    def check_flags(self) -> None:
        (kind,) = self.takes
        assert isinstance(kind, type)
        self.settings = kind(**{name: getattr(self, name) for name in declared(kind)})
        if hasattr(self.settings, "method"):
            self.plan = resolve(self.settings)
        else:
            self.plan = DataPlan.resolve(self.settings)
        self._clones: dict[tuple[object, ...], Any] = {}

    @property
    def looks_once(self) -> bool:
        """Listing a large folder is slow, so a command looks once. A program may edit files between runs."""
        return CmdlineParser.get_instance() is not None

    def clone(self, cls: type[T] | None = None, **flags: object) -> T:
        """Another task of the same run."""
        if cls and cls.takes == (DataFlags,):
            flags = self._shared_stage_flags() | flags
        key = (cls, *flags.items())
        if key not in self._clones:  # Luigi takes a millisecond to find even a task that it has made before
            self._clones[key] = super().clone(cls, **flags)
        return self._clones[key]

    def _shared_stage_flags(self) -> dict[str, object]:
        """A stage that all methods share gets what follows from this run's other flags."""
        settings = self.settings
        # With --time, --positive says how labels are read. Otherwise it changes only the report.
        flags = {"protect_rows": settings.protect_rows, "positive": settings.time and settings.positive}
        if self.plan.features == "standard" and self.plan.source.kind == "table":
            flags["features"] = "standard"
        return flags
