"""One table, saved in any way, and the values that reading it must give."""

import datetime

import numpy as np
import pandas as pd
from workspace import patients

from pipeline.reading.classes import match_labels
from pipeline.reading.encodings import Column, Encoding
from pipeline.reading.inputs import open_input
from pipeline.reading.options import ReadOptions, Roles

TABLE = patients(0, 150)
ROLES = Roles(label="diagnosis", unit="patient_id")
WARDS = ("north", "south", "süd, 2")


def as_csv(table=TABLE, **options):
    return table.to_csv(**{"index": False, **options})


def saved(tmp_path, content, name="table.csv", **options):
    path = tmp_path / name
    if callable(content):
        content(path)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return open_input(path, ReadOptions(**options))


def assert_reads_the_table(source):
    encoding = source.infer(ROLES)
    assert encoding.columns == (
        *(Column(name, "number") for name in ("age", "crp", "income")),
        *(Column("seen", "date"), Column("smoker", "number"), Column("ward", "category", WARDS)),
    )
    loaded = source.read(encoding, ROLES, labelled=True)
    days, wards = (TABLE.seen - pd.Timestamp("1970-01-01")).dt.days, TABLE.ward.str.lower().map(WARDS.index)
    np.testing.assert_array_equal(
        loaded.x, np.float32([TABLE.age, TABLE.crp, TABLE.income, days, TABLE.smoker, wards]).T
    )
    np.testing.assert_array_equal(
        match_labels(loaded, ["Sick", "Well"], drop_unknown=False, is_private=False),
        TABLE.diagnosis == "Well",
    )
    assert [unit.strip() for unit in loaded.units] == [str(number) for number in range(150)]
    assert not loaded.warnings


def column(tmp_path, cells, kind, separator=";", **options):
    text = "".join(f'"{cell}"{separator}x\n' for cell in ["v", *cells])
    encoding = Encoding(kind="table", shape=(1,), columns=(Column("v", kind, ("a", "b")),))
    return saved(tmp_path, text, **options).read(encoding, Roles(), labelled=False)


def days(*date):
    return (datetime.date(*date) - datetime.date(1970, 1, 1)).days
