"""What each party does in a study: the coordinator proposes it and runs it, and a site joins it."""

import dataclasses
import functools
import json
import math
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from models.features import PublicFeatures
from models.runs.data import ReadFlags
from models.runs.flags import declared, listed
from models.runs.rehearsal import rehearse_publishing
from models.runs.steps import DataSteps, backbone_hint
from models.runs.study import ROLES, STUDY_RUNS, PublicInputs
from models.runs.study_steps import StudyGradientSteps, StudyPateSteps, study_steps
from pipeline.accounting.composition import worst_case_epsilon
from pipeline.accounting.costs import GaussianCost, RunCost
from pipeline.accounting.epsilon_text import allowance_text
from pipeline.datasets.public_rows import PublicData
from pipeline.errors import UserError
from pipeline.ledger.overview import cost_text
from pipeline.messages import Announce, flag, silent
from pipeline.near_chance import refuse_near_chance
from pipeline.noise.source import NoiseSource
from pipeline.sites.charge import RECEIPT, StudyCharge
from pipeline.sites.coordinator import Coordinator
from pipeline.sites.exchange import Exchange
from pipeline.sites.inputs import described, missing_input, post_inputs
from pipeline.sites.keys import Card, Keys
from pipeline.sites.memory import StudyMemory, remembered
from pipeline.sites.messages import Mailbox
from pipeline.sites.party import OTHER_VERSION
from pipeline.sites.quorum import Quorum
from pipeline.sites.rehearsal import Rehearsal
from pipeline.sites.site import Site
from pipeline.sites.study import STUDY_FILE, Study, check_parties
from pipeline.sites.terms import terms_text
from pipeline.sites.waiting import Waiting
from pipeline.storage.artifacts import Artifact
from pipeline.storage.digests import digest_array, digest_json
from pipeline.storage.files import json_bytes, make_private_folder, read_json

AnySteps = StudyGradientSteps | StudyPateSteps
NO_FIGURES = (
    "Note: with no test rows, the release will have no figures of how good its model is. Give RunStudy "
    "--test for those, now or after the study, at no cost."
)


@dataclass(eq=False, kw_only=True)
class Participant:
    keys: Keys
    exchange: Exchange
    artifacts: Path
    waiting: Waiting
    progress: Callable[..., None] = silent

    @property
    def announce(self) -> Announce:
        return self.waiting.announce

    def posted_study(self) -> Study:
        line = (
            f"The exchange {self.exchange} has no whole {STUDY_FILE} yet, so the coordinator's "
            "ProposeStudy is awaited."
        )
        return self.waiting.until(lambda: Study.posted_in(self.exchange), lambda: line)

    def restore_study(self) -> None:
        """Posts the terms again if this coordinator proposed them here, and they are gone or cut short."""
        for memory in remembered(self.keys.folder.parent, self.keys.site):
            if memory.notes()["exchange"] == self.exchange.anchored and (memory / STUDY_FILE).exists():
                if Study.posted_in(self.exchange) is None:
                    self.exchange.post(STUDY_FILE, (memory / STUDY_FILE).read_bytes())
                return

    def folder(self, study: Study) -> Path:
        make_private_folder(self.artifacts / "private")
        return self.artifacts / "private" / "studies" / study.fingerprint[:32]

    def steps(self, study: Study, own: dict[str, Any], announce: Announce, **options: Any) -> AnySteps:
        """This party's own working out of the terms. `own` holds its flags."""
        inputs, faults = self.folder(study) / "inputs", list[str | None]()

        def fetched() -> bool | None:
            faults.append(missing_input(study, inputs, self.exchange))
            return None if faults[-1] else True

        self.waiting.until(
            fetched, lambda: f"{faults[-1]}\nThe coordinator, {study.coordinator.site}, is awaited."
        )
        if study.format == 1 and study.method == "dpsgd":
            raise UserError(
                "An earlier version proposed this study, and its Newton steps were not this version's.\n"
                "Finish it with that version, or propose a new one with another --draw."
            )
        kind = STUDY_RUNS.get(study.method)
        if kind is None or study.flags.keys() - {*kind.term_flags, *ROLES}:
            raise UserError(
                f"Refused {self.exchange}/{STUDY_FILE}: it has a method or a flag that a study may not have."
            )
        declined = {"not_missing": [*listed(study.flags.get("not_missing")), *listed(own.get("not_missing"))]}
        steps = _steps(
            study.method,
            study.flags | own | declined,
            inputs,
            announce=announce,
            progress=self.progress,
            **options,
        )
        if digest_json(_settings(steps)) != digest_json(study.settings):
            raise UserError(OTHER_VERSION)
        return steps

    def party(self, study: Study, steps: AnySteps) -> dict[str, Any]:
        cost = RunCost.of(steps.run.cost())
        assert isinstance(cost.main, GaussianCost)
        mu = math.hypot(cost.main.mu, cost.calibration_mu)
        return {
            "study": study,
            "keys": self.keys,
            "mailbox": Mailbox(self.exchange),
            "waiting": self.waiting,
            "mu": mu,
        }

    def memory(self, study: Study) -> StudyMemory:
        return self.keys.memory(study.fingerprint)


