"""Flags that say which data to use, and how to read it."""

import codecs
from pathlib import Path
from typing import Any, ClassVar

from models.features.names import (
    FEATURES,
    TFIDF,
    USUAL_TEXT_MODEL,
    ModelName,
    features_identity,
    features_module,
)
from models.runs.flags import (
    DeviceFlags,
    Flags,
    Settings,
    choice,
    declared,
    integer,
    items,
    listed,
    one_of,
    path,
    rows,
    switch,
    text,
)
from pipeline.datasets.registry import DATASETS, open_source
from pipeline.datasets.settings import MAX_POOL_ROWS, SPLITS, DataSettings, OwnFiles
from pipeline.datasets.source import Source
from pipeline.errors import UserError, check_between
from pipeline.label_range import LabelRange
from pipeline.messages import flag
from pipeline.reading.inputs import origin_of
from pipeline.reading.options import ReadOptions, Roles, fold_name, parse_codes


class ReadFlags(Flags):
    encoding = choice(None, "Encoding of text files, such as cp1252 (default: UTF-8)")
    decimal = choice(None, "point or comma, where a file leaves it in doubt")
    date_order = choice(None, "dmy or mdy, where a file leaves it in doubt")
    sheet = text(None, "The sheet to read, in a workbook that has several")
    multiline_cells = switch("Accept a quoted cell whose lines look like separate rows")
    missing = items(None, "Codes that mean missing, such as --missing=-9999,999, or age:999 for one column")

    def read_options(self) -> ReadOptions:
        decimal = {".": "point", ",": "comma"}.get(self.decimal or "", self.decimal)
        return self.filled(ReadOptions, decimal=decimal, missing_codes=parse_codes(listed(self.missing)))

    def check_flags(self) -> None:
        super().check_flags()
        self.read_options()


class OwnFileFlags(ReadFlags):
    needs_pool: ClassVar[bool] = False
    is_without_private: ClassVar[bool] = False  # as the coordinator of a study is

    private = rows("Your private, labelled rows: a table, an .npz file or a folder of images")
    public = rows("Unlabelled rows of the same kind. They get no protection")
    test = rows("Labelled rows that score the student. They get no protection")
    schema = path(
        None, "A table of the columns' types, ranges and categories (default: from the public rows)"
    )
    label = text(None, "The column that holds the class")
    classes = items(None, "All the classes, such as yes,no (default: those in --test)")
    label_range = items(
        None, "The public range of a label that is a number, such as 0,40. It makes a regression"
    )
    unit = text(None, "The column that identifies a person, whose rows are then protected together")
    protect_rows = switch("Each row is meant to be the unit of privacy, although a column of ids repeats")
    unit_case = choice(None, "sensitive or insensitive, where some --unit ids differ only by letter case")
    ignore = items(None, "Columns to leave out, such as name,notes")
    categorical = items(None, "Columns of numbers that are really codes")
    private_missing = items(None, "Codes as in --missing, for the private rows alone. No release holds them")
    not_missing = items(None, "Values that look like codes for missing but are real, written as in --missing")
    drop_unknown_labels = switch("Leave out rows whose label is not among the classes")
    image_size = integer(
        None, "Longest side of the images, as a backbone sees them (default: 64, or 224 with a backbone)"
    )
    text_model = path(
        None, f"A sentence encoder's hub name or folder, or tfidf (default: {USUAL_TEXT_MODEL})"
    )
    text = items(None, "Columns of free text, such as title,body")

    def reading_key(self) -> dict[str, Any]:
        """The flags that can change a private cell's value. Any other is another draw, whatever the cells.

        Reusing a draw where the values happen to be equal would show, by two equal models, that they were.
        """
        options = self.read_options()
        encoding = codecs.lookup(options.encoding or "utf-8").name
        stated = {
            "encoding": None if encoding in ("utf-8", "utf-8-sig") else encoding,
            "sheet": options.sheet and fold_name(options.sheet),
            "missing": sorted({*options.missing_codes, *parse_codes(listed(self.private_missing))}),
            "decimal": options.decimal,
            "date_order": options.date_order,
            "unit_case": self.unit_case,
            "drop_unknown_labels": self.drop_unknown_labels,
        }
        return {name: value for name, value in stated.items() if value}

    def own_files(self, usual_image_size: int) -> OwnFiles | None:
        if self.private is None and not self.is_without_private:
            if stray := next((name for name in declared(OwnFileFlags) if getattr(self, name)), None):
                raise UserError(
                    f"{flag(stray)} applies to your own files. Give --private too, or leave it out."
                )
            return None
        if self.public is None and self.needs_pool:
            raise UserError(
                "PATE needs --public: unlabelled rows, like the private ones, that need no protection.\n"
                "The teachers' noisy votes label those, and the student that you publish never "
                "sees any others. RunDPSGD needs no such rows."
            )
        roles = Roles(
            label=self.label and fold_name(self.label),
            unit=self.unit and fold_name(self.unit),
            ignore=tuple(sorted(set(map(fold_name, listed(self.ignore))))),
            categorical=tuple(sorted(set(map(fold_name, listed(self.categorical))))),
            text=tuple(sorted(set(map(fold_name, listed(self.text))))),
            not_missing=parse_codes(listed(self.not_missing)),
            unit_case=self.unit_case,
            protect_rows=self.protect_rows,
            image_size=usual_image_size if self.image_size is None else self.image_size,
        )
        paths = {
            name: origin_of(value)
            for name in ("private", "public", "test", "schema")
            if (value := getattr(self, name))
        }
        if self.label_range and self.classes:
            raise UserError("--label-range is for a number, and --classes for classes. Give one of them.")
        span = LabelRange.parse(listed(self.label_range)) if self.label_range else None
        return self.filled(
            OwnFiles,
            **paths,
            classes=tuple(listed(self.classes)),
            label_range=span,
            private_missing=parse_codes(listed(self.private_missing)),
            roles=roles,
            options=self.read_options(),
        )


