"""The user's own private, public and test rows, in files or in memory."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pipeline.datasets.overlap import check_rows_apart, check_units_apart
from pipeline.datasets.private_rows import PrivateData
from pipeline.datasets.public_rows import PublicData
from pipeline.datasets.settings import MAX_POOL_ROWS, NO_CLASSES, DataSettings, OwnFiles
from pipeline.datasets.source import Source
from pipeline.errors import UserError
from pipeline.messages import Announce, silent
from pipeline.outcomes import of_classes, stated_outcome
from pipeline.outcomes.base import Outcome
from pipeline.outcomes.parts.labels import LabelSource
from pipeline.privacy.ledger.people import Fingerprints, row_hashes_of
from pipeline.reading.base import ColumnWarning, Input, Loaded
from pipeline.reading.classes import classes_in, quantity_advice
from pipeline.reading.column_checks import (
    check_usable,
    column_table,
    unlike_columns,
    unsuitable_columns,
    with_usual_values,
)
from pipeline.reading.encodings import Encoding, Kind
from pipeline.reading.formats import is_packed
from pipeline.reading.guard import guarded
from pipeline.reading.inputs import fingerprint, kind_of, open_input
from pipeline.reading.memory import Origin
from pipeline.reading.missing_codes import PRIVATE_ROWS, PRIVATE_SHARE, refuse_likely, suspects
from pipeline.reading.options import ReadOptions, Roles
from pipeline.reading.units import unit_ids
from pipeline.storage.digests import digest_file
from pipeline.survey.findings import Survey

if TYPE_CHECKING:
    from pipeline.reading.schema import Schema
    from pipeline.survey.cells import SurveyedRows
    from pipeline.survey.counting import Questions

SPLITS = {"--private": "train", "--public": "val", "--test": "test"}  # of a file that holds all three


class Files(Source):
    """The user's own private, public and test rows, each a file, a folder or an object in memory."""

    def __init__(self, settings: DataSettings, files: OwnFiles, kind: Kind | None = None) -> None:
        """`kind` is that of a study or a release, which the files must then have."""
        super().__init__(settings)
        self.files = files
        given = (("--private", files.private), ("--public", files.public), ("--test", files.test))
        self._given = {flag: path for flag, path in given if path}
        self._unprotected = {flag: path for flag, path in self._given.items() if flag != "--private"}
        self._kind = self._common_kind(kind)

    def _common_kind(self, required: Kind | None) -> Kind:
        """Return the kind of data that all the files hold, once they are seen to suit the flags."""
        files = self.files
        kinds = {flag: kind_of(path) for flag, path in self._given.items()}
        if required:
            first, kind = "the model's input", required
        elif kinds:
            first, kind = next(iter(kinds.items()))
        else:
            first, kind = "--schema", "table"
        for flag, path in self._given.items():
            if kinds[flag] != kind:
                raise UserError(
                    f"{flag} {path} holds {kinds[flag]} data, but {first} holds {kind}. Use one kind."
                )
        self._refuse_the_private_file()
        if kind == "table" and files.roles.label is None and self._reads_labels:
            table = next(iter(self._given.values()), "the table")
            raise UserError(f"Say which column of {table} holds the class, with --label.")
        if (files.schema or files.roles.text) and kind != "table":
            flag = "--schema" if files.schema else "--text"
            raise UserError(f"{flag} describes a table, but {first} holds {kind}. Leave it out.")
        return kind

    @property
    def _reads_labels(self) -> bool:
        return True

    def _refuse_the_private_file(self) -> None:
        """Refuse a public or test path that is the private file itself, unless it holds several splits."""
        private = self.files.private
        for flag, path in self._unprotected.items():
            is_same = isinstance(path, Path) and isinstance(private, Path) and path.samefile(private)
            if is_same and not open_input(path, self.files.options).has_splits():
                raise UserError(
                    f"{flag} is the private data itself, and its rows get no protection. Give other rows."
                )

    def _refuse_a_private_copy(self) -> None:
        """Refuse a public or test file with the private file's bytes, unless it holds several splits."""
        for flag, path in self._unprotected.items():
            digest = _digest(path)
            if digest and digest == self.file_digest() and not self._open(flag).has_splits():
                raise UserError(
                    f"{flag} {path} is a copy of the private data, and its rows get no protection. "
                    "Give other rows."
                )

    @property
    def name(self) -> str:
        private = self.files.private
        if isinstance(private, Path):
            return private.absolute().stem
        return private.name if private else "the study"

    @property
    def kind(self) -> Kind:
        return self._kind

    @property
    def expected_outcome(self) -> Outcome:
        """The stated outcome or, until a test file is read, two classes, whose runs need the most stages."""
        return self._stated_outcome or of_classes(("no", "yes"))

    @property
    def _stated_outcome(self) -> Outcome | None:
        if self.files.outcome or not (schema := self._schema):
            return self.files.outcome
        return stated_outcome(schema.classes, schema.label_range, "--schema")

    @property
    def states_outcome(self) -> bool:
        return self._stated_outcome is not None

    @property
    def drops_unknown_labels(self) -> bool:
        return self.files.drop_unknown_labels

    def file_digest(self) -> str | None:
        return _digest(self.files.private)

    def public_fingerprint(self) -> object:
        how = {
            name: _as_plain(value)
            for name, value in vars(self.files).items()
            if not isinstance(value, Origin | Survey)
        }
        described = dict(self._unprotected)
        if self.files.schema:
            described["--schema"] = self.files.schema
        if not described:
            # With nothing else to go by, the encoding follows the private file's format.
            described[""] = self._given["--private"]
        return [how, {flag: fingerprint(path) for flag, path in described.items()}]

    def private_fingerprint(self) -> object:
        return [self.public_fingerprint(), fingerprint(self._given["--private"])]

    def load_public(self, announce: Announce = print) -> PublicData:
        files = self.files
        # Before anything is read, or a note on the terminal would quote it as public.
        self._refuse_a_private_copy()
        encoding = self._encoding()
        pool = self._read("--public", encoding, announce, labelled=False) if files.public else None
        test = self._read("--test", encoding, announce, labelled=True) if files.test else None
        for file, loaded, fewest in ((files.public, pool, 2), (files.test, test, 1)):
            if loaded and not fewest <= len(loaded.x) <= MAX_POOL_ROWS:
                raise UserError(
                    f"{file} has {len(loaded.x):,} rows. It needs from {fewest} to {MAX_POOL_ROWS:,}."
                )
        if encoding.kind != "table":
            announce(f"Reading {encoding.kind} of shape {' x '.join(map(str, encoding.shape))}.")
        elif seen := [loaded.x for loaded in (pool, test) if loaded]:
            if not files.survey:
                found = list(suspects(encoding, np.vstack(seen), files.roles.not_missing))
                refuse_likely(found, " or ".join(map(str, self._unprotected.values())), is_private=False)
            encoding = with_usual_values(encoding, seen[0])
            check_usable(encoding)

        outcome = self._stated_outcome or self._classes_in(test, encoding)
        public = PublicData.without_rows(outcome, encoding)
        if pool:
            public = dataclasses.replace(public, pool=np.ascontiguousarray(pool.x))
        if not files.private:
            self._check_named(encoding)
        if test:
            public = self._with_test(public, test, announce)
        return public

    def with_test(self, public: PublicData, announce: Announce) -> PublicData:
        """Return the public data with the test rows of these files in place of its own."""
        test = self._read("--test", public.encoding, announce, labelled=True)
        return self._with_test(public, test, announce)

    def _with_test(self, public: PublicData, test: Loaded, announce: Announce) -> PublicData:
        y, kept = public.outcome.labels.read(test, self._labels("--test", public.encoding, announce))
        return dataclasses.replace(public, test_x=np.ascontiguousarray(test.x[kept]), test_y=y[kept])

    def load_private(self, public: PublicData, announce: Announce = print) -> PrivateData:
        files = self.files
        self._check_named(public.encoding)
        encoding = public.encoding.with_missing(files.private_missing)
        loaded = self._read("--private", encoding, lambda note: announce(f"(private) {note}"), labelled=True)
        y, kept = public.outcome.labels.read(loaded, self._labels("--private", encoding, announce))
        self._check_few_are_lost(loaded, kept)
        if not (files.roles.unit or files.roles.protect_rows):
            self._open("--private").check_no_repeated_ids(encoding, files.roles)
        units = self._unit_ids(loaded)
        private_ids = set(units or ())
        warnings = list(loaded.warnings)
        people = Fingerprints.of(loaded.x, loaded.hashes, files.roles.unit, private_ids if units else None)
        for flag, path in self._unprotected.items():
            rows = public.pool if flag == "--public" else public.test_x
            if units is not None or self._kind == "table":
                others = self._open(flag).read(public.encoding, files.roles, labelled=False)
                check_units_apart(flag, others, private_ids, files.roles)
                warnings += others.warnings
            check_rows_apart(f"{flag} {path}", row_hashes_of(rows), people.parsed_rows)

        x = loaded.x
        if not kept.all():
            announce(f"(private) Left out {np.count_nonzero(~kept):,} rows whose label is unknown.")
            # Before the rows are hashed, so that one that is left out counts as no other row's copy.
            x, y = x[kept], y[kept]
            units = list(itertools.compress(units, kept)) if units else None
        if self._kind == "table":
            warnings += self._warnings(public, x)
            announce(column_table(public.encoding, warnings))
        return dataclasses.replace(PrivateData.of(x, y, units), people=lambda: people)

    def other_columns(self, public: PublicData) -> set[str]:
        if not self.files.private:
            return set()
        header = self._open("--private").header(public.encoding.names)
        return set(header) - self.files.roles.outside

    def test_cells(self, column: str, public: PublicData) -> list[str] | None:
        files = self.files
        if not files.test:
            return None
        test = self._open("--test")
        if column not in test.header(public.encoding.names):
            return None
        return self._cells("--test", [column], public, public.encoding)[column]

    def private_cells(self, names: Sequence[str], public: PublicData) -> dict[str, list[str]]:
        """Return these columns of the private table as they were written, for the rows that are used."""
        encoding = public.encoding.with_missing(self.files.private_missing)
        return self._cells("--private", names, public, encoding)

    def pool_cells(self, names: Sequence[str], public: PublicData) -> dict[str, list[str]]:
        """Return these columns of the public table as they were written, for the rows of the pool."""
        table = self._open("--public")
        columns = table.cells(names, public.encoding, self.files.roles, "--out", labelled=False)
        return dict(zip(names, columns, strict=True))

    def _cells(
        self, flag: str, names: Sequence[str], public: PublicData, encoding: Encoding
    ) -> dict[str, list[str]]:
        """Return columns of a labelled table as they were written, without the rows that are left out."""
        table = self._open(flag)
        columns = table.cells(names, encoding, self.files.roles, "--subgroups", labelled=True)
        loaded = table.read(encoding, self.files.roles, labelled=True)
        _, kept = public.outcome.labels.read(loaded, self._labels(flag, encoding, silent))
        return {
            name: list(itertools.compress(cells, kept)) for name, cells in zip(names, columns, strict=True)
        }

    def _classes_in(self, test: Loaded | None, encoding: Encoding) -> Outcome:
        """Return the outcome whose classes are the labels of the test rows."""
        if not test:
            raise UserError(f"{NO_CLASSES} For a label that is a number, give --label-range instead.")
        if advice := quantity_advice(set(test.labels or ()), is_table=encoding.kind == "table"):
            raise UserError(f"{advice}\nIf its values are classes, list them with --classes.")
        codes = encoding.missing_codes(self.files.roles.label or "")
        return of_classes(classes_in(test, str(self.files.test), codes))

    def _labels(self, flag: str, encoding: Encoding, announce: Announce) -> LabelSource:
        files = self.files
        column = files.roles.label or "y"
        return LabelSource(
            file=str(self._given[flag]),
            column=column,
            is_private=flag == "--private",
            is_table=encoding.kind == "table",
            options=self._options(flag),
            missing=encoding.missing_codes(column),
            missing_times=encoding.missing_codes(files.roles.time or ""),
            not_missing=files.roles.not_missing,
            drop_unknown=self.drops_unknown_labels,
            others_censored=files.others_censored,
            announce=announce,
        )

    def _check_few_are_lost(self, loaded: Loaded, is_known: np.ndarray) -> None:
        """Refuse to leave out too many rows for their labels. Only a surveyed table needs this.

        Here the classes were stated, and rows are left out only with --drop-unknown-labels.
        """

    def _warnings(self, public: PublicData, x: np.ndarray) -> Iterator[ColumnWarning]:
        """Yield warnings about the columns of the private rows `x`.

        A code for missing that fills much of a private column stops the run, like one in the public files.
        """
        files = self.files
        encoding = public.encoding
        found = list(suspects(encoding, x, files.roles.not_missing))
        common = [each for each in found if each.rows >= max(PRIVATE_ROWS, PRIVATE_SHARE * len(x))]
        if not self._options("--private").is_lenient:
            refuse_likely(common, str(files.private), is_private=True)
        for each in found:
            finding = (
                f"{each.code} is far from the other values in {each.rows:,} rows, and is read as a value"
            )
            remedy = f"Give --private-missing={each.column}:{each.code} if it means missing"
            yield ColumnWarning(each.column, finding, remedy, max(0.01, each.rows / len(x)))
        yield from unlike_columns(encoding.columns, x, str(files.private))
        yield from unsuitable_columns(encoding, public.pool if len(public.pool) else public.test_x)

    @functools.cached_property
    def _schema(self) -> "Schema | None":
        files = self.files
        if not files.schema:
            return None
        return _schema_in(files.schema, str(fingerprint(files.schema)), files.roles, files.options)

    def surveyed_rows(self, agreed: Encoding | None = None) -> "tuple[SurveyedRows, Questions]":
        """Return the private table as a survey reads it, and what the flags and any schema say of it.

        `agreed` is a study's encoding, which takes the place of a schema.
        """
        from pipeline.survey.cells import SurveyedRows
        from pipeline.survey.counting import Questions

        files = self.files
        label = files.roles.label or ""
        schema = agreed
        if schema is None and self._schema:
            schema = self._schema.encoding
        stated = schema or Encoding(kind="table", shape=())
        stated = stated.with_missing((*files.options.missing_codes, *files.private_missing))
        if schema and (outcome := self._stated_outcome):
            stated = dataclasses.replace(stated, columns=(*stated.columns, outcome.labels.column(label)))
        questions = Questions(
            label=label,
            categorical=files.roles.categorical,
            numeric=files.roles.numeric,
            stated={each.name: each for each in stated.columns},
        )
        if not files.private:
            return SurveyedRows.empty(stated.names), questions
        table = self._open("--private").written(files.roles, schema.names if schema else None)
        lenient = dataclasses.replace(files.options, is_lenient=True)
        return SurveyedRows.of(table, files.roles, lenient, stated), questions

    def _encoding(self) -> Encoding:
        """Take the encoding from the schema, the public or test rows, or else the private file's format."""
        files = self.files
        if self._schema:
            return self._schema.encoding
        sample = next(iter(self._unprotected), None)
        if sample:
            encoding = self._open(sample).infer(files.roles)
        else:
            encoding = self._open("--private").assume(files.roles)
        return encoding.with_missing(files.options.missing_codes)

    def _open(self, flag: str) -> Input:
        return open_input(self._given[flag], self._options(flag))

    def _options(self, flag: str) -> ReadOptions:
        headers = self._schema.headers if self._schema else ()
        return dataclasses.replace(self.files.options, stated_headers=headers, part=SPLITS[flag])

    def _read(self, flag: str, encoding: Encoding, announce: Announce, *, labelled: bool) -> Loaded:
        loaded = self._open(flag).read(encoding, self.files.roles, labelled=labelled)
        for note in loaded.notes:
            announce(note)
        return loaded

    def _unit_ids(self, loaded: Loaded) -> list[str] | None:
        unit = self.files.roles.unit
        if unit is None:
            return None
        if loaded.units is None:
            raise UserError(
                f"{self.files.private} has no column or array {unit!r} to identify units. Check --unit."
            )
        return unit_ids(loaded, self.files.roles)

    def _check_named(self, encoding: Encoding) -> None:
        """Refuse a flag that names no column, as a typo would leave a column in use or a code undeclared."""
        files = self.files
        features = encoding.names
        coded = {
            "--missing": files.options.missing_codes,
            "--private-missing": files.private_missing,
            "--not-missing": files.roles.not_missing,
        }
        named = {name: flag for flag, codes in coded.items() for name, _ in codes if name}
        named |= dict.fromkeys(files.roles.ignore, "--ignore")
        if not named:
            return
        for flag in self._given:
            header = set(self._open(flag).header(features))
            named = {name: named[name] for name in named if name not in header}
        for name, flag in named.items():
            raise UserError(f"{flag} names {name!r}, which is not a column of any file. Check its spelling.")


@functools.lru_cache(maxsize=8)
def _schema_in(path: Path, _content: str, roles: Roles, options: ReadOptions) -> "Schema":
    """Read a schema. `_content` is only part of the cache's key, so that an edited file is read again."""
    from pipeline.reading.schema import read_schema

    read = functools.partial(read_schema, path, roles, options)
    return guarded(path, read) if is_packed(path) else read()


def _as_plain(setting: object) -> object:
    """Return a setting in a form that JSON can hold."""
    if isinstance(setting, Outcome):
        return setting.field_values()
    if isinstance(setting, Roles | ReadOptions):
        return vars(setting)
    return setting


def _digest(origin: Origin | None) -> str | None:
    return digest_file(origin) if isinstance(origin, Path) and origin.is_file() else None
