"""From flags to a plan: one frozen value with every default filled in, by public things alone.

A command, its dry run, an estimator and a study all work from the plan, and the ledger's key is a digest of
its `settings`. Each method's `plan.py` adds its own part.
"""

import codecs
import dataclasses
import functools
import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from models.features.names import (
    FEATURES,
    TFIDF,
    USUAL_TEXT_MODEL,
    ModelName,
    features_identity,
    features_module,
)
from pipeline.checks.problems import Check, overruled_checks
from pipeline.datasets.own_files import Files
from pipeline.datasets.private_rows import PrivateData
from pipeline.datasets.public_rows import PublicData
from pipeline.datasets.registry import open_source
from pipeline.datasets.settings import MAX_POOL_ROWS, NO_CLASSES, DataSettings, OwnFiles
from pipeline.datasets.source import Source
from pipeline.datasets.subgroups import with_bands
from pipeline.datasets.surveyed import SurveyedFiles
from pipeline.errors import UserError, check_between
from pipeline.messages import flag
from pipeline.outcomes import stated_outcome, timed_outcome
from pipeline.outcomes.base import Outcome
from pipeline.privacy.accounting.budget import Budget
from pipeline.privacy.accounting.composition import worst_case_epsilon
from pipeline.privacy.accounting.costs import Cost, SurveyCost
from pipeline.privacy.accounting.gdp import gdp_mu
from pipeline.privacy.accounting.target import DEFAULT_EPSILON
from pipeline.privacy.ledger.charge import Charge, Purpose
from pipeline.privacy.ledger.folder import LedgerFolder
from pipeline.privacy.ledger.people import Fingerprints
from pipeline.privacy.ledger.recognition import DataIdentity
from pipeline.privacy.units.split import Split
from pipeline.reading.inputs import fingerprint, origin_of
from pipeline.reading.options import Roles, fold_name, parse_codes
from pipeline.spec.data import DataFlags, OwnFileFlags
from pipeline.spec.declaring import declared, listed, numbers_in, share
from pipeline.spec.run import RunFlags
from pipeline.storage.digests import digest_file, digest_json
from pipeline.survey.findings import Survey
from pipeline.survey.label import has_long_tail
from pipeline.survey.stored import stored_survey

MAX_SUBGROUPS, MAX_CUTOFFS = 20, 20
SURVEYED_HOLDOUT = 0.2  # so that a release from one file has figures
LONG_TAIL_RECALIBRATION = 0.55  # of a run's mu squared, since such a label's mean is hard to find
STUDY_SURVEY_SHARE = 0.15  # of its mu squared
MOST_FOR_A_SURVEY = 0.85  # of a run's epsilon
BY_SURVEY = "auto"  # as --classes or --label-range
UNNAMED_LABELS = ("y", "(label)")  # what an array's labels are called, and a DataFrame's


class StudyTerms(NamedTuple):
    """What a study has settled, so that no party's flags can change it."""

    public: PublicData
    features: str
    is_surveyed: bool = False  # its first rounds make up a pool
    shrinks_by_column: bool = True  # its soft votes, on whose scores the later rounds' sums depend


