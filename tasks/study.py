"""EnrolSite, ProposeStudy, JoinStudy and RunStudy: several sites train one model without pooling a row."""

import re
import time
from pathlib import Path

from pipeline.advice import unknown_flags, without_unknown_flags
from pipeline.commands.summaries import guarantee_field, quality_fields, run_summary
from pipeline.errors import UserError
from pipeline.messages import flag
from pipeline.methods import METHODS, method_named
from pipeline.privacy.accounting.target import DEFAULT_DELTA, MAX_DELTA, MIN_DELTA
from pipeline.privacy.ledger.overview import total_fields
from pipeline.sites.coordinating import coordinate, propose
from pipeline.sites.exchange import Exchange
from pipeline.sites.flags import PUBLIC_FLAGS, SCORING_FLAGS, SITE_FLAGS, TERM_FLAGS
from pipeline.sites.joining import Joining
from pipeline.sites.keys import Card, Keys, party_name
from pipeline.sites.parties import Participant
from pipeline.sites.waiting import Waiting
from pipeline.spec.data import DataFlags
from pipeline.spec.declaring import (
    ArtifactFlags,
    Flags,
    Group,
    choice,
    declared,
    integer,
    items,
    listed,
    number,
    path,
    secret,
    text,
)
from pipeline.spec.run import RunFlags
from pipeline.storage.files import read_json, save_whole
from tasks.runtime.registry import flag_names
from tasks.runtime.task import AwaitingCommand, Command
from tasks.terminal import progress, say, say_fields, say_summary


class PartyFlags(Flags):
    """The flags that say which party of a study this is."""

    site = text(None, "This party's name, such as north")
    keys_dir = path(
        "data/keys", "Folder of this party's secret keys, and of what it has promised in each study"
    )


class ExchangeFlag(Flags):
    """The flag that says where a study's parties leave their messages."""

    exchange = secret(
        "A folder that all parties share, or an fsspec URL such as sftp://host/path or s3://bucket/path"
    )


class PartyCommand(PartyFlags, Command):
    """A command that a site or the coordinator runs."""

    needed: tuple[str, ...] = ("site",)  # the flags that must be given

    def check_flags(self) -> None:
        super().check_flags()
        for name in self.needed:
            if getattr(self, name) is None:
                raise UserError(f"{self.task_family} needs {flag(name)}. See --help.")
        party_name(str(self.site))  # refuses a name that no party can have

    @property
    def party(self) -> tuple[Path, str]:
        """The folder of keys, and this party's name."""
        return Path(self.keys_dir), party_name(str(self.site))


class EnrolSite(PartyCommand):
    """Make this party's keys, and write the card that others need. Keys that exist are kept."""

    def run(self) -> None:
        card = Keys.enrolled(*self.party).card
        file = Path(f"{card.site}.card.json")
        save_whole(file, card.content())
        keys = f"{Path(self.keys_dir, card.site)} (secret: keep them with the ledgers)"
        say_fields(
            f"Enrolled {card.site}", [("Card", str(file)), ("Fingerprint", card.fingerprint), ("Keys", keys)]
        )
        say("Send the card to the coordinator. Tell everyone its fingerprint by another channel.")


class StudyCommand(ExchangeFlag, ArtifactFlags, PartyCommand):
    """A party's command that uses the exchange."""

    needed: tuple[str, ...] = ("site", "exchange")

    def participant(self, wait: float = 0) -> Participant:
        """Return this party with its keys and the exchange. It waits for others for up to `wait` seconds."""
        keys = Keys.load(*self.party)
        deadline = time.monotonic() + wait if wait else None
        return Participant(
            keys=keys,
            exchange=Exchange(str(self.exchange), deadline),
            artifacts=Path(self.artifacts_dir),
            waiting=Waiting(wait, self.announce),
            progress=progress,
        )

    def given(self, *groups: Group) -> dict[str, object]:
        """Return those of these groups' flags that differ from their defaults."""
        values = ((name, getattr(self, name), each.default) for name, each in declared(*groups).items())
        return {name: value for name, value, default in values if value != default}


