"""Ordinary files that could be misread with no word, and the values that they must give."""

import datetime
import subprocess
import sys
import time
import uuid
import zipfile

import fixed_noise
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pydicom
import pyreadstat
import pytest
from saved_tables import ROLES, as_csv, assert_reads_the_table, days, saved
from test_formats import FILES, write_scan

from pipeline.data_steps import DataSteps
from pipeline.errors import UserError
from pipeline.gradient.plan import DpsgdPlan
from pipeline.reading import guard
from pipeline.reading.classes import class_list
from pipeline.reading.formats.dicom import read_dicom
from pipeline.reading.inputs import open_input
from pipeline.reading.options import ReadOptions, Roles


def read(source, public=None):
    """Column x: its type and its values."""
    encoding = (public or source).infer(Roles())
    index = encoding.names.index("x")
    return encoding.columns[index], source.read(encoding, Roles(), labelled=False).x[:, index].tolist()


def package(folder, name, values, **how):
    write = {"sav": pyreadstat.write_sav, "dta": pyreadstat.write_dta, "xpt": pyreadstat.write_xport}
    rows = pd.DataFrame({"age": range(len(values)), "x": values})
    return saved(folder, lambda path: write[name[-3:]](rows, str(path), **how), name)


def text(folder, *cells):
    return saved(folder, "age,x\n" + "".join(f"{age},{cell}\n" for age, cell in enumerate(cells)))


def test_bare_codes_are_read_by_the_public_files_labels(tmp_path):
    public = package(tmp_path, "p.sav", [1, 2, 1], variable_value_labels={"x": {1: "Yes", 2: "No"}})
    assert read(public)[1] == [1, 0, 1]
    assert read(text(tmp_path, 2, 1, "No", "yes"), public)[1] == [0, 1, 0, 1]


@pytest.mark.parametrize("cells", [("Yes", "No"), (0, 1)])
def test_codes_1_and_2_are_refused_where_the_public_rows_have_no_labels_for_them(tmp_path, cells):
    rows = pd.DataFrame({"age": range(40), "x": cells * 20, "died": [0, 0, 1, 1] * 10})
    rows.to_csv(tmp_path / "public.csv", index=False)
    rows.assign(age=range(50, 90), x=[1, 2] * 20).to_csv(tmp_path / "private.csv", index=False)
    run = DpsgdPlan.of(
        private=tmp_path / "private.csv", public=tmp_path / "public.csv", label="died", classes="0,1"
    )
    with pytest.raises(UserError, match=r"Column 'x'.*has the code 2"):
        DataSteps(run).private  # noqa: B018


def test_numbered_labels_are_the_values_and_their_codes_are_refused(tmp_path):
    labels = {"variable_value_labels": {"x": {code: str(code + 1) for code in range(5)}}}
    public = package(tmp_path, "p.dta", [0, 1, 2, 3, 4], **labels)
    assert read(public)[1] == read(text(tmp_path, 1, 2, 3, 4, 5), public)[1] == [1, 2, 3, 4, 5]
    severe = package(tmp_path, "s.dta", [0, 1], variable_value_labels={"x": {0: "4", 1: "5"}})
    assert read(severe, public)[1] == [4, 5]
    with pytest.raises(UserError, match="'0', a code of the public file"):
        read(text(tmp_path, 0, 1), public)


SPSS_DAY = (datetime.date(2020, 3, 1) - datetime.date(1582, 10, 14)).days * 86_400.0
SAS_DAY = (datetime.date(2020, 3, 1) - datetime.date(1960, 1, 1)).days


@pytest.mark.parametrize(
    ("name", "shown", "value", "expected"),
    [
        ("t.dta", "%tdnn/dd/CCYY", SAS_DAY, days(2020, 3, 1)),
        ("t.dta", "%tm", 60 * 12 + 2, days(2020, 3, 1)),
        ("t.dta", "%tq", 60 * 4 + 1, days(2020, 4, 1)),
        ("t.dta", "%tw", 60 * 52 + 2, days(2020, 1, 15)),
        ("t.dta", "%tcDDmonCCYY_HH:MM", SAS_DAY * 864e5, days(2020, 3, 1)),
        ("t.sav", "MOYR8", SPSS_DAY, days(2020, 3, 1)),
        ("t.sav", "QYR8", SPSS_DAY, days(2020, 3, 1)),
        ("t.xpt", "MONYY7", SAS_DAY, days(2020, 3, 1)),
        ("t.xpt", "DATETIME20", SAS_DAY * 86_400, days(2020, 3, 1)),
    ],
)
def test_a_date_in_any_display_format_is_a_date_and_a_typo_is_missing(tmp_path, name, shown, value, expected):
    column, values = read(package(tmp_path, name, [float(value)] * 3 + [6e17], variable_format={"x": shown}))
    assert column.type == "date"
    np.testing.assert_array_equal(values, [expected] * 3 + [np.nan])