class DataFlags(OwnFileFlags, DeviceFlags, Settings):
    looks_once = False  # True where the files cannot change while these settings are in use

    dataset = one_of(DATASETS, None, "One of {} (default: glyphs, unless --private is given)")
    data_dir = path("data", "Folder that holds the data set's files, or receives the download")
    stdnt_share = integer(
        None, "Rows that form the public pool (default: 9000; svhn 10000; adult 4999)"
    ).within(0, MAX_POOL_ROWS)
    split = one_of(
        SPLITS,
        "paper",
        "paper takes the pool from the test rows; hard and validation, from the training rows",
    )
    glyph_rows = integer(None, "Private images in the glyphs data set (default: 60000)")
    glyph_classes = integer(None, "Classes in the glyphs data set (default: 10)")
    features = text(None, f"One of {', '.join(FEATURES)}, or a pretrained backbone (default: suits the data)")

    def source(self) -> Source:
        has_backbone = self.features is not None and self._stated_features() not in FEATURES
        files = self.own_files(224 if has_backbone else 64)
        return open_source(self.filled(DataSettings, data_dir=Path(self.data_dir), files=files))

    def reading_key(self) -> dict[str, Any]:
        """Some flags choose the private rows of built-in data."""
        chosen = {"glyph_rows": self.glyph_rows, "split": self.split != "paper" and self.split}
        return super().reading_key() | {name: value for name, value in chosen.items() if value}

    def states_mechanism(self) -> bool:
        """Whoever gives a mechanism's own parameters gets that mechanism, with nothing added."""
        return False

    def predicts_number(self) -> bool:
        return bool(self.label_range or (self.schema and self.source().label_range))

    def features_name(self) -> str:
        source = self.source()
        if self.text:
            return str(ModelName(self._text_model(), is_text=True))
        if stated := self._stated_features():
            is_sized = self.image_size and stated not in FEATURES
            return str(ModelName(stated, side=self.image_size)) if is_sized else stated
        if source.kind == "images":
            return source.image_features
        return "ramps" if source.kind == "table" and not self.states_mechanism() else "standard"

    def check_flags(self) -> None:
        super().check_flags()
        if self.needs_pool or self.stdnt_share:
            check_between("--stdnt-share", self.stdnt_share, 2, MAX_POOL_ROWS)
        if self.text_model and not self.text:
            raise UserError("--text-model applies to the columns in --text. Give that too, or leave it out.")
        if self.text and self._stated_features() not in (None, "ramps"):
            raise UserError(
                "Beside --text, the other columns get --features ramps. Choose a --text-model instead."
            )
        features_module(self.features_name(), self.source().kind)
        features_identity(self.features_name())

    def _text_model(self) -> str:
        name = self.text_model or USUAL_TEXT_MODEL
        if name.lower().replace("-", "") == TFIDF:
            return TFIDF
        return name if "/" in name or Path(name).is_dir() else f"sentence-transformers/{name}"

    def _stated_features(self) -> str | None:
        built_in = (self.features or "").strip().lower().replace("_", "-")
        return built_in if built_in in FEATURES else self.features


class Preparation(DataFlags):
    """Reading the data and computing its features, which runs of any method can share."""

    @staticmethod
    def pinned_by(run: DataFlags) -> dict[str, Any]:
        """What follows from a run's other flags. One that states its mechanism has other features."""
        is_plain = run.states_mechanism() and run.source().kind == "table" and not run.text
        return {"protect_rows": run.protect_rows} | ({"features": run.features_name()} if is_plain else {})
