"""The files in a folder: which of them count, and whether they are the parts of a Parquet table."""

import itertools
import os
from pathlib import Path

from pipeline.errors import UserError
from pipeline.storage.digests import digest_json

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
CLUTTER = ("thumbs.db", "desktop.ini", "__macosx")
VERSIONED_TABLES = {
    "_delta_log": ("Delta Lake", "deltalake.DeltaTable(path).to_pandas().to_parquet(file)"),
    "metadata/*.metadata.json*": ("Iceberg", "pyiceberg's table.scan().to_pandas().to_parquet(file)"),
    ".hoodie": ("Hudi", 'spark.read.format("hudi").load(path).toPandas().to_parquet(file)'),
}


def parquet_parts(folder: Path) -> list[str]:
    """Return the relative paths of a folder's Parquet files. A folder of images has none."""
    files = list_files(folder)
    if any(file.lower().endswith((*IMAGE_SUFFIXES, *DICOM_SUFFIXES)) for file in files):
        return []
    _refuse_versioned(folder)

    def is_bookkeeping(file: str) -> bool:
        """Writers begin the names of their own files with an underscore."""
        return any(name[0] == "_" and "=" not in name for name in file.split("/"))

    def is_parquet(file: str) -> bool:
        return file.lower().endswith((".parquet", ".pq")) or first_bytes(folder / file)[:4] == b"PAR1"

    return [file for file in files if not is_bookkeeping(file) and is_parquet(file)]


def _refuse_versioned(folder: Path) -> None:
    """Such a table keeps superseded files beside its current ones, and only its log tells them apart."""
    for pattern, (name, export) in VERSIONED_TABLES.items():
        above = (found for parent in folder.resolve().parents for found in parent.glob(pattern))
        if any(itertools.chain(folder.rglob(pattern), above)):
            raise UserError(
                f"{folder} belongs to a table in {name}, whose files include deleted and outdated rows.\n"
                f"Export its current rows to one Parquet file, as with {export}."
            )


def first_bytes(path: Path) -> bytes:
    """Return a file's first 132 bytes, which reach to the end of DICOM's signature."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(132)


def list_files(folder: Path) -> list[str]:
    """Return the sorted paths below the folder, without hidden files and what file managers leave behind."""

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
    """Return a digest that changes with any edit to the folder's files.

    It reads no image, since no program can set a file's ctime back.
    """
    statuses = ((file, (folder / file).stat()) for file in list_files(folder))
    return digest_json([[file, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns] for file, s in statuses])
