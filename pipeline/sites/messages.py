"""Signed messages in the exchange. Each one's name and size follow from the terms alone.

A message is a header, a digest of each part, a signature over those, and then the parts. So a site can check
a bundle, and fetch its own share, without fetching everyone else's.
"""

import hashlib
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from pipeline.sites.exchange import Exchange
from pipeline.sites.keys import SEAL_BYTES, SIGNATURE_BYTES, Keys
from pipeline.sites.study import Study

Kind = Literal["queries", "bundle", "list", "total", "sum"]
FORMAT = b"pate-1"
EVERYONE = "*"  # as a recipient
DIGEST_BYTES = 32
VALUE_BYTES = 8
# The format, the study, the round, the kind, the sender, the recipient and the context.
HEADER = struct.Struct(">8s 32s I 8s 32s 32s 32s")
# Why a message is refused, by the first field of its header that is not as expected.
FAULTS = (
    "it is not a message",
    "it is from another study",
    "it is from another round",
    "it is another kind of message",
    "it is from another sender",
    "it is for another recipient",
    "its sender saw other messages before it, or runs another version",
)


def digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


@dataclass(frozen=True)
class Slot:
    """The place of one message, from which its name, its size and its header follow.

    In a round, each site posts a "bundle" of sealed shares, one for every site. The coordinator posts the
    "list" of the bundles that count. Each site posts the "total" of its shares of those, sealed for the
    coordinator, who posts the opened "sum". In PATE, the coordinator may first post the round's "queries".
    """

    study: Study = field(repr=False, compare=False)
    round: int  # from 0
    kind: Kind
    site: str | None = None  # that sends it, unless the coordinator does
    context: bytes | None = None  # a digest of all that it follows from. An onlooker does not know it
    count: int = 0  # of queries

    @property
    def name(self) -> str:
        name = f"round-{self.round + 1:03d}.{self.kind}"
        return f"{name}.{self.site}" if self.site else name

    @property
    def nb_parts(self) -> int:
        return len(self.study.sites) if self.kind == "bundle" else 1

    @property
    def part_bytes(self) -> int:
        values = VALUE_BYTES * self.study.rounds[self.round]
        if self.site:
            return values + SEAL_BYTES
        if self.kind == "queries":
            return VALUE_BYTES * self.count
        if self.kind == "list":
            return DIGEST_BYTES * len(self.study.sites)
        return values + VALUE_BYTES  # a sum, then the number of sites in it

    @property
    def head_bytes(self) -> int:
        """The size of all that comes before the parts: the header, their digests and the signature."""
        return HEADER.size + DIGEST_BYTES * self.nb_parts + SIGNATURE_BYTES

    @property
    def size(self) -> int:
        return self.head_bytes + self.nb_parts * self.part_bytes

    @property
    def header(self) -> bytes:
        """The header that a message here must have.

        It is also the purpose of each sealed part, so a part that is copied into another message is useless.
        """
        coordinator = self.study.coordinator.site
        sender = self.site or coordinator
        recipient = coordinator if self.kind == "total" else EVERYONE
        return HEADER.pack(
            FORMAT,
            bytes.fromhex(self.study.fingerprint),
            self.round,
            self.kind.encode(),
            sender.encode(),
            recipient.encode(),
            self.context or b"",
        )

    def written(self, parts: Sequence[bytes], keys: Keys) -> bytes:
        """Return the whole message with these parts, signed with these keys."""
        signed = self.header + b"".join(map(digest, parts))
        return b"".join([signed, keys.signature(signed), *parts])

    def fault_in(self, head: bytes) -> str | None:
        """Say why a message that begins with `head` does not belong here, or return None if it does."""
        faults = FAULTS if self.context else FAULTS[:-1]  # an onlooker cannot check the context
        fields = zip(faults, HEADER.unpack_from(head), HEADER.unpack(self.header), strict=False)
        for fault, found, expected in fields:
            if found != expected:
                return fault
        study = self.study
        sender = study.sites[study.names.index(self.site)] if self.site else study.coordinator
        if not sender.has_signed(head[:-SIGNATURE_BYTES], head[-SIGNATURE_BYTES:]):
            return f"it was edited, or {sender.site} did not sign it"
        return None


class Message(NamedTuple):
    """A message that has been read and checked."""

    identity: bytes  # a digest that covers all of it
    parts: list[bytes]  # those that were asked for


@dataclass(eq=False)
class Mailbox:
    """Reads and checks the messages in an exchange, and remembers why it refused any.

    A file that is refused counts as not there yet, since its sender posts it again.
    """

    exchange: Exchange
    refusals: dict[str, str] = field(default_factory=dict)  # by file

    def read(self, slot: Slot, parts: Iterable[int] = (0,)) -> Message | None:
        """Return the slot's message with only these `parts`, or None if it is absent or refused."""
        size = self.exchange.size(slot.name)
        if size is None:
            self.refusals.pop(slot.name, None)
            return None
        found = self._checked(slot, size, parts)
        if isinstance(found, Message):
            self.refusals.pop(slot.name, None)
            return found
        self.refuse(slot, found)
        return None

    def refuse(self, slot: Slot, fault: str) -> None:
        self.refusals[slot.name] = f"Refused {self.exchange}/{slot.name}: {fault}."

    def _checked(self, slot: Slot, size: int, parts: Iterable[int]) -> Message | str:
        """Return the message, or the reason to refuse it."""
        head = self.exchange.read(slot.name, 0, min(size, slot.head_bytes))
        fault = slot.fault_in(head) if len(head) == slot.head_bytes else None
        if size > slot.size:
            too_large = f"it is larger than the terms' {slot.size:,} bytes"
            return f"{too_large} and {fault}" if fault else too_large
        if fault:
            return fault
        if size < slot.size or len(head) < slot.head_bytes:
            return "it is cut short, or is still being written"
        contents = []
        for part in parts:
            content = self.exchange.read(slot.name, len(head) + part * slot.part_bytes, slot.part_bytes)
            if not head.startswith(digest(content), HEADER.size + part * DIGEST_BYTES):
                return "it was edited, or is still being written"
            contents.append(content)
        return Message(digest(head), contents)
