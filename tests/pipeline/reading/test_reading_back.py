"""Every table that the product writes reads back as it was, and none holds a formula."""

import csv
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from workspace import build, read_csv

import tasks
from models import load_release
from pipeline.datasets.public_rows import PublicData
from pipeline.pate.tools.vote_tables import wide_columns
from pipeline.pate.vote_counts import VoteCounts
from pipeline.reading.classes import class_list, match_labels
from pipeline.reading.encodings import Column, Encoding
from pipeline.reading.inputs import open_input
from pipeline.reading.item_lists import join_items, split_items
from pipeline.reading.options import MISSING_FEATURE, ReadOptions, Roles, fold_name, fold_value
from pipeline.reading.schema import read_schema
from pipeline.release.schema_file import write_schema
from pipeline.storage.csv_files import write_csv
from pipeline.storage.files import read_json

PIECES = [*"=+-@'\"|,;\\ \t\r\n\x07\u202b", "ve", "Neck", "é", "1", ".0", "\\x07", "%"]
texts = st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join)
values = texts.filter(lambda text: fold_value(text) not in MISSING_FEATURE)
names = texts.filter(lambda text: fold_name(text).strip("_"))
each_example = settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])


def distinct(items, key, least):
    return st.lists(items, min_size=least, max_size=5, unique_by=key)


