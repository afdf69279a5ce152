"""The scikit-learn estimators, such as PATEClassifier. They take the commands' steps, in memory."""

import contextlib
import importlib
import inspect
import json
import os
import re
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from models.learners.snapshot import generators_restored
from models.release.folders import release_files, replace_release, temporary_release
from models.release.predictor import Release
from pipeline.errors import UserError
from pipeline.estimators.fit_arguments import GivenRows, as_rows
from pipeline.estimators.given_objects import as_files
from pipeline.gradient.flags import DpsgdFlags
from pipeline.messages import printable, visible
from pipeline.methods import resolve, steps_of
from pipeline.pate.flags import PateFlags
from pipeline.privacy.ledger.charge import Purpose
from pipeline.privacy.ledger.requests import Draft
from pipeline.reading.encodings import Encoding
from pipeline.reading.options import fold_name
from pipeline.spec.data import ReadFlags
from pipeline.spec.declaring import declared, listed
from pipeline.spec.plan import Plan
from pipeline.spec.resolving import given_or
from pipeline.spec.run import RunFlags
from pipeline.spec.sources import BY_SURVEY
from pipeline.survey.findings import left_out_lines
from pipeline.user_code import UserCodeError

# `fit` takes the rows, and the built-in data sets are for the commands.
NOT_PARAMETERS = {
    "private",
    "survey",
    "dataset",
    "data_dir",
    "stdnt_share",
    "split",
    "glyph_rows",
    "glyph_classes",
    "counts_file",
    "layout",
}
PRIVATE_PARAMETERS = ("private_missing", "not_missing")  # they may quote a value of the private rows
FLAG = re.compile(r"(?<![\w-])--([a-z][a-z0-9-]*)")


class EstimatorError(UserError, ValueError):
    """A user's mistake, raised as the ValueError that scikit-learn expects."""


@dataclass(frozen=True, repr=False)
class Unpublished:
    """The drafts that a fitted estimator holds.

    Pickling the estimator publishes them, and leaves this out.
    """

    drafts: tuple[Draft, ...]  # of its survey, if it has one, and of its model

    def publish(self) -> None:
        for draft in self.drafts:
            draft.publish()

    def __reduce__(self) -> tuple[object, ...]:
        with _in_python_terms():
            self.publish()
        return type(None), ()

    def __deepcopy__(self, memo: object) -> Self:
        return self


# A fold that a worker of `n_jobs` hands back to its parent is not being published. joblib has no public
# hook for its workers' pickler. Without this one, such a fold is published, which errs on the safe side.
with contextlib.suppress(ImportError, AttributeError):
    importlib.import_module("joblib.externals.loky.backend.reduction").register(
        Unpublished, lambda held: (Unpublished, (held.drafts,))
    )


