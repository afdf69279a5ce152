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
from models.learners import NETWORK_TRAINING, Context, Exported, Predictor, Trained
from models.learners.learner import checked_number
from models.learners.model_modules import ModelModules
from models.learners.model_source import SOURCE_FILE, ModelSource
from models.learners.snapshot import unchanged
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
    """Make the user's model and train it: a torch module by `networks`, and an estimator by its own `fit`."""
    with explained(context.factory, context.source):
        model, settings, training = _make(rows, context)
        if _is_network(model):
            from models.learners import networks

            made = _checked_network(model, settings, training, rows, context)
            network = made.train(rows.for_network, y, context)
            predict = networks.predictor(network, context.outcome, context.device)
            return Trained(_guarded(predict, model, context.factory, context.source), made.export)
        if training:
            raise UserError(
                f"{context.factory}() has no parameter {next(iter(training))!r}. Check the parameters given."
            )
        # Many estimators insist on classes numbered from 0 with no gaps.
        _, present, renumbered = context.outcome.narrowed(y)
        _fit_estimator(model, rows.features, renumbered, context)

    def export() -> Exported:
        with explained(context.factory, context.source):
            files = {**context.source.release_files(), PICKLE_FILE: pickle.dumps(model, protocol=5)}
        return Exported("own-file", {"present": present}, settings, files)

    predict = _estimator_predictor(model, present, context.outcome)
    return Trained(_guarded(predict, model, context.factory, context.source), export)


def restore(exported: Exported, outcome: Outcome, device: str = "auto") -> Predictor:
    """Rebuild a released model by running the release's code. The caller has the user's consent."""
    settings = exported.settings
    source = ModelSource.from_release(exported.files)
    with explained(settings["factory"], source):
        modules = ModelModules(source)
        factory = _factory_in(modules, settings["factory"])
        if PICKLE_FILE in exported.files:
            model = modules.unpickled(exported.files[PICKLE_FILE])
            predict = _estimator_predictor(model, exported.tensors["present"], outcome)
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
    return Untrained(scores, NETWORK_TRAINING | stated, export)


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


def _fit_estimator(model: object, x: np.ndarray, y: np.ndarray, context: Context) -> None:
    if not (hasattr(model, "fit") and hasattr(model, "predict")):
        raise UserError(
            f"{context.factory}() gave {type(model).__name__}. Return an estimator with fit and predict, "
            "or a torch module."
        )
    model.fit(np.array(x), y)


def _estimator_predictor(model: object, present: np.ndarray, outcome: Outcome) -> Predictor:
    """Return an estimator's predictor. It gets a copy of the features, since it may write to them."""
    return lambda rows: outcome.link.estimator_outputs(model, np.array(rows.features), present)


def seed_globals(seed: int) -> None:
    """Seed the global generators, which an estimator with no seed of its own draws on."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)


def _guarded(predict: Predictor, model: object, factory: str, source: ModelSource) -> Predictor:
    """Wrap `predict` to leave the model as it was, so that the rows of one call change no other's."""

    def guarded(rows: Rows) -> np.ndarray:
        generators = None
        if _is_network(model):
            torch = sys.modules["torch"]
            generators = (torch.default_generator, *torch.cuda.default_generators)
        with explained(factory, source), unchanged((model, generators)):
            return predict(rows)

    return guarded


def explained(factory: str, source: ModelSource) -> contextlib.AbstractContextManager[None]:
    """Turn a failure in the user's files into a message that names the line."""
    return user_code.explained(f"model {factory}", SOURCE_FILE, source.local_files)
