"""Tables described by --schema, with no public rows."""

import numpy as np
import pandas as pd
import pytest
from workspace import build, read_csv

import tasks
from pipeline.errors import UserError
from pipeline.reading.encodings import Column
from pipeline.reading.options import ReadOptions, Roles
from pipeline.reading.schema import read_schema
from pipeline.storage.files import read_json, read_tensors

CLEAN = """column,type,min,max,categories
age,number,18,100,
crp,number,0.5,1500,
smoker,boolean,,,
ward,category,,,"North|South|Süd, 2"
seen,date,2023-01-01,2024-12-31,
patient_id,text,,,
diagnosis,category,,,Sick|Well
"""
ROLES = Roles(label="diagnosis", unit="patient_id")


def read(tmp_path, text):
    (tmp_path / "schema.csv").write_text(text, encoding="utf-8")
    return read_schema(tmp_path / "schema.csv", ROLES, ReadOptions())


def test_a_schema_gives_types_limits_categories_and_classes(tmp_path):
    schema = read(tmp_path, CLEAN)
    assert schema.classes == ("Sick", "Well")
    assert schema.encoding.columns == (
        Column("age", "number", limits=(18, 100)),
        Column("crp", "number", limits=(0.5, 1500)),
        Column("seen", "date", limits=(19358, 20088)),
        Column("smoker", "number", ("no", "yes"), limits=(0, 1)),
        Column("ward", "category", ("north", "south", "süd, 2")),
    )


def test_a_schema_as_people_type_it_reads_the_same(tmp_path):
    typed = """\ufeffData dictionary;;;;;

Variable;Notes;Values;Maximum;Minimum;Data type
Seen;first visit;;31/12/2024;01/01/2023;Date
 AGE ;years;;100;18;Integer
;;;;;
CRP;mg/l;;1.500,0;0,5;float
Smoker;;;;;Yes/No
Ward;;"south; NORTH; Süd, 2";;;Categorical
Diagnosis;;Sick, Well;;;category
"""
    clean = read(tmp_path, CLEAN)
    assert read(tmp_path, typed) == clean
    pd.read_csv(tmp_path / "schema.csv", sep=";", skiprows=2).to_excel(tmp_path / "schema.xlsx", index=False)
    assert read_schema(tmp_path / "schema.xlsx", ROLES, ReadOptions(decimal="comma")) == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("18,100", "100,18", "'age' in line 2 .* needs a min below its max"),
        ("18,100", "18,", "needs a min below its max"),
        ("18,100", "young,old", "each a number"),
        ("age,number", "age,years", "type of 'age' in line 2"),
        ("crp,", "Age,", "repeats the column 'age' in line 3"),
        ("crp,", ",", "names no column"),
        ('"North|South|Süd, 2"', "", "categories for 'ward'"),
        ("column,type", "column,sort", "needs one 'type'"),
        ("2023-01-01,2024-12-31", "01/02/2023,03/04/2024", "--date-order"),
    ],
)
def test_a_faulty_schema_is_explained(tmp_path, old, new, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, CLEAN.replace(old, new))


def test_a_table_trains_and_predicts_from_its_schema_alone(clinic, capsys):
    (clinic.folder / "schema.csv").write_text(CLEAN.replace("1500", "30"), encoding="utf-8")
    clinic.defaults = {"private": "patients.csv", "label": "diagnosis", "noise_multiplier": 1.5}
    assert "State them with --schema" in clinic.error(capsys, "RunFederated", clients=50, classes="Sick,Well")

    clinic.defaults["steps"] = 40
    release = clinic.run("RunDPSGD", schema="schema.csv", unit="patient_id", insecure_noise_seed=0)
    assert read_json(release / "report.json")["accuracy"] is None
    fitted = read_tensors(release / "features.safetensors")
    assert (fitted["low"][0], fitted["high"][0], fitted["pool_mean"].any()) == (18, 100, False)
    assert build(tasks.Predict(release=release, data="holdout.csv", out="out.csv"))
    assert np.mean([line["prediction"] for line in read_csv("out.csv")] == clinic.test.diagnosis) > 0.8
    weights = {line["feature"]: float(line["log_odds_Well"]) for line in read_csv(release / "weights.csv")}
    assert weights["age"] < 0 < weights["ward is north"] - weights["ward is south"]
