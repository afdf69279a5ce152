"""Which data to use."""

from dataclasses import dataclass, field
from pathlib import Path

from pipeline.errors import UserError
from pipeline.outcomes.base import Outcome
from pipeline.reading.memory import Origin
from pipeline.reading.options import Codes, ReadOptions, Roles
from pipeline.survey.findings import Survey

MAX_POOL_ROWS = 200_000
SPLITS = ("paper", "hard", "validation")
MOST_DROPPED_LABELS = 0.25  # with --drop-unknown-labels, in classes too rare for a survey to name
LIST_THE_CLASSES = (
    "You can list the classes with --classes a,b. That list is published, so take it from a codebook, and "
    "never from the private rows."
)
NO_CLASSES = (
    "List the classes with --classes a,b, or give a --test file. They cannot come from the private "
    "labels: a class that one person has would give that person away."
)


@dataclass(frozen=True, kw_only=True)
class OwnFiles:
    """Where the user's own rows are, and what the flags say about reading them."""

    private: Origin | None  # None for the coordinator of a study
    public: Origin | None = None
    test: Origin | None = None
    schema: Path | None = None
    outcome: Outcome | None = None  # as flags or a study state it
    survey: Survey | None = None
    is_number: bool | None = None  # whether the label is, where a survey is to find its range or classes
    drop_unknown_labels: bool = False
    others_censored: bool = False
    private_missing: Codes = ()  # codes for missing that stay out of the encoding, which is released
    roles: Roles = field(default_factory=Roles)
    options: ReadOptions = field(default_factory=ReadOptions)

    def __post_init__(self) -> None:
        if self.schema and (self.roles.categorical or self.roles.numeric):
            flag = "--categorical" if self.roles.categorical else "--numeric"
            raise UserError(f"The schema states each column's type. Leave out {flag}.")


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    """A built-in data set with its options, or else the user's own files."""

    dataset: str | None = None
    data_dir: Path = Path("data")
    stdnt_share: int | None = None
    split: str = "paper"
    glyph_rows: int | None = None
    glyph_classes: int | None = None
    files: OwnFiles | None = None

    def __post_init__(self) -> None:
        is_glyphs = not self.files and self.dataset in (None, "glyphs")
        if self.split != "paper" and (self.files or is_glyphs):
            raise UserError("--split applies to the published data sets, such as mnist. Leave it out.")
        if self.files and (self.dataset or self.stdnt_share is not None):
            raise UserError(
                "--dataset and --stdnt-share are for the built-in data. Leave them out with --private."
            )
        has_glyph_flags = self.glyph_rows is not None or self.glyph_classes is not None
        if has_glyph_flags and not is_glyphs:
            raise UserError(
                "--glyph-rows and --glyph-classes apply only to --dataset glyphs. Leave them out."
            )

    def pool_rows(self, usual: int) -> int:
        """Return the size of the pool: --stdnt-share if it is given, or else `usual`."""
        return usual if self.stdnt_share is None else self.stdnt_share
