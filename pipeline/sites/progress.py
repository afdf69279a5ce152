"""Where each round of a study stands, and who is awaited, as the exchange shows it."""

from collections.abc import Iterator
from dataclasses import dataclass

from pipeline.sites.messages import DIGEST_BYTES, Kind, Mailbox, Message, Slot
from pipeline.sites.study import Study

ABSENT = bytes(DIGEST_BYTES)


def listed_bundles(study: Study, message: Message) -> dict[str, bytes]:
    """Each listed site, with its bundle's identity."""
    (content,) = message.parts
    identities = (content[start : start + DIGEST_BYTES] for start in range(0, len(content), DIGEST_BYTES))
    return {site: each for site, each in zip(study.names, identities, strict=True) if each != ABSENT}


@dataclass(frozen=True)
class Progress:
    study: Study
    mailbox: Mailbox
    reads_whole_bundles: bool = True  # or only what their senders signed

    def rounds(self) -> Iterator[tuple[str, str]]:
        """Each one's state, and who is awaited or was left out."""
        for number in range(len(self.study.rounds)):
            if not self.mailbox.read(Slot(self.study, number, "sum")):
                yield "under way", f"awaits {self.awaited(number)}"
                yield from [("to come", "")] * (len(self.study.rounds) - number - 1)
                return
            listed = self.mailbox.read(Slot(self.study, number, "list"))
            absent = [
                site for site in self.study.names if listed and site not in listed_bundles(self.study, listed)
            ]
            yield "done", f"without {', '.join(absent)}" if absent else ""

    def awaited(self, number: int, context: bytes | None = None) -> str:
        study = self.study
        is_closed = self.mailbox.read(Slot(study, number, "list", None, context))
        kind: Kind = "total" if is_closed else "bundle"
        slots = (Slot(study, number, kind, site, context) for site in study.names)
        late = [
            str(slot.site)
            for slot in slots
            if not self.mailbox.read(slot, range(slot.nb_parts * self.reads_whole_bundles))
        ]
        is_enough = len(late) <= study.dropouts
        if not late or (is_closed and is_enough):
            return f"the coordinator, {study.coordinator.site}"
        unless = ", or the end of the coordinator's --patience" * is_enough
        return f"{kind}s from {', '.join(late)}{unless}"
