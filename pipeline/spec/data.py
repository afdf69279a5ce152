"""Flags that say which data to use, and how to read it."""

from typing import ClassVar

from models.features.names import FEATURES, USUAL_TEXT_MODEL
from pipeline.datasets.registry import DATASETS
from pipeline.datasets.settings import MAX_POOL_ROWS, SPLITS
from pipeline.reading.options import ReadOptions, parse_codes
from pipeline.spec.declaring import (
    DeviceFlags,
    Flag,
    Flags,
    Heading,
    Settings,
    choice,
    integer,
    items,
    listed,
    number,
    one_of,
    path,
    rows,
    switch,
    text,
)
from pipeline.survey.findings import Survey

DECIMAL_NAMES = {".": "point", ",": "comma"}


def _survey_or_path(given: object) -> Survey | str:
    return given if isinstance(given, Survey) else str(given)


class ReadFlags(Flags):
    """The flags that say how a table's file is parsed."""

    heading = Heading.READING

    encoding = choice(None, "Encoding of text files, such as cp1252 (default: UTF-8)")
    decimal = choice(None, "The decimal mark, point or comma, where a file is ambiguous")
    date_order = choice(None, "The order of dates, dmy or mdy, where a file is ambiguous")
    sheet = text(None, "The sheet to read, in a workbook that has several")
    multiline_cells = switch("Accept a quoted cell whose lines look like separate rows")
    missing = items(None, "Codes that mean missing, such as --missing=-9999,999, or age:999 for one column")

    def read_options(self) -> ReadOptions:
        decimal = DECIMAL_NAMES.get(self.decimal or "", self.decimal)
        return self.filled(ReadOptions, decimal=decimal, missing_codes=parse_codes(listed(self.missing)))

    def check_flags(self) -> None:
        super().check_flags()
        self.read_options()


class OwnFileFlags(ReadFlags):
    """The flags that name a user's own files, and give their columns' roles."""

    heading = Heading.OWN_DATA

    private = rows("Your private, labelled rows: a table, an .npz file or a folder of images")
    public = rows("Unlabelled rows of the same kind. They get no protection")
    test = rows("Labelled rows that score the student. They get no protection")
    schema = path(
        None, "A table of the columns' types, ranges and categories (default: from the public rows)"
    )
    survey = Flag(
        _survey_or_path, None, "A paid survey's file in its ledger. A run sets it for its own stages"
    )
    label = text(None, "The column that holds the class")
    classes = items(None, "All the classes, such as yes,no (default: those in --test, or by a survey)")
    label_range = items(
        None, "The public range of a label that is a number, such as 0,40, or auto. It makes a regression"
    )
    time = text(None, "The column of follow-up. It makes a time to an event, whose status is in --label")
    horizon = number(None, "With --time: the public end of follow-up, in the same unit").within(1e-9, 1e12)
    others_censored = switch("With --time: treat every status except the event as censoring")
    unit = text(None, "The column that identifies a person, whose rows are then protected together")
    protect_rows = switch("Protect each row by itself, although a column of ids repeats")
    unit_case = choice(None, "sensitive or insensitive, where some --unit ids differ only by letter case")
    ignore = items(None, "Columns to leave out, such as name,notes")
    categorical = items(None, "Columns of numbers that are really codes")
    numeric = items(
        None, "Columns to read as numbers and keep, although they look like codes, ids or constants"
    )
    private_missing = items(
        None, "Codes that mean missing in the private rows alone. Unlike --missing, they are not published"
    )
    not_missing = items(None, "Values that look like codes for missing but are real, written as in --missing")
    drop_unknown_labels = switch("Leave out rows whose label is not among the classes")
    image_size = integer(
        None, "Longest side of the images, as a backbone sees them (default: 64, or 224 with a backbone)"
    )
    text_model = path(
        None, f"A sentence encoder's hub name or folder, or tfidf (default: {USUAL_TEXT_MODEL})"
    )
    text = items(None, "Columns of free text, such as title,body")


class DataFlags(OwnFileFlags, DeviceFlags, Settings):
    """All the flags that decide the rows and their features, for built-in data or a user's own."""

    heading = Heading.DATA
    may_give_text: ClassVar[bool] = False  # whether --features none can hand texts to a user's own model

    positive = text(
        None, "The label's value that is the event (default: the rarer of two classes; with --time, 1)"
    )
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

    @property
    def reads_public_alone(self) -> bool:
        """Whether these flags may name public files and no private one."""
        return self.public is not None