class PrivateEstimator(BaseEstimator):
    """The base of the estimators.

    A subclass names its method's flags as `run=`, and they become its parameters.
    """

    _kind: ClassVar[type[RunFlags]]
    _is_clone = False  # as each fold of a cross-validation is
    _unpublished: Unpublished | None = None
    # So that a cross-validation which routes its groups gives them to `fit` too.
    __metadata_request__fit: ClassVar = {"groups": True, "public": True, "test": True}

    def __init_subclass__(cls, run: type[RunFlags] | None = None, **options: object) -> None:
        if run:
            cls._kind = run
            _take_flags(cls, run)
        super().__init_subclass__(**options)

    def fit(
        self,
        X: object,
        y: object = None,
        *,
        public: object = None,
        groups: object = None,
        test: object = None,
    ) -> Self:
        """Train on the private rows, and charge the ledger unless it already holds this run.

        X and `public` are DataFrames, arrays, torch Datasets or paths. `groups` gives each row's person.
        `test` is a pair of rows and labels that score the model. `public` and `test` get no protection. A
        table needs neither, as a survey then finds its columns and classes.
        """
        flags = {name: getattr(self, name) for name in declared(self._kind).keys() - NOT_PARAMETERS}
        with _in_python_terms(), generators_restored(), as_files(flags) as files:
            flags |= files
            given = GivenRows.of(
                X, y, groups, given_or(public, flags["public"]), given_or(test, flags["test"])
            )
            run = self._run_flags(flags, given)
            plan = resolve(run)
            if not (run.unit or run.protect_rows):
                given.check_no_ids_in_index()
            purpose: Purpose = "fold" if self._is_clone else "draft"
            survey_draft = None
            if plan.needs_survey:
                plan, survey_draft = self._surveyed(plan, purpose)
            if plan.outcome.estimator_type != get_tags(self).estimator_type:
                raise UserError(
                    "A regressor needs --label-range, such as (0, 40), and a classifier takes none."
                )
            steps = steps_of(plan, announce=_announce, purpose=purpose)
            steps.show_losses = _show_loss
            plan.ledgers.retry_after_race(steps.approve)
            steps.pay()
            labels = given.labels(steps.public.outcome.classes, flags["classes"])
            with temporary_release(steps.publish) as folder:
                self.release_ = Release(folder, trust_code=True, device=run.device, labels=labels)
            drafts = (survey_draft, steps.charge.draft())
            self._unpublished = Unpublished(tuple(draft for draft in drafts if draft))
        self.report_ = json.loads(self.release_._files["report.json"])
        self.epsilon_ = self.report_["epsilon"]
        self._set_input_features(X, steps.public.encoding, run)
        if steps.public.survey:
            for line in left_out_lines(steps.public.survey):
                _announce(line)
        for finding in [*self.report_["findings"], self.report_.get("warning")]:
            if finding:
                _announce(finding)
        return self

    def _run_flags(self, flags: dict[str, Any], given: GivenRows) -> RunFlags:
        """Return the run's checked flags, from the estimator's parameters and the arguments of `fit`."""
        if not flags["name"]:
            raise UserError("Give a name, so that every fit on this data is charged to one ledger.")
        is_timed = isinstance(self, PrivateSurvival)
        if is_timed != bool(flags["horizon"]):
            raise UserError(
                "PATESurvival and DPSGDSurvival need a --horizon, and no other estimator takes one."
            )
        data_flags = given.flags(flags["label"], flags["unit"], flags["time"], is_timed=is_timed)
        return self._kind(**(flags | data_flags))

    def _set_input_features(self, X: object, encoding: Encoding, run: RunFlags) -> None:
        """Set `n_features_in_` and, if X has named columns, `feature_names_in_`."""
        self.n_features_in_ = len(encoding.names) or encoding.shape[0]
        self.__dict__.pop("feature_names_in_", None)
        if not hasattr(X, "columns"):
            return
        # Only those that the model or its flags name. A dummy column's name may be a private value.
        named_by_flags = [run.unit or "", run.label or "", run.time or "", *listed(run.ignore)]
        known = {*encoding.names, *map(fold_name, named_by_flags)}
        names = [str(name) for name in X.columns if fold_name(str(name)) in known]
        self.feature_names_in_ = np.array(names, dtype=object)
        self.n_features_in_ = len(names)

    def _surveyed(self, plan: Plan, purpose: Purpose) -> tuple[Plan, Draft | None]:
        """Pay for a survey of the private table, and return the plan that uses it and the survey's draft."""
        from pipeline.survey.steps import SurveySteps, with_survey

        kind = get_tags(self).estimator_type
        if not plan.source.states_outcome:
            found = "label_range" if kind == "regressor" else "classes"
            plan = resolve(plan.flags.applied_to(self._kind, **{found: BY_SURVEY}))
        elif plan.outcome.estimator_type != kind:
            return plan, None  # which is refused next, at no cost
        survey = SurveySteps([plan], _announce, purpose)
        entry = plan.ledgers.retry_after_race(lambda: survey.pay(for_runs=True))
        return with_survey(plan, entry), survey.charge.draft()

    def _applied(self, method: str, X: object, **more: object) -> np.ndarray:
        """Call the release's method of this name on X, with the estimator's options for reading rows."""
        check_is_fitted(self)
        with _in_python_terms():
            is_mixed_table = isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 2
            keeps_cell_types = is_mixed_table and hasattr(self, "feature_names_in_")
            rows = X if keeps_cell_types else as_rows(X, "X")
            if isinstance(rows, np.ndarray) and rows.ndim == 2:
                if rows.shape[1] != self.n_features_in_:
                    raise UserError(
                        f"X has {rows.shape[1]} features, but {type(self).__name__} is expecting "
                        f"{self.n_features_in_} features as input."
                    )
                if hasattr(self, "feature_names_in_"):
                    rows = pd.DataFrame(rows, columns=self.feature_names_in_)
            options = {name: getattr(self, name) for name in declared(ReadFlags)}
            return getattr(self.release_, method)(rows, **options, **more)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the release folder, which is safe to hand over. An earlier release there is replaced."""
        check_is_fitted(self)
        path = Path(folder).expanduser()
        with _in_python_terms():
            release_files(path)
            if self._unpublished:
                self._unpublished.publish()
            replace_release(path, self.release_._files)
        return path

    def __sklearn_clone__(self) -> Self:
        clone = super().__sklearn_clone__()
        clone._is_clone = True
        return clone

    def __getstate__(self) -> dict[str, object]:
        state = dict(super().__getstate__())
        if "release_" in state:
            state.pop("_is_clone", None)
            state |= dict.fromkeys(PRIVATE_PARAMETERS)
        return state

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(
            {name: value for name, value in state.items() if name != "_unpublished" or value}
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class PrivateClassifier(ClassifierMixin, PrivateEstimator):
    """The base of the estimators that predict a class."""

    @property
    def classes_(self) -> np.ndarray:
        return self.release_.classes_

    def predict_proba(self, X: object) -> np.ndarray:
        """Return the probabilities as rows x classes, in the order of `classes_`."""
        return self._applied("predict_proba", X)

    def predict(self, X: object) -> np.ndarray:
        return self._applied("predict", X)

    def score(self, X: object, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy.

        Labels match whatever their letter case, since a survey publishes classes in lower case.
        """
        predicted = self.predict(X)
        with _in_python_terms():
            return self.release_._outcome.metrics.estimator_score(y, predicted, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # on the few hundred rows of scikit-learn's checks
        return tags


class PrivateRegressor(RegressorMixin, PrivateEstimator):
    """The base of the estimators that predict a number."""

    def predict(self, X: object) -> np.ndarray:
        return self._applied("predict", X)


class PrivateSurvival(PrivateRegressor):
    """The base of the estimators that predict a time to an event.

    `y` is scikit-survival's structured array, or two columns: the event, then the time.
    """

    @property
    def unique_times_(self) -> np.ndarray:
        return self.release_.unique_times_

    def predict_survival_function(self, X: object, return_array: bool = False) -> np.ndarray:
        """Return a function of time for each row or, as rows x times, its values at `unique_times_`."""
        return self._applied("predict_survival_function", X, return_array=return_array)

    def predict_cumulative_hazard_function(self, X: object, return_array: bool = False) -> np.ndarray:
        """Return minus the logarithm of the survival function, in the same two forms."""
        return self._applied("predict_cumulative_hazard_function", X, return_array=return_array)

    def score(self, X: object, y: ArrayLike) -> float:
        """Return Harrell's concordance index."""
        predicted = self.predict(X)
        with _in_python_terms():
            return self.release_._outcome.metrics.estimator_score(y, predicted, None)


def _take_flags(estimator: Any, run: type[RunFlags]) -> None:
    """Give an estimator's class a parameter for each flag of `run`, and list them in its docstring.

    scikit-learn reads an estimator's parameters from the signature of its `__init__`.
    """
    flags = {name: each for name, each in declared(run).items() if name not in NOT_PARAMETERS}
    keyword = inspect.Parameter.KEYWORD_ONLY
    signature = inspect.Signature(
        [
            inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD),
            inspect.Parameter("name", keyword),
            *(
                inspect.Parameter(name, keyword, default=flags[name].default)
                for name in flags
                if name != "name"
            ),
        ]
    )

    def __init__(self: object, **values: object) -> None:
        bound = signature.bind(self, **values)
        bound.apply_defaults()
        vars(self).update(bound.kwargs)

    __init__.__signature__ = signature  # type: ignore[attr-defined]
    estimator.__init__ = __init__
    for name, each in flags.items():  # a stored pickle lacks the parameters that were added since
        setattr(estimator, name, each.default)
    described = {name: each.description for name, each in flags.items()} | {"name": "The ledger to charge"}
    lines = (f"{name}\n    {_spelt_for_python(text)}" for name, text in described.items())
    estimator.__doc__ = "\n".join([f"{estimator.__doc__}\n", "Parameters", "----------", *lines])


