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
FORMAT, EVERYONE = b"pate-1", "*"
DIGEST_BYTES, VALUE_BYTES = 32, 8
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
    """The place of one message."""

    study: Study = field(repr=False, compare=False)
    round: int  # from 0
    kind: Kind
    site: str | None = None  # that sends it, unless the coordinator does
    context: bytes | None = None  # a digest of all that it follows from. An onlooker does not know it
    count: int = 0  # of queries

    @property
    def name(self) -> str:
        return f"round-{self.round + 1:03d}.{self.kind}{f'.{self.site}' if self.site else ''}"

    @property
    def nb_parts(self) -> int:
        return len(self.study.sites) if self.kind == "bundle" else 1

    @property
    def part_bytes(self) -> int:
        values = VALUE_BYTES * self.study.rounds[self.round]
        public = {"queries": VALUE_BYTES * self.count, "list": DIGEST_BYTES * len(self.study.sites)}
        return values + SEAL_BYTES if self.site else public.get(self.kind, values + VALUE_BYTES)

    @property
    def head_bytes(self) -> int:
        return HEADER.size + DIGEST_BYTES * self.nb_parts + SIGNATURE_BYTES

    @property
    def size(self) -> int:
        return self.head_bytes + self.nb_parts * self.part_bytes

    @property
    def header(self) -> bytes:
        """It is also what a sealed part is for, so a part that is copied into another message is useless."""
        hub = self.study.coordinator.site
        parties = (self.site or hub).encode(), (hub if self.kind == "total" else EVERYONE).encode()
        study = bytes.fromhex(self.study.fingerprint)
        return HEADER.pack(FORMAT, study, self.round, self.kind.encode(), *parties, self.context or b"")

    def written(self, parts: Sequence[bytes], keys: Keys) -> bytes:
        signed = self.header + b"".join(map(digest, parts))
        return b"".join([signed, keys.signature(signed), *parts])

    def fault_in(self, head: bytes) -> str | None:
        for fault, found, expected in zip(
            FAULTS[: None if self.context else -1],
            HEADER.unpack_from(head),
            HEADER.unpack(self.header),
            strict=False,
        ):
            if found != expected:
                return fault
        study = self.study
        sender = study.sites[study.names.index(self.site)] if self.site else study.coordinator
        is_signed = sender.has_signed(head[:-SIGNATURE_BYTES], head[-SIGNATURE_BYTES:])
        return None if is_signed else f"it was edited, or {sender.site} did not sign it"


class Message(NamedTuple):
    identity: bytes  # a digest that covers all of it
    parts: list[bytes]  # those that were asked for


@dataclass(eq=False)
class Mailbox:
    """A file that is refused counts as not there yet, since its sender posts it again."""

    exchange: Exchange
    refusals: dict[str, str] = field(default_factory=dict)  # by file

    def read(self, slot: Slot, parts: Iterable[int] = (0,)) -> Message | None:
        if (size := self.exchange.size(slot.name)) is None:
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
        head = self.exchange.read(slot.name, 0, min(size, slot.head_bytes))
        fault = slot.fault_in(head) if len(head) == slot.head_bytes else None
        if size > slot.size:
            return " and ".join(filter(None, [f"it is larger than the terms' {slot.size:,} bytes", fault]))
        if fault or size < slot.size or len(head) < slot.head_bytes:
            return fault or "it is cut short, or is still being written"
        found = []
        for part in parts:
            found.append(self.exchange.read(slot.name, len(head) + part * slot.part_bytes, slot.part_bytes))
            if not head.startswith(digest(found[-1]), HEADER.size + part * DIGEST_BYTES):
                return "it was edited, or is still being written"
        return Message(digest(head), found)
