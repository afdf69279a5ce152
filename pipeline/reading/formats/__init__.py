"""File formats: which reader a path needs, and naming a format that has none."""

import importlib
from pathlib import Path
from types import ModuleType

from pipeline.errors import UserError

# Each module has `open_sheet(path, options, expected)`, where `expected` names columns that the header should
# have, which tells it from any titles above. Any other ending is delimited text.
TABLE_FORMATS = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"), "workbooks"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".dta", ".sav", ".zsav", ".por", ".xpt", ".sas7bdat"), "statistical"),
}
AS_CSV = "Export its table as CSV or Parquet."
UNREAD = {
    ending: (name, remedy)
    for endings, name, remedy in (
        (".arff", "an ARFF file", "Convert it with scipy.io.arff.loadarff, and save it as CSV."),
        (".json .jsonl .ndjson", "JSON", "Convert it with pandas.read_json, and save it as CSV."),
        (".rds .rdata .rda", "an R data file", "Save its table with write.csv."),
        (".feather .arrow", "an Arrow (Feather) file", AS_CSV),
        (".db .sqlite .sqlite3 .duckdb .mdb .accdb .dbf", "a database", AS_CSV),
        (".h5 .hdf5 .nc .mat", "an HDF5, NetCDF or MATLAB file", f"{AS_CSV} Save arrays with numpy.savez."),
        (".orc .avro", "an ORC or Avro file", AS_CSV),
        (".xml .html .htm", "XML or HTML", AS_CSV),
        (".pdf .doc .docx .numbers", "a document", AS_CSV),
        (".pkl .pickle .joblib .pt", "a Python pickle", f"{AS_CSV} Save arrays with numpy.savez."),
        (".npy", "a single NumPy array", "Save it with numpy.savez(path, x=x, y=y)."),
        (".nii .nrrd .mha", "a NIfTI or other image volume", "Save its slices as PNG files, or as .npz."),
        (".png .jpg .jpeg .tif .tiff .dcm", "a single image", "Give a folder of images."),
        (".tar .tgz .7z .rar .zst", "an archive", "Unpack it."),
    )
    for ending in endings.split()
}
SIGNATURES = {
    b"PK\x03\x04": "a zip archive or an .xlsx workbook",
    b"\xd0\xcf\x11\xe0": "an .xls workbook",
    b"\x1f\x8b": "a gzip file",
    b"PAR1\x15": "a Parquet file",
    **dict.fromkeys((b"$FL2", b"$FL3"), "an SPSS file"),
    b"<stata_dta>": "a Stata file",
    b"HEADER RECORD*": "a SAS transport file",
    b"SQLite format": "a database",
    b"\x89HDF": "an HDF5 file",
    b"ARROW1": "an Arrow (Feather) file",
}


def format_of(path: Path) -> ModuleType:
    """Import and return the module that reads this table. A folder is read as Parquet."""
    module = "parquet" if path.is_dir() else TABLE_FORMATS.get(path.suffix.lower(), "delimited")
    return importlib.import_module(f"{__name__}.{module}")


def is_packed(path: Path) -> bool:
    """Return whether the file may grow once it is read, as plain text does not."""
    return path.is_dir() or path.suffix.lower() in (*TABLE_FORMATS, ".gz", ".bz2", ".xz", ".zip")


def refuse_unread(path: object, file_name: str) -> None:
    """Refuse a known format that has no reader. `file_name` is that of the file, or of one inside it."""
    ending = Path(file_name.lower().removesuffix(".gz")).suffix
    if ending in UNREAD:
        name, remedy = UNREAD[ending]
        raise UserError(f"{path} is {name}, which is not read. {remedy}")
