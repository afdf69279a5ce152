"""Finding this product's tasks in Luigi's register, which also holds Luigi's own and a host program's."""

import sys
from typing import Any

from luigi.task_register import Register

from pipeline.spec.declaring import Flags


def loaded_tasks() -> dict[str, Any]:
    """The product's task classes that have been imported so far, by name."""
    return {
        name: kind
        for name, kind in Register._get_reg().items()
        if isinstance(kind, type) and issubclass(kind, Flags)
    }


def all_tasks() -> dict[str, Any]:
    """All the product's task classes, by name. This imports those that the command does not need."""
    package = sys.modules["tasks"]
    for name in package.MODULES:
        getattr(package, name)
    return loaded_tasks()


def flag_names(task: Any) -> list[str]:
    """The flags that a task or its class takes, spelt as in Python."""
    return [name for name, _ in task.get_params()]
