"""A model from the user's own `file.py:factory`: a scikit-learn-style estimator or a torch module."""

import contextlib
import inspect
import pickle
import random
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

import numpy as np

from models.features.rows import Rows
from models.learners import NETWORK_TRAINING, Context, Exported, Predictor, Trained, labelled
from models.learners.learner import checked_number
from models.learners.model_modules import ModelModules
from models.learners.model_source import ModelSource
from models.learners.own_estimator import estimator_predictor, fit_estimator, form_for
from models.learners.snapshot import torch_generators, unchanged
from pipeline import user_code
from pipeline.errors import UserError
from pipeline.outcomes.base import Outcome

if TYPE_CHECKING:
    from torch import nn

    from models.learners.networks import Untrained

PICKLE_FILE = "student.pickle"


class _Made(NamedTuple):
    """A fresh model from the user's factory."""

    model: object
    settings: dict[str, Any]  # what would make it again
    training: dict[str, Any]  # the parameters left for a training loop


def untrained(rows: Rows, context: Context) -> "Untrained | None":
    """Make the user's torch module, or return None if the factory makes an estimator."""
    with explained(context.factory, context.source):
        model, settings, training = _make(rows, context)
        if not _is_network(model):
            return None
        return _checked_network(model, settings, training, rows, context)


def fit(rows: Rows, y: np.ndarray, context: Context) -> Trained:
    """Make the user's model and train it, by its own `fit` or else, for a torch module, by ours."""
    with explained(context.factory, context.source):
        made = _make(rows, context)
        if made.training and (hasattr(made.model, "fit") or not _is_network(made.model)):
            name = next(iter(made.training))
            raise UserError(f"{context.factory}() has no parameter {name!r}. Check the parameters given.")
        if _is_network(made.model):
            trained = _fit_network(made.model, made, rows, y, context)
        else:
            trained = _fit_estimator(made, rows, y, context)
    return Trained(_guarded(trained.predict, made.model, context.factory, context.source), trained.export)


def _fit_network(model: "nn.Module", made: _Made, rows: Rows, y: np.ndarray, context: Context) -> Trained:
    from models.learners import networks

    if context.takes_text:
        raise UserError(
            f"{context.factory}() is a torch module, which cannot take text. Wrap it and its tokenizer in a "
            "class with fit and predict, or leave out --features none."
        )
    network = _checked_network(model, made.settings, made.training, rows, context)
    if network.has_own_loop:
        networks.train_by_own_loop(model, rows.for_network, y, context)
    elif labelled(y, context.outcome).all():
        network.train(rows.for_network, y, context)
    else:
        raise UserError(
            f"With --student-rows masked, {context.factory}() needs a training loop of its own, which uses "
            "the rows labelled -1. Give the module a method fit(x, y), or leave out that flag."
        )
    return Trained(networks.predictor(network.model, context.outcome, context.device), network.export)


def _fit_estimator(made: _Made, rows: Rows, y: np.ndarray, context: Context) -> Trained:
    form = form_for(rows, made.settings["arguments"], context)
    present = fit_estimator(made.model, rows, form, y, context)
    settings = made.settings if form == "features" else made.settings | {"input": form}

    def export() -> Exported:
        with explained(context.factory, context.source):
            files = {**context.source.release_files(), PICKLE_FILE: pickle.dumps(made.model, protocol=5)}
        return Exported("own-file", {"present": present}, settings, files)

    return Trained(estimator_predictor(made.model, form, present, context.outcome), export)


def restore(exported: Exported, outcome: Outcome, device: str = "auto") -> Predictor:
    """Rebuild a released model by running the release's code. The caller has the user's consent."""
    settings = exported.settings
    source = ModelSource.from_release(exported.files)
    with explained(settings["factory"], source):
        modules = ModelModules(source)
        factory = _factory_in(modules, settings["factory"])
        if PICKLE_FILE in exported.files:
            model = modules.unpickled(exported.files[PICKLE_FILE])
            form = settings.get("input", "features")
            predict = estimator_predictor(model, form, exported.tensors["present"], outcome)
        else:
            from models.learners import networks
            from models.learners.probing import Scores

            model = networks.load_weights(factory(**settings["arguments"]), exported.tensors)
            predict = networks.predictor(Scores(model, settings.get("output", "scores")), outcome, device)
    return _guarded(predict, model, settings["factory"], source)


