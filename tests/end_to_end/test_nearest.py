"""Whole runs with nearest votes, and the rule that chooses a run's aggregator."""

import shutil

import numpy as np
import pytest
import tiny_models
from workspace import build, digits, files_in, read_csv

import tasks
from models import PATEClassifier, load_release
from pipeline.errors import UserError
from pipeline.pate.plan import PatePlan
from pipeline.storage.files import read_json


@pytest.fixture
def pictures(clinic):
    """A user's own images, with no flag about teachers or votes."""
    (x, y), (others, truth) = digits(2000, 0), digits(500, 1)
    np.savez("private.npz", x=x, y=y, person=np.arange(2000) // 2)
    np.savez("public.npz", x=others[:300])
    np.savez("test.npz", x=others[300:], y=truth[300:])
    clinic.defaults = {side: f"{side}.npz" for side in ("private", "public", "test")} | {"unit": "person"}
    return clinic


@pytest.fixture
def notes(clinic):
    tiny_models.notes(0, 600).to_csv("notes.csv", index=False)
    tiny_models.notes(1, 200).drop(columns="diagnosis").to_csv("unlabelled.csv", index=False)
    tiny_models.notes(2, 200).to_csv("holdout.csv", index=False)
    files = {"private": "notes.csv", "public": "unlabelled.csv", "test": "holdout.csv"}
    clinic.defaults = files | {"label": "diagnosis", "text": "note", "text_model": "tfidf"}
    return clinic


def aggregator_of(space, **flags):
    return PatePlan.of(**space.defaults | flags).request.aggregator


def test_own_images_get_nearest_votes_and_the_summary_says_how_to_get_the_papers(pictures):
    status, output = pictures.command()
    assert status == 0, output
    (release,) = pictures.releases()
    report = read_json(release / "report.json")
    assert (report["aggregator"], report["nb_teachers"], report["queries_answered"]) == ("nearest", None, 300)
    assert report["epsilon"] == pytest.approx(1, abs=1e-3)
    assert report["accuracy"] > 0.9
    x, y = digits(500, 1)
    assert np.mean(load_release(release).predict(x[300:]).astype(int) == y[300:]) == report["accuracy"]
    for words in ("Aggregator              nearest", "kernel-ridge", "Features", "--nb-teachers 250"):
        assert words in output
    assert "none: nearest votes cost their worst case" in output
    assert "Li et al." in (release / "PRIVACY.md").read_text()
    assert len(read_csv(release / "labels.csv")) == 300


def test_a_rerun_and_any_other_student_are_free(pictures):
    first = files_in(pictures.run())
    shutil.rmtree("artifacts")
    assert files_in(pictures.run()) == first
    assert pictures.report(student="logistic")["accuracy"] > 0.9
    assert pictures.report(student="random-forest")["accuracy"] > 0.7  # 300 rows are few for a forest
    assert len(pictures.entries()) == 1


def test_another_epsilon_places_no_row_again(pictures):
    pictures.run()
    placed = pictures.stamps("teachers") | pictures.stamps("queries")
    pictures.run(epsilon=2)
    assert pictures.stamps("teachers") | pictures.stamps("queries") == placed


def test_a_holdout_scores_the_student_within_the_same_epsilon(pictures):
    classes = ",".join(map(str, range(10)))
    report = pictures.report(test=None, classes=classes, holdout=0.3, epsilon=4)
    assert (report["scored_on"], report["epsilon"]) == ("holdout", pytest.approx(4, abs=1e-3))
    assert report["accuracy"] > 0.85


def test_text_of_two_classes_gives_a_calibrated_risk_score(notes):
    report = notes.report(epsilon=2)
    assert report["aggregator"] == "nearest"
    assert report["auroc"] > 0.95
    assert report["predicted_rate"] == pytest.approx(report["observed_rate"], abs=0.08)


def test_a_table_may_have_them_too(clinic):
    report = clinic.report(aggregator="nearest", nb_teachers=None, epsilon=4)
    assert report["auroc"] > 0.8


@pytest.mark.parametrize("pool_rows", [2, 60])
def test_a_pool_of_equal_rows_stops_for_free_and_crashes_no_experiment(pictures, capsys, pool_rows):
    np.savez("public.npz", x=np.repeat(digits(500, 1)[0][:1], pool_rows, axis=0))
    assert "only 1 different row" in pictures.error(capsys)
    assert pictures.report(insecure_noise_seed=0)["queries_answered"] == pool_rows


def test_the_estimator_gives_the_commands_model(pictures):
    (x, y), (others, _) = digits(2000, 0), digits(500, 1)
    model = PATEClassifier(name="images", classes=list(range(10)), insecure_noise_seed=0)
    model.fit(x, y, public=others[:300], groups=np.arange(2000) // 2)
    released = load_release(pictures.run(insecure_noise_seed=0))
    assert model.report_["aggregator"] == "nearest"
    np.testing.assert_allclose(model.predict_proba(others), released.predict_proba(others), atol=0.02)


def test_the_table_of_votes_can_be_inspected_before_any_charge(pictures, capsys):
    table = tasks.vote_counts(**pictures.defaults)
    assert table.shape == (300, 10)
    assert np.mean(table.idxmax(axis=1).astype(int) == digits(500, 1)[1][:300]) > 0.85
    page = (pictures.run("InspectVotes") / "votes.html").read_text()
    assert "Votes of the nearest units" in page
    assert "on the nearest of 120 queries" in " ".join(capsys.readouterr().out.split())
    assert pictures.entries() == []


def test_a_dry_run_forecasts_them_and_too_few_rows_stop_for_free(pictures, capsys):
    assert pictures.succeeds(dry_run=True)
    assert "An average class's votes would be" in capsys.readouterr().out
    assert "The noise would outweigh the votes" in pictures.error(capsys, epsilon=0.1)


def test_compare_sets_them_beside_counted_votes(pictures):
    flags = {"methods": "pate", "aggregator": "nearest,gnmax", "nb_teachers": 20, "epsilons": "20"}
    (table,) = pictures.run("Compare", **flags).glob("*.csv")
    assert {row["aggregator"] for row in read_csv(table)} == {"nearest", "gnmax"}
    assert len(pictures.entries()) == 2


@pytest.mark.parametrize(("rows", "verdict"), [(9000, "Yes"), (2000, "Maybe"), (600, "No")])
def test_the_plan_follows_the_rows_a_class(capsys, rows, verdict):
    assert build(tasks.PlanPATE(aggregator="nearest", rows=rows, classes=77, pool_rows=1500))
    output = capsys.readouterr().out
    assert f"\n{verdict}. " in output
    assert ("RunPATE --private" in output) == (verdict != "No")
    assert "--nb-teachers" not in output


@pytest.mark.parametrize(
    "flags",
    [
        {"nb_teachers": 20},
        {"teacher": "logistic"},
        {"select": "first"},
        {"sanitize_epsilon": True},
        {"threshold": 3},
        {"rounds": 3},
        {"test": None, "label_range": "0,9"},
    ],
)
def test_a_flag_that_they_would_ignore_is_refused(pictures, flags):
    with pytest.raises(UserError, match=r"does not apply|are for classes"):
        pictures.task(aggregator="nearest", **flags)


def test_the_default_follows_the_kind_of_data(clinic):
    assert aggregator_of(clinic, nb_teachers=None) == "soft"
    assert aggregator_of(clinic, nb_teachers=None, public=None, test=None) == "soft"
    assert aggregator_of(clinic, nb_teachers=None, text="ward", text_model="tfidf") == "nearest"
    for dataset in ("glyphs", "mnist", "adult"):
        assert PatePlan.of(dataset=dataset).request.aggregator == "confident-gnmax"


@pytest.mark.parametrize(
    "flags",
    [
        {"nb_teachers": 250},
        {"teacher": "ridge"},
        {"sigma2": 40},
        {"queries": 50},
        {"select": "first"},
        {"sanitize_epsilon": True},
        {"aggregator": "confident-gnmax"},
    ],
)
def test_any_flag_of_teachers_or_counted_votes_gives_the_papers_method(pictures, flags):
    assert aggregator_of(pictures, **flags) == "confident-gnmax"


def test_a_number_and_the_flags_of_soft_votes_keep_images_on_soft_votes(pictures):
    assert aggregator_of(pictures, label_range="0,9") == "soft"
    assert aggregator_of(pictures, rounds=3) == "soft"
