"""An estimator's parameters that are Python objects, as the files that a command would name."""

import contextlib
import dis
import inspect
import json
import pickle
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType
from typing import Any

import pandas as pd

from models.learners.model_source import ModelSource, is_library
from pipeline.errors import UserError
from pipeline.storage.digests import digest_json

# The classes' digests are code and not a comment, so that the keys cover them.
SOURCE = """import pickle
from pydoc import locate

OWN_CLASSES = {digests!r}


def {name}(parameters=None):
    return {call}
"""


@contextlib.contextmanager
def as_files(parameters: Mapping[str, Any]) -> Iterator[dict[str, str]]:
    """The flags that stand in for them, while the files last."""
    with tempfile.TemporaryDirectory() as folder:
        flags = {}
        if isinstance(schema := parameters["schema"], pd.DataFrame):
            flags["schema"] = str(Path(folder, "schema.csv"))
            table = schema.map(
                lambda cell: "|".join(map(str, cell)) if pd.api.types.is_list_like(cell) else cell
            )
            table.to_csv(flags["schema"], index=schema.index.name is not None)
        for role in ("teacher", "student"):
            if hasattr(model := parameters.get(role), "get_params"):
                name, classes = type(model).__name__, list[type]()
                call = _call(model, classes)
                digests = list(filter(None, map(_code_digest, classes)))
                file = Path(folder, f"{role}.py")
                file.write_text(SOURCE.format(name=name, call=call, digests=digests), "utf-8")
                flags[role] = f"{file}:{name}"
                if role == "teacher" and not parameters.get("teacher_params"):
                    # Other parameters are then other settings, which are paid for, and not changed code.
                    flags["teacher_params"] = json.dumps({"parameters": digest_json(call)[:16]})
        yield flags


def _call(value: Any, classes: list[type]) -> str:
    """Code that makes it afresh from its parameters, so that nothing it was fitted to reaches a teacher.

    The ledger knows a model by this text, which unlike a pickle is the same in every process.
    The class of each estimator in it is added to `classes`.
    """
    if value is None or type(value) in (bool, int, str):
        return repr(value)
    if isinstance(value, float):
        return f"float('{value}')"
    if type(value) in (list, tuple, dict):
        members = value.items() if isinstance(value, dict) else value
        items = ", ".join(_call(member, classes) for member in members)
        return f"{type(value).__name__}([{items}])"
    try:
        if isinstance(value, type) or not hasattr(value, "get_params"):
            return f"pickle.loads({pickle.dumps(value, protocol=5)!r})"
        pickle.dumps(kind := type(value))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise UserError(f"A model must be made of things that can be imported by name: {error}") from None
    classes.append(kind)
    parameters = _call(dict(sorted(value.get_params(deep=False).items())), classes)
    return f"locate('{kind.__module__}.{kind.__qualname__}')(**{parameters})"


def _code_digest(kind: type) -> str | None:
    """For a class of the user's own, which may be edited under the same name. None for a library's."""
    if kind.__module__ == "__main__":  # as in a notebook, which has no file to read
        methods = filter(inspect.isfunction, vars(kind).values())
        return digest_json([_bytecode(method.__code__) for method in methods])
    file = getattr(sys.modules[kind.__module__], "__file__", None) or ""
    if is_library(kind.__module__.partition(".")[0]) or not file.endswith(".py"):
        return None
    return ModelSource.read(Path(file)).code_digest()


def _bytecode(code: CodeType) -> list[Any]:
    """Its instructions with their values, which a comment or a docstring does not change."""
    instructions = []
    for each in dis.get_instructions(code):
        value = each.argval
        if isinstance(value, frozenset):  # whose order differs between processes
            value = sorted(map(repr, value))
        instructions.append([each.opname, _bytecode(value) if inspect.iscode(value) else repr(value)])
    return instructions
