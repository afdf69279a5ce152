"""One model, as `--teacher` or `--student` names it with its hyperparameters."""

import ast
import dataclasses
import importlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from models.features.rows import Rows
from models.learners import LEARNERS, OWN_FILE, Context, LearnerKind, Trained
from models.learners.dense import export_layers, trained
from models.learners.model_source import ModelSource
from pipeline.errors import UserError
from pipeline.outcomes.base import Outcome
from pipeline.outcomes.recalibration import Recalibration
from pipeline.reading.encodings import Kind
from pipeline.storage.digests import digest_file

ALIASES = {
    "logistic-regression": ("logistic", "linear"),
    "logistic": ("linear",),
    "forest": ("random-forest",),
    "boosting": ("gradient-boosting",),
}
WORDS = {"true": True, "false": False, "none": None, "null": None}


@dataclass(frozen=True)
class Learner:
    name: str  # a built-in's, or the factory's
    params: dict[str, Any] = field(default_factory=dict)  # only those that differ from the defaults
    file: Path | None = None
    choices: Mapping[str, LearnerKind] = field(default_factory=lambda: LEARNERS, repr=False)
    start: Path | None = None  # public weights, from which a user's module starts

    @classmethod
    def parse(
        cls, flag: str, name: str, params: str | None = None, choices: Mapping[str, LearnerKind] = LEARNERS
    ) -> Self:
        stated = _parse_params(f"{flag}-params", params or "")
        path, _, factory = name.rpartition(":")
        if path.endswith(".py") and factory.isidentifier():
            file = Path(path).expanduser()
            if not file.is_file():
                raise UserError(f"{flag}: the file {path} does not exist. Check the path.")
            return cls(factory, stated, file)
        built_in = re.sub(r"[ _]", "-", name.strip().lower())
        built_in = next((known for known in (built_in, *ALIASES.get(built_in, ())) if known in choices), "")
        if not built_in:
            raise UserError(f"{flag} must be one of {', '.join(choices)}, or file.py:factory; not {name!r}.")
        return cls(built_in, _canonical(f"{flag}-params", stated, choices[built_in]), None, choices)

    def starting_from(self, weights: str | None) -> Self:
        if weights and not self.file:
            raise UserError("--initial-weights are for your own module. Give --model FILE.py:factory too.")
        if weights and not Path(weights).is_file():
            raise UserError(f"--initial-weights: the file {weights} does not exist. Check the path.")
        return dataclasses.replace(self, start=Path(weights) if weights else None)

    @property
    def kind(self) -> LearnerKind:
        return OWN_FILE if self.file else self.choices[self.name]

    def check_suits(self, flag: str, kind: Kind, outcome: Outcome) -> None:
        if not self.kind.uses_features and kind != "images":
            raise UserError(f"{flag} {self.name} needs images, but this is {kind} data. Try mlp.")
        if outcome.estimator_type not in self.kind.estimator_types:
            raise UserError(
                f"{flag} {self.name} is for classes. For {outcome.noun}, try {outcome.defaults.linear_model}."
            )

    def source(self) -> ModelSource:
        """The user's files as they are now. It is empty for a built-in model."""
        return ModelSource.read(self.file) if self.file else ModelSource()

    def code_digest(self) -> str | None:
        """A digest of what a user's files do, which comments do not change. None for a built-in model."""
        return self.source().code_digest() if self.file else None

    def to_json(self, role: str) -> dict[str, Any]:
        """The settings that a release or a ledger lists. A file goes by its exact text, never by its path."""
        return self._settings(role, self.source().text_digests(role) if self.file else {})

    def key(self, role: str) -> dict[str, Any]:
        """The settings that decide what the model learns. A file goes by its code, without its comments."""
        return self._settings(role, {f"{role}_source": self.code_digest()} if self.file else {})

    def _settings(self, role: str, source: dict[str, Any]) -> dict[str, Any]:
        settings = {role: self.name, **source}
        if self.start:
            settings["initial_weights"] = digest_file(self.start)
        if self.params:
            settings[f"{role}_params"] = self.params
        if "epochs" in self.params and self.kind.may_be_network:
            # Stored votes and students whose settings lack this had at least 100 steps, and must not match.
            settings[f"{role}_min_steps"] = 0
        return settings

    def load(self) -> Any:
        return importlib.import_module(self.kind.module)

    def preload(self) -> None:
        """In a process that will fork, so that its children need not each import the same libraries."""
        self.load()
        if self.kind.may_be_network and not self.file:
            importlib.import_module("torch._dynamo")  # which every optimiser imports, in over a second

    def load_libraries(self) -> None:
        """Also those of a user's file, which it runs. So never call it in a process that will fork."""
        module = self.load()
        if self.file:
            module.run_file(self.source(), self.name)

    def fit(
        self, rows: Rows, y: np.ndarray, outcome: Outcome, rng: np.random.Generator, device: str = "auto"
    ) -> "Fitted":
        seen, present, labels = outcome.narrowed(y)
        if not np.ptp(y):
            return Fitted(None, present, outcome)
        if self.kind.may_be_network:  # whose shape may be fixed, by its author or by a stack
            seen, present, labels = outcome, np.arange(outcome.nb_outputs), y
        return Fitted(self.load().fit(rows, labels, self.context(seen, rng, device)), present, outcome)

    def context(self, outcome: Outcome, rng: np.random.Generator, device: str) -> Context:
        return Context(outcome, self.kind.defaults | self.params, rng, device, self.source(), self.name)


