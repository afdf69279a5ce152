"""Tables as clinics' systems export them: missing codes, values, types and layouts."""

import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from saved_tables import ROLES, TABLE, as_csv, assert_reads_the_table, column, days, saved
from workspace import build, patients, read_csv

import tasks
from models import load_release
from pipeline.errors import UserError
from pipeline.reading.classes import classes_in
from pipeline.reading.encodings import Column, Encoding
from pipeline.reading.formats import delimited
from pipeline.reading.missing_codes import suspects
from pipeline.reading.options import ReadOptions, Roles, parse_codes

UNITS = ",years,mg/L,EUR,,,date,\n"
QUESTIONS = ",".join(f"Your {name}?" for name in TABLE) + "\n"
IMPORT_IDS = ",".join(f'"{{""ImportId"":""QID{number}""}}"' for number in range(8)) + "\n"


def below_the_header(lines):
    return as_csv().replace("\n", "\n" + lines, 1)


def as_r_writes(separator):
    table = TABLE.set_axis((TABLE.index + 1).astype(str))
    return table.to_csv(sep=separator, index_label=False, na_rep="NA", quoting=csv.QUOTE_NONNUMERIC)


def with_gaps(mark):
    return as_csv(na_rep=mark)


def dated(pattern, case=str.lower):
    return as_csv(TABLE.assign(seen=TABLE.seen.dt.strftime(pattern).map(case)))


EXPORTS = {
    **{
        f"marker {mark}": with_gaps(mark)
        for mark in ("#NULL!", "#DIV/0!", "#NAME?", ".a", ".Z", "._", "$sysmis")
    },
    "stata dates": dated("%d%b%Y"),
    "stata date-times": dated("%d%b%Y %H:%M:%S"),
    "sas date-times": dated("%d%b%Y:%H:%M:%S.000", str.upper),
    "spss date-times": dated("%d-%b-%Y %H:%M:%S.00", str.upper),
    "limits": as_csv(
        TABLE.assign(age=TABLE.age.astype(str).replace({"20": "<20", "21": "\u2264 21", "89": ">=89"}))
    ),
    "units": below_the_header(UNITS),
    "questions": below_the_header(QUESTIONS),
    "qualtrics": below_the_header(QUESTIONS + IMPORT_IDS),
    "spaces": as_csv(sep=" "),
    "aligned": as_csv(TABLE.assign(ward=TABLE.ward.str.replace(" ", "\u00a0")), sep=" ", na_rep="NA").replace(
        " ", "   "
    ),
    "spaces and decimal commas": as_csv(sep=" ", decimal=","),
    "r": as_r_writes(" "),
    "r with tabs": as_r_writes("\t"),
    "a long cell": as_csv(
        TABLE.assign(patient_id=TABLE.patient_id.astype(str).replace("3", "3" + " " * 200_000))
    ),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_each_export_gives_the_right_values(tmp_path, name):
    assert_reads_the_table(saved(tmp_path, EXPORTS[name]))


@pytest.mark.parametrize(
    ("mark", "declared"), [("-9999", "-9999"), ("-9999.000", "crp:-9999"), ("refused", "7,Refused")]
)
def test_declared_codes_are_missing(tmp_path, mark, declared):
    codes = parse_codes(code for code in declared.split(",") if code != "7")
    assert_reads_the_table(saved(tmp_path, with_gaps(mark), missing_codes=codes))


def test_a_long_note_is_one_cell(tmp_path):
    note = "\n".join(["Seen today, well, no pain, no fever, eats, sleeps, walks, talks, reads, home"] * 80)
    source = saved(tmp_path, as_csv(TABLE.assign(note=[note] * 3 + [""] * 147)))
    assert len(source.read(source.infer(ROLES), ROLES, labelled=True).x) == 150


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        (["<10", ">= 90", "<0,5", "12,5%"], "number", [10, 90, 0.5, 0.125]),
        (
            ["26FEB2015:12:00:00", "2015m2", "2015q3"],
            "date",
            [days(2015, 2, 26) + 0.5, days(2015, 2, 1), days(2015, 7, 1)],
        ),
    ],
)
def test_values(tmp_path, cells, kind, expected):
    np.testing.assert_array_equal(column(tmp_path, cells, kind).x[:, 0], np.float32(expected))


