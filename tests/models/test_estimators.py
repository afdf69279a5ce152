"""PATEClassifier and DPSGDClassifier, and a loaded release, as scikit-learn and the commands see them."""

import json
import pickle
import subprocess
import sys

import fixed_noise
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.inspection import permutation_importance
from sklearn.metrics import get_scorer, roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_score
from workspace import digits, files_in, read_csv

import tasks
from models import DPSGDClassifier, PATEClassifier, load_release
from pipeline.errors import UserError

STUDY = {"name": "study", "epsilon": 20}
KINDS = {"RunPATE": (PATEClassifier, {"nb_teachers": 20}), "RunDPSGD": (DPSGDClassifier, {})}
each_method = pytest.mark.parametrize("task", KINDS)


def estimator(task, **changes):
    kind, own = KINDS[task]
    return kind(**STUDY | own | changes)


def frames(clinic):
    return [pd.read_csv(clinic.defaults[flag]) for flag in ("private", "public", "test")]


def fitted(clinic, task, *, named=True, **changes):
    private, public, test = frames(clinic)
    X, y, groups = private.drop(columns=["diagnosis", "patient_id"]), private.diagnosis, private.patient_id
    return estimator(task, **changes).fit(
        X,
        y if named else y.tolist(),
        public=public[X.columns],
        groups=groups if named else groups.to_numpy(),
        test=(test[X.columns], test.diagnosis),
    )


@pytest.fixture
def study(clinic):
    del clinic.defaults["nb_teachers"]
    return clinic


@each_method
@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("command_first", [True, False])
def test_a_command_and_an_estimator_share_one_draw(study, task, named, command_first):
    if not command_first:
        fitted(study, task, named=named)
    release = study.run(task, **STUDY, **KINDS[task][1])
    model = fitted(study, task, named=named)
    assert len(study.entries()) == 1
    assert model.epsilon_ == json.loads((release / "report.json").read_text())["epsilon"]
    test = study.defaults["test"]
    np.testing.assert_array_equal(
        model.predict_proba(pd.read_csv(test)), load_release(release).predict_proba(test)
    )
    fitted(study, task, named=named, draw=1)
    assert len(study.entries()) == 2


@each_method
def test_a_saved_model_is_the_commands_release(study, task):
    saved = files_in(fitted(study, task).save("release"))
    released = files_in(study.run(task, **STUDY, **KINDS[task][1]))
    assert {**saved, "manifest.json": None} == {**released, "manifest.json": None}
    assert tasks.Predict(release="release", data=study.defaults["test"]).run() is None
    assert len(read_csv("predictions.csv")) == 200


def test_saving_replaces_a_release_and_nothing_else(study):
    fitted(study, "RunPATE").save("release")
    model = fitted(study, "RunDPSGD")
    assert "labels.csv" not in files_in(model.save("release"))
    with pytest.raises(ValueError, match="no part of a release"):
        model.save(".")


NOTEBOOK = """
import json, sys, pandas as pd
from models import DPSGDClassifier, PATEClassifier
private, public = pd.read_csv("../patients.csv"), pd.read_csv("../unlabelled.csv")
written = set()
sys.addaudithook(lambda event, how: event == "open" and how[2] & 3 and written.add(str(how[0])))
for kind, own in ((PATEClassifier, {"nb_teachers": 20}), (DPSGDClassifier, {})):
    model = kind(name="study", epsilon=20, classes=["Sick", "Well"], **own)
    model.fit(private.drop(columns="diagnosis"), private.diagnosis, public=public, groups=private.patient_id)
print(json.dumps(["luigi" in sys.modules, sorted(written), sorted(model.release_._files)]))
"""


