"""What a data set must provide: its public rows, its private rows, and fingerprints of both."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from pipeline.datasets.private_rows import PrivateData
from pipeline.datasets.public_rows import PublicData
from pipeline.datasets.settings import DataSettings
from pipeline.messages import Announce
from pipeline.outcomes.base import Outcome
from pipeline.reading.encodings import Kind


class Source(ABC):
    """A data set. Its fingerprints are cheap, and change whenever what it would load does."""

    image_features: ClassVar[str] = "gradients-colour"  # the default, if its rows are images
    label: ClassVar[str | None] = None  # the name of a built-in table's
    note: ClassVar[str | None] = None  # shown with the summary

    def __init__(self, settings: DataSettings) -> None:
        self.settings = settings

    @property
    def name(self) -> str:
        return self.settings.dataset or "glyphs"

    @property
    def ledger_names(self) -> tuple[str, ...]:
        """The name for its ledger, then any that format 1 gave to the same people."""
        return (self.name,)

    @property
    def kind(self) -> Kind:
        return "images"

    @property
    @abstractmethod
    def expected_outcome(self) -> Outcome:
        """The outcome, as far as it can be known without reading any rows."""

    @property
    def states_outcome(self) -> bool:
        return True

    def file_digest(self) -> str | None:
        """Recognises a renamed copy of a private file, however its columns are used."""
        return None

    def other_columns(self, public: PublicData) -> set[str]:
        """The names of a user's private columns that no flag gives a role, or ignores."""
        return set()

    def test_cells(self, column: str, public: PublicData) -> list[str] | None:
        """A column of the scored rows as it was written, where a user's file has it."""
        return None

    def is_available(self) -> bool:
        return True

    def fetch(self) -> None:  # noqa: B027 - most sources have nothing to fetch
        """Make the data available."""

    @abstractmethod
    def private_fingerprint(self) -> Any: ...

    @abstractmethod
    def public_fingerprint(self) -> Any: ...

    @abstractmethod
    def load_public(self, announce: Announce = print) -> PublicData: ...

    @abstractmethod
    def load_private(self, public: PublicData, announce: Announce = print) -> PrivateData:
        """Each row is converted by the public data's encoding, and by nothing learned from other rows."""
