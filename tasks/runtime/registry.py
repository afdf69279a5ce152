"""Finding this product's tasks in Luigi's register, which also holds Luigi's own and a host program's."""

import sys

import luigi
from luigi.task_register import Register

from pipeline.spec.declaring import Flags

TaskClass = type[luigi.Task]


def loaded_tasks() -> dict[str, TaskClass]:
    """Return the product's task classes that have been imported so far, by name."""
    return {name: kind for name, kind in Register._get_reg().items() if _is_ours(kind)}


def _is_ours(registered: object) -> bool:
    return isinstance(registered, type) and issubclass(registered, Flags)


def all_tasks() -> dict[str, TaskClass]:
    """Return all the product's task classes, by name. This imports any that the command does not need."""
    package = sys.modules["tasks"]
    for name in package.MODULES:
        getattr(package, name)
    return loaded_tasks()


def flag_names(task: luigi.Task | TaskClass) -> list[str]:
    """Return the flags that a task or its class takes, spelt as in Python."""
    return [name for name, _ in task.get_params()]