def assert_has_no_formula(path):
    with path.open(encoding="utf-8", newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    signed = [cell for cell in cells if cell.startswith(("=", "+", "-", "@", "\t", "\r"))]
    assert [cell for cell in signed if not re.fullmatch(r"[+-][\d.]*(e-\d+)?", cell)] == [], path


@each_example
@given(distinct(texts.map(str.strip).filter(bool), str, 1))
def test_a_list_in_a_cell(items):
    assert split_items(join_items(items)) == items


@each_example
@given(
    headers=distinct(names, fold_name, 3),
    categories=distinct(values, fold_value, 1),
    classes=distinct(values, fold_value, 2),
    codes=distinct(values, fold_value, 0),
    limits=st.sampled_from([(-5.5, 2.25), (-1e-7, 1e-7), (0, 120), (-0.5, 4.5)]),
    in_points=st.booleans(),
)
def test_a_schema(tmp_path, headers, categories, classes, codes, limits, in_points):
    word, number, label = map(fold_name, headers[:3])
    categories, classes = (tuple(sorted(map(fold_value, each))) for each in (categories, classes))
    limits = tuple(np.float32(limits).tolist())
    columns = [
        Column(word, "category", categories),
        Column(number, "number", limits=limits, in_points=in_points and limits[1] > 3),
    ]
    columns.sort(key=lambda column: column.name)
    encoding = Encoding(kind="table", shape=(2,), columns=tuple(columns))
    encoding = encoding.with_missing(tuple((number, fold_value(code)) for code in codes))

    write_schema(path := tmp_path / "schema.csv", encoding, Column(label, "category", classes))
    schema = read_schema(path, Roles(label=label), ReadOptions())
    assert (schema.encoding.to_json(), schema.classes) == (encoding.to_json(), classes)
    assert_has_no_formula(path)


@each_example
@given(headers=distinct(names, fold_name, 3), cells=distinct(values, fold_value, 2))
def test_rows_and_their_labels(tmp_path, headers, cells):
    """As in the made-up rows, in labels.csv, and in the predictions with their kept columns."""
    word, number, label = map(fold_name, headers[:3])
    amounts = ["-5%", "+1,250", "-1e-05", "-2.5", "7"][: len(cells)]
    write_csv(path := tmp_path / "rows.csv", dict(zip(headers, [cells, amounts, cells], strict=False)))
    columns = (Column(word, "category", tuple(map(fold_value, cells))), Column(number, "number"))
    encoding = Encoding(kind="table", shape=(2,), columns=columns)

    options = ReadOptions(decimal="point", multiline_cells=True)
    loaded = open_input(path, options).read(encoding, Roles(label=label), labelled=True)
    assert loaded.x[:, 0].tolist() == list(range(len(cells)))
    np.testing.assert_allclose(loaded.x[:, 1], [-0.05, 1250, -1e-5, -2.5, 7][: len(cells)])
    classes = class_list(cells, "the test")
    found = match_labels(loaded, classes, drop_unknown=False, is_private=False)
    assert [fold_value(classes[index]) for index in found] == list(map(fold_value, cells))
    assert class_list(loaded.labels, "the file") == classes
    assert_has_no_formula(path)


@settings(each_example, max_examples=40)
@given(distinct(values, fold_value, 2))
def test_vote_counts(tmp_path, cells):
    classes = class_list(cells, "the test")
    counts = np.random.default_rng(0).multinomial(50, np.ones(len(classes)) / len(classes), 30)
    write_csv(path := tmp_path / "vote_counts.csv", wide_columns(VoteCounts(counts), classes))
    np.testing.assert_array_equal(
        tasks.AnalyzeVotes(counts_file=path, sigma2=5)._vote_file().read().counts, counts
    )
    assert_has_no_formula(path)


def test_a_stored_category_that_has_its_mark_is_read_as_it_was(tmp_path):
    """Earlier versions kept the apostrophe, whether it came from the user's file or from schema.csv."""
    (path := tmp_path / "rows.csv").write_text("result,age\n'+ve,1\n+ve,2\n")
    encoding = Encoding(kind="table", shape=(1,), columns=(Column("result", "category", ("'+ve",)),))
    loaded = open_input(path, ReadOptions()).read(encoding, Roles(), labelled=False)
    assert loaded.x[:, 0].tolist() == [0, 1]


@pytest.fixture
def laboratory(clinic):
    rng, rows = np.random.default_rng(0), 1500
    is_positive = rng.random(rows) < 0.5
    clinic.table = pd.DataFrame(
        {
            "Swab Result": np.where(is_positive, "+ve", "-ve"),
            "@site": rng.choice(["head|neck", '5" cut', "leg, left"], rows),
            "Age-Group": rng.integers(20, 90, rows),
            "outcome": np.where(is_positive ^ (rng.random(rows) < 0.1), "=ill", "@home|well"),
        }
    )
    clinic.table.to_csv("patients.csv", index=False)
    clinic.defaults = {"private": clinic.folder / "patients.csv", "label": "outcome", "epsilon": 20}
    return clinic


def test_a_run_on_a_surveys_own_files(laboratory):
    survey = laboratory.run("SurveyData")
    found = PublicData.load(laboratory.private("public/*")[0])
    made_up = open_input(survey / "made_up_rows.csv", ReadOptions()).read(
        found.encoding, Roles(), labelled=False
    )
    np.testing.assert_array_equal(made_up.x, found.pool)

    release = laboratory.run(schema=survey / "schema.csv", public=survey / "made_up_rows.csv", nb_teachers=20)
    columns = {
        each["name"]: each["categories"]
        for each in read_json(release / "features.json")["encoding"]["columns"]
    }
    assert (columns["swab_result"], columns["@site"]) == (
        ["+ve", "-ve"],
        ['5" cut', "head|neck", "leg, left"],
    )
    assert np.mean(load_release(release).predict(laboratory.table) == laboratory.table.outcome) > 0.85

    kept = ["Swab Result", "@site", "Age-Group"]
    assert build(tasks.Predict(release=release, data="patients.csv", keep=kept))
    assert build(tasks.Evaluate(release=release, data="predictions.csv", label="prediction"))
    assert read_json(laboratory.folder / "evaluation/report.json")["accuracy"] == 1
    assert {line["label"] for line in read_csv(release / "labels.csv")} == {"'=ill", "'@home|well"}
    for path in (*survey.glob("*.csv"), *release.glob("*.csv"), laboratory.folder / "predictions.csv"):
        assert_has_no_formula(path)
