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
    """None in a folder of images. Writers begin the names of their own bookkeeping with an underscore."""
    files = list_files(folder)
    if any(file.lower().endswith((*IMAGE_SUFFIXES, *DICOM_SUFFIXES)) for file in files):
        return []
    _refuse_versioned(folder)
    wanted = (
        file for file in files if not any(name[0] == "_" and "=" not in name for name in file.split("/"))
    )
    return [
        file
        for file in wanted
        if file.lower().endswith((".parquet", ".pq")) or first_bytes(folder / file)[:4] == b"PAR1"
    ]


def _refuse_versioned(folder: Path) -> None:
    """Such a table keeps superseded files beside its current ones, and only its log tells them apart."""
    for mark, (name, export) in VERSIONED_TABLES.items():
        above = (found for parent in folder.resolve().parents for found in parent.glob(mark))
        if any(itertools.chain(folder.rglob(mark), above)):
            raise UserError(
                f"{folder} belongs to a table in {name}, whose files include deleted and outdated rows.\n"
                f"Export its current rows to one Parquet file, as with {export}."
            )


def first_bytes(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(132)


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
