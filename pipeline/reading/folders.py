"""Folders of image files, with one subfolder for each class where they are labelled."""

import os
from pathlib import Path

import numpy as np

from pipeline.errors import UserError
from pipeline.reading.base import Input, Loaded, check_size, picture_mark
from pipeline.reading.encodings import Encoding, Kind
from pipeline.reading.options import Roles
from pipeline.storage.digests import digest_json

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
CLUTTER = ("thumbs.db", "desktop.ini", "__macosx")


class FolderInput(Input):
    def __init__(self, folder: Path) -> None:
        self._folder, self.name = folder, str(folder)

    @property
    def kind(self) -> Kind:
        return "images"

    def infer(self, roles: Roles) -> Encoding:
        from pipeline.reading.pictures import infer_pictures

        return infer_pictures(map(self._open, self._images()[0]), roles.image_size)

    def assume(self, roles: Roles) -> Encoding:
        return Encoding(kind="images", shape=(roles.image_size, roles.image_size, 3))

    def _read(self, encoding: Encoding, roles: Roles, labelled: bool) -> Loaded:
        from pipeline.reading.pictures import convert_picture

        files, others = self._images()
        check_size(self.name, len(files), encoding)
        if labelled and (loose := next((file for file in files if "/" not in file), None)):
            raise UserError(
                f"{self._folder / loose} has no class. Put each image in a subfolder named for its class."
            )
        x = np.empty((len(files), *encoding.shape), dtype=np.uint8)
        marks = np.empty(len(files), np.uint64)
        for row, file in enumerate(files):
            picture = self._open(file)
            x[row] = convert_picture(picture, encoding, str(self._folder / file))
            marks[row] = picture_mark(picture)
        labels = [file.split("/")[0] for file in files] if labelled else None
        skipped = f"Skipped {len(others):,} files that are not images, such as"
        notes = [f"{skipped} {self._folder / example}." for example in others[:1]]
        return Loaded(
            x, lambda row: str(self._folder / files[row]), labels, files=files, marks=marks, notes=notes
        )

    def _images(self) -> tuple[list[str], list[str]]:
        files = list_files(self._folder)
        images = [file for file in files if file.lower().endswith(IMAGE_SUFFIXES)]
        if not images:
            raise UserError(
                f"{self.name} holds no images. These endings are read: {' '.join(IMAGE_SUFFIXES)}"
            )
        return images, sorted(set(files) - set(images))

    def _open(self, file: str) -> np.ndarray:
        from PIL import Image, ImageOps

        try:
            with Image.open(self._folder / file) as stored:
                image = ImageOps.exif_transpose(stored)
                if image.mode.startswith(("I", "F")):  # deeper than 8 bits, which convert() would clip
                    return np.asarray(image)
                if image.has_transparency_data:
                    image = Image.alpha_composite(
                        Image.new("RGBA", image.size, "white"), image.convert("RGBA")
                    )
                return np.asarray(image.convert("L" if image.mode in ("1", "L") else "RGB"))
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise UserError(
                f"Cannot read the image {self._folder / file}: {error}. Replace or remove it."
            ) from error


def list_files(folder: Path) -> list[str]:
    """Sorted paths below the folder, without hidden files and what file managers leave behind."""

    def is_wanted(name: str) -> bool:
        return not name.startswith(".") and name.lower() not in CLUTTER

    def refuse(error: OSError) -> None:
        raise error

    files = []
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = filter(is_wanted, folders)
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        files += [prefix + name for name in names if is_wanted(name)]
    return sorted(files)


def folder_fingerprint(folder: Path) -> str:
    """Changes with any edit, without reading every image: no program can set a file's ctime back."""
    statuses = ((file, (folder / file).stat()) for file in list_files(folder))
    return digest_json([[file, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns] for file, s in statuses])