def propose(
    hub: Participant,
    cards: list[Card],
    assumed: dict[str, Any],
    method: str,
    data: PublicInputs,
    flags: dict[str, Any],
    *,
    anyway: bool,
) -> tuple[Study, str]:
    """Returns the study, and its terms in words. The same terms make the same study."""
    sites, quorum = tuple(sorted(cards, key=lambda card: card.site)), Quorum(len(cards), **assumed)
    check_parties(hub.keys.card, sites, quorum)
    if stray := sorted(flags.keys() - set(STUDY_RUNS[method].term_flags)):
        raise UserError(f"{flag(stray[0])} does not apply to --method {method}. Leave it out.")
    flags = dict(
        sorted((flags | {name: value for name, value in data.changed().items() if name in ROLES}).items())
    )
    with tempfile.TemporaryDirectory() as temporary:
        inputs = Path(temporary)
        _save_inputs(DataSteps(data, announce=hub.announce, progress=hub.progress), inputs)
        steps = _steps(method, flags | {"device": data.device}, inputs, place=(0, len(sites)))
        rehearse_publishing(steps.public, steps.features.featurizer)
        rehearsal = Rehearsal(quorum)
        if isinstance(steps, StudyPateSteps):
            steps.rehearse(fully=True)
            refuse_near_chance(None if anyway else steps.drowned_on_any_rows())
            steps.run.threshold = None  # which nobody's votes would pass
        steps.train(NoiseSource.from_os(rehearsal), {})
        steps = _steps(method, flags, inputs)
        study = Study(
            coordinator=hub.keys.card,
            sites=sites,
            method=method,
            flags=flags,
            settings=_settings(steps),
            rounds=tuple(rehearsal.sizes),
            inputs=described(inputs),
            **assumed,
        ).signed(hub.keys)
        if Study.posted_in(hub.exchange) not in (None, study):
            raise UserError(
                f"The exchange {hub.exchange} already holds another study. Give each study an empty folder."
            )
        hub.memory(study).kept(STUDY_FILE, study.content)
        scoring = {name: value for name, value in data.changed().items() if name in declared(ReadFlags)}
        hub.memory(study).note(
            exchange=hub.exchange.anchored,
            scoring=scoring | {"test": str(Path(data.test).absolute())} if data.test else {},
        )
        shutil.copytree(inputs, hub.folder(study) / "inputs", dirs_exist_ok=True)
        post_inputs(study, inputs, hub.exchange)
    hub.exchange.post(STUDY_FILE, study.content())
    doubts = [
        *(f"Warning: {each}" for each in steps.doubts()),
        *(f"Note: {each}" for each in backbone_hint(steps)),
        *[NO_FIGURES] * (not data.test),
    ]
    return study, "\n".join([_terms(study, steps, []), *doubts])


@dataclass(eq=False)
class Joining:
    """A site, its file and its ledger, under a study's terms."""

    site: Participant
    study: Study
    own: dict[str, Any]
    delta: float  # the site's own. At the study's, a coordinator could make any epsilon look small

    def __post_init__(self) -> None:
        keys, study = self.site.keys, self.study
        if keys.card not in study.sites:
            whose = (
                f"has another card for {keys.site} than this folder's"
                if keys.site in study.names
                else f"is for {', '.join(study.names)}, not {keys.site}"
            )
            raise UserError(
                f"This study {whose}. Check --site, and send the coordinator the card that EnrolSite writes."
            )
        place = study.names.index(keys.site), len(study.sites)
        announce = silent if (self.site.memory(study) / RECEIPT).exists() else self.site.announce
        self.steps = self.site.steps(study, self.own, announce, place=place, cache=self.site.folder(study))

    @functools.cached_property
    def charge(self) -> StudyCharge:
        run = self.steps.run
        terms = run.terms(self.steps.private, self.steps.public)
        terms["budget"] = run.wanted_budget(self.delta)
        del terms["request"]
        terms["settings"] |= self.study.stated()
        return StudyCharge(
            **terms, site=self.site.keys.site, planned=run.cost(), memory=self.site.memory(self.study)
        )

    def terms(self) -> str:
        """It writes nothing to the ledger or the exchange."""
        charge, (rows, units) = self.charge, self.steps.private.counts()
        ledger, budget = charge.ledger, charge.ledger.budget() or charge.budget
        costs = [
            cost_text(ledger, charge.owed(), self.delta)
            if charge.owed()
            else "This site has already paid for it."
        ]
        if budget and budget.admits(after := [*ledger.costs(), *charge.owed()]):
            costs.append(
                f"Its budget of {budget.epsilon:g} would then have room for a run at epsilon "
                f"{allowance_text(budget.epsilon_left(after))}."
            )
        fit = f"\n{self.steps.run.private} fits the study, with {rows:,} rows of {units:,} units (private)."
        return "\n".join([_terms(self.study, self.steps, costs), fit, *self._doubts()])

    def check(self) -> None:
        """A site cannot know how many rows the others have, so it judges only whether its own can be used."""
        self.charge.check()
        if self.charge.owed() and not self.steps.run.anyway:
            refuse_near_chance(self.steps.unlike_public())

    def take_part(self) -> None:
        """Until the study is finished, or raises Awaiting."""
        site, study, charge = self.site, self.study, self.charge
        self.check()
        charge.approve(site.announce)
        for doubt in self._doubts():
            site.announce(doubt)
        site.memory(study).note(exchange=site.exchange.anchored)
        self.steps.train(NoiseSource.from_os(Site(**site.party(study, self.steps), charge=charge)), {})

    def _doubts(self) -> list[str]:
        return [f"Warning: {each}" for each in self.steps.doubts()] if self.charge.owed() else []


