"""Newton steps take their curvature from the pool, and must not be led astray by a small or shifted one."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from models import DPSGDClassifier
from pipeline.gradient import newton


def cohort(count, seed):
    """Its risk climbs with age, and has a long tail in two markers."""
    rng = np.random.default_rng(seed)
    age = (50 + rng.gamma(2, 7, count)).round()
    markers = {f"marker_{name}": rng.lognormal((age - 60) / 60, 0.5).round(2) for name in "abcd"}
    rows = pd.DataFrame({"age": age, **markers, "job": rng.zipf(1.6, count).clip(max=15).astype(str)})
    odds = -4 + (age - 60) / 9 + 0.5 * rows.marker_a + 0.3 * rows.marker_b - (rows.job == "2")
    return rows, (rng.random(count) < expit(odds)).astype(int)


POOLS = {"small": lambda rows: rows[:50], "young": lambda rows: rows[rows.age <= rows.age.median()]}


def shortfall(pool, epsilon, tmp_path):
    """In AUROC, against logistic regression with no privacy on the same features."""
    from sklearn.linear_model import LogisticRegression

    (rows, labels), (test, truth) = cohort(20_000, 0), cohort(10_000, 1)
    model = DPSGDClassifier(name="a", ledger_dir=tmp_path, classes=[0, 1], epsilon=epsilon, categorical="job")
    release = model.fit(rows, labels, public=POOLS[pool](cohort(800, 2)[0])).release_
    seen, new = (release._model.featurizer(release._read(each, {})) for each in (rows, test))
    best = LogisticRegression(C=10, max_iter=500).fit(seen, labels).decision_function(new)
    return roc_auc_score(truth, best) - roc_auc_score(truth, model.predict_proba(test)[:, 1])


@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize("epsilon", [1, 30])
def test_it_comes_close_to_no_privacy_with_any_pool(pool, epsilon, tmp_path):
    assert shortfall(pool, epsilon, tmp_path) < 0.015


@pytest.mark.parametrize("pool", POOLS)
def test_without_its_guards_it_does_not(pool, tmp_path, monkeypatch):
    monkeypatch.setattr(newton, "padded_rows", lambda featurizer, public: public)
    for name, value in {"OVERSHOOT": np.inf, "FLOOR_ROWS": 0, "MAX_EXTRA_STEPS": 0}.items():
        monkeypatch.setattr(newton, name, value)
    assert shortfall(pool, 30, tmp_path) > 0.05


@pytest.mark.parametrize("unsettled", [0, 3, 1000])
def test_extra_steps_cost_nothing_extra(unsettled):
    answers = iter([True] * unsettled + [False])
    shares = list(newton._shares(6, 0.9, lambda: next(answers)))
    assert (len(shares), sum(shares)) == (6 + min(unsettled, newton.MAX_EXTRA_STEPS), pytest.approx(0.9))


def test_a_schemas_unused_codes_do_not_drown_the_signal(tmp_path):
    codes = "|".join(map(str, range(1, 1000)))
    rows, labels = cohort(4000, 0)
    test, truth = cohort(3000, 1)
    lines = [("age", "number", 50, 100, ""), ("marker_a", "number", 0, 6, "")]
    lines += [(name, "category", "", "", codes) for name in ("job", "ward")]
    pd.DataFrame(lines, columns=["column", "type", "min", "max", "categories"]).to_csv(
        tmp_path / "s.csv", index=False
    )
    model = DPSGDClassifier(
        name="a", ledger_dir=tmp_path / "ledgers", classes=[0, 1], schema=tmp_path / "s.csv"
    )
    model.fit(rows.assign(ward=1), labels)
    assert roc_auc_score(truth, model.predict_proba(test.assign(ward=1))[:, 1]) > 0.78  # 0.72 with all