def test_a_duration_is_seconds_past_24_hours_too(tmp_path):
    public = package(tmp_path, "t.sav", [60.0, 200_000.0], variable_format={"x": "TIME8"})
    assert (read(public)[0].type, read(public)[1]) == ("number", [60, 200_000])
    assert read(text(tmp_path, "0:01:00", "55:33:20", "2 days 07:33:20"), public)[1] == [60, 200_000, 200_000]


def test_a_transport_file_of_two_data_sets_is_refused(tmp_path):
    package(tmp_path, "t.xpt", [1.0, 2.0], file_format_version=5)
    one = (tmp_path / "t.xpt").read_bytes()
    with pytest.raises(UserError, match="holds several data sets"):
        read(saved(tmp_path, one + one[240:], "t.xpt"))


@pytest.mark.parametrize("name", ["t.sav", "t.dta"])
@pytest.mark.parametrize("encoding", ["cp1252", "latin-1"])
def test_a_files_own_encoding_wins(tmp_path, name, encoding):
    assert_reads_the_table(saved(tmp_path, FILES[name], name, encoding=encoding))


def test_a_pandas_category_of_whole_numbers_is_a_category(tmp_path):
    rows = pd.DataFrame({"x": pd.Categorical([*range(100, 140)] * 2)})
    for source in (open_input(rows, ReadOptions()), saved(tmp_path, rows.to_parquet(), "t.parquet")):
        assert read(source)[0].categories == tuple(map(str, range(100, 140)))


def parquet(folder, cells, **how):
    return saved(
        folder, lambda path: pa.parquet.write_table(pa.table({"x": cells}), path, **how), "t.parquet"
    )


def test_parquets_rarer_types(tmp_path):
    far = pa.array([datetime.datetime(9999, 12, 31), datetime.datetime(2020, 3, 1)], pa.timestamp("us"))
    found = read(parquet(tmp_path, far, use_deprecated_int96_timestamps=True))[1]
    assert found == [days(9999, 12, 31), days(2020, 3, 1)]
    ids = [uuid.UUID(int=number) for number in (7, 8)]
    column, values = read(parquet(tmp_path, pa.array([each.bytes for each in ids], pa.uuid())))
    assert (column.categories, values) == (tuple(map(str, ids)), [0, 1])


@pytest.mark.skipif(int(pa.__version__.split(".")[0]) < 21, reason="this pyarrow cannot write the type")
def test_parquets_string_views(tmp_path):
    assert read(parquet(tmp_path, pa.array(["b", "a"], pa.string_view())))[1] == [1, 0]


def workbook(folder, rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    return saved(folder, book.save, "t.xlsx")


def test_merged_cells_share_their_value_and_a_merged_title_is_a_title(tmp_path):
    rows = [["Our patients"], ["age", "x", "y"], [30, 5, 1], [31, None, 2], [32, None, 3], [7, None, 4]]
    assert read(workbook(tmp_path, rows, ["A1:C1", "B3:B5", "A6:B6"]))[1] == [5, 5, 5, 7]


def test_a_formula_with_no_stored_result_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"formula in cell B3 .* no stored result"):
        read(workbook(tmp_path, [["age", "x"], [30, 1], [31, "=A3*2"]]))


def test_none_is_a_category_beside_words_and_missing_beside_numbers(tmp_path):
    column, values = read(text(tmp_path, "None", "Norm", ">8", ""))
    assert column.categories == (">8", "none", "norm")
    np.testing.assert_array_equal(values, [1, 2, 0, np.nan])
    np.testing.assert_array_equal(read(text(tmp_path, "None", 2, 3))[1], [np.nan, 2, 3])


@pytest.mark.parametrize("rule", ["-----", "=====", ":---:"])
def test_a_line_of_dashes_under_the_header_is_not_a_row(tmp_path, rule):
    header, rows = as_csv().split("\n", 1)
    assert_reads_the_table(saved(tmp_path, "\n".join([header, ",".join([rule] * 8), rows])))


def test_dashes_for_units_are_skipped_with_a_note(tmp_path):
    header, rows = as_csv().split("\n", 1)
    source = saved(tmp_path, "\n".join([header, ",-,-,-,,,,", rows]))
    loaded = source.read(source.infer(ROLES), ROLES, labelled=False)
    assert (len(loaded.x), "Skipped line 2" in loaded.notes[0]) == (150, True)


def test_a_huge_label_is_no_class():
    with pytest.raises(UserError, match="over 200 characters"):
        class_list(["a", "b" * 10**6], "--test")


RAMP = np.arange(64, dtype=np.int16).reshape(8, 8) * 4


