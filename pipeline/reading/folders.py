"""Folders of image files, with one subfolder for each class where they are labelled."""

from pathlib import Path

import numpy as np

from pipeline.errors import UserError
from pipeline.reading.base import Input, Loaded, check_size, picture_hash
from pipeline.reading.encodings import Encoding, Kind
from pipeline.reading.formats import refuse_unread
from pipeline.reading.listing import DICOM_SUFFIXES, IMAGE_SUFFIXES, first_bytes, list_files
from pipeline.reading.options import ReadOptions, Roles
from pipeline.reading.units import repeated_id


class FolderInput(Input):
    """A folder of image or DICOM files. An image's label is the name of the top subfolder that holds it."""

    def __init__(self, folder: Path, options: ReadOptions) -> None:
        self._folder = folder
        self.name = str(folder)
        self._is_private = options.part == "train"

    @property
    def kind(self) -> Kind:
        return "images"

    def infer(self, roles: Roles) -> Encoding:
        from pipeline.reading.pictures import infer_pictures

        files, _ = self._images()
        return infer_pictures((self._open(file)[0] for file in files), roles.image_size)

    def assume(self, roles: Roles) -> Encoding:
        return Encoding(kind="images", shape=(roles.image_size, roles.image_size, 3))

    def _read(self, encoding: Encoding, roles: Roles, labelled: bool) -> Loaded:
        from pipeline.reading.pictures import convert_picture

        files, others = self._images()
        check_size(self.name, len(files), encoding)
        loose = next((file for file in files if "/" not in file), None)
        if labelled and loose:
            raise UserError(
                f"{self._folder / loose} has no class. Put each image in a subfolder named for its class."
            )
        x = np.empty((len(files), *encoding.shape), dtype=np.uint8)
        hashes = np.empty(len(files), np.uint64)
        ids = []
        for row, file in enumerate(files):
            picture, person = self._open(file, roles.unit or "patientid")
            ids.append(person)
            x[row] = convert_picture(picture, encoding, str(self._folder / file))
            hashes[row] = picture_hash(picture)
        labels = [file.split("/")[0] for file in files] if labelled else None
        notes = []
        if others:
            example = self._folder / others[0]
            notes.append(f"Skipped {len(others):,} files that are not images, such as {example}.")
        people = list(filter(None, ids))
        if self._is_private and not (roles.unit or roles.protect_rows) and len(set(people)) < len(people):
            raise repeated_id("PatientID", self.name)
        units = ids if roles.unit and people else None
        return Loaded(x, lambda row: str(self._folder / files[row]), labels, units, files, notes, hashes)

    def _images(self) -> tuple[list[str], list[str]]:
        """Return the relative paths of the images, and those of all other files."""
        files = list_files(self._folder)
        images = [file for file in files if file.lower().endswith(IMAGE_SUFFIXES) or self._is_dicom(file)]
        if not images:
            if files:
                refuse_unread(self._folder / files[0], files[0])
            raise UserError(
                f"{self.name} holds no images or Parquet files. These endings are read: "
                f"{' '.join((*IMAGE_SUFFIXES, *DICOM_SUFFIXES))}"
            )
        return images, sorted(set(files) - set(images))

    def _is_dicom(self, file: str) -> bool:
        """Return whether a file is a DICOM image. Scanners often give their files no ending."""
        from pipeline.reading.formats.dicom import has_image

        is_dicom = file.lower().endswith(DICOM_SUFFIXES) or first_bytes(self._folder / file)[128:] == b"DICM"
        return is_dicom and not file.lower().endswith("dicomdir") and has_image(self._folder / file)

    def _open(self, file: str, unit: str = "") -> tuple[np.ndarray, str]:
        """Return a file's picture and, for DICOM, the value of the element that `unit` names."""
        from pipeline.reading.formats.dicom import read_dicom
        from pipeline.reading.pictures import read_picture

        if file.lower().endswith(IMAGE_SUFFIXES):
            return read_picture(self._folder / file), ""
        return read_dicom(self._folder / file, unit)
