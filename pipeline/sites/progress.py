"""Where each round of a study stands, and who is awaited, as the exchange shows it."""

from collections.abc import Iterator
from dataclasses import dataclass

from pipeline.sites.messages import DIGEST_BYTES, Kind, Mailbox, Message, Slot
from pipeline.sites.study import Study

ABSENT = bytes(DIGEST_BYTES)  # in a list, for a site whose bundle does not count


def listed_bundles(study: Study, message: Message) -> dict[str, bytes]:
    """Return each site that a round's list includes, with its bundle's identity."""
    (content,) = message.parts
    identities = (content[start : start + DIGEST_BYTES] for start in range(0, len(content), DIGEST_BYTES))
    return {site: each for site, each in zip(study.names, identities, strict=True) if each != ABSENT}


@dataclass(frozen=True)
class Progress:
    """Reads a study's state from its messages. It needs no secret keys."""

    study: Study
    mailbox: Mailbox
    reads_whole_bundles: bool = True  # or only what their senders signed

    def rounds(self) -> Iterator[tuple[str, str]]:
        """Yield each round's state, and who is awaited or was left out."""
        nb_rounds = len(self.study.rounds)
        for number in range(nb_rounds):
            if not self.mailbox.read(Slot(self.study, number, "sum")):
                yield "under way", f"awaits {self.awaited(number)}"
                for _ in range(number + 1, nb_rounds):
                    yield "to come", ""
                return
            absent = self._absent(number)
            note = f"without {', '.join(absent)}" if absent else ""
            yield "done", note

    def _absent(self, number: int) -> list[str]:
        listing = self.mailbox.read(Slot(self.study, number, "list"))
        if not listing:
            return []
        listed = listed_bundles(self.study, listing)
        return [site for site in self.study.names if site not in listed]

    def awaited(self, number: int, context: bytes | None = None) -> str:
        """Say whose messages this round is waiting for."""
        study = self.study
        is_closed = self.mailbox.read(Slot(study, number, "list", None, context)) is not None
        kind: Kind = "total" if is_closed else "bundle"
        late = []
        for site in study.names:
            slot = Slot(study, number, kind, site, context)
            parts = range(slot.nb_parts) if self.reads_whole_bundles else ()
            if not self.mailbox.read(slot, parts):
                late.append(site)
        has_quorum = len(late) <= study.dropouts
        if not late or (is_closed and has_quorum):
            return f"the coordinator, {study.coordinator.site}"
        text = f"{kind}s from {', '.join(late)}"
        if has_quorum:
            text += ", or the end of the coordinator's --patience"
        return text
