"""Evaluate: exact figures against scikit-learn's, noisy ones against the ledger, and recalibration."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from workspace import Clinic, build, files_in, patients, read_csv

import tasks
from models import load_release
from pipeline.errors import UserError
from pipeline.privacy.ledger.folder import LedgerFolder
from pipeline.storage.files import read_json


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    clinic = Clinic(tmp_path_factory.mktemp("trained"))
    del clinic.defaults["nb_teachers"]
    return clinic.run("RunDPSGD", positive="Sick")


@pytest.fixture
def elsewhere(tmp_path, monkeypatch, release):
    """Another hospital, where the model's odds are too low and too sure."""
    monkeypatch.chdir(tmp_path)
    table = patients(10_000, 4000).assign(race=np.where(np.arange(4000) < 6, "rare", "common"))
    odds = logit(load_release(release).predict_proba(table)[:, 0])
    is_sick = np.random.default_rng(0).random(4000) < expit(0.5 * odds + 1)
    table.assign(diagnosis=np.where(is_sick, "Sick", "Well")).to_csv("other.csv", index=False)
    return expit(odds), is_sick


def evaluate(release, out="out", **flags):
    return build(tasks.Evaluate(release=release, data="other.csv", out=out, **flags))


def entries():
    return [
        each.record
        for ledger in LedgerFolder(folder=Path("data/ledgers")).ledgers()
        for each in ledger.entries()
    ]


def test_exact_figures_are_scikit_learns_and_are_free_and_private(release, elsewhere, tmp_path):
    risks, events = elsewhere
    assert evaluate(release, cutoffs="20%,0.6", subgroups="race,age:50:70")
    report, flagged = read_json(tmp_path / "out/report.json"), risks >= 0.2
    assert report.keys() >= read_json(release / "report.json").keys()
    slope = LogisticRegression(C=1e12, tol=1e-12).fit(logit(risks)[:, None], events).coef_[0, 0]
    expected = {
        "auroc": metrics.roc_auc_score(events, risks),
        "brier": metrics.brier_score_loss(events, risks),
        "accuracy": metrics.accuracy_score(events, risks > 0.5),
        "calibration_slope": slope,
        "sensitivity": metrics.recall_score(events, flagged),
        "ppv": metrics.precision_score(events, flagged),
        "npv": metrics.precision_score(~events, ~flagged),
    }
    assert {name: (report | report["cutoffs"][0])[name] for name in expected} == pytest.approx(
        expected, abs=1e-6
    )
    assert expit(logit(risks) + report["calibration_intercept"]).mean() == pytest.approx(
        events.mean(), abs=1e-6
    )
    assert [band["rows"] for band in report["risk_bands"]] == np.histogram(risks, [0, 0.2, 0.6, 1])[
        0
    ].tolist()
    point = report["decision_curve"][5]
    (_, false), (_, true) = metrics.confusion_matrix(events, risks >= point["threshold"], normalize="all")
    assert point["net_benefit"] == pytest.approx(true - false * point["threshold"] / (1 - point["threshold"]))
    assert [group["value"] for group in report["subgroups"]] == [
        "common",
        "rare",
        "under 50",
        "50 to under 70",
        "70 and over",
    ]

    page = (tmp_path / "out/report.html").read_text()
    assert "too few" in page.split(">rare<")[1].split("</tr>")[0]
    assert "<strong>diagnosis</strong> is <strong>Sick</strong>" in page
    assert (report["epsilon"], "private" in report["warning"], entries()) == (None, True, [])
    assert (tmp_path / "out").stat().st_mode & 0o077 == 0


def test_noisy_figures_are_charged_once_and_follow_the_rows(release, elsewhere, tmp_path, capsys):
    assert evaluate(release, epsilon=1, dry_run=True)
    assert (
        "accuracy to within" in capsys.readouterr().out and not entries() and not (tmp_path / "out").exists()
    )
    assert evaluate(release, epsilon=1) and evaluate(release, "again", epsilon=1)
    assert files_in(tmp_path / "out") == files_in(tmp_path / "again")
    report, (risks, events) = read_json(tmp_path / "out/report.json"), elsewhere
    assert (report["epsilon"], report["unit"]) == (pytest.approx(1), "patient_id")
    assert report["auroc"] == pytest.approx(metrics.roc_auc_score(events, risks), abs=0.03)
    assert evaluate(release, epsilon=1, cutoffs="0.33") and len(entries()) == 1
    assert build(tasks.ShowLedger(entry=1, out="paid"))
    assert read_json(tmp_path / "paid/report.json")["auroc"] == pytest.approx(report["auroc"])

    pd.read_csv("other.csv")[1:].to_csv("other.csv", index=False)
    assert not evaluate(release, epsilon=1)
    assert "--draw 1" in capsys.readouterr().err and len(entries()) == 1


def test_figures_that_would_be_noise_and_an_overrun_are_not_paid_for(release, elsewhere, capsys):
    assert not evaluate(release, epsilon=0.002)
    assert "too few" in capsys.readouterr().err
    assert not evaluate(release, epsilon=3, budget=2) and not entries()


@pytest.mark.parametrize(("epsilon", "tolerance"), [(None, 1e-4), (2, 0.2)])
def test_a_recalibrated_release_fits_these_rows_under_the_same_rule(
    release, elsewhere, tmp_path, epsilon, tolerance
):
    assert evaluate(release, epsilon=epsilon, recalibrate=True) and evaluate(
        tmp_path / "out/release", "after"
    )
    after = read_json(tmp_path / "after/report.json")
    claimed = read_json(tmp_path / "out/release/report.json")
    assert (after["calibration_slope"], after["calibration_intercept"]) == pytest.approx(
        (1, 0), abs=tolerance
    )
    assert claimed["epsilon"] == (epsilon and pytest.approx(20 + epsilon, abs=0.01))
    assert len(entries()) == bool(epsilon) and read_csv(tmp_path / "out/release/scorecard.csv")
    assert not evaluate(release, epsilon=2)  # or a private release would be left in a folder that seems safe


def test_a_release_is_never_overwritten(release, elsewhere, capsys):
    before = files_in(release)
    assert not evaluate(release, release)
    assert "holds a release" in capsys.readouterr().err and files_in(release) == before


def test_mistakes_are_named_in_this_commands_terms(release, elsewhere, capsys):
    assert not evaluate(release, label="died")
    assert "no column 'died'" in capsys.readouterr().err
    with pytest.raises(UserError, match="without --epsilon"):
        evaluate(release, budget=1)
