"""Arrays of vectors or images: an .npz file with `x` and `y`, or an array in memory."""

import contextlib
import functools
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pipeline.errors import UserError
from pipeline.reading.base import Input, Loaded, Places, check_size, picture_hash
from pipeline.reading.encodings import Encoding, Kind
from pipeline.reading.memory import Origin
from pipeline.reading.options import ReadOptions, Roles, fold_name, numeric_codes
from pipeline.reading.units import has_repeated_id, may_be_id, repeated_id

if TYPE_CHECKING:
    import pandas as pd

MAX_STORED_BYTES = 8_000_000_000
CHANNEL_COUNTS = (1, 3, 4)


class ArrayInput(Input):
    """Vectors or images in an array `x`, with any labels, unit ids and times in arrays beside it."""

    def __init__(self, source: Origin, options: ReadOptions) -> None:
        self._source = source
        self._split = options.part
        self.name = str(source)

    @functools.cached_property
    def kind(self) -> Kind:
        shape = self._shape()
        if not 2 <= len(shape) <= 4 or 0 in shape:
            raise UserError(
                f"x in {self.name} has shape {shape}. Give rows x values, or rows x height x width."
            )
        return "vectors" if len(shape) == 2 else "images"

    def infer(self, roles: Roles) -> Encoding:
        from pipeline.reading.pictures import infer_pictures

        if self.kind == "vectors":
            return Encoding(kind="vectors", shape=self._shape()[1:])
        return infer_pictures(self._x(), roles.image_size)

    def assume(self, roles: Roles) -> Encoding:
        from pipeline.reading.pictures import infer_pictures

        if self.kind == "vectors":
            return self.infer(roles)
        stored = self._x()
        stand_in = np.zeros(stored.shape[1:], np.float32)
        stand_in[..., 0] = 1  # in colour if the array has channels, and from 0 to 1 where it is not 8-bit
        return infer_pictures([stand_in], roles.image_size)

    def _read(self, encoding: Encoding, roles: Roles, labelled: bool) -> Loaded:
        from pipeline.reading.columns import as_finite_float32

        check_size(self.name, self._shape()[0], encoding)
        stored = self._x()
        hashes = None
        if self.kind == "images":
            x, hashes = self._converted_images(stored, encoding, labelled)
        elif stored.shape[1:] == encoding.shape:
            x = as_finite_float32(stored)
            x[np.isin(x, numeric_codes(encoding.missing_codes("")))] = np.nan
        else:
            raise UserError(
                f"The rows of {self.name} have {stored.shape[1]} values, "
                f"but the public ones have {encoding.shape[0]}."
            )
        has_splits = self.has_splits()
        usual_label = f"{self._split}_labels" if has_splits else "y"
        labels = self._texts(roles.label or usual_label, len(x)) if labelled else None
        if labelled and labels is None:
            raise UserError(
                f"{self.name} has no array {roles.label or 'y'!r} of labels. "
                "Save it with numpy.savez(path, x=x, y=y)."
            )
        units = self._texts(roles.unit, len(x)) if roles.unit else None
        notes = [f"Read only {self._split}_images of {self.name}."] if has_splits else []
        times = self._texts(roles.time, len(x)) if labelled and roles.time else None
        places = Places("row", range(len(x)), f"(from 0) of {self.name}")
        return Loaded(x, places, labels, units, notes=notes, hashes=hashes, times=times)

    def _converted_images(
        self, stored: np.ndarray, encoding: Encoding, labelled: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the images in the encoding's form and, if they are labelled, their hashes."""
        from pipeline.reading.pictures import convert_picture

        if encoding.value_range == (0, 1):
            # One row can change the array's type, so where both scales are read, each image shows its own.
            pictures = [_at_its_own_depth(picture) for picture in stored]
        else:
            pictures = list(stored)
        _check_scale(pictures, encoding, self.name)
        x = np.empty((len(stored), *encoding.shape), dtype=np.uint8)
        for row, picture in enumerate(pictures):
            x[row] = convert_picture(picture, encoding, self.name)
        if not labelled:
            return x, None
        return x, np.array([picture_hash(picture) for picture in pictures])

    def check_no_repeated_ids(self, encoding: Encoding, roles: Roles) -> None:
        with self._arrays() as arrays:
            for key in arrays:
                name = fold_name(key)
                if may_be_id(name) and has_repeated_id(name, map(str, arrays[key].ravel())):
                    raise repeated_id(name, self.name)

    def has_splits(self) -> bool:
        """Return whether the file has an array for each split in place of `x`, as MedMNIST's files do."""
        with self._arrays() as arrays:
            return fold_name(self._x_name(arrays)) != "x"

    def _x(self) -> np.ndarray:
        """Load `x`, with any images as height x width, or with 3 channels last."""
        with self._arrays() as arrays:
            x = arrays[self._x_name(arrays)]
        if x.dtype.kind not in "biuf":
            raise UserError(f"x in {self.name} holds {x.dtype} values. Save it as numbers.")
        if x.ndim < 4:
            return x
        if x.shape[3] not in CHANNEL_COUNTS and x.shape[1] in CHANNEL_COUNTS:
            x = np.moveaxis(x, 1, 3)
        if x.shape[3] not in CHANNEL_COUNTS:
            raise UserError(
                f"x in {self.name} has shape {x.shape}. Images need 1, 3 or 4 channels, first or last."
            )
        return x[..., 0] if x.shape[3] == 1 else x[..., :3]

    def _texts(self, name: str, rows: int) -> list[str] | None:
        """Return the array with this folded name as one text for each row, or None if there is none."""
        from pipeline.reading.sheets import cell_text

        with self._arrays() as arrays:
            values = next((arrays[key] for key in arrays if fold_name(key) == name), None)
        if values is None:
            return None
        if values.shape not in ((rows,), (rows, 1)):
            raise UserError(
                f"{name} in {self.name} has shape {values.shape}. Give one value for each of {rows:,} rows."
            )
        if values.dtype.kind == "f" and (np.abs(values) >= np.float64(2**53)).any():
            raise UserError(
                f"{name} in {self.name} holds floats too long to keep their digits. Save it as text."
            )
        if values.dtype.kind == "S":
            values = values.astype(str)
        return [cell_text(value) for value in values.ravel().tolist()]

    def _shape(self) -> tuple[int, ...]:
        """Return the shape of `x` from its header alone, since it is asked for before any work starts."""
        if not isinstance(self._source, Path):
            return self._source.x.shape
        with self._arrays() as arrays, zipfile.ZipFile(self._source) as archive:
            member = archive.getinfo(f"{self._x_name(arrays)}.npy")
            if member.file_size > MAX_STORED_BYTES:
                raise UserError(
                    f"x in {self.name} is over the limit of {MAX_STORED_BYTES // 10**9} GB. Save it smaller."
                )
            with archive.open(member) as file:
                if np.lib.format.read_magic(file) == (1, 0):
                    shape, _, _ = np.lib.format.read_array_header_1_0(file)
                else:
                    shape, _, _ = np.lib.format.read_array_header_2_0(file)
                return shape

    def _x_name(self, arrays: Mapping[str, np.ndarray]) -> str:
        for wanted in ("x", f"{self._split}_images"):
            for key in arrays:
                if fold_name(key) == wanted:
                    return key
        raise UserError(
            f"{self.name} has no array 'x', only: {', '.join(arrays)}. Save it with numpy.savez(path, x=x)."
        )

    @contextlib.contextmanager
    def _arrays(self) -> Iterator[Mapping[str, np.ndarray]]:
        if not isinstance(self._source, Path):
            yield {name: _plain(cells) for name, cells in self._source.beside.items()} | {"x": self._source.x}
            return
        try:
            with self._source.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
                yield arrays
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise UserError(
                f"Cannot read {self.name}: {error}. Save it again with numpy.savez, "
                "with numbers or strings only."
            ) from error


def _plain(cells: "pd.Series") -> np.ndarray:
    """Convert a pandas Series to an array that an .npz file could hold."""
    from pipeline.reading.formats.frames import series_text

    values = cells.to_numpy()
    if values.dtype.kind in "biuf":
        return values
    return np.array(series_text(cells).to_pylist())


def _at_its_own_depth(picture: np.ndarray) -> np.ndarray:
    """Type a picture by its own values: whole numbers that go past 1, up to 255, are 8-bit pixels."""
    if 1 < picture.max() <= 255 and picture.min() >= 0 and (picture == picture.astype(np.uint8)).all():
        return picture.astype(np.uint8, copy=False)
    return picture.astype(np.float32) if picture.dtype == np.uint8 else picture


def _check_scale(pictures: list[np.ndarray], encoding: Encoding, name: str) -> None:
    """Pixels up to 1 beside public ones up to 255, or the reverse, would all come out black or white."""
    scaled = [picture for picture in pictures if picture.dtype != np.uint8]
    if not scaled or encoding.value_range is None:
        return
    black, white = encoding.value_range
    brightest = np.median(np.nan_to_num([float(np.fmax.reduce(each, axis=None)) for each in scaled]))
    if brightest > black + 4 * (white - black) or (white == 255 and 0 < brightest <= 1):
        raise UserError(
            f"The pixels in {name} typically reach {brightest:g}, but the public ones run from {black:g} to "
            f"{white:g}. Scale both the same way."
        )
