"""Stata, SPSS and SAS files, with their value labels. Codes that they declare missing are missing."""

import codecs
import mmap
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipeline.errors import UserError, require_extra
from pipeline.reading.formats.frames import series_text
from pipeline.reading.options import ReadOptions, fold_name
from pipeline.reading.sheets import Chunk, Sheet, cell_text

READERS = {
    ".dta": ("Stata", "read_dta"),
    **dict.fromkeys((".sav", ".zsav"), ("SPSS", "read_sav")),
    ".por": ("SPSS portable", "read_por"),
    ".xpt": ("SAS transport", "read_xport"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
}
CHUNK_CELLS = 20_000_000  # many, since each chunk skips all the rows before it
# A date is a number that its display format marks as a count of these units. A time stays a count of seconds.
DATE_UNITS = {
    "Stata": {
        "%-?t?d.*": "D",
        "%-?tc.*": "ms",
        "%-?tm.*": "M",
        "%-?tq.*": "3M",
        "%-?th.*": "6M",
        "%-?tw.*": "W",
    },
    "SPSS": {r"([aejs]?date|datetime|ymdhms|(q|mo|wk)yr)[\d.]*": "s"},
    "SAS": {
        r"(datetime|dateampm|mdyampm|dt[a-z]+|nldatm[a-z]*|(e|b|is)8601d[tnxz])[\d.]*": "s",
        r"(date|(ddmm|mmdd|mon|mm)yy[a-z]?|yy(mm|mon|q)[a-z]*|(week|word|nl)dat[a-z]+|eurdf(dd|de|my|wdx|wkx)"
        r"|julian|year|(e|b|is)8601da)[\d.]*": "D",
    },
}
EPOCHS = {"Stata": "1960-01-01", "SPSS": "1582-10-14", "SAS": "1960-01-01"}
FIRST_DAY, LAST_DAY = np.datetime64("0001-01-01"), np.datetime64("9999-12-31T23:59:59")
MEMBER_HEADER = re.compile(rb"HEADER RECORD\*{7}MEMB")


def open_sheet(path: Path, options: ReadOptions, expected: Collection[str]) -> Sheet:
    """Open a Stata, SPSS or SAS file. A SAS file takes its value labels from any catalog beside it."""
    title, reader = READERS[path.suffix.lower()]
    library = require_extra(f"The {title} file {path}", "pyreadstat", "formats")
    is_unsaid = _leaves_encoding_unsaid(path, title)
    if reader == "read_xport":
        _check_one_data_set(path)
    stated = {}
    if options.encoding and is_unsaid:
        stated["encoding"] = codecs.lookup(options.encoding).name

    def read(function: str, file: Path, **how: object) -> Any:
        try:
            return getattr(library, function)(str(file), **stated, **how)
        except (library.ReadstatError, library.PyreadstatError, ValueError, OverflowError) as error:
            remedy = "Give --encoding, such as cp1252" if isinstance(error, UnicodeError) else "Save it again"
            raise UserError(f"Cannot read {file} as a {title} file: {error}. {remedy}.") from error

    _, about = read(reader, path, metadataonly=True)
    names = about.column_names
    label_sets = about.value_labels
    displays = about.original_variable_types
    catalogs = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
    if title.startswith("SAS") and (catalog := next(filter(Path.is_file, catalogs), None)):
        label_sets = read("read_sas7bcat", catalog)[1].value_labels
    labels = {
        fold_name(name): {cell_text(code): label for code, label in label_sets.get(each, {}).items()}
        for name, each in about.variable_to_label.items()
    }

    def chunks(wanted: Sequence[int]) -> Iterator[Chunk]:
        step = max(1, CHUNK_CELLS // len(names))
        first = 0
        chosen = [names[index] for index in wanted]
        how = {"usecols": chosen, "row_limit": step, "disable_datetime_conversion": True}
        while first % step == 0:  # a short chunk is the last
            frame, _ = read(reader, path, row_offset=first, **how)
            if not len(frame):
                break
            lines = np.arange(first, first + len(frame)) + 1
            first += len(frame)
            columns = (_dated(frame[name], title.split()[0], displays.get(name) or "") for name in chosen)
            yield lines, [series_text(cells).dictionary_encode() for cells in columns]

    return Sheet(str(path), list(map(fold_name, names)), chunks, row_word="row", value_labels=labels)


def _leaves_encoding_unsaid(path: Path, title: str) -> bool:
    """Return whether the file leaves its encoding unsaid, as SAS transport and older Stata files do.

    Any other file's own word counts for more than a flag.
    """
    with path.open("rb") as file:
        if title == "Stata":
            return not re.search(rb">1(1[89]|2\d)<", file.read(40))
    return title == "SAS transport"


def _check_one_data_set(path: Path) -> None:
    if not path.stat().st_size:
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if len(MEMBER_HEADER.findall(content)) > 1:
            raise UserError(f"{path} holds several data sets. Export each to a file of its own.")


def _dated(cells: pd.Series, package: str, display: str) -> pd.Series:
    """Convert a column to dates if its display format marks it as such.

    pyreadstat's own conversion knows few formats, wraps a duration at a day, and fails on one bad date.
    """
    unit = next(
        (unit for shown, unit in DATE_UNITS[package].items() if re.fullmatch(shown, display, re.I)), None
    )
    if unit is None or pd.api.types.infer_dtype(cells) == "string":
        return cells
    counts = cells.to_numpy(np.float64, na_value=np.nan)
    epoch = np.datetime64(EPOCHS[package])
    if re.fullmatch("%-?tc_?hh[^dy]*", display, re.I):  # Stata's time of day
        return pd.Series(counts / 1000)
    if unit == "W":  # a year has 52 of Stata's weeks
        moments = (epoch.astype("M8[Y]") + _timedeltas(counts // 52, "Y")) + _timedeltas(counts % 52 * 7, "D")
    else:
        moments = epoch.astype("M8[M]" if "M" in unit else "M8[D]") + _timedeltas(counts, unit)
    is_date = (moments >= FIRST_DAY) & (moments <= LAST_DAY)
    return pd.Series(moments.astype("datetime64[ms]")).where(is_date)


def _timedeltas(counts: np.ndarray, unit: str) -> np.ndarray:
    """Return whole counts of a unit. Those too large for any date are missing, before they can wrap round."""
    largest = 1e15 if "s" in unit else 1e7
    return np.where(np.abs(counts) < largest, np.floor(counts), np.nan).astype(f"m8[{unit}]")