@dataclass(frozen=True, eq=False)
class Fitted:
    """A model of the classes that its rows had. Until it is recalibrated, it gives the others no chance."""

    model: Trained | None  # None if the rows all had one label
    present: np.ndarray  # the outcome's outputs that the model has
    outcome: Outcome
    recalibration: Recalibration | None = None
    smoothing: float = 0.0  # added to each probability before it is recalibrated

    @classmethod
    def linear(cls, weights: np.ndarray, intercepts: np.ndarray, outcome: Outcome) -> Self:
        model = trained(export_layers([weights], [intercepts]), outcome)
        return cls(model, np.arange(outcome.nb_outputs), outcome)

    @property
    def kind(self) -> str:
        """That of its export, or "partial" if it does not model every output."""
        is_whole = self.model is not None and len(self.present) == self.outcome.nb_outputs
        return self.model.export().kind if self.model and is_whole else "partial"

    def predict(self, rows: Rows) -> np.ndarray:
        """The outcome's outputs."""
        outcome, outputs = self.outcome, np.zeros((len(rows), self.outcome.nb_outputs))
        if len(rows) == 0:
            return outputs
        outputs[:, self.present] = self.model.predict(rows) if self.model else outcome.constant_output
        if self.recalibration is None:
            return outputs
        return outcome.inverse_link(self.recalibration(outcome.link(outputs, self.smoothing)))

    def classes(self, rows: Rows) -> np.ndarray:
        if self.recalibration:
            return self.predict(rows).argmax(axis=1)
        if self.model is None or len(rows) == 0:
            return np.full(len(rows), self.present[0])
        if self.model.best_classes:
            return self.present[self.model.best_classes(rows)]
        return self.present[self.model.predict(rows).argmax(axis=1)]


def _parse_params(flag: str, text: str) -> dict[str, Any]:
    """`C=5,class_weight=balanced`, or a JSON object."""
    try:
        if text.lstrip().startswith("{"):
            stated = json.loads(text)
        else:
            pairs = (
                pair.split("=", 1) for pair in re.split(r"[,;\s]\s*(?=\w+\s*=)", text.strip(" ,")) if pair
            )
            stated = {name.strip(): _parse_value(value.strip(" ,")) for name, value in pairs}
        json.dumps(stated, allow_nan=False)
    except (ValueError, TypeError):
        raise UserError(
            f"{flag} must look like C=5,max_iter=200, or be a JSON object; not {text!r}."
        ) from None
    return dict(sorted(stated.items()))


def _parse_value(text: str) -> Any:
    try:
        return WORDS[text.lower()] if text.lower() in WORDS else ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def checked_number(where: str, name: str, value: Any, kind: type, *, allows_zero: bool = False) -> Any:
    """A hyperparameter as a positive int or float, whichever `kind` is."""
    is_numeric = isinstance(value, int | float) and (kind is float or value == int(value))
    if not is_numeric or value < 0 or (value == 0 and not allows_zero):
        wanted = "number" if kind is float else "whole number"
        raise UserError(f"{where}: {name} must be a positive {wanted}, not {value!r}.")
    return kind(value)


def _canonical(flag: str, stated: dict[str, Any], kind: LearnerKind) -> dict[str, Any]:
    """So that C=5 and C=5.0, or a default spelt out, are the same draw."""
    params = {}
    for name, value in stated.items():
        default = kind.defaults.get(name)
        if name not in kind.defaults and not kind.takes_any:
            raise UserError(f"{flag} has {name!r}, but this model takes only {', '.join(kind.defaults)}.")
        if name in kind.defaults and name == "epochs":
            value = checked_number(flag, name, value, int)
        elif isinstance(default, int | float) and (name, value) != ("C", "auto"):
            value = checked_number(flag, name, value, type(default), allows_zero=kind.takes_any)
        elif isinstance(default, list):
            value = list(value) if isinstance(value, list | tuple) else [value]
        if name not in kind.defaults or value != default:
            params[name] = value
    return params
