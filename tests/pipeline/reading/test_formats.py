"""Compressed text, Parquet folders, statistics packages' files, workbooks, MedMNIST and DICOM."""

import os
import sys
import zipfile

import numpy as np
import openpyxl
import pydicom
import pyreadstat
import pytest
from PIL import Image
from saved_tables import ROLES, TABLE, as_csv, assert_reads_the_table, saved

from pipeline.data_steps import DataSteps
from pipeline.errors import UserError
from pipeline.gradient.plan import DpsgdPlan
from pipeline.reading import guard
from pipeline.reading.classes import match_labels
from pipeline.reading.formats import delimited, statistical
from pipeline.reading.inputs import open_input
from pipeline.reading.options import ReadOptions, Roles

CODED = TABLE.assign(
    ward=TABLE.ward.map({"North": 1, "South": 2, "Süd, 2": 3}),
    smoker=2 - TABLE.smoker,
    diagnosis=(TABLE.diagnosis == "Well") * 1,
    seen=TABLE.seen.dt.date,
)
LABELS = {
    "ward": {1: "North", 2: "South", 3: "Süd, 2"},
    "smoker": {1: "Yes", 2: "No"},
    "diagnosis": {0: "Sick", 1: "Well"},
    "age": {20: "The youngest"},
}
FILES = {
    **{
        f"t.csv.{ending}": lambda path: TABLE.to_csv(path, index=False)
        for ending in ("gz", "bz2", "xz", "zip")
    },
    "t.dta": lambda path: pyreadstat.write_dta(CODED, str(path), variable_value_labels=LABELS),
    "t.sav": lambda path: pyreadstat.write_sav(
        CODED.fillna(-9), str(path), variable_value_labels=LABELS, missing_ranges={"crp": [-9]}
    ),
    "t.xpt": lambda path: pyreadstat.write_xport(TABLE.assign(smoker=TABLE.smoker * 1), str(path)),
}


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_the_right_values(tmp_path, name, monkeypatch):
    monkeypatch.setattr(statistical, "CHUNK_CELLS", 400)
    assert_reads_the_table(saved(tmp_path, FILES[name], name))


def test_codes_stand_where_the_public_file_has_codes(tmp_path):
    plain = saved(tmp_path, as_csv(CODED.drop(columns="smoker")))
    stata = saved(tmp_path, FILES["t.dta"], "t.dta")
    encoding = plain.infer(Roles(label="diagnosis", categorical=("ward",)))
    first, second = (source.read(encoding, ROLES, labelled=True) for source in (plain, stata))
    np.testing.assert_array_equal(first.x, second.x)
    np.testing.assert_array_equal(
        match_labels(second, ["0", "1"], drop_unknown=False, is_private=False), CODED.diagnosis
    )


def test_a_partitioned_parquet_folder(tmp_path):
    TABLE.to_parquet(tmp_path / "parts", partition_cols=["ward", "diagnosis"], index=False)
    (tmp_path / "parts/_SUCCESS").touch()
    parts, plain = open_input(tmp_path / "parts", ReadOptions()), saved(tmp_path, as_csv())
    encoding = parts.infer(ROLES)
    assert encoding == plain.infer(ROLES)
    first, second = (source.read(encoding, ROLES, labelled=True) for source in (plain, parts))
    order = np.argsort(list(map(int, second.units)))
    np.testing.assert_array_equal(first.x, second.x[order])
    assert first.labels == [second.labels[row] for row in order]


def book(path, far_sheet, state="visible"):
    TABLE.to_excel(path, sheet_name="data", index=False)
    workbook = openpyxl.load_workbook(path)
    workbook.create_sheet("lists").sheet_state = state
    workbook[far_sheet]["BZ1048576"] = " "
    workbook.save(path)


def test_a_far_cell_matters_only_on_the_chosen_sheet(tmp_path, monkeypatch):
    monkeypatch.setattr(guard, "MAX_MEMORY", 2e8)
    assert_reads_the_table(saved(tmp_path, lambda path: book(path, "lists", "hidden"), "t.xlsx"))
    assert_reads_the_table(saved(tmp_path, lambda path: book(path, "lists"), "t.xlsx", sheet="data"))
    with pytest.raises(UserError, match=r"over the limit of 0\.2 GB.*\n.*stray cells"):
        saved(tmp_path, lambda path: book(path, "data"), "t.xlsx").infer(ROLES)


def corrupt_parquet(path):
    content = bytearray(TABLE.drop(columns="patient_id").to_parquet())
    content[4:300] = b"\xff" * 296
    path.write_bytes(content)


def zipped(*names):
    def save(path):
        with zipfile.ZipFile(path, "w") as archive:
            for name in names:
                archive.writestr(name, as_csv())

    return save


