"""A snapshot of all that a user's model can remember, so that one row leaves no trace for the next."""

import collections
import contextlib
import functools
import random
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import torch

# A fixed name: the user's may clash with a package (models.py), and a path must not reach a release.
USER_MODULE = "pate_user_model"


def is_users_module(name: object) -> bool:
    """Whether this is the name of a model's own file, or of a file beside it that it imports."""
    return isinstance(name, str) and name.partition(".")[0] == USER_MODULE


class Snapshot:
    """A record of a model's state, which `restore` puts back.

    It covers weights, buffers, attributes, random generators, and the variables of the model's own files.
    """

    def __init__(self, model: object) -> None:
        self._undo: list[Callable[[], object]] = []
        self._torch = sys.modules.get("torch")
        seen = {}  # it holds each object, so that no other can take its id
        waiting = [model, random, np.random]
        while waiting:
            item = waiting.pop()
            if id(item) not in seen:
                seen[id(item)] = item
                waiting += self._keep(item)

    def restore(self) -> None:
        for undo in self._undo:
            undo()

    def _keep(self, item: Any) -> Iterable[object]:
        """Remember how to restore one object, and return the objects that it holds."""
        if self._torch and isinstance(item, self._torch.Tensor):
            return self._keep_tensor(item)
        if isinstance(item, np.ndarray):
            if item.flags.writeable:
                self._undo.append(functools.partial(np.copyto, item, item.copy()))
            return ()
        if isinstance(item, dict | list | set | collections.deque):
            return self._keep_container(item)
        if isinstance(item, tuple):
            return item
        if isinstance(item, types.CellType):
            with contextlib.suppress(ValueError):  # which an empty one raises
                return self._keep_attribute(item, "cell_contents")
        if isinstance(item, np.random.Generator):
            return self._keep_attribute(item.bit_generator, "state")
        is_torch_generator = self._torch and isinstance(item, self._torch.Generator)
        if item is random or isinstance(item, random.Random):
            self._undo.append(functools.partial(item.setstate, item.getstate()))
        elif item is np.random or isinstance(item, np.random.RandomState) or is_torch_generator:
            self._undo.append(functools.partial(item.set_state, item.get_state()))
        return self._keep_object(item)

    def _keep_object(self, item: object) -> Iterable[object]:
        if isinstance(item, types.MethodType):
            return item.__self__, item.__func__
        if isinstance(item, types.ModuleType):
            return [vars(item)] if is_users_module(vars(item).get("__name__")) else ()
        is_users = is_users_module(getattr(item, "__module__", None))
        if isinstance(item, types.FunctionType):
            held = item.__globals__, vars(item), item.__closure__, item.__defaults__, item.__kwdefaults__
            return held if is_users else ()
        if isinstance(item, type):
            return self._keep_class(item) if is_users else ()
        # Never other libraries' objects, such as loggers, which lead to the whole program.
        is_model = any(hasattr(type(item), method) for method in ("fit", "forward"))
        if is_users or is_model or isinstance(item, types.SimpleNamespace):
            kind = type(item)  # which a lazy layer changes

            def undo() -> None:
                if type(item) is not kind:
                    item.__class__ = kind

            self._undo.append(undo)
            return getattr(item, "__dict__", None), kind
        return ()

    def _keep_tensor(self, tensor: "torch.Tensor") -> Iterable[object]:
        if str(tensor.layout) != "torch.strided" or tensor.is_inference():
            return ()
        storage = tensor.data
        values = storage.clone()

        def undo() -> None:
            tensor.data = storage  # a forward pass may have pointed it elsewhere
            if not storage.equal(values):
                storage.copy_(values)

        self._undo.append(undo)
        return ()

    def _keep_container(self, container: Any) -> Iterable[object]:
        if not container:
            self._undo.append(container.clear)
            return ()
        is_dict = isinstance(container, dict)
        content = dict(container) if is_dict else list(container)

        def undo() -> None:
            container.clear()
            if isinstance(container, dict | set):
                container.update(content)
            else:
                container.extend(content)

        self._undo.append(undo)
        if is_dict:
            return [value for key, value in container.items() if key != "__builtins__"]
        return content

    def _keep_attribute(self, owner: object, name: str) -> Iterable[object]:
        value = getattr(owner, name)
        self._undo.append(lambda: setattr(owner, name, value))
        return (value,)

    def _keep_class(self, kind: type) -> Iterable[object]:
        before = dict(vars(kind))

        def undo() -> None:
            for name, value in list(vars(kind).items()):
                if name not in before:
                    delattr(kind, name)
                elif value is not before[name]:
                    setattr(kind, name, before[name])

        self._undo.append(undo)
        return *before.values(), *kind.__bases__


@contextlib.contextmanager
def unchanged(model: object) -> Iterator[Snapshot]:
    """Put the model's state back as it was when the block ends."""
    snapshot = Snapshot(model)
    try:
        yield snapshot
    finally:
        snapshot.restore()


@contextlib.contextmanager
def generators_restored() -> Iterator[None]:
    """Put back the global random generators, which are seeded for a user's model and belong to the caller."""
    had_torch = "torch" in sys.modules
    try:
        with unchanged(torch_generators()):
            yield
    finally:
        if not had_torch and "torch" in sys.modules:
            sys.modules["torch"].seed()  # afresh, as it would be if the caller had imported it


def torch_generators() -> tuple["torch.Generator", ...]:
    """Return torch's global generators, if it has been imported."""
    torch = sys.modules.get("torch")
    return (torch.default_generator, *torch.cuda.default_generators) if torch else ()
