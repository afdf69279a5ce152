"""An estimator's parameters that are Python objects, as the files that a command would name."""

import contextlib
import inspect
import pickle
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from pipeline.errors import UserError
from pipeline.storage.digests import digest_json

SOURCE = """import pickle
from pydoc import locate


def {name}():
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
                name = type(model).__name__
                (file := Path(folder, f"{role}.py")).write_text(
                    SOURCE.format(name=name, call=_call(model)), "utf-8"
                )
                flags[role] = f"{file}:{name}"
        yield flags


def _call(value: Any) -> str:
    """Code that makes it afresh from its parameters, so that nothing it was fitted to reaches a teacher.

    The ledger knows a model by this text, which unlike a pickle is the same in every process.
    """
    if value is None or type(value) in (bool, int, str):
        return repr(value)
    if isinstance(value, float):
        return f"float('{value}')"
    if type(value) in (list, tuple, dict):
        items = ", ".join(map(_call, value.items() if isinstance(value, dict) else value))
        return f"{type(value).__name__}([{items}])"
    try:
        if isinstance(value, type) or not hasattr(value, "get_params"):
            return f"pickle.loads({pickle.dumps(value, protocol=5)!r})"
        pickle.dumps(kind := type(value))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise UserError(f"A model must be made of things that can be imported by name: {error}") from None
    # A notebook's class may be edited under the same name.
    methods = [
        each.__code__
        for each in vars(kind).values()
        if inspect.isfunction(each) and kind.__module__ == "__main__"
    ]
    code = [
        (
            each.co_code.hex(),
            each.co_names,
            [str(value) for value in each.co_consts if not inspect.iscode(value)],
        )
        for each in methods
    ]
    parameters = _call(dict(sorted(value.get_params(deep=False).items())))
    version = f"  # {digest_json(code)}\n" if code else ""
    return f"locate('{kind.__module__}.{kind.__qualname__}')({version}**{parameters})"