def test_a_percentage_is_the_same_from_excel_and_follows_the_public_scale(tmp_path):
    shares = np.arange(1, 60) / 1000 * 13
    text = saved(tmp_path, "share\n" + "".join(f"{share:.1%}\n" for share in shares))
    book = saved(tmp_path, lambda path: pd.DataFrame({"share": shares}).to_excel(path, index=False), "t.xlsx")
    for source in (text, book):
        np.testing.assert_allclose(
            source.read(text.infer(Roles()), Roles(), labelled=False).x[:, 0], shares, 1e-6
        )
    points = saved(tmp_path, "share\n95\n97%\n88\n", "points.csv")
    assert points.read(points.infer(Roles()), Roles(), labelled=False).x[:, 0].tolist() == [95, 97, 88]


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("drug", ["No"] * 197 + ["Steady", "Steady", "Up"], ("no", "steady", "up")),
        ("drug", ["No"] * 200, ("no",)),
        ("flag", ["No", "Yes"] * 99 + ["Yse", "No"], "number"),
        (
            "diagnosis_1",
            ["250.83", "428", "8"] * 64 + ["V57", "E909"] * 2,
            ("250.83", "428", "8", "e909", "v57"),
        ),
        ("band", ["<50", ">=50"] * 50, ("<50", ">=50")),
        ("dipstick", ["-", "+", "++", "NA"] * 9, ("+", "++", "-")),
        ("ward", ["-", "a", "b"] * 9, ("a", "b")),
        ("site_id", [1, 2, 7] * 20, ("1", "2", "7")),
        ("acid", [1, 2, 7] * 20, "number"),
        ("seen", ["26feb15", "27feb15"], "date"),
    ],
)
def test_types(tmp_path, name, cells, expected):
    (found,) = saved(tmp_path, as_csv(pd.DataFrame({name: cells}))).infer(Roles()).columns
    assert (found.categories or found.type) == expected


@pytest.mark.parametrize(
    ("labels", "classes"), [("+-?", ("+", "-")), (["a", "b", "-", "#NULL!", ".a"], ("a", "b"))]
)
def test_a_minus_is_a_class_only_beside_a_plus(tmp_path, labels, classes):
    source = saved(tmp_path, as_csv(pd.DataFrame({"age": 1, "diagnosis": list(labels)})))
    assert classes_in(source.read(source.infer(ROLES), ROLES, labelled=True), "", ()) == classes


AGES, SCORES = [*range(20, 90)] * 3, [*range(11)] * 20


@pytest.mark.parametrize(
    ("values", "likely"),
    [
        ([*AGES, -9999], ["-9999"]),
        ([*AGES, 999, 998, 9999], ["998", "999", "9999"]),
        ([*AGES, *[-1] * 5], ["-1"]),
        ([*SCORES, *[-1] * 80], ["-1"]),
        ([*SCORES, *[-9] * 5, *[99] * 5], ["-9", "99"]),
        ([0, 1] * 50 + [9] * 5, ["9"]),
        ([*AGES, *[99] * 5], []),
        ([*range(-9, 10)] * 9, []),
        ([*range(-2, 9)] * 9, []),
        ([*range(100)] * 3, []),
        ([0] * 900 + [*range(1000, 42_000, 500)] + [99_999] * 9, []),
    ],
)
def test_likely_codes(values, likely):
    encoding = Encoding(kind="table", shape=(1,), columns=(Column("v", "number"),))
    assert [
        each.code for each in suspects(encoding, np.float32(values)[:, None], ()) if each.is_likely
    ] == likely


def coded(clinic, *flags):
    for table, flag in ((clinic.table, "private"), (clinic.pool, "public"), (clinic.test, "test")):
        table.to_csv(clinic.defaults[flag], index=False, na_rep="-9999" if flag in flags else "")


@pytest.mark.parametrize("where", ["public", "test", "private"])
def test_an_undeclared_code_stops_the_run_until_it_is_declared_or_declined(clinic, capsys, where):
    coded(clinic, where)
    said, flag = clinic.error(capsys), "--private-missing" if where == "private" else "--missing"
    assert all(words in said for words in ("crp", f"{flag}=-9999", "--not-missing=-9999")), said
    assert clinic.succeeds("PartitionData", not_missing=[-9999])
    release = clinic.run(missing=[-9999])
    clinic.test.to_csv("new.csv", index=False, na_rep="-9999")
    declared = load_release(release).predict_proba("new.csv")
    coded(clinic)
    np.testing.assert_array_equal(
        load_release(clinic.run(missing=[-9999])).predict_proba(clinic.test), declared
    )
    assert len(clinic.entries()) == 1


SCHEMA = """column,type,min,max,categories,missing
patient_id,number
age,number,18,100,,
crp,number,0,40,,-9999|-8888
income,number,0,90000,,
smoker,boolean,,,,
ward,category,,,"North|South|Süd, 2",
seen,date,2023-01-01,2025-01-01,,
diagnosis,category,,,Sick|Well,
""".replace("patient_id,number", "patient_id,number,,,,")


def test_a_schema_declares_codes_and_names_the_columns_of_a_file_with_no_header(clinic, capsys):
    (clinic.folder / "schema.csv").write_text(SCHEMA)
    clean = clinic.run(schema="schema.csv")
    for table, flag in ((clinic.table, "private"), (clinic.pool, "public"), (clinic.test, "test")):
        table.to_csv(clinic.defaults[flag], index=False, header=False, na_rep="-8888")
    assert clinic.run(schema="schema.csv") == clean
    assert not clinic.succeeds(draw=1)
    assert "seems to have no header" in capsys.readouterr().err


def as_redcap(table):
    own = ["patient_id", "smoker", "diagnosis"]
    visits = table.drop(columns=own[1:]).assign(redcap_repeat_instrument="visit", redcap_repeat_instance=1)
    return pd.concat([table[own].drop_duplicates("patient_id"), visits]).convert_dtypes()