def run_file(source: ModelSource, factory: str) -> None:
    """Run the user's file, so that the libraries which it imports are loaded."""
    with explained(factory, source):
        _factory_in(ModelModules(source), factory)


def _make(rows: Rows, context: Context) -> _Made:
    seed_globals(context.seed())
    # The files run afresh for each model, so nothing at their top level carries over between teachers.
    factory = _factory_in(ModelModules(context.source), context.factory)
    seed_globals(context.seed())  # again, since the file may have imported torch or set a seed
    arguments, training = _split_arguments(factory, rows, context)
    settings = {"factory": context.factory, "arguments": arguments, "nb_classes": context.outcome.nb_outputs}
    return _Made(factory(**arguments), settings, training)


def _checked_network(
    model: "nn.Module", settings: dict[str, Any], training: dict[str, Any], rows: Rows, context: Context
) -> "Untrained":
    from models.learners.networks import Untrained, checked_scores, weights_of

    scores = checked_scores(model, rows[:2].for_network, context.outcome)

    def export() -> Exported:
        with explained(context.factory, context.source):
            stored_settings = {**settings, "output": scores.output}
            return Exported("own-file", weights_of(model), stored_settings, context.source.release_files())

    stated = {
        name: checked_number(f"{context.factory}()", name, value, float if name == "learning_rate" else int)
        for name, value in training.items()
    }
    return Untrained(scores, NETWORK_TRAINING | stated, export, has_own_loop=hasattr(model, "fit"))


def _factory_in(modules: ModelModules, name: str) -> Callable[..., Any]:
    if not callable(getattr(modules.main, name, None)):
        raise UserError(
            f"The model file defines no function or class {name!r}. Check the name after the colon."
        )
    return getattr(modules.main, name)


def _split_arguments(
    factory: Callable[..., object], rows: Rows, context: Context
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return what the factory is called with, and what is left for the training loop."""
    declared = inspect.signature(factory).parameters
    arguments = {
        name: value
        for name, value in context.params.items()
        if name in declared or name not in NETWORK_TRAINING
    }
    if "nb_classes" in declared:
        arguments["nb_classes"] = context.outcome.nb_outputs
    if "nb_features" in declared:
        arguments["nb_features"] = rows.features.shape[1]
    if "input_shape" in declared:
        arguments["input_shape"] = _channels_first(rows.for_network.shape[1:])
    try:
        inspect.signature(factory).bind(**arguments)
    except TypeError as error:
        raise UserError(
            f"Cannot call {context.factory}(): {error}.\nIt may take nb_classes, nb_features, "
            "input_shape, and whatever --teacher-params or --student-params gives."
        ) from None
    return arguments, {name: value for name, value in context.params.items() if name not in arguments}


def _channels_first(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return an image's shape as channels x height x width. A vector's stays as it is."""
    if len(shape) == 1:
        return shape
    channels = shape[2:] or (1,)
    return (*channels, *shape[:2])


def _is_network(model: object) -> "TypeGuard[nn.Module]":
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def seed_globals(seed: int) -> None:
    """Seed the global generators, which an estimator with no seed of its own draws on."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)


def _guarded(predict: Predictor, model: object, factory: str, source: ModelSource) -> Predictor:
    """Wrap `predict` to leave the model as it was, so that the rows of one call change no other's."""

    def guarded(rows: Rows) -> np.ndarray:
        generators = torch_generators() if _is_network(model) else ()
        with explained(factory, source), unchanged((model, generators)):
            return predict(rows)

    return guarded


def explained(factory: str, source: ModelSource) -> contextlib.AbstractContextManager[None]:
    """Turn a failure in the user's files into a message that names the line."""
    files = {source.location(name): name for name in (source.main_name, *source.local_files)}
    return user_code.explained(f"model {factory}", files)
