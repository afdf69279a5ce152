"""A party's secret keys, and the card with its public ones. All the cryptography is called from here."""

import dataclasses
import hashlib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Self

from pipeline.errors import UserError, require_extra
from pipeline.sites.memory import StudyMemory
from pipeline.storage.files import json_bytes, make_private_folder, write_durably

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
    from cryptography.hazmat.primitives.hpke import Suite

KEYS_FORMAT = 1
NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,31}")
KEY = re.compile(r"[0-9a-f]{64}")
SIGNATURE_BYTES = 64
SEAL_BYTES = 48  # by which sealing lengthens a content
MAX_CARD_BYTES = 10_000


def party_name(typed: str) -> str:
    """Return the name that --site gives, in lower case, or raise a UserError if it cannot be one."""
    name = typed.strip().lower()
    if not NAME.fullmatch(name):
        raise UserError(
            f"--site {typed!r} cannot name a party. Use up to 32 plain letters, digits or dashes."
        )
    return name


def _library(name: str) -> ModuleType:
    return require_extra("A study", f"cryptography.{name}", "sites")


def _curve(name: str) -> ModuleType:
    return _library(f"hazmat.primitives.asymmetric.{name}")


def _suite() -> "Suite":
    hpke = _library("hazmat.primitives.hpke")
    return hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)


@dataclass(frozen=True)
class Card:
    """A party's name and public keys. The parties check its fingerprint with each other."""

    site: str
    signing_key: str  # Ed25519
    encryption_key: str  # X25519
    format: int = KEYS_FORMAT

    def __post_init__(self) -> None:
        has_keys = KEY.fullmatch(self.signing_key) and KEY.fullmatch(self.encryption_key)
        if not (NAME.fullmatch(self.site) and has_keys and self.format == KEYS_FORMAT):
            raise ValueError("This is no card.")

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file:
                return cls(**json.loads(file.read(MAX_CARD_BYTES)))
        except OSError as error:
            raise UserError(f"Cannot read the card {path}: {error.strerror}. Check --cards.") from None
        except (ValueError, TypeError, RecursionError):
            raise UserError(f"{path} is not a card. Give the .card.json file that EnrolSite wrote.") from None

    def content(self) -> bytes:
        return json_bytes(dataclasses.asdict(self))

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.content()).hexdigest()

    def has_signed(self, content: bytes, signature: bytes) -> bool:
        """Return whether `signature` is this party's, over this content."""
        key = _curve("ed25519").Ed25519PublicKey.from_public_bytes(bytes.fromhex(self.signing_key))
        try:
            key.verify(signature, content)
        except _library("exceptions").InvalidSignature:
            return False
        return True

    def sealed(self, content: bytes, purpose: bytes) -> bytes:
        """Encrypt the content by HPKE, so that only this party can open it, and only for the same purpose."""
        key = _curve("x25519").X25519PublicKey.from_public_bytes(bytes.fromhex(self.encryption_key))
        return _suite().encrypt(content, key, info=purpose)


@dataclass(frozen=True, repr=False)
class Keys:
    """A party's secret keys. Their folder is named after the party."""

    folder: Path
    signing: "Ed25519PrivateKey"
    encryption: "X25519PrivateKey"

    @classmethod
    def enrolled(cls, keys_dir: Path, site: str) -> Self:
        """Make the party's keys, unless it has some already, and load them."""
        make_private_folder(keys_dir / site)
        path = keys_dir / site / "keys.json"
        if not path.exists():
            secrets = {name: os.urandom(32).hex() for name in ("signing", "encryption")}
            write_durably(path, json_bytes({"format": KEYS_FORMAT, **secrets}), mode=0o600)
        return cls.load(keys_dir, site)

    @classmethod
    def load(cls, keys_dir: Path, site: str) -> Self:
        path = keys_dir / site / "keys.json"
        if not path.exists():
            raise UserError(
                f"There are no keys for {site} in {keys_dir}. Run EnrolSite --site {site} in this folder, "
                "or check --keys-dir."
            )
        try:
            stored = json.loads(path.read_bytes())
            return cls(
                path.parent,
                _curve("ed25519").Ed25519PrivateKey.from_private_bytes(bytes.fromhex(stored["signing"])),
                _curve("x25519").X25519PrivateKey.from_private_bytes(bytes.fromhex(stored["encryption"])),
            )
        except (ValueError, TypeError, KeyError):
            raise UserError(f"The keys in {path} are damaged. Restore them from a backup.") from None

    @property
    def site(self) -> str:
        return self.folder.name

    @property
    def card(self) -> Card:
        return Card(
            site=self.site,
            signing_key=self.signing.public_key().public_bytes_raw().hex(),
            encryption_key=self.encryption.public_key().public_bytes_raw().hex(),
        )

    def memory(self, fingerprint: str) -> StudyMemory:
        """Return what this party keeps of the study with this fingerprint."""
        return StudyMemory(self.folder / "studies" / fingerprint)

    def signature(self, content: bytes) -> bytes:
        return self.signing.sign(content)

    def unsealed(self, content: bytes, purpose: bytes) -> bytes | None:
        """Decrypt what `Card.sealed` made.

        It returns None if the content was edited, or is not for this party and purpose.
        """
        try:
            return _suite().decrypt(content, self.encryption, info=purpose)
        except _library("exceptions").InvalidTag:
            return None
