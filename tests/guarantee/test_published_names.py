"""A one-file run publishes no private value through its columns' names, its categories or its advice."""

import pickle

import numpy as np
import pandas as pd
import pytest
from one_table import OneTable, weights
from workspace import files_in

from models import DPSGDClassifier


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return OneTable(tmp_path)


def published(release):
    return b"".join(files_in(release).values()).lower()


def test_a_file_with_no_header_stops(user):
    table = weights().assign(died=lambda table: table.died.mask(table.index == 0, 0))
    table.to_csv("private.csv", index=False, header=False)
    assert "seems to have no header" in user.stop(user.folder / "private.csv", label="0")
    frame = pd.read_csv("private.csv")
    with pytest.raises(ValueError, match="header=None"):
        DPSGDClassifier(name="study").fit(frame.iloc[:, :-1], frame.iloc[:, -1])


def test_a_first_row_of_words_is_no_header(user):
    rng = np.random.default_rng(0)
    cells = {
        "sex": ["male", "female"],
        "town": ["leeds", "york"],
        "drug": ["none", "statin"],
        "died": ["yes", "no"],
    }
    table = pd.DataFrame({name: rng.choice(words, 2000) for name, words in cells.items()})
    table.to_csv("private.csv", index=False, header=False)
    assert "seems to have no header" in user.stop(user.folder / "private.csv", label=table.died[0])


@pytest.mark.parametrize("names", [[0, 1, 2], ["2019", "2020", "2021"]])
def test_positions_and_years_are_names(user, names):
    table = weights().set_axis([*names, "died"], axis=1)
    assert user.report(table, as_frame=True, name="study")["epsilon"] == 4


def test_other_numbers_as_names_need_the_check_overruled(user):
    table = weights().set_axis(["405", "532", "640", "died"], axis=1)
    assert "--overrule header" in user.stop(table, anyway=True)
    assert user.report(table, overrule="header")["epsilon"] == 4


@pytest.mark.parametrize("column", ["patient", "name", "Patient Name", "subject"])
def test_few_people_with_many_rows_each_stop_and_are_never_a_feature(user, column):
    names = np.array(
        [f"{first} {last}" for first in ("ada", "bo", "cy") for last in ("quill", "rook", "sand")]
    )
    table = weights().assign(**{column: np.resize(names, 4000)})
    assert "--unit" in user.stop(table)
    assert b"quill" not in published(user.train(table, protect_rows=True))


def test_common_surnames_are_not_published(user):
    table = weights().assign(last_name=np.resize(["quill", "rook", "sand"], 4000))
    assert b"quill" not in published(user.train(table))


def test_a_word_that_may_name_a_person_stays_a_feature_where_it_is_a_flag(user):
    user.train(weights().assign(student=np.resize(["yes", "no", "no"], 4000)))
    assert "student" in user.steps.public.encoding.names


@pytest.mark.parametrize("dtype", [bool, int])
def test_a_dummy_of_one_patients_diagnosis_is_named_nowhere(user, dtype):
    table = weights(2000).assign(diagnosis=["kuru", *np.resize(["flu", "gout", "asthma"], 1999)])
    x = pd.get_dummies(table.drop(columns="died"), dtype=dtype)
    for findings in user.surveys(x.assign(died=table.died), 40, epsilon=1):
        assert "diagnosis_kuru" in findings.left_out
    model = DPSGDClassifier(name="study", epsilon=4).fit(x, table.died)
    assert "diagnosis_flu" in model.feature_names_in_
    assert b"kuru" not in published(model.save("model")) + pickle.dumps(model)
    assert model.predict(x).shape == (2000,)


def test_a_surveys_own_release_names_no_column_that_it_left_out(clinic):
    weights().assign(had_kuru=0).to_csv("patients.csv", index=False)
    clinic.defaults = {"private": "patients.csv", "label": "died"}
    status, said = clinic.command("SurveyData")
    assert (status, "had_kuru" in said) == (0, True), said
    assert b"kuru" not in published(clinic.releases()[0])


def test_the_advice_to_list_the_classes_says_that_the_list_is_published(user):
    rare = np.where(
        np.arange(4000) < 400, [f"illness {k % 80}" for k in range(4000)], np.resize(["flu", "gout"], 4000)
    )
    said = user.stop(weights().assign(died=rare))
    assert all(words in said for words in ("--classes", "is published", "codebook"))
    assert "illness" not in said
