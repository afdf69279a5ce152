"""A user's model file: the files that it imports, and what an edit to any of them costs."""

import importlib
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from workspace import TESTS, build, files_in, short

import tasks
from models import PATEClassifier, load_release
from models.learners.model_modules import ModelModules
from models.learners.model_source import ModelSource
from models.learners.snapshot import unchanged
from pipeline.errors import UserError
from pipeline.storage.files import read_json

FILES = {
    "own/model.py": """
import parts.sizes
from parts.layers import Network


def trees():
    from estimators import Trees

    return Trees(10, max_depth=parts.sizes.DEPTH)


def network(nb_features, nb_classes):
    return Network(nb_features, nb_classes)


if __name__ == "__main__":
    import secret
""",
    "own/estimators.py": """
from sklearn.ensemble import ExtraTreesClassifier

FITTED = []


class Trees(ExtraTreesClassifier):
    def fit(self, x, y):
        FITTED.append(x)
        assert len(FITTED) == 1, "another teacher's rows are here"
        return super().fit(x, y)
""",
    "own/parts/sizes.py": "DEPTH = 4\nSCALE = 1.0\n",
    "own/parts/layers.py": """
from torch import nn

from . import sizes


class Network(nn.Linear):
    def forward(self, x):
        return sizes.SCALE * super().forward(x)
""",
    "own/secret.py": "PASSWORD = 'swordfish'\n",
}
TREES, NETWORK = "own/model.py:trees", "own/model.py:network"
PAID_RUNS = {"RunPATE": {"teacher": TREES}, "RunDPSGD": {"model": NETWORK}}
STORED = TESTS / "stored/format-4"


@pytest.fixture(autouse=True)
def files(clinic):
    for name, text in FILES.items():
        write(name, text)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def add_comments():
    for name in FILES:
        write(name, f'"""What this file is for."""\n\n# A remark.\n{Path(name).read_text()}\n\n')


def for_task(clinic, task):
    return short(clinic) if task == "RunDPSGD" else clinic


# Importing.


@pytest.mark.parametrize(
    ("task", "flags"), [("RunPATE", {"student": TREES}), ("RunDPSGD", {"model": NETWORK})]
)
def test_a_release_holds_the_files_that_its_model_imports_and_no_others(clinic, task, flags):
    release = for_task(clinic, task).run(task, **flags)
    shutil.rmtree("own")

    stored = {path.name.removeprefix("student_source.") for path in release.glob("student_source.*")}
    assert stored == {"py", "estimators.py", "parts.layers.py", "parts.sizes.py"}
    assert not any(str(clinic.folder).encode() in content for content in files_in(release).values())
    predicted = load_release(release, trust_code=True).predict(clinic.test)
    assert np.mean(predicted == clinic.test.diagnosis) == read_json(release / "report.json")["accuracy"]
    with pytest.raises(UserError, match="trust"):
        load_release(release)
    edit(release / "student_source.parts.sizes.py", "1.0", "2.0")
    with pytest.raises(UserError, match="damaged"):
        load_release(release, trust_code=True)


def test_an_edit_to_an_imported_file_gives_new_votes(clinic):
    before = clinic.run("CountVotes", teacher=TREES)
    edit("own/parts/sizes.py", "DEPTH = 4", "DEPTH = 1")
    after = clinic.run("CountVotes", teacher=TREES)
    assert (after / "vote_counts.npy").read_bytes() != (before / "vote_counts.npy").read_bytes()


def test_a_file_on_the_python_path_is_in_the_key_and_is_not_released(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "shared")
    write("shared/common.py", "import depths\n")
    write("shared/depths.py", "DEPTH = 4\n")
    write("own/parts/sizes.py", "import common\n")
    before = ModelSource.read(Path("own/model.py"))
    edit("shared/depths.py", "4", "1")
    after = ModelSource.read(Path("own/model.py"))
    assert after.code_digest() != before.code_digest()
    assert after.release_files() == before.release_files()