def test_a_notebook_imports_no_luigi_and_writes_only_the_ledger_and_the_release(study):
    (study.folder / "notebook").mkdir()
    words = [sys.executable, "-Bc", NOTEBOOK]
    done = subprocess.run(
        words, cwd="notebook", env=fixed_noise.environment(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    has_luigi, written, released = json.loads(done.stdout.splitlines()[-1])
    assert not has_luigi
    kept = files_in(study.folder / "notebook")
    assert all(name.startswith("data/ledgers/") for name in kept)
    assert sum(map(len, kept.values())) < 100_000
    assert not [name for name in written if name.endswith((".npy", ".npz", ".parquet", ".pkl"))]
    assert {name.rsplit("/")[-1] for name in written if "/draft" in name} <= {*released, "labels.csv"}


@each_method
def test_a_pickle_holds_the_parameters_and_the_release_alone(study, task):
    model = fitted(study, task)
    restored = pickle.loads(pickle.dumps(model))
    X = frames(study)[2]
    np.testing.assert_array_equal(restored.predict_proba(X), model.predict_proba(X))
    state = vars(restored).keys() - restored.get_params().keys()
    assert state == {"release_", "report_", "epsilon_", "n_features_in_", "feature_names_in_"}
    assert restored.release_.__reduce__()[1][0] == files_in(model.save("release"))


@pytest.mark.parametrize("loaded", [False, True])
def test_scikit_learn_scores_and_explains_it(study, loaded):
    model = fitted(study, "RunDPSGD")
    if loaded:
        model = pickle.loads(pickle.dumps(clone(load_release(model.save("release")))))
    else:
        assert (clone(model).get_params(), hasattr(clone(model), "epsilon_")) == (model.get_params(), False)
    test = frames(study)[2]
    X, y = test.drop(columns=["diagnosis", "patient_id"]), test.diagnosis
    auroc = roc_auc_score(y == "Well", model.predict_proba(X)[:, 1])
    assert get_scorer("roc_auc")(model, X, y) == auroc > 0.9
    assert model.score(X, y) == np.mean(model.predict(X) == y)
    importance = permutation_importance(model, X, y, scoring="neg_log_loss", n_repeats=2, random_state=0)
    assert set(X.columns[importance.importances_mean.argsort()[-2:]]) == {"age", "smoker"}


def test_every_fold_is_charged_to_the_one_ledger_and_its_budget(study):
    private, public, _ = frames(study)
    X, y = private.drop(columns="diagnosis"), (private.diagnosis == "Sick").astype(int)
    model = estimator("RunDPSGD", epsilon=3, budget=7, classes=[0, 1], unit="patient_id")
    options = {
        "cv": GroupKFold(3),
        "groups": X.patient_id,
        "params": {"public": public},
        "error_score": "raise",
    }
    assert cross_val_score(model, X, y, scoring="roc_auc", **options).min() > 0.8
    assert (len(study.entries()), len(list(study.folder.glob("data/ledgers/[!.]*")))) == (3, 1)
    with pytest.raises(ValueError, match="overrun the budget"):
        model.fit(X, y, public=public)


def test_the_classes_are_public_and_keep_their_type_and_sorted_order(study):
    x = np.random.default_rng(0).normal(size=(900, 3))
    y = np.where(x[:, 0] > 0, 10, 2)
    model = estimator("RunDPSGD", classes=[10, 7, 2]).fit(x[:700], y[:700], public=x[700:])
    assert model.classes_.tolist() == [2, 7, 10]
    assert model.score(x[700:], y[700:]) > 0.9
    with pytest.raises(ValueError, match="`classes`"):
        estimator("RunDPSGD").fit(x, y, public=x[:50])


def test_images(study):
    (x, y), (pool, truth) = digits(2000, 0), digits(500, 1)
    model = estimator("RunPATE", classes=range(10)).fit(x, y, public=pool[:300])
    assert model.score(pool[300:], truth[300:]) > 0.6


@pytest.mark.parametrize(
    ("changes", "arguments", "message"),
    [
        ({"name": None}, {}, "Give a name"),
        ({"nb_teachers": 0}, {}, "`nb_teachers` must be between"),
        ({}, {"public": None}, "Give `unit` patient_id"),
        ({}, {"groups": [1, 2]}, "1,200 rows, but groups has 2"),
        ({}, {"groups": [None] * 1200}, "blank"),
        ({"classes": ["Sick", "Fine"]}, {}, "Well"),
    ],
)
def test_a_mistake_is_named_in_pythons_terms_and_costs_nothing(study, changes, arguments, message):
    private, public, _ = frames(study)
    model = estimator("RunPATE", **{"classes": ["Sick", "Well"]} | changes)
    with pytest.raises(ValueError, match=message):
        model.fit(private.drop(columns="diagnosis"), private.diagnosis, **{"public": public} | arguments)
    assert not study.entries()


def with_pandas_traps(table):
    rng = np.random.default_rng(len(table))
    return table.assign(
        test=rng.choice(["None", "High", "Low", "", "NA"], len(table)),
        code=rng.choice(["007", "250.80", "12", ""], len(table)),
    )


def test_a_dataframe_predicts_as_the_file_that_it_came_from(study):
    for table, flag in ((study.table, "private"), (study.pool, "public"), (study.test, "test")):
        with_pandas_traps(table).to_csv(study.defaults[flag], index=False)
    model, path = load_release(study.run("RunDPSGD", categorical=["code"])), study.defaults["test"]
    expected, as_text = model.predict_proba(path), pd.read_csv(path, dtype=str, keep_default_na=False)
    np.testing.assert_array_equal(model.predict_proba(as_text), expected)
    for options in ({}, {"parse_dates": ["seen"], "dtype_backend": "pyarrow"}):
        with pytest.warns(UserWarning, match="keep_default_na=False"):  # pandas has lost the category None
            found = model.predict_proba(pd.read_csv(path, **options))
        np.testing.assert_array_equal(found[as_text.test != "None"], expected[as_text.test != "None"])


def test_tasks_take_lists_and_point_a_dataframe_to_the_estimators(study):
    as_text = study.task(classes='Sick,"Well, mostly"', ignore="crp,seen", student_params='{"C": 5}')
    assert (
        study.task(classes=["Sick", "Well, mostly"], ignore=("crp", "seen"), student_params={"C": 5})
        == as_text
    )
    assert tasks.Compare(epsilons=[1, 3], methods=["dpsgd"]) == tasks.Compare(epsilons="1,3", methods="dpsgd")
    with pytest.raises(UserError, match=r"models\.PATEClassifier"):
        study.task(private=study.table)


def test_an_array_of_the_fitted_columns_is_taken_with_the_unit_and_ignored_ones(clinic):
    rows = clinic.table.drop(columns="diagnosis")
    model = DPSGDClassifier(name="a", classes=["Sick", "Well"], unit="patient_id", ignore=["crp"], epsilon=20)
    model.fit(rows, clinic.table.diagnosis, public=clinic.pool)
    assert model.n_features_in_ == rows.shape[1]
    np.testing.assert_array_equal(model.predict_proba(rows.to_numpy()), model.predict_proba(rows))