def coordinate(hub: Participant, own: dict[str, Any], patience: float) -> tuple[AnySteps, Path]:
    """Until the study is finished, or raises Awaiting. Returns its steps and its release."""
    hub.waiting.retried(hub.restore_study)
    study = hub.posted_study()
    if not (hub.memory(study) / STUDY_FILE).exists():
        raise UserError(
            f"Refused {hub.exchange}/{STUDY_FILE}: {hub.keys.site} did not propose it from this folder. "
            "Check --site and --keys-dir."
        )
    hub.memory(study).note(exchange=hub.exchange.anchored)
    own = own if own.get("test") else hub.memory(study).notes().get("scoring", {}) | own
    steps, scored = hub.steps(study, own, hub.announce), hub.steps(study, own, hub.announce)
    scored.score_on_own_test()
    scored.run.scoring(scored.public)  # so that a mistake in these flags shows before the rounds
    if not scored.run.test and not any(hub.memory(study).folder.glob("round-*")):
        hub.announce(NO_FIGURES)
    hub.waiting.retried(lambda: post_inputs(study, hub.folder(study) / "inputs", hub.exchange))
    coordinator = Coordinator(**hub.party(study, steps), patience=patience)
    steps.train(NoiseSource.from_os(coordinator), study.stated())
    steps.public, steps.features = scored.public, scored.features

    test = digest_array(scored.public.test_x), digest_array(scored.public.test_y)
    cells = [steps.source.test_cells(name, steps.public) for name in steps.run.subgroup_columns()]
    key = digest_json(
        [
            study.fingerprint,
            coordinator.history.hex(),
            test,
            steps.run.positive,
            steps.run.subgroup_columns(),
            cells,
        ]
    )
    release = Artifact(hub.artifacts / "release" / key[:16], key)
    if release.content() is None:
        with release.building(hub.folder(study) / f".release-{os.getpid()}") as folder:
            steps.publish(folder)
    return steps, release.folder


def _save_inputs(steps: DataSteps[PublicInputs], folder: Path) -> None:
    """The test rows stay with the coordinator. Beside a schema, they do not even shape the columns."""
    public, features = steps.public, steps.features
    if steps.run.schema and not len(public.pool):
        columns = tuple(dataclasses.replace(each, usual=()) for each in public.encoding.columns)
        public = dataclasses.replace(public, encoding=dataclasses.replace(public.encoding, columns=columns))
        features = PublicFeatures.fitted(
            dataclasses.replace(steps.encoder, encoding=public.encoding), public.pool, public.pool
        )
    parts: dict[str, Any] = {
        "public": dataclasses.replace(public, test_x=public.test_x[:0], test_y=public.test_y[:0]),
        "features": dataclasses.replace(features, test=features.test[:0]),
    }
    for name, part in parts.items():
        (folder / name).mkdir()
        part.save(folder / name)


def _steps(method: str, flags: dict[str, Any], inputs: Path, **options: Any) -> AnySteps:
    try:
        public, features = (
            PublicData.load(inputs / "public"),
            read_json(inputs / "features/features.json")["name"],
        )
    except (OSError, ValueError, TypeError, LookupError):
        raise UserError(
            "The study's public inputs do not fit together. Ask the coordinator to propose it again."
        ) from None
    run = STUDY_RUNS[method](public, features, **flags)
    return study_steps(run, stored={"features": inputs / "features"}, **options)


def _settings(steps: AnySteps) -> dict[str, Any]:
    return json.loads(json_bytes(steps.run.charged_settings()))


def _terms(study: Study, steps: AnySteps, costs: list[str]) -> str:
    run = steps.run
    return terms_text(study, steps.public, worst_case_epsilon([run.cost()], run.delta), run.delta, costs)