@pytest.mark.parametrize("name", ["sklearn", "random", "models"])
def test_a_file_beside_the_model_never_hides_a_library(name):
    write(f"own/{name}.py", f"import parts.sizes\nimport {name} as library\n")
    assert ModelModules(ModelSource.read(Path(f"own/{name}.py"))).main.library is sys.modules[name]


def test_two_models_each_keep_their_own_file_of_one_name():
    loaded = []
    for number in (1, 2):
        write(f"{number}/model.py", "def size():\n    import sizes\n\n    return sizes.SIZE\n")
        write(f"{number}/sizes.py", f"SIZE = {number}\n")
        loaded.append(ModelModules(ModelSource.read(Path(f"{number}/model.py"))).main)
    assert [model.size() for model in loaded] == [1, 2]
    assert "sizes" not in sys.modules


def test_a_package_may_import_its_own_modules_in_any_way():
    write("own/tools/__init__.py", "from .first import *\n")
    write("own/tools/first.py", "import tools.inner.second\n\nONE = 1\n")
    write("own/tools/inner/second.py", "from .. import first\n\nTWO = 2\n")
    write("own/model.py", "import tools.inner.second as second\nfrom tools import ONE\n")
    released = ModelSource.from_release(ModelSource.read(Path("own/model.py")).release_files())
    main = ModelModules(released).main
    assert (main.ONE, main.second.TWO, main.second.first.ONE) == (1, 2, 1)


def test_one_row_leaves_no_trace_in_an_imported_file():
    edit("own/parts/layers.py", "        return", "        import estimators\n\n        return")
    edit("own/parts/layers.py", "sizes.SCALE *", "len(estimators.FITTED.append(x) or estimators.FITTED) *")
    network = ModelModules(ModelSource.read(Path("own/model.py"))).main.network(2, 2)
    network(torch.ones(1, 2))
    outputs = []
    for _ in range(2):
        with unchanged(network):
            outputs.append(network(torch.ones(1, 2)))
    assert outputs[0].equal(outputs[1])


@pytest.mark.parametrize(
    ("text", "message"),
    [("\nDEPTH = 1 / 0\n", "at line 2 of parts/sizes.py: ZeroDivision"), ("DEPTH = (\n", "sizes.py, line 1")],
)
def test_a_fault_in_an_imported_file_is_named(clinic, capsys, text, message):
    write("own/parts/sizes.py", text)
    assert message in clinic.error(capsys, teacher=TREES)


# Paying.


@pytest.mark.parametrize("task", PAID_RUNS)
def test_comments_cost_nothing_and_changed_code_stops(clinic, capsys, task):
    flags = PAID_RUNS[task]
    paid = for_task(clinic, task).run(task, **flags)
    teachers = clinic.stamps("teachers")

    add_comments()
    again = clinic.run(task, **flags)
    assert (again / "student.safetensors").read_bytes() == (paid / "student.safetensors").read_bytes()
    assert (len(clinic.entries()), clinic.stamps("teachers")) == (1, teachers)

    edit("own/parts/sizes.py", "DEPTH = 4", "DEPTH = 3")
    capsys.readouterr()
    message = clinic.error(capsys, task, **flags)
    assert "code has changed" in message
    assert "--draw 1" in message
    clinic.run(task, draw=1, **flags)
    assert len(clinic.entries()) == 2


def test_another_epsilon_is_paid_for_whatever_the_code(clinic):
    clinic.run(teacher=TREES)
    edit("own/parts/sizes.py", "DEPTH = 4", "DEPTH = 3")
    clinic.run(teacher=TREES, epsilon=19)
    assert len(clinic.entries()) == 2


def test_a_comment_does_not_hide_changed_rows(clinic, capsys):
    clinic.run(teacher=TREES)
    add_comments()
    clinic.table[2:].to_csv("patients.csv", index=False)
    capsys.readouterr()
    assert "rows have changed" in clinic.error(capsys, teacher=TREES)


