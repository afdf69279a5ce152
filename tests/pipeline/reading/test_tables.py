"""Tables as people save them."""

import numpy as np
import pandas as pd
import pytest
from saved_tables import ROLES, TABLE, as_csv, assert_reads_the_table, column, days, saved

from pipeline.errors import UserError
from pipeline.reading import sheets
from pipeline.reading.classes import class_list
from pipeline.reading.encodings import Column
from pipeline.reading.formats import delimited
from pipeline.reading.inputs import open_input
from pipeline.reading.options import ReadOptions, Roles


def dated(pattern):
    return as_csv(TABLE.assign(seen=TABLE.seen.dt.strftime(pattern)))


def workbook(path, **sheets_):
    with pd.ExcelWriter(path) as book:
        for name, table in sheets_.items():
            table.to_excel(book, sheet_name=name, index=False, startrow=3, startcol=1)
            book.sheets[name]["B1"] = "Patients"


SPELLINGS = {
    "clean.csv": as_csv(),
    "tabs.tsv": as_csv(sep="\t"),
    "bars.txt": as_csv(sep="|"),
    "german.csv": as_csv(sep=";", decimal=",", date_format="%d.%m.%Y"),
    "semicolons.csv": as_csv(sep=";"),
    "quoted-commas.csv": as_csv(decimal=","),
    "windows.CSV": "\ufeff" + as_csv(lineterminator="\r\n"),
    "old-mac.csv": as_csv(lineterminator="\r"),
    "quoted.csv": as_csv(quoting=1),
    "index.csv": as_csv(index=True),
    "reordered.csv": as_csv(TABLE[TABLE.columns[::-1]]),
    "shouting.csv": as_csv(TABLE.rename(columns=lambda name: f" {name.replace('_', ' ')} ")).upper(),
    "padded.csv": as_csv(
        TABLE.assign(
            ward=" " + TABLE.ward + "  ", diagnosis=TABLE.diagnosis + " ", age=" " + TABLE.age.astype(str)
        )
    ),
    "blank-rows.csv": as_csv().replace("\n", "\n\n,,,,,,,\n"),
    "trailing-separator.csv": as_csv().replace("\n", ",\n"),
    "title.csv": "Patients, by ward\nExported 2024-05-01,,,,,,,\n\n" + as_csv(),
    "sep-line.csv": "sep=;\n" + as_csv(sep=";"),
    "joined.csv": as_csv(TABLE[:70]) + as_csv(TABLE[70:]),
    "missing-words.csv": as_csv(na_rep="N/A"),
    "yes-no.csv": as_csv(TABLE.assign(smoker=TABLE.smoker.map({True: "Yes", False: "no"}))),
    "one-zero.csv": as_csv(TABLE.assign(smoker=TABLE.smoker * 1.0)),
    "thousands.csv": as_csv(TABLE.assign(income=TABLE.income.map("${:,}".format))),
    "german-thousands.csv": as_csv(
        TABLE.assign(income=TABLE.income.map("{:,} €".format).str.replace(",", ".")), sep=";", decimal=","
    ),
    "us-dates.csv": dated("%m/%d/%Y"),
    "uk-dates.csv": dated("%d/%m/%Y"),
    "named-months.csv": dated("%d-%b-%Y"),
    "long-dates.csv": dated("%B %d, %Y"),
    "timestamps.csv": dated("%Y-%m-%dT%H:%M:%SZ"),
    "typed.parquet": lambda path: (
        TABLE.astype({"ward": "category"}).set_axis(TABLE.index * 3 % 151).to_parquet(path)
    ),
    "typed.xlsx": lambda path: workbook(path, data=TABLE),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_right_values(tmp_path, name, monkeypatch):
    monkeypatch.setattr(sheets, "CHUNK_CELLS", 300)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2000)
    assert_reads_the_table(saved(tmp_path, SPELLINGS[name], name))


def test_a_dataframe_gives_the_right_values():
    assert_reads_the_table(open_input(TABLE, ReadOptions()))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_asked_for_and_works(tmp_path, encoding):
    with pytest.raises(UserError, match="--encoding"):
        saved(tmp_path, as_csv().encode(encoding)).infer(ROLES)
    assert_reads_the_table(saved(tmp_path, as_csv().encode(encoding), encoding=encoding))


def test_one_of_several_sheets_must_be_chosen(tmp_path):
    workbook(tmp_path / "two.xlsx", notes=TABLE[:2], Data=TABLE)
    with pytest.raises(UserError, match=r"notes, Data.*--sheet"):
        open_input(tmp_path / "two.xlsx", ReadOptions()).infer(ROLES)
    assert_reads_the_table(open_input(tmp_path / "two.xlsx", ReadOptions(sheet="data")))