def cut_short(name):
    def save(path):
        FILES[name](path)
        path.write_bytes(path.read_bytes()[:-900])

    return save


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("@relation a", "t.arff", "an ARFF file"),
        (b"\x1f\x8b\x08\xff", "t.rds", "an R data file"),
        (b"\x1f\x8b\x08\xff", "t.nii.gz", "a NIfTI"),
        (TABLE.to_parquet(), "t.csv", "a Parquet file, not text"),
        (bytes(range(256)), "t.bin", "a binary file, not text"),
        (corrupt_parquet, "t.parquet", r"Cannot read .*t\.parquet"),
        (zipped("a.csv", "b.csv"), "t.zip", "holds 2 files"),
        (zipped("a.xlsx"), "t.zip", "Unpack it"),
        (cut_short("t.csv.gz"), "t.csv.gz", "Check that it is whole"),
        (cut_short("t.sav"), "t.sav", "as a SPSS file"),
        ("a,b", "t.sas7bdat", "as a SAS file"),
        ("a,b\n1," + "x" * 3000, "t.csv", "line over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_what_is_not_read_is_named(tmp_path, content, name, message, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_LINE", 2000)
    with pytest.raises(UserError, match=message):
        saved(tmp_path, content, name).infer(ROLES)


def crash(*_, **__):
    os._exit(1)


def test_a_file_that_crashes_its_library_is_named(tmp_path, monkeypatch):
    source = saved(tmp_path, FILES["t.sav"], "t.sav")
    monkeypatch.setattr(pyreadstat, "read_sav", crash)
    with pytest.raises(UserError, match=r"t\.sav: it is damaged"):
        source.infer(ROLES)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    source = saved(tmp_path, FILES["t.sav"], "t.sav")
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(UserError, match=r"SPSS file.*\[formats\]"):
        source.infer(ROLES)


def test_a_huge_picture_is_refused_by_its_header(tmp_path):
    Image.new("1", (13_000, 13_000)).save(tmp_path / "huge.png")
    with pytest.raises(UserError, match=r"huge\.png is 13,000 x 13,000, over the limit"):
        open_input(tmp_path, ReadOptions()).infer(Roles())


def test_medmnists_other_splits_are_public_only_when_asked_for(tmp_path):
    rng, arrays = np.random.default_rng(0), {}
    for split, count in {"train": 30, "val": 8, "test": 6}.items():
        arrays[f"{split}_images"] = rng.integers(256, size=(count, 28, 28), dtype=np.uint8)
        arrays[f"{split}_labels"] = np.arange(count)[:, None] % 2
    np.savez(path := tmp_path / "scans.npz", **arrays)
    alone, asked = (
        DataSteps(DpsgdPlan.of(private=path, **flags))
        for flags in ({"classes": "0,1"}, {"public": path, "test": path})
    )
    assert len(alone.public.pool) == len(alone.public.test_x) == 0
    for found, split in (
        (alone.private.x, "train"),
        (asked.private.x, "train"),
        (asked.public.pool, "val"),
        (asked.public.test_x, "test"),
    ):
        np.testing.assert_array_equal(found, arrays[f"{split}_images"])


def write_scan(path, pixels, patient, shade="MONOCHROME2", **elements):
    scan = pydicom.Dataset()
    scan.SOPClassUID, scan.PatientID = pydicom.uid.SecondaryCaptureImageStorage, patient
    scan.set_pixel_data(pixels, shade, 8 * pixels.itemsize)
    scan.update(elements)
    path.parent.mkdir(parents=True, exist_ok=True)
    scan.save_as(path, enforce_file_format=True)


def test_dicom_is_shown_as_a_viewer_would_and_the_patient_is_the_unit(tmp_path):
    pixels = np.arange(64, dtype=np.uint8).reshape(8, 8) * 4
    deep, folder = pixels.astype(np.int16) + 1000, tmp_path / "scans"
    write_scan(folder / "0/a.dcm", pixels, "ann")
    write_scan(folder / "0/IM0001", 255 - pixels, "ann", "MONOCHROME1")
    write_scan(
        folder / "1/c.dcm",
        deep,
        "bob",
        RescaleSlope=1,
        RescaleIntercept=-1000,
        WindowCenter=128,
        WindowWidth=256,
    )
    flags = {"private": folder, "classes": "0,1", "image_size": 8}
    private = DataSteps(DpsgdPlan.of(**flags, unit="PatientID")).private
    np.testing.assert_array_equal(private.x[..., 0], [pixels] * 3)
    assert private.counts() == (3, 2)
    assert DataSteps(DpsgdPlan.of(**flags, protect_rows=True)).private.counts()[0] == 3
    with pytest.raises(UserError, match="--unit PatientID"):
        DataSteps(DpsgdPlan.of(**flags)).private  # noqa: B018
    write_scan(folder / "1/d.dcm", pixels, "")
    with pytest.raises(UserError, match=r"d\.dcm is blank"):
        DataSteps(DpsgdPlan.of(**flags, unit="PatientID")).private  # noqa: B018
