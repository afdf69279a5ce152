"""Stata, SPSS and SAS files, with their value labels. Codes that they declare missing are missing."""

import functools
import multiprocessing
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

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


def open_sheet(path: Path, options: ReadOptions, expected: Collection[str]) -> Sheet:
    title, reader = READERS[path.suffix.lower()]
    library = require_extra(f"The {title} file {path}", "pyreadstat", "formats")

    def read(function: str, file: Path, **how: Any) -> Any:
        stated = {"encoding": options.encoding} if options.encoding and function != "read_por" else {}
        try:
            # In another process, since a damaged file can crash the library.
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
                return child.submit(getattr(library, function), str(file), **stated, **how).result()
        except BrokenProcessPool as error:
            raise UserError(f"Cannot read {file} as a {title} file: it is damaged. Save it again.") from error
        except (library.ReadstatError, library.PyreadstatError, ValueError, OverflowError) as error:
            remedy = "Give --encoding, such as cp1252" if isinstance(error, UnicodeError) else "Save it again"
            raise UserError(f"Cannot read {file} as a {title} file: {error}. {remedy}.") from error

    about = read(reader, path, metadataonly=True)[1]
    names, label_sets = about.column_names, about.value_labels
    catalogs = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
    if title.startswith("SAS") and (catalog := next(filter(Path.is_file, catalogs), None)):
        label_sets = read("read_sas7bcat", catalog)[1].value_labels
    labels = {
        fold_name(name): {cell_text(code): label for code, label in label_sets.get(each, {}).items()}
        for name, each in about.variable_to_label.items()
    }

    def chunks(wanted: Sequence[int]) -> Iterator[Chunk]:
        step, first, chosen = max(1, CHUNK_CELLS // len(names)), 0, [names[index] for index in wanted]
        rows = functools.partial(read, reader, path, usecols=chosen, row_limit=step)
        while first % step == 0 and len(frame := rows(row_offset=first)[0]):
            lines = np.arange(first, first := first + len(frame)) + 1
            yield lines, [series_text(frame[name]).dictionary_encode() for name in chosen]

    return Sheet(str(path), list(map(fold_name, names)), chunks, row_word="row", value_labels=labels)