def _spelt_for_python(message: str) -> str:
    """Rewrite the flags in a message as parameters, such as --label-range as `label_range`."""
    known = declared(PateFlags, DpsgdFlags)

    def parameter(match: re.Match[str]) -> str:
        name = match[1].replace("-", "_")
        if name == "private":
            return "X"
        return f"`{name}`" if name in known else match[0]

    return FLAG.sub(parameter, visible(message))


def _announce(message: str) -> None:
    if message.startswith("Warning"):
        warnings.warn(_spelt_for_python(message), stacklevel=2)
    else:
        print(printable(_spelt_for_python(message), sys.stdout))


def _show_loss(activity: str, done: int, total: int) -> None:
    print(f"{activity}: step {done:,} of {total:,}", file=sys.stderr)


@contextlib.contextmanager
def _in_python_terms() -> Iterator[None]:
    """Raise a UserError as an EstimatorError whose message names parameters, and not flags."""
    try:
        yield
    except UserError as error:
        cause = error.__cause__ if isinstance(error, UserCodeError) else None
        raise EstimatorError(_spelt_for_python(str(error))) from cause


class PATEClassifier(PrivateClassifier, run=PateFlags):
    """PATE, as RunPATE does it."""


class DPSGDClassifier(PrivateClassifier, run=DpsgdFlags):
    """DP-SGD, as RunDPSGD does it."""


class PATERegressor(PrivateRegressor, run=PateFlags):
    """PATE by soft votes, as RunPATE does it for a number."""


class DPSGDRegressor(PrivateRegressor, run=DpsgdFlags):
    """DP-SGD, as RunDPSGD does it for a number."""


class PATESurvival(PrivateSurvival, run=PateFlags):
    """PATE for a time to an event. `predict` is the log hazard ratio."""


class DPSGDSurvival(PrivateSurvival, run=DpsgdFlags):
    """DP-SGD for a time to an event. `predict` is the log hazard ratio."""