class ProposeStudy(StudyCommand):
    """As the coordinator, write a study's terms and public inputs to the exchange. It spends nothing."""

    takes = (PUBLIC_FLAGS, TERM_FLAGS)
    needed = ("site", "exchange", "cards")

    cards = items(None, "The sites' cards, such as north.card.json,south.card.json,east.card.json")
    anyway = RunFlags.anyway
    method = choice("dpsgd", f"One of {', '.join(METHODS)}")
    dropouts = integer(0, "Sites that may miss a round").within(0)
    colluders = integer(1, "Sites that may work with the coordinator against the others").within(0)
    sites_per_person = integer(None, "The most sites at which one person has rows. It must be given").within(
        1
    )

    def check_flags(self) -> None:
        super().check_flags()
        if self.sites_per_person is None:
            raise UserError(
                "Give --sites-per-person: the most sites at which one person has rows.\n"
                "With 1, a patient of two sites has about twice the epsilon. With 2, the noise is doubled."
            )

    def run(self) -> None:
        coordinator = self.participant()
        method = method_named(self.method, "--method")
        cards = [Card.read(Path(name).expanduser()) for name in listed(self.cards)]
        assumed = {name: getattr(self, name) for name in ("dropouts", "colluders", "sites_per_person")}
        data = DataFlags(**self.given(PUBLIC_FLAGS))
        study, terms = propose(
            coordinator, cards, assumed, method, data, self.given(TERM_FLAGS), anyway=self.anyway
        )
        say(
            f"\n{terms}\n\nWrote {coordinator.exchange}/study.json. The public rows are there too, and get "
            "no protection."
        )
        say(f"Tell each site its fingerprint by another channel: {study.fingerprint}")


class RoundsCommand(StudyCommand, AwaitingCommand):
    """A command that takes part in a study's rounds, and so may have to wait for other parties."""

    wait = number(0.0, "Seconds to wait for the other parties").within(0)

    def advised(self, message: str) -> str:
        """Keep any advice about the study's terms, and add who can follow it.

        Leaving out "Give --unit" would leave only the advice to protect rows, which protects less.
        """
        terms = [flag(name) for name in flag_names(ProposeStudy)]
        fixed = [each for each in unknown_flags(message, flag_names(self)) if each in terms]
        message = without_unknown_flags(message, [*flag_names(self), *flag_names(ProposeStudy)])
        if fixed:
            return f"{message} In a study, the coordinator gives {' or '.join(fixed)} to ProposeStudy."
        return message


class JoinStudy(RoundsCommand):
    """As a site, read a study's terms and check your file. With --accept, take part, and pay for it."""

    takes = (SITE_FLAGS,)
    needed = ("site", "exchange", "private")

    delta = number(
        DEFAULT_DELTA, "This site's own delta, at which its budget and its total are counted"
    ).within(MIN_DELTA, MAX_DELTA)
    accept = text(None, "The study's fingerprint. Without it, the terms are shown and nothing is sent")

    def check_flags(self) -> None:
        super().check_flags()
        if self.accept and not re.fullmatch(r"[0-9a-f]{64}", self._accepted):
            raise UserError(
                "--accept must be the study's whole fingerprint: 64 digits and letters. Leave it out to "
                "see the terms."
            )

    @property
    def _accepted(self) -> str:
        return re.sub(r"[\s:-]", "", str(self.accept)).lower()

    def proceed(self) -> None:
        site = self.participant(self.wait)
        study = site.posted_study()
        if self.accept and study.fingerprint != self._accepted:
            raise UserError(
                f"Refused {site.exchange}/study.json: its fingerprint is not the one in --accept, so "
                "these are not the terms that you accepted.\nNothing was sent. "
                "Leave out --accept to read them, and ask the coordinator."
            )
        joining = Joining(site, study, self.given(SITE_FLAGS), self.delta)
        if self.accept:
            self._take_part(joining)
            return
        say(f"\n{joining.terms()}")
        joining.check()
        say(
            "\nNothing was sent or charged. If the coordinator gives you the same fingerprint by "
            "another channel,"
        )
        say(f"take part by adding: --accept {study.fingerprint}")

    def _take_part(self, joining: Joining) -> None:
        release = joining.take_part()
        figures = joining.own_figures(release)
        report = read_json(figures / "report.json")
        charge = joining.charge
        if charge.stored_entry():
            totals = total_fields(charge.ledger, self.delta)
        else:
            totals = [("Charged", "nothing, since this site was in no round")]
        say_fields("The study is finished.", [*totals, ("Release", str(release))])
        quality = quality_fields(joining.steps.plan.outcome, report)
        say_fields(
            f"The model at {self.site} (private)", [*quality, ("Report", str(figures / "report.html"))]
        )
        for finding in report["findings"]:
            say(finding)


class RunStudy(RoundsCommand):
    """As the coordinator, close and open each round of a study, then release its model."""

    takes = (SCORING_FLAGS,)

    patience = number(
        3600.0, "Seconds after which a round closes without a late site, where --dropouts allows"
    ).within(0)

    def proceed(self) -> None:
        steps, folder = coordinate(self.participant(self.wait), self.given(SCORING_FLAGS), self.patience)
        report = read_json(folder / "report.json")
        sites = report["settings"]["sites"]
        fields = [guarantee_field(report), ("Unit of privacy", report["unit"]), ("Sites", ", ".join(sites))]
        say_summary(run_summary(steps, folder, f"{len(sites)} sites", fields, []))
