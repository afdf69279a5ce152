"""One private file in, and a model out."""

import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from workspace import build, files_in, patients

import tasks
from models import DPSGDClassifier, DPSGDRegressor, PATEClassifier, load_release
from pipeline.reading.code_levels import levels_of
from pipeline.storage.files import read_json


def hospital(first, people):
    table = patients(first, people, 2)
    rng, rows = np.random.default_rng(first), len(table)
    chapter = np.where((table.diagnosis == "Sick") ^ (rng.random(rows) < 0.2), "I2", "K5")
    return table.assign(
        name=[f"Name{number} Surname" for number in rng.integers(10**9, size=rows)],
        encounter_id=rng.permutation(rows) + 10**6,
        ref=[f"AB{number}" for number in rng.integers(10**6, size=rows)],
        notes=[f"seen on round {number}, and doing well" for number in rng.integers(10**9, size=rows)],
        condition=[
            f"{start}{number / 100:.2f}"
            for start, number in zip(chapter, rng.integers(1000, size=rows), strict=True)
        ],
        country="UK",
        spare="",
    )


@pytest.fixture
def alone(clinic):
    clinic.table, clinic.test = hospital(0, 1200), hospital(5000, 200)
    clinic.table.to_csv("patients.csv", index=False)
    clinic.test.to_csv("holdout.csv", index=False)
    clinic.defaults = {name: clinic.defaults[name] for name in ("private", "label", "unit")} | {"epsilon": 8}
    return clinic


def auroc(release, test):
    return roc_auc_score(test.diagnosis == "Sick", load_release(release).predict_proba(test)[:, 0])


@pytest.mark.parametrize("task", ["RunPATE", "RunDPSGD"])
def test_one_command_is_the_whole_job_and_its_rerun_is_free(alone, task):
    status, said = alone.command(task)
    assert status == 0, said
    (release,) = alone.releases()
    report = read_json(release / "report.json")
    assert (report["epsilon"], report["scored_on"], report["classes"]) == (8, "holdout", ["sick", "well"])
    assert auroc(release, alone.test) > 0.9
    for line in (
        "an id: encounter_id, ref",
        "free text: notes",
        "a person: name",
        "same value: country",
        "through the noise: spare",
    ):
        assert line in said
    assert "Reusing" not in said
    assert "names are published" in (release / "PRIVACY.md").read_text()
    assert 'id="baseline"' in (release / "report.html").read_text()
    assert (release / "made_up_rows.csv").exists() == (task == "RunPATE")

    before = files_in(release)
    shutil.rmtree("artifacts")
    for _ in range(2):
        status, again = alone.command(task)
        assert (status, "no new charge" in again, "Worst-case epsilon" in again) == (0, True, True), again
    assert (files_in(release), len(alone.entries())) == (before, 2)


def test_the_teachers_follow_the_count_and_their_votes_can_be_inspected(alone, capsys):
    assert "Run SurveyData" in alone.error(capsys, "CountVotes")
    alone.run("SurveyData")
    counted = tasks.vote_counts(**alone.defaults, aggregator="confident-gnmax")
    assert counted.shape == (5000, 2) and set(counted.sum(axis=1)) <= {60, 70}
    votes = tasks.vote_counts(**alone.defaults)
    assert votes.shape == (5000, 2) and set(votes.sum(axis=1)) <= {180, 190, 200}
    assert alone.report()["nb_teachers"] == votes.iloc[0].sum()
    assert alone.report(nb_teachers=25, holdout=0)["nb_teachers"] == 25
    assert build(tasks.InspectVotes()) and build(tasks.Status())
    assert "Votes of 25 teachers" in capsys.readouterr().out


def test_the_baseline_table_is_close_and_its_schema_and_entry_can_be_used_again(alone):
    release, table = alone.run("SurveyData"), alone.table
    lines = pd.read_csv(release / "baseline.csv").fillna("").set_index(["column", "statistic", "category"])
    truths = {
        ("", "people", ""): 1200,
        ("diagnosis", "people", "sick"): (table.diagnosis == "Sick").sum() / 2,
        ("age", "median", ""): table.age.median(),
        ("crp", "upper quartile", ""): table.crp.quantile(0.75),
        ("crp", "share", "(missing)"): table.crp.isna().mean(),
        ("ward", "share", "north"): (table.ward == "North").mean(),
    }
    for key, truth in truths.items():
        estimate, low, high = lines.loc[key].astype(float)
        assert low <= estimate <= high
        assert estimate == pytest.approx(truth, rel=0.15), key
    for column in ("ward", "smoker", "diagnosis"):
        shares = lines.sort_index().loc[column, "share"].estimate.astype(float)
        assert shares.sum() == pytest.approx(1, abs=0.003)
    assert auroc(alone.run("RunDPSGD", schema=release / "schema.csv"), alone.test) > 0.9
    assert build(tasks.ShowLedger(entry=1, out="again"))
    assert (alone.folder / "again/baseline.csv").read_bytes() == (release / "baseline.csv").read_bytes()


def test_rare_codes_are_used_at_a_common_level_also_in_an_export(alone):
    alone.table[["patient_id", "condition", "diagnosis"]].to_csv("patients.csv", index=False)
    release = alone.run("RunDPSGD")
    listed = pd.read_csv(release / "schema.csv", index_col="column").categories["condition"].split("|")
    assert all(set(levels_of(code.lower())) & set(listed) for code in alone.test.condition)
    assert auroc(release, alone.test) > 0.72
    runtime = pytest.importorskip("onnxruntime", reason="needs the [export] extra")
    assert build(tasks.Export(release=release, out="model.onnx"))
    codes = pd.DataFrame({"condition": [*alone.test.condition, " i2", "I", "K5x", "Z99", "NA", "", "428"]})
    found = runtime.InferenceSession("model.onnx").run(None, {"condition": codes.to_numpy().astype(str)})[0]
    np.testing.assert_allclose(found, load_release(release).predict_proba(codes.assign(other=1)), atol=1e-5)