@dataclass(frozen=True, kw_only=True, eq=False)
class DataPlan:
    """Which rows to read, and their features. Runs of any method can share the results."""

    flags_type: ClassVar[type[Any]] = DataFlags

    flags: Any = field(repr=False)  # that it was resolved from
    source: Source
    features: str
    device: str

    @classmethod
    def of(cls, **flags: Any) -> Self:
        return cls.resolve(cls.flags_type(**flags))

    @classmethod
    def resolve(cls, flags: Any, outcome: Outcome | None = None, agreed: StudyTerms | None = None) -> Self:
        """With no `outcome`, it is the one expected before any rows are read."""
        return cls(**data_fields(flags, open_data(flags)))

    def for_outcome(self, outcome: Outcome) -> Self:
        """The plan, once the public rows have shown what the outcome is."""
        return self

    @property
    def files(self) -> OwnFiles | None:
        """None for built-in data."""
        return self.source.settings.files


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan(DataPlan):
    method: str
    outcome: Outcome
    agreed: StudyTerms | None  # in a study
    needs_survey: bool  # and has none yet, so it must be resolved again with one
    survey_cost: SurveyCost | None
    unit: str | None
    seed: int
    draw: int
    holdout: float
    is_too_small_to_score: bool  # by a survey's noisy counts, which is why none is held out
    calibration_share: float
    positive: str | None
    subgroups: tuple[str, ...]
    cutoffs: tuple[float, ...]
    # Paying for it.
    reading: dict[str, Any]  # the flags that can change a private cell's value
    ledgers: LedgerFolder
    delta: float
    budget: float | None
    insecure_noise_seed: int | None
    overruled: frozenset[Check]

    def for_outcome(self, outcome: Outcome) -> Self:
        return self if outcome == self.outcome else self.resolve(self.flags, outcome, self.agreed)

    @property
    def settings(self) -> dict[str, Any]:
        """With the public rows and the noise, these identify a charge. Stored ledgers depend on them."""
        raise NotImplementedError

    @property
    def survey_settings(self) -> dict[str, Any]:
        return {"survey": self.survey_cost.to_json()} if self.survey_cost else {}

    @property
    def target(self) -> float | None:
        """The worst-case epsilon to meet. None where the mechanism is stated in full."""
        raise NotImplementedError

    @property
    def label(self) -> str | None:
        """Its column's name, if it has one."""
        name = self.files.roles.label if self.files else self.source.label
        return None if name in UNNAMED_LABELS else name

    @property
    def request_digest(self) -> str:
        """Of the flags as they were given, and so the same before a survey and after it."""
        given = self.flags.changed()
        plain = {name: value for name, value in given.items() if isinstance(value, str | int | float)}
        return digest_json([self.method, plain | dict.fromkeys(("survey", "device", "private"))])

    @property
    def spends(self) -> bool:
        return True

    @property
    def split(self) -> Split:
        return Split(has_unit=self.unit is not None, holdout=self.holdout, seed=self.seed)

    def import_readers(self) -> None:
        """For a process that will fork, so that its children need not each import the same libraries."""
        table = ("pandas", "pipeline.reading.table", "pipeline.reading.formats.delimited")
        for module in ("scipy.special", *(table if self.source.kind == "table" else ())):
            importlib.import_module(module)

    def import_learners(self) -> None:
        for module in ("scipy.optimize", features_module(self.features, self.source.kind)):
            importlib.import_module(module)

    def cost(self, public: PublicData) -> Cost:
        """With no ledger, whose budget might trim it."""
        raise NotImplementedError

    def charge(self, private: PrivateData, public: PublicData, purpose: Purpose = "release") -> Charge:
        raise NotImplementedError

    def charge_fields(self, private: PrivateData) -> dict[str, Any]:
        """What every method's `Charge` is made with."""
        return self.fields_for(self.identity_of(private))

    def fields_for(self, data: DataIdentity) -> dict[str, Any]:
        return {
            "ledgers": self.ledgers,
            "data": data,
            "method": self.method,
            "settings": self.settings | ({"unit": data.unit} if data.unit else {}),
            "reading": self.reading,
            "label": {"name": self.label, **self.outcome.to_json()},
            "version": code_version(),
            "delta": self.delta,
            "budget": Budget.of(self.budget, self.delta) if self.budget else None,
            "insecure_noise_seed": self.insecure_noise_seed,
        }

    def identity_of(self, private: PrivateData) -> DataIdentity:
        return self.identity(private.digest(), private.people)

    def identity(self, digest: str, people: Callable[[], Fingerprints] | None) -> DataIdentity:
        name, *aliases = self.source.ledger_names
        file = self.source.file_digest()
        data = DataIdentity(digest, name, file, self.unit, tuple(aliases), people)
        return dataclasses.replace(data, unit=self.ledgers.unit_name(data)) if self.unit else data

    def report_key(self) -> list[Any]:
        """A group may come from a column of the test file that no artifact holds.

        The key names the release, so it leaves out the reading flags, which private rows may have prompted.
        """
        test = self.subgroups and self.files and self.files.test
        key = [self.label, self.positive, self.subgroups, self.cutoffs, fingerprint(test) if test else None]
        return [*key, "too small to score"] if self.is_too_small_to_score else key


def open_data(flags: DataFlags, agreed: StudyTerms | None = None, *, is_study: bool = False) -> Source:
    """A study's coordinator has files of its own, but no private one."""
    if flags.stdnt_share:
        check_between("--stdnt-share", flags.stdnt_share, 2, MAX_POOL_ROWS)
    if flags.private is None and not (agreed or is_study):
        if stray := next((name for name in declared(OwnFileFlags) if getattr(flags, name)), None):
            raise UserError(f"{flag(stray)} applies to your own files. Give --private too, or leave it out.")
        return open_source(flags.filled(DataSettings, data_dir=Path(flags.data_dir)))
    files = _own_files(flags, agreed)
    return (SurveyedFiles if files.survey else Files)(
        flags.filled(DataSettings, files=files), files, agreed.public.encoding.kind if agreed else None
    )


def data_fields(flags: DataFlags, source: Source, *, is_stated: bool = False) -> dict[str, Any]:
    """`is_stated` says that the user gave the mechanism's own parameters, and so gets nothing added to it."""
    features = _features(flags, source, is_stated)
    features_module(features, source.kind)  # both refuse a name that they cannot use
    features_identity(features)
    return {"flags": flags, "source": source, "features": features, "device": flags.device}