def test_redcaps_repeats_get_the_persons_cells_and_need_the_unit(tmp_path):
    twice = pd.concat([TABLE, TABLE.assign(age=TABLE.age + 1)])
    clean, exported = saved(tmp_path, as_csv(twice), "clean.csv"), saved(tmp_path, as_csv(as_redcap(twice)))
    encoding = exported.infer(ROLES)
    assert encoding == clean.infer(ROLES)
    first, second = (source.read(encoding, ROLES, labelled=True) for source in (clean, exported))
    np.testing.assert_array_equal(first.x, second.x)
    assert (first.labels, first.units) == (second.labels, second.units)
    with pytest.raises(UserError, match=r"REDCap.*--unit patient_id"):
        exported.read(encoding, Roles(label="diagnosis"), labelled=True)
    events = pd.concat([TABLE.assign(diagnosis=""), TABLE]).assign(
        redcap_event_name=["first"] * 150 + ["last"] * 150
    )
    with pytest.raises(UserError, match=r"REDCap.*each event"):
        saved(tmp_path, as_csv(events)).read(encoding, ROLES, labelled=True)


@pytest.mark.parametrize("name", ["units", "qualtrics", "r", "spaces"])
@pytest.mark.parametrize("place", range(1, 5))
def test_a_row_put_anywhere_changes_no_other_or_stops_the_run(tmp_path, name, place):
    def rows(lines):
        loaded = saved(tmp_path, "".join(lines)).read(encoding, ROLES, labelled=True)
        return {
            (row.tobytes(), *texts) for row, *texts in zip(loaded.x, loaded.labels, loaded.units, strict=True)
        }

    encoding, lines = saved(tmp_path, as_csv()).infer(ROLES), EXPORTS[name].splitlines(keepends=True)
    try:
        assert rows([*lines[:place], lines[-1], *lines[place:-1]]) == rows(lines)
    except UserError as error:
        assert name == "qualtrics" and "Qualtrics" in str(error)


CELLS = st.sampled_from(
    ["", "a", " b", "7", '"c,d"', '"e""f"', '""', 'g"h', ' "i,j"', '"k\nl"', '"', "é", "\ufeff", "\0"]
)
LINES = st.lists(
    st.tuples(st.lists(CELLS, min_size=1, max_size=4), st.sampled_from(["\n", "\r\n", "\r", "\n\n"])),
    max_size=6,
)


@given(LINES, st.sampled_from(",;\t "), st.integers(1, 30))
def test_pyarrow_and_the_csv_module_split_alike(tmp_path_factory, lines, separator, block):
    path = tmp_path_factory.getbasetemp() / "fuzzed.csv"
    path.write_bytes("".join(separator.join(cells) + end for cells, end in [("xyz", "\n"), *lines]).encode())

    def read():
        try:
            chunks = delimited.open_sheet(path, ReadOptions(), "xyz").chunks([0, 1, 2])
            return [
                row
                for at, columns in chunks
                for row in zip(at, *(each.to_pylist() for each in columns), strict=True)
            ]
        except UserError:
            return None

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_CHARACTERS", block)
        quick = read()
        patch.setattr(delimited, "_plain_columns", lambda *_: None)
        assert quick == read()


def test_the_column_table_is_short_and_puts_doubts_first(clinic, capsys):
    for table, flag in ((clinic.table, "private"), (clinic.pool, "public"), (clinic.test, "test")):
        odd = {f"lab_{number}": ["see note", *table.age[1:]] for number in range(30)}
        scale = 10 if flag == "private" else 1
        table.assign(serial=table.index, age=scale * table.age, **odd).to_csv(
            clinic.defaults[flag], index=False
        )
    assert clinic.succeeds("PartitionData")
    *notes, title, age, minor, categories, dates, numbers = capsys.readouterr().out.splitlines()
    assert ("Warning" in title, "unlike" in age, "lab_0" in minor) == (True,) * 3
    assert notes and all("only number the rows" in note and "serial" in note for note in notes)
    types = [line for line in (categories, dates, numbers) if "Read as" in line and "serial" not in line]
    assert len(types) == 3


def test_predict_names_blank_and_unlike_columns_and_skips_a_row_of_units(clinic, capsys):
    release, new = clinic.run(), patients(5000, 60)

    def predicted(text):
        (clinic.folder / "new.csv").write_text(text)
        capsys.readouterr()
        assert build(tasks.Predict(release=release, data="new.csv", keep="age"))
        return capsys.readouterr().out, read_csv("predictions.csv")

    said, clean = predicted(as_csv(new))
    assert "Warning" not in said
    said, found = predicted(as_csv(new).replace("\n", "\n" + UNITS, 1))
    assert ("Skipped line 2" in said, found) == (True, clean)
    said, _ = predicted(as_csv(new.assign(crp="", income=new.income / 1000)))
    assert ("crp     It is blank" in said, "income  It is typically" in said) == (True, True), said