def shown(folder, pixels, **elements):
    write_scan(folder / "a.dcm", pixels, "ann", **elements)
    return read_dicom(folder / "a.dcm", "")[0]


@pytest.mark.parametrize("width", [0, 0.5, -5])
def test_an_invalid_window_is_ignored(tmp_path, width):
    found = shown(tmp_path, RAMP, WindowCenter=0, WindowWidth=width)
    np.testing.assert_array_equal(found, np.rint(RAMP / 252 * 255))


def test_padding_takes_no_grey_levels(tmp_path):
    write_scan(tmp_path / "a.dcm", np.where(RAMP == 8, -30_000, RAMP).astype(np.int16), "ann")
    scan = pydicom.dcmread(tmp_path / "a.dcm")
    scan.add_new("PixelPaddingValue", "SS", -30_000)
    scan.save_as(tmp_path / "a.dcm")
    expected = np.where(RAMP == 8, 0, np.rint(RAMP / 252 * 255))
    np.testing.assert_array_equal(read_dicom(tmp_path / "a.dcm", "")[0], expected)


def test_a_voi_table_and_a_sigmoid_window_are_applied(tmp_path):
    table, squares = pydicom.Dataset(), np.arange(256) ** 2 // 255
    table.add_new("LUTDescriptor", "US", [256, 0, 8])
    table.add_new("LUTData", "US", squares.tolist())
    np.testing.assert_array_equal(shown(tmp_path, RAMP, VOILUTSequence=[table]), squares[RAMP])
    found = shown(tmp_path, RAMP, WindowCenter=100, WindowWidth=80, VOILUTFunction="SIGMOID")
    np.testing.assert_allclose(found, 255 / (1 + np.exp(-4 * (RAMP - 100) / 80)), atol=0.51)


def test_a_dose_report_among_scans_is_skipped_with_a_note(tmp_path):
    write_scan(tmp_path / "a.dcm", RAMP, "ann")
    report = pydicom.Dataset()
    report.SOPClassUID, report.SOPInstanceUID = pydicom.uid.XRayRadiationDoseSRStorage, "1.2"
    report.save_as(tmp_path / "dose.dcm", implicit_vr=True, enforce_file_format=True)
    source = open_input(tmp_path, ReadOptions())
    loaded = source.read(source.infer(Roles()), Roles(), labelled=False)
    assert (len(loaded.x), "dose.dcm" in "".join(loaded.notes)) == (1, True)


def test_a_small_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(guard, "MAX_MEMORY", 1e8)
    cell = '<table:table-cell office:value-type="string"><text:p>a</text:p></table:table-cell>'
    gap = '<table:table-cell table:number-columns-repeated="1023"/>'
    rows = (
        f"<table:table-row>{cell * 2}</table:table-row>"
        '<table:table-row table:number-rows-repeated="90000"><table:table-cell/></table:table-row>'
        f"<table:table-row>{gap}{cell}</table:table-row>"
    )
    with zipfile.ZipFile(tmp_path / "t.ods", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="a">{rows}</table:table>')
    with pytest.raises(UserError, match=r"t\.ods is over the limit of 0\.1 GB"):
        open_input(tmp_path / "t.ods", ReadOptions()).infer(ROLES)


def test_a_reader_that_never_ends_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(guard, "MAX_SECONDS", 0.05)
    with pytest.raises(UserError, match="over the limit"):
        guard.guarded(tmp_path, lambda: any(time.time() < 0 for _ in iter(int, 1)))


def test_the_cells_of_a_tightly_packed_table_raise_its_limit(tmp_path, monkeypatch):
    flags = np.random.default_rng(0).random((60_000, 200)) < 0.001
    pd.DataFrame(flags).add_prefix("flag_").to_parquet(tmp_path / "t.parquet")
    monkeypatch.setattr(guard, "MAX_MEMORY", 1e8)
    monkeypatch.setattr(guard, "MAX_SECONDS", 0.5)
    source = open_input(tmp_path / "t.parquet", ReadOptions())
    encoding = source.infer(Roles())
    assert source.read(encoding, Roles(), labelled=False).x.shape == flags.shape
    monkeypatch.setattr(guard, "MAX_CELLS", 0)
    with pytest.raises(UserError, match="over the limit"):
        source.read(encoding, Roles(), labelled=False)


def test_a_reader_does_not_outlive_its_command(tmp_path):
    script = (
        "import os, pathlib, time; from pipeline.reading.guard import guarded\n"
        "guarded(pathlib.Path(), lambda: os.kill(os.getppid(), 9) or time.sleep(600))"
    )
    # The pipes stay open for as long as the reader lives.
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=fixed_noise.environment(),
        capture_output=True,
        timeout=60,
    )
    assert done.returncode == -9
