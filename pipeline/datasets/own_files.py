"""The user's own private, public and test rows, in files or in memory."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.datasets.overlap import check_rows_apart, check_units_apart, sorted_hashes
from pipeline.datasets.people import People
from pipeline.datasets.private_rows import PrivateData
from pipeline.datasets.public_rows import PublicData
from pipeline.datasets.settings import MAX_POOL_ROWS, NO_CLASSES, DataSettings, OwnFiles
from pipeline.datasets.source import Source
from pipeline.errors import UserError
from pipeline.messages import Announce
from pipeline.reading.base import Input, Loaded
from pipeline.reading.classes import UNKNOWN, class_list, classes_in, match_labels
from pipeline.reading.encodings import Encoding, Kind
from pipeline.reading.inputs import fingerprint, kind_of, open_input
from pipeline.reading.memory import Origin
from pipeline.reading.options import ReadOptions, Roles, fold_value
from pipeline.reading.units import unit_ids
from pipeline.storage.digests import digest_file


class Files(Source):
    def __init__(self, settings: DataSettings, files: OwnFiles) -> None:
        super().__init__(settings)
        self.files = files
        self._unprotected = {
            flag: path for flag, path in (("--public", files.public), ("--test", files.test)) if path
        }
        self._kind = kind_of(files.private)
        for flag, path in self._unprotected.items():
            if (kind := kind_of(path)) != self._kind:
                raise UserError(
                    f"{flag} {path} holds {kind} data, but --private holds {self._kind}. Use one kind."
                )
            if isinstance(path, Path) and isinstance(files.private, Path) and path.samefile(files.private):
                raise UserError(
                    f"{flag} is the private data itself, and its rows get no protection. Give other rows."
                )
        if self._kind == "table" and files.roles.label is None:
            raise UserError(f"Say which column of {files.private} holds the class, with --label.")
        if files.schema and self._kind != "table":
            raise UserError(f"--schema describes a table, but --private holds {self._kind}. Leave it out.")

    @property
    def name(self) -> str:
        private = self.files.private
        return private.absolute().stem if isinstance(private, Path) else private.name

    @property
    def kind(self) -> Kind:
        return self._kind

    def file_digest(self) -> str | None:
        return _digest(self.files.private)

    def public_fingerprint(self) -> Any:
        how = {
            name: dataclasses.asdict(value) if isinstance(value, Roles | ReadOptions) else value
            for name, value in vars(self.files).items()
            if not isinstance(value, Origin)
        }
        described = {**self._unprotected, **({"--schema": self.files.schema} if self.files.schema else {})}
        # With nothing else to go by, the encoding follows the private file's format.
        return [
            how,
            {flag: fingerprint(path) for flag, path in (described or {"": self.files.private}).items()},
        ]

    def private_fingerprint(self) -> Any:
        return [self.public_fingerprint(), fingerprint(self.files.private)]

    def load_public(self, announce: Announce = print) -> PublicData:
        files = self.files
        for flag, path in self._unprotected.items():
            # Before anything is read, or a note on the terminal would quote it as public.
            if (digest := _digest(path)) and digest == self.file_digest():
                raise UserError(
                    f"{flag} {path} is a copy of the private data, and its rows get no protection. "
                    "Give other rows."
                )
        encoding, stated_classes = self._description()
        pool = files.public and self._read(files.public, encoding, announce, labelled=False)
        test = files.test and self._read(files.test, encoding, announce, labelled=True)
        for file, loaded, fewest in ((files.public, pool, 2), (files.test, test, 1)):
            if loaded and not fewest <= len(loaded.x) <= MAX_POOL_ROWS:
                raise UserError(
                    f"{file} has {len(loaded.x):,} rows. It needs from {fewest} to {MAX_POOL_ROWS:,}."
                )
        _describe(encoding, announce)

        nothing = np.empty((0, *encoding.shape), np.uint8 if encoding.kind == "images" else np.float32)
        pool_x = pool.x if pool else nothing
        if stated_classes:
            classes = class_list(stated_classes, "--classes" if files.classes else "--schema")
        elif test:
            classes = classes_in(test, str(files.test))
        else:
            raise UserError(NO_CLASSES)
        if not test:
            return PublicData(pool_x, nothing, np.empty(0, np.int64), classes, encoding)
        y = match_labels(test, classes, drop_unknown=files.drop_unknown_labels)
        return PublicData(pool_x, test.x[y != UNKNOWN], y[y != UNKNOWN], classes, encoding)

    def load_private(self, public: PublicData, announce: Announce = print) -> PrivateData:
        files = self.files
        self._check_ignored(public.encoding)
        loaded = self._read(
            files.private, public.encoding, lambda note: announce(f"(private) {note}"), labelled=True
        )
        y = match_labels(loaded, public.classes, drop_unknown=files.drop_unknown_labels)
        units = self._unit_ids(loaded)
        private_ids, private_rows = set(units or ()), sorted_hashes(loaded.x)
        for flag, path in self._unprotected.items():
            rows = public.pool if flag == "--public" else public.test_x
            if units is not None:
                others = self._open(path).read(public.encoding, files.roles, labelled=False)
                check_units_apart(flag, others, private_ids, files.roles)
            check_rows_apart(f"{flag} {path}", sorted_hashes(rows), private_rows)

        if not (kept := y != UNKNOWN).all():
            announce(
                f"(private) Left out {np.count_nonzero(~kept):,} rows whose label is not among the classes."
            )
        people = People.of(loaded.x, loaded.marks, files.roles.unit, units)
        return dataclasses.replace(PrivateData.of(loaded.x, y, units).only(kept), people=lambda: people)

    def test_cells(self, column: str, public: PublicData) -> list[str] | None:
        files = self.files
        names = [each.name for each in public.encoding.columns]
        if not files.test or column not in self._open(files.test).header(names):
            return None
        cells, labels = self._open(files.test).cells([column, files.roles.label or ""], names, "--subgroups")
        classes = set(map(fold_value, public.classes))
        return [cell for cell, label in zip(cells, labels, strict=True) if fold_value(label) in classes]

    def _description(self) -> tuple[Encoding, tuple[str, ...]]:
        """How rows become numbers, and any classes that the user stated."""
        files = self.files
        if files.schema:
            from pipeline.reading.schema import read_schema

            schema = read_schema(files.schema, files.roles, files.options)
            return schema.encoding, files.classes or schema.classes
        if sample := files.public or files.test:
            return self._open(sample).infer(files.roles), files.classes
        return self._open(files.private).assume(files.roles), files.classes

    def _open(self, path: Origin) -> Input:
        return open_input(path, self.files.options)

    def _read(self, path: Origin, encoding: Encoding, announce: Announce, *, labelled: bool) -> Loaded:
        loaded = self._open(path).read(encoding, self.files.roles, labelled=labelled)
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
        roles = self.files.roles
        return unit_ids(loaded, roles, may_merge=roles.unit_case is not None or self.files.options.former)

    def _check_ignored(self, encoding: Encoding) -> None:
        """A misspelt name would leave the column in use."""
        known = set()
        for path in (self.files.private, *self._unprotected.values()) if self.files.roles.ignore else ():
            known |= set(self._open(path).header([column.name for column in encoding.columns]))
        if unknown := [name for name in self.files.roles.ignore if name not in known]:
            raise UserError(
                f"--ignore names {unknown[0]!r}, which is not a column of any file. Check its spelling."
            )


def _digest(origin: Origin) -> str | None:
    return digest_file(origin) if isinstance(origin, Path) and origin.is_file() else None


def _describe(encoding: Encoding, announce: Announce) -> None:
    """Say how the public file was understood, so that a wrong guess is seen."""
    if encoding.kind != "table":
        announce(f"Reading {encoding.kind} of shape {' x '.join(map(str, encoding.shape))}.")
    groups: dict[str, list[str]] = {}
    for column in encoding.columns:
        unusable = column.type == "category" and not column.categories
        groups.setdefault("nothing (empty, or all different)" if unusable else column.type, []).append(
            column.name
        )
    for kind, names in sorted(groups.items()):
        more = f" and {len(names) - 20:,} more" if len(names) > 20 else ""
        announce(f"Columns read as {kind}: {', '.join(names[:20])}{more}")