@pytest.mark.parametrize(
    ("cells", "kind", "options", "expected"),
    [
        (["1,234", "0,5"], "number", {}, [1.234, 0.5]),
        (["1,234", "0.5"], "number", {}, [1234, 0.5]),
        (["1.234", "2"], "number", {"decimal": "comma"}, [1234, 2]),
        (["1.234", "2"], "number", {"decimal": "point"}, [1.234, 2]),
        (["1.234", "1,234"], "number", {"separator": ","}, [1.234, 1234]),
        (["1 234,5", "\u22122", "12 %", "1e3", "+.5"], "number", {}, [1234.5, -2, 0.12, 1000, 0.5]),
        (["?", "inf", "1e99", "about 4", "7", "8"], "number", {}, [np.nan] * 4 + [7, 8]),
        (["01/02/2024", "13/02/2024"], "date", {}, [days(2024, 2, 1), days(2024, 2, 13)]),
        (["01/02/2024"], "date", {"date_order": "mdy"}, [days(2024, 1, 2)]),
        (
            ["2/13/2024 6:00 PM", "2024/2/3", "2024-02-30"],
            "date",
            {},
            [days(2024, 2, 13) + 0.75, days(2024, 2, 3), np.nan],
        ),
        (["\uff12.\uff15", "1\xa0000"], "number", {}, [2.5, 1000]),
        (["B", "new", "", "a"], "category", {}, [1, 2, np.nan, 0]),
    ],
)
def test_cells(tmp_path, cells, kind, options, expected):
    np.testing.assert_array_equal(column(tmp_path, cells, kind, **options).x[:, 0], np.float32(expected))


@pytest.mark.parametrize(
    ("cells", "kind", "message"),
    [
        (["7", "1.234"], "number", r"'v' in line 3 .*'1.234'.*--decimal"),
        (["1,234", "0,5", "0.5"], "number", r"line 2 .*--decimal"),
        (["01/02/2024", "03/04/2024"], "date", r"line 2 .*--date-order"),
        (["01/02/2024", "13/01/2024", "01/13/2024"], "date", r"line 2 .*--date-order"),
        (["01/02/24", "03/04/24"], "date", r"line 2 .*four-digit year"),
        (["1", "5 kg", "6 kg"], "number", r"'v' in line 3 .*'5 kg'.*not a number"),
        (["x"] * 20, "category", r"line 2 .*known categories"),
    ],
)
def test_doubt_stops_the_run_and_names_the_column_and_line(tmp_path, cells, kind, message):
    with pytest.raises(UserError, match=message):
        column(tmp_path, cells, kind)


def test_an_odd_cell_is_reported(tmp_path):
    (doubt,) = column(tmp_path, ["1", "two\nlines", "3", "about 4", "5"], "number").warnings
    assert ("line 3" in doubt.finding, "2 in all" in doubt.finding, doubt.share) == (True, True, 0.4)


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "t.csv", "is empty"),
        ("a,b\n", "t.csv", "no rows"),
        ("a,A\n1,2\n", "t.csv", "two columns named 'a'"),
        ('a,b\n"x\ny",1\n2,3,4\n5,6\n', "t.csv", "3 cells in line 4"),
        ("a,b\n1,2\n3,4\nTotal\n", "t.csv", "1 cells in line 4"),
        ('a,b\n1,"x\n2,y\n', "t.csv", "line 2 .*quotation"),
        ("diagnosis,patient_id\n1,2\n", "t.csv", "0 feature columns"),
        ("a,b\n1,2\n3,4\nTOTAL,6\n", "t.csv", "totals in line 4"),
        ("a,b", "t.xlsx", "as a workbook"),
        ("a,b", "t.parquet", "Cannot read"),
        ("{}", "t.json", "is JSON, which is not read"),
    ],
)
def test_a_broken_file_gets_its_cause(tmp_path, content, name, message):
    with pytest.raises(UserError, match=message):
        saved(tmp_path, content, name).infer(ROLES)


def test_types_of_awkward_columns(tmp_path):
    table = pd.DataFrame(
        {
            "grade": ["1", "2", "3", "4+"] * 25,
            "name": [f"person {chr(65 + row % 26)}{row}" for row in range(100)],
            "odd": [*range(99), "see notes"],
            "pain": ["None", "mild", "bad", "mild"] * 25,
            "zip": [10115.0, 20095.0] * 50,
        }
    )
    assert saved(tmp_path, as_csv(table)).infer(Roles(categorical=("zip",))).columns == (
        Column("grade", "category", ("1", "2", "3", "4+")),
        Column("name", "category", (), open_ended=True),
        Column("odd", "number"),
        Column("pain", "category", ("bad", "mild", "none")),
        Column("zip", "category", ("10115", "20095")),
    )


def test_classes_have_one_order_and_their_commonest_spelling():
    assert class_list(["10", "b ", "2.0", "B", "B", "a"], "") == ("2", "10", "a", "B")