@pytest.mark.parametrize("task", ["RunPATE", "RunDPSGD"])
def test_a_dry_run_previews_and_forecasts_and_writes_nothing(alone, task):
    before = files_in(alone.folder)
    status, said = alone.command(task, dry_run=True)
    assert status == 0, said
    for words in (
        "Likely to be left out (private)",
        "Forecast (private)   Privacy would cost",
        "Precision (private)  ",
        "names, with no protection",
        "8.000",
    ):
        assert words in said
    assert files_in(alone.folder) == before


def changed(column, rows, value):
    return lambda table: table.assign(
        **{column: table[column].astype(object).mask(table.index < rows, value)}
    )


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (changed("diagnosis", 3, ""), {}, "blank in 3 rows"),
        (changed("patient_id", 1, ""), {}, "is blank"),
        (changed("age", 200, -9999), {}, "--private-missing"),
        (changed("seen", 10**6, "01/02/2023"), {}, "--date-order"),
        (changed("diagnosis", 2380, "Well"), {}, "too rare"),
        (changed("age", 0, 0), {"label": "name"}, "too rare"),
        (changed("age", 0, 0), {"classes": "Sick,Fine"}, "not among the classes"),
        (changed("age", 0, 0), {"unit": None}, "--unit patient_id"),
        (changed("age", 0, 0), {"subgroups": "wards"}, "'wards'"),
        (changed("age", 0, 0), {"label": "outcome"}, "Check --label"),
        (changed("age", 0, 0), {"epsilon": 0.02}, "Nothing was charged"),
        (lambda table: table[["patient_id", "name", "diagnosis"]], {}, "no column"),
    ],
)
def test_whatever_would_stop_the_run_stops_it_before_the_survey(alone, capsys, change, flags, message):
    change(alone.table).to_csv("patients.csv", index=False)
    assert message in alone.error(capsys, "RunDPSGD", **flags)
    assert not alone.entries()


def test_a_run_too_small_for_its_draws_survey_names_another_draw(alone, capsys):
    alone.run("SurveyData")
    assert "another --draw" in alone.error(capsys, "RunDPSGD", epsilon=1)


@pytest.mark.parametrize("ending", ["tsv", "parquet", "xlsx"])
def test_the_same_rows_in_another_format_are_free(alone, ending):
    alone.table = alone.table.iloc[:1200]
    alone.table.to_csv("patients.csv", index=False)
    release, shuffled = alone.run("RunDPSGD"), alone.table.iloc[::-1, ::-1]
    save = {
        "tsv": lambda path, **flags: shuffled.to_csv(path, sep="\t", decimal=",", **flags),
        "parquet": shuffled.to_parquet,
        "xlsx": shuffled.to_excel,
    }
    save[ending](f"other.{ending}", index=False)
    assert (alone.run("RunDPSGD", private=f"other.{ending}"), len(alone.entries())) == (release, 2)


def test_the_estimators_need_no_public_rows_classes_or_range(alone):
    x, y, new = alone.table.drop(columns="diagnosis"), alone.table.diagnosis == "Sick", alone.test
    for kind in (DPSGDClassifier, PATEClassifier):
        model = kind(name="study", epsilon=8, unit="patient_id").fit(x, y)
        assert (model.classes_.tolist(), model.epsilon_) == ([False, True], 8)
        assert pickle.loads(pickle.dumps(model)).score(new, new.diagnosis == "Sick") > 0.8
    assert [entry["method"] for entry in alone.entries()] == ["survey", "dpsgd", "pate"]
    with pytest.raises(ValueError, match="rows have changed"):
        DPSGDClassifier(name="study", epsilon=9, unit="patient_id").fit(x[2:], y[2:])
    folds = cross_val_score(
        DPSGDClassifier(name="study", epsilon=8, unit="patient_id"), x, y, cv=2, error_score="raise"
    )
    assert folds.min() > 0.8
    score = DPSGDRegressor(name="study", epsilon=8, unit="patient_id", overrule="giveaway")
    score.fit(x, (x.age // 20).rename("band"))
    assert score.score(new, new.age // 20) > 0.8


def test_classes_that_a_survey_found_match_labels_in_any_letter_case(alone):
    model = DPSGDClassifier(name="study", epsilon=8, unit="patient_id").fit(
        alone.table, alone.table.diagnosis
    )
    assert model.score(alone.test, alone.test.diagnosis) > 0.8


def test_a_number_needs_no_range(alone):
    report = read_json(alone.run("RunPATE", label="age", test="holdout.csv") / "report.json")
    assert (report["aggregator"], report["scored_on"]) == ("soft", "test")
    assert report["label_range"][0] <= 20 and 89 <= report["label_range"][1] < 250
    assert report["r2"] > 0.3


def test_a_comparison_and_federated_averaging_share_the_survey(alone):
    del alone.defaults["epsilon"]
    alone.run("Compare", methods="pate,dpsgd", epsilons="8")
    alone.run("RunFederated", epsilon=8, rounds=2)
    assert sorted(entry["method"] for entry in alone.entries()) == ["dpsgd", "federated", "pate", "survey"]