@pytest.mark.parametrize(
    ("task", "flags"), [("RunPATE", {"student": TREES}), ("RunDPSGD", {"model": NETWORK})]
)
def test_a_comment_that_was_removed_leaves_the_release_and_its_figures_stay(clinic, task, flags):
    del clinic.defaults["test"]
    flags = {**flags, "classes": "Sick,Well", "holdout": 0.2}
    edit("own/parts/sizes.py", "DEPTH = 4", "DEPTH = 4  # as on ward 9")
    first = for_task(clinic, task).run(task, **flags)
    edit("own/parts/sizes.py", "  # as on ward 9", "")
    second = clinic.run(task, **flags)
    assert "ward 9" not in (second / "student_source.parts.sizes.py").read_text()
    assert read_json(second / "report.json")["auroc"] == read_json(first / "report.json")["auroc"] > 0
    assert len(clinic.entries()) == 1


@pytest.mark.parametrize(
    ("task", "flags"),
    [
        ("RunPATE", {"nb_teachers": 20, "teacher": "own_models.py:logistic"}),
        ("RunDPSGD", {"steps": 10, "model": "own_models.py:network"}),
    ],
)
def test_a_stored_entry_of_a_users_model_is_never_charged_again(clinic, capsys, task, flags):
    shutil.copytree(STORED / "own-model-ledgers", "data/ledgers")
    shutil.copy(STORED / "own_models.py", ".")
    clinic.defaults = {"private": STORED / "patients.csv", "public": STORED / "unlabelled.csv", "epsilon": 8}
    clinic.defaults |= {"label": "died", "classes": "0,1", "unit": "patient_id", "ignore": "days"}

    assert clinic.succeeds(task, **flags)
    edit("own_models.py", "C=10", "C=20")
    capsys.readouterr()
    assert "--draw 1" in clinic.error(capsys, task, **flags)
    assert len(clinic.entries()) == 2


def test_a_stored_module_is_written_out_from_its_file():
    shutil.copytree(STORED / "own-model-ledgers", "data/ledgers")
    assert build(tasks.ShowLedger(entry=2, out="paid", model=f"{STORED}/own_models.py:network"))
    for name in ("student.safetensors", "student_source.py"):
        assert Path("paid", name).read_bytes() == (STORED / "own-network-release" / name).read_bytes()


# Teachers that are given to an estimator as objects.

OWN_CLASS = """
from sklearn.linear_model import LogisticRegression


class Mine(LogisticRegression):
    def fit(self, x, y):
        return super().fit(1 * x, y)
"""


def fit(clinic, teacher):
    model = PATEClassifier(
        name="clinic", epsilon=20, nb_teachers=20, classes=["Sick", "Well"], teacher=teacher
    )
    rows = clinic.table.drop(columns="diagnosis")
    model.fit(rows, clinic.table.diagnosis, groups=rows.patient_id, public=clinic.pool)


def test_an_object_with_other_parameters_is_paid_for(clinic):
    for strength in (1, 10, 1):
        fit(clinic, LogisticRegression(C=strength))
    assert len(clinic.entries()) == 2


@pytest.mark.parametrize("place", ["notebook", "file"])
def test_an_edit_to_an_objects_class_stops_and_a_comment_is_free(clinic, monkeypatch, place):
    monkeypatch.syspath_prepend(clinic.folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def teacher(text):
        if place == "file":
            write("my_teacher.py", text)
            monkeypatch.delitem(sys.modules, "my_teacher", raising=False)
            importlib.invalidate_caches()
            return importlib.import_module("my_teacher").Mine()
        cell = {"__name__": "__main__"}
        exec(text, cell)
        monkeypatch.setattr(sys.modules["__main__"], "Mine", cell["Mine"], raising=False)
        return cell["Mine"]()

    fit(clinic, teacher(OWN_CLASS))
    fit(clinic, teacher(OWN_CLASS.replace("y):\n", 'y):\n        """Fits."""\n        # A remark.\n')))
    with pytest.raises(ValueError, match="code has changed"):
        fit(clinic, teacher(OWN_CLASS.replace("1 * x", "2 * x")))
    assert len(clinic.entries()) == 1
