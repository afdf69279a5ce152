"""pandas DataFrames as text, spelt as a Parquet file of them would be."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from pipeline.reading.formats.parquet import column_text, is_plain
from pipeline.reading.memory import InMemory
from pipeline.reading.options import fold_name
from pipeline.reading.sheets import CHUNK_CELLS, Chunk, Sheet, cell_text


def sheet_of_frame(rows: InMemory) -> Sheet:
    """Return a DataFrame as a Sheet. A column that is given beside it replaces its own of that name."""
    frame = rows.x.to_pandas() if hasattr(rows.x, "to_pandas") else rows.x  # as polars and pyarrow have
    own = [(fold_name(str(name)), cells) for name, cells in frame.items()]
    columns = [*((name, cells) for name, cells in own if name not in rows.beside), *rows.beside.items()]

    def chunks(wanted: Sequence[int]) -> Iterator[Chunk]:
        step = max(1, CHUNK_CELLS // len(columns))
        for first in range(0, len(frame), step):
            lines = np.arange(first, min(first + step, len(frame)))
            parts = (columns[index][1].iloc[first : first + step] for index in wanted)
            yield lines, [series_text(cells).dictionary_encode() for cells in parts]

    coded = [
        name for name, cells in own if cells.dtype == "category" and cells.cat.categories.dtype.kind in "iuf"
    ]
    return Sheet(rows.name, [name for name, _ in columns], chunks, row_word="row", categorical=coded)


def series_text(cells: pd.Series) -> pa.Array:
    """Return each cell as text, with an empty one where it is missing."""
    if cells.dtype != object and not isinstance(cells.dtype, pd.CategoricalDtype | pd.SparseDtype):
        typed = pa.chunked_array(pa.Table.from_pandas(cells.to_frame("cells"))["cells"]).combine_chunks()
        if is_plain(typed.type):
            return column_text(typed).cast(pa.string()).fill_null("")
    return pa.array(map(cell_text, cells.astype(object).where(cells.notna(), "")), pa.string())
