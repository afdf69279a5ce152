"""REDCap's repeating rows: one row for the person, then one for each repeat of a form."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import UserError
from pipeline.reading.cells import per_cell, texts
from pipeline.reading.options import Roles, tidy_value
from pipeline.reading.sheets import Chunk, Sheet, only

INSTANCE = ("redcap_repeat_instance", "repeat_instance")
INSTRUMENT = ("redcap_repeat_instrument", "repeat_instrument")
EVENT = ("redcap_event_name", "event_name")
MAX_CELLS = 250_000_000


def record_position(sheet: Sheet) -> int | None:
    """Return the position of a REDCap export's record id, or None for any other table.

    REDCap's first field identifies the record, whatever its name.
    """
    if not {*INSTANCE, EVENT[0]}.intersection(sheet.header):
        return None
    return next(index for index, name in enumerate(sheet.header) if name and not name.startswith("unnamed"))


def with_repeats_filled(sheet: Sheet, roles: Roles, *, labelled: bool) -> Sheet:
    """Fill the blanks of each person's repeats from their own row, which stays only if they have none.

    Cells move between the rows of one record, so in labelled rows the record must be the unit of privacy.
    """
    instance = _position_of(sheet, INSTANCE)
    event = _position_of(sheet, EVENT)
    record = record_position(sheet)
    if record is None:
        return sheet

    def chunks(wanted: Sequence[int]) -> Iterator[Chunk]:
        import pandas as pd

        needed = sorted({*wanted, record, *(at for at in (instance, event) if at is not None)})
        lines, found = _whole(sheet, needed)
        if len(lines) == 0:
            return
        records = pd.factorize(np.array([tidy_value(text) for text in texts(found[record])], object))[0]
        events = 0 if event is None else found[event].indices.to_numpy()
        forms = pd.factorize(records * (np.max(events) + 1) + events)[0]
        is_repeat = np.zeros(len(lines), bool)
        if instance is not None:
            is_repeat = ~_blank(found[instance])
        own_rows = np.full(len(lines), -1)
        own_rows[forms[~is_repeat]] = np.flatnonzero(~is_repeat)
        # A repeat takes its blank cells from the person's own row for that event, which is then dropped.
        source = np.where(is_repeat & (own_rows[forms] >= 0), own_rows[forms], np.arange(len(lines)))
        is_spent = np.isin(np.arange(len(lines)), source[is_repeat]) & ~is_repeat
        if labelled and is_spent.any() and roles.unit != sheet.header[record]:
            raise UserError(
                f"{sheet.name} is a REDCap export with repeating rows, several for each person. "
                f"Give --unit {sheet.header[record]}, so that they are read and protected together."
            )
        filled = {
            at: cells.take(np.where(_blank(cells), source, np.arange(len(lines))))
            for at, cells in found.items()
        }
        if labelled and roles.label in sheet.header:
            label = sheet.header.index(roles.label)
            if label in filled:
                _check_labels(sheet, lines[~is_spent], records[~is_spent], _blank(filled[label])[~is_spent])
        yield only((lines, [filled[index] for index in wanted]), ~is_spent)

    notes = sheet.notes
    if instance is not None:
        notes += (
            f"{sheet.name} is a REDCap export, so each person's own cells fill the blanks in their repeats.",
        )
    return dataclasses.replace(
        sheet,
        header=["" if name in (*INSTANCE, *INSTRUMENT) else name for name in sheet.header],
        chunks=chunks,
        notes=notes,
    )


def _position_of(sheet: Sheet, names: Sequence[str]) -> int | None:
    return next((at for at, name in enumerate(sheet.header) if name in names), None)


def _whole(sheet: Sheet, wanted: list[int]) -> tuple[np.ndarray, dict[int, pa.DictionaryArray]]:
    """Join all the chunks, and return their line numbers and the wanted columns by position."""
    chunks = []
    cells = 0
    for chunk in sheet.chunks(wanted):
        chunks.append(chunk)
        cells += len(chunk[0]) * len(wanted)
        if cells > MAX_CELLS:
            raise UserError(f"{sheet.name} is over the limit of {MAX_CELLS:,} cells for a REDCap export.")
    if not chunks:
        return np.empty(0), {}
    lines, parts = zip(*chunks, strict=True)
    columns = (pa.chunked_array(each).combine_chunks() for each in zip(*parts, strict=True))
    return np.concatenate(lines), dict(zip(wanted, columns, strict=True))


def _blank(cells: pa.DictionaryArray) -> np.ndarray:
    return per_cell(cells, lambda text: pc.is_in(pc.utf8_trim_whitespace(text), pa.array(["", "NA"])))


def _check_labels(sheet: Sheet, lines: np.ndarray, records: np.ndarray, is_blank: np.ndarray) -> None:
    """Refuse an export in which many rows lack the label that another row of the same person has.

    Dropping such rows would drop every measurement that was taken at another time than the outcome.
    """
    stranded = is_blank & np.isin(records, records[~is_blank])
    if stranded.sum() > len(lines) / 4:
        raise UserError(
            f"{sheet.name} is a REDCap export with a row for each event or form, and "
            f"{sheet.place(lines[stranded][0])} lacks the outcome that another row of that person has.\n"
            "Copy each person's outcome to all their rows, or export one row for each person."
        )