def run_fields(
    flags: RunFlags,
    source: Source,
    outcome: Outcome,
    agreed: StudyTerms | None,
    *,
    is_stated: bool,
    recalibration: tuple[float, float],
    needs_pool: bool,
) -> dict[str, Any]:
    """The fields of a `Plan`. `recalibration` is the method's usual share for a table, and for images."""
    files = source.settings.files
    survey = files.survey if files else None
    needs_survey = bool(
        needs_pool and files and source.kind == "table" and not (files.public or survey or agreed)
    )
    if files and not (needs_survey or survey or files.outcome or files.test or files.schema):
        raise UserError(NO_CLASSES)
    is_unscored = (needs_survey or survey) and not (
        flags.test or agreed or getattr(flags, "sanitize_epsilon", False)
    )
    is_too_small = bool(is_unscored and survey and _is_too_small_to_score(flags, survey, outcome))
    holdout = given_or(flags.holdout, SURVEYED_HOLDOUT if is_unscored and not is_too_small else 0.0)
    if 0 < holdout < 0.01:
        raise UserError(f"--holdout must be 0, or between 0.01 and 0.9, not {holdout}.")
    outcome.check_flags(flags.method, flags.changed())
    bands = dict(map(with_bands, listed(flags.subgroups)))
    subgroups = tuple(":".join([name, *(f"{start:f}" for start in starts)]) for name, starts in bands.items())
    if len(subgroups) > MAX_SUBGROUPS:
        raise UserError(f"--subgroups takes up to {MAX_SUBGROUPS} columns.")
    usual_share = 0.0 if is_stated else recalibration[source.kind == "images"]
    if usual_share and survey and not outcome.classes and has_long_tail(survey.findings.label):
        usual_share = LONG_TAIL_RECALIBRATION
    as_given = (
        "method",
        "seed",
        "draw",
        "positive",
        "delta",
        "budget",
        "insecure_noise_seed",
    )
    data = {"flags": flags, "source": source, "device": flags.device, "features": agreed and agreed.features}
    return {
        **(data if agreed else data_fields(flags, source, is_stated=is_stated)),
        **{name: getattr(flags, name) for name in as_given},
        "outcome": outcome,
        "agreed": agreed,
        "unit": fold_name(flags.unit) if flags.unit else None,
        "calibration_share": given_or(flags.calibration_share, usual_share),
        "overruled": overruled_checks(listed(flags.overrule), anyway=flags.anyway),
        "subgroups": subgroups,
        "cutoffs": _cutoffs(flags),
        "reading": reading_key(flags),
        "ledgers": dataclasses.replace(flags.ledgers(), pinned=survey.ledger if survey else None),
        "needs_survey": needs_survey,
        "holdout": holdout,
        "is_too_small_to_score": is_too_small,
    }


def _is_too_small_to_score(flags: RunFlags, survey: Survey, outcome: Outcome) -> bool:
    """Whether the usual holdout would cost the model a fifth of its units, and still give no figure."""
    if flags.changed().keys() & {"holdout", "subgroups", "cutoffs"}:
        return False
    whole = gdp_mu(getattr(flags, "epsilon", None) or DEFAULT_EPSILON, flags.delta)
    mu = math.sqrt(max(whole**2 - survey.cost.mu**2, whole**2 / 4))
    findings = survey.findings
    classes = {
        name: SURVEYED_HOLDOUT * findings.label.counts[cell] for name, cell in findings.classes.items()
    }
    return not outcome.metrics.would_show_figures(SURVEYED_HOLDOUT * findings.pooled_units[0], classes, mu)


def _cutoffs(flags: RunFlags) -> tuple[float, ...]:
    cutoffs = numbers_in(flags.cutoffs, "cutoffs", share(None, "").within(1e-6, 1 - 1e-6))
    if len(cutoffs) > MAX_CUTOFFS:
        raise UserError(f"--cutoffs takes up to {MAX_CUTOFFS} risks.")
    return cutoffs


def survey_cost(
    flags: RunFlags, source: Source, agreed: StudyTerms | None, target: float | None, *, is_gaussian: bool
) -> SurveyCost | None:
    """What a run counts its survey as.

    A noisy count set the survey's cost. Gaussian noise may take exactly the rest, since such costs add up
    even when each is chosen in the light of the last. Any other must leave the most that it could have cost.
    """
    if agreed and agreed.is_surveyed:  # whose terms fix the cost before any count is known
        mu = math.sqrt(STUDY_SURVEY_SHARE) * gdp_mu(target or DEFAULT_EPSILON, flags.delta)
        return SurveyCost(float(f"{mu:.4g}"), 0.0)
    if not (survey := source.settings.files and source.settings.files.survey):
        return None
    cost = survey.cost if is_gaussian and target else survey.most
    if target and (spent := worst_case_epsilon([cost], flags.delta)) > MOST_FOR_A_SURVEY * target:
        raise UserError(
            f"This draw's survey counts as epsilon {spent:.3g} at delta {flags.delta:g}, which leaves too "
            f"little of {target:g}. Raise --epsilon or --delta, or give another --draw for a smaller survey."
        )
    return cost


