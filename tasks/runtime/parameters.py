"""The library's flags as Luigi parameters."""

import argparse
import functools
from typing import Any

import luigi
from luigi.parameter import ParameterVisibility

from pipeline.spec.declaring import Flag
from tasks.runtime.failures import usage_errors


class _Unlisted(argparse.Action):
    def __init__(self, **options: Any) -> None:
        super().__init__(**{**options, "help": argparse.SUPPRESS})

    def __call__(
        self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None
    ) -> None:
        setattr(namespace, self.dest, values)


class _Parameter(luigi.Parameter[Any]):
    def __init__(self, declared: Flag[Any], **options: Any) -> None:
        super().__init__(default=declared.default, **options)
        self.declared = declared
        self.is_list = declared.is_list

    @classmethod
    def _parser_kwargs(cls, param_name: str, task_name: str | None = None) -> dict[str, Any]:
        # Luigi would list each flag a second time, as --RunPATE-flag. That form still works.
        return {
            **super()._parser_kwargs(param_name, task_name),
            **({"action": _Unlisted} if task_name else {}),
        }

    def parse(self, x: str) -> Any:
        return self.normalize(x)

    def serialize(self, x: Any) -> str:
        return "" if x is None else ",".join(map(str, x)) if isinstance(x, tuple) else str(x)

    def normalize(self, x: Any) -> Any:
        with usage_errors():
            return self.declared.canonical(x)


class _Switch(luigi.BoolParameter):
    """Luigi's own reads any value but true and false as off, so `dry_run=1` would pay."""

    def __init__(self, declared: Flag[Any], **options: Any) -> None:
        super().__init__(**options)
        self.declared = declared

    def parse(self, x: Any) -> bool:
        return self.normalize(x)

    def normalize(self, x: Any) -> bool:
        with usage_errors():
            return self.declared.canonical(x)


@functools.cache
def parameter_for(declared: Flag[Any]) -> luigi.Parameter[Any]:
    is_switch, text = declared.default is False, declared.description
    if "(default: " not in text:
        text += (
            f" (default: {'off' if is_switch else 'none' if declared.default is None else declared.default})"
        )
    options: dict[str, Any] = {"description": text.replace("%", "%%"), "positional": False}
    if declared.is_secret:
        options |= {"significant": False, "visibility": ParameterVisibility.PRIVATE}
    parameter = _Switch(declared, **options) if is_switch else _Parameter(declared, **options)
    parameter.__set_name__(None, declared.name)
    parameter._counter = declared.position
    return parameter