def given_or(stated: Any, usual: Any) -> Any:
    return usual if stated is None else stated


def reading_key(flags: DataFlags) -> dict[str, Any]:
    """The flags that can change a private cell's value. Any other value of one is another draw.

    Reusing a draw where the cells happen to come out equal would show, by two equal models, that they did.
    """
    options = flags.read_options()
    encoding = codecs.lookup(options.encoding or "utf-8").name
    stated = {
        "encoding": None if encoding in ("utf-8", "utf-8-sig") else encoding,
        "sheet": options.sheet and fold_name(options.sheet),
        "missing": sorted({*options.missing_codes, *parse_codes(listed(flags.private_missing))}),
        "decimal": options.decimal,
        "date_order": options.date_order,
        "unit_case": flags.unit_case,
        "others_censored": flags.others_censored,
        "drop_unknown_labels": flags.drop_unknown_labels,
        # These choose the private rows of built-in data.
        "glyph_rows": flags.glyph_rows,
        "split": flags.split != "paper" and flags.split,
    }
    return {name: value for name, value in stated.items() if value}


@functools.cache
def code_version() -> str:
    """A digest of the library's source, so that no change of a default or of a reader can go unmarked."""
    root = Path(__file__).parents[2]
    files = sorted(path for package in ("models", "pipeline") for path in (root / package).rglob("*.py"))
    return digest_json(list(map(digest_file, files)))[:16]


def _own_files(flags: DataFlags, agreed: StudyTerms | None) -> OwnFiles:
    def columns(value: str | None) -> tuple[str, ...]:
        return tuple(sorted(set(map(fold_name, listed(value)))))

    has_backbone = _stated_features(flags) not in (None, *FEATURES)
    roles = Roles(
        label=flags.label and fold_name(flags.label),
        time=flags.time and fold_name(flags.time),
        unit=flags.unit and fold_name(flags.unit),
        ignore=columns(flags.ignore),
        categorical=columns(flags.categorical),
        numeric=columns(flags.numeric),
        text=columns(flags.text),
        not_missing=parse_codes(listed(flags.not_missing)),
        unit_case=flags.unit_case,
        protect_rows=flags.protect_rows,
        image_size=given_or(flags.image_size, 224 if has_backbone else 64),
    )
    given = {name: getattr(flags, name) for name in ("private", "public", "test", "schema")}
    is_number = True if flags.label_range == BY_SURVEY else False if flags.classes == BY_SURVEY else None
    classes, ends = (
        [] if value == BY_SURVEY else listed(value) for value in (flags.classes, flags.label_range)
    )
    stated = stated_outcome(classes, ends, "--classes")
    if (flags.time or flags.horizon or flags.others_censored) and not agreed:
        flags.refuse(("classes", "label_range"), "to a time to an event")
        stated = timed_outcome(roles.time, flags.horizon, flags.positive)
    return flags.filled(
        OwnFiles,
        **{name: origin_of(value) for name, value in given.items() if value},
        outcome=agreed.public.outcome if agreed else stated,
        is_number=is_number,
        survey=stored_survey(Path(flags.survey)) if isinstance(flags.survey, str) else flags.survey,
        private_missing=parse_codes(listed(flags.private_missing)),
        roles=roles,
        options=flags.read_options(),
    )


def _features(flags: DataFlags, source: Source, is_stated: bool) -> str:
    stated = _stated_features(flags)
    if flags.text_model and not flags.text:
        raise UserError("--text-model applies to the columns in --text. Give that too, or leave it out.")
    if flags.text:
        if stated not in (None, "ramps"):
            raise UserError(
                "Beside --text, the other columns get --features ramps. Choose a --text-model instead."
            )
        return str(ModelName(_text_model(flags.text_model or USUAL_TEXT_MODEL), is_text=True))
    if stated:
        return stated if stated in FEATURES else str(ModelName(stated, side=flags.image_size))
    if source.kind == "images":
        return source.image_features
    return "ramps" if source.kind == "table" and not is_stated else "standard"


def _text_model(name: str) -> str:
    if name.lower().replace("-", "") == TFIDF:
        return TFIDF
    return name if "/" in name or Path(name).is_dir() else f"sentence-transformers/{name}"


def _stated_features(flags: DataFlags) -> str | None:
    built_in = (flags.features or "").strip().lower().replace("_", "-")
    return built_in if built_in in FEATURES else flags.features
