"""What was paid for stays paid: the ledger keys of released versions, and their commands rerun."""

import shutil

import numpy as np
import pytest
from workspace import TESTS, Clinic, read_csv

import tasks
from models import load_release
from models.runs import run as runs
from pipeline.ledger import journal
from pipeline.ledger.ledger import Ledger

STORED = TESTS / "stored/format-1"
TABLE = {
    "private": STORED / "patients.csv",
    "public": STORED / "unlabelled.csv",
    "label": "diagnosis",
    "classes": "Sick,Well",
    "unit": "patient_id",
}
IMAGES = {"private": "private.npz", "public": "public.npz", "classes": "0,1"}
# The request's key and the mechanism's, as commit 269a33f wrote them. Never change one.
PINNED = [
    (
        "RunPATE",
        TABLE,
        [
            "f542ce4b287b881d70f35fbb5b741a284eb0a899ed7d019d17b1495f4c952467",
            "d813633910cd666df6c283678879944fabd8431a3b6b641a9a46671530ca4596",
        ],
    ),
    (
        "RunDPSGD",
        TABLE,
        [
            "9d49605018829d76c297f7fa1a55a519b38eea91705dc7b6016f1c74632d6068",
            "7b7720735061e0b6fb57c92e70a72a615ca45b37c96525ce037ac095f0db3278",
        ],
    ),
    (
        "RunFederated",
        TABLE,
        [
            "14f5b5bcf19d833e2e937f1f1c1baf39ec8b71428e3a4cf23a8392d24de6e759",
            "6b01a32f7e470289909e9f85d7615a0fb234bb58ea538766e526f9434536fab4",
        ],
    ),
    (
        "RunPATE",
        TABLE | {"aggregator": "lnmax", "epsilon": 3},
        [
            "c72dc31d1156493dcec226d1dc9a0d6966bdce6d42f399c599cfc00f74faeeea",
            "ce0b5cf02826eff126f9f15ee07934f89bfc5b8ad49c2a34779d679891bbdc21",
        ],
    ),
    (
        "RunPATE",
        TABLE | {"threshold": 150, "sigma1": 100, "sigma2": 40, "queries": 20},
        [
            "c3b97c2a75e58a6ee776add542a992b5d773c10c720ca238e11da3c5875f1c0a",
            "cd05729cc10c6760aa1cd527e47642a9e2e0e45c4ea193d324f9b15aa10d8b3c",
        ],
    ),
    (
        "RunDPSGD",
        TABLE | {"clip": 1, "noise_multiplier": 2},
        [
            "1c1bc5ab96d7bfd38bdcfb43e1f50438dc1405cf4fa874e5a60d4492e34fc567",
            "fcc1c6180d7ca17dede639b1541d701ecbba1e361873fcb29f4fe17c25913300",
        ],
    ),
    (
        "RunPATE",
        IMAGES,
        [
            "6dd2f383fba50d3a45213dae3c1ce9eb0f9a8f4774f7053bce9426e539fed2a5",
            "feb2a35313b863a581e7099076f30ef1b712b3b19447a51fc695bd3f998f9afa",
        ],
    ),
    (
        "RunDPSGD",
        IMAGES,
        [
            "5941af4ccf019fef31be713e9f405087c8c82a3110b365a2a3ff8ad9904661e7",
            "7fcdc76604bbbe650dad6c4d6f328fd6b83329ded1a4a73fa61b2e307d74af42",
        ],
    ),
    (
        "RunFederated",
        IMAGES | {"clients": 30},
        [
            "01a3e96dad45f288c6820096b5eea6e59bde2f0f54ef321bc39d3e711cb9d5d4",
            "e8eb709349608d9f54b29da3f42ef0624755d447f33987d204f55ee853b6cc39",
        ],
    ),
]


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The three methods' default commands, paid for by commit 269a33f."""
    monkeypatch.chdir(tmp_path)
    project = Clinic(tmp_path)
    project.defaults = TABLE
    shutil.copytree(STORED / "default-ledgers", tmp_path / "data/ledgers")
    return project


@pytest.mark.parametrize(("task", "flags", "keys"), PINNED)
def test_format_1_keys_are_still_found(task, flags, keys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pixels = (np.arange(90 * 64) ** 2 % 251).astype(np.uint8).reshape(90, 8, 8)
    np.savez("private.npz", x=pixels[:60], y=np.arange(60) % 2)
    np.savez("public.npz", x=pixels[60:] // 2)
    run = getattr(tasks, task)(**flags).settings
    monkeypatch.setattr(runs, "was_paid_for", lambda flags: True)
    source = run.source(former_reader=True)
    public = source.load_public()
    assert list(run.charge(source.load_private(public), public).keys()) == keys


@pytest.mark.parametrize("task", ["RunPATE", "RunDPSGD", "RunFederated"])
def test_a_paid_default_command_is_free_and_says_that_another_draw_is_not(project, task):
    for _ in range(2):
        status, output = project.command(task)
        assert (status, len(project.entries())) == (0, 3), output
        assert "Another --draw would use the new method" in output
    (folder,) = project.releases()
    result = "labels.csv" if task == "RunPATE" else "weights.csv"
    assert read_csv(folder / result) == read_csv(STORED / f"{task}-default.csv")


def test_without_that_rule_the_command_would_be_charged_again(project, monkeypatch):
    monkeypatch.setattr(runs, "was_paid_for", lambda flags: False)
    project.run("RunDPSGD")
    assert len(project.entries()) == 4


@pytest.mark.parametrize("change", ["draw", "epsilon", "rows"])
def test_what_was_not_paid_for_uses_the_new_method_beside_what_was(project, change):
    flags = {"draw": {"draw": 1}, "epsilon": {"epsilon": 2}, "rows": {"private": "patients.csv"}}[change]
    lines = TABLE["private"].read_text().splitlines(keepends=True)
    (project.folder / "patients.csv").write_text("".join(lines[:-1]))
    assert project.report(task="RunDPSGD", **flags)["settings"]["optimizer"] == "newton"
    assert project.report(task="RunDPSGD")["settings"]["optimizer"] == "adam"
    entries = Ledger(project.folder / "data/ledgers/patients").entries()
    assert [entry["format"] for entry in entries] == [1, 1, 1, 2]


def test_compare_reuses_what_was_paid_for(project):
    project.run("Compare", test="holdout.csv", methods="pate,dpsgd,federated", epsilons="1")
    assert len(project.entries()) == 3


def test_a_paid_command_keeps_the_reader_that_it_was_paid_with(clinic, monkeypatch, capsys):
    clinic.table.assign(patient_id=["a", "A", *range(5000, 6198)]).to_csv("patients.csv", index=False)
    with monkeypatch.context() as patch:
        patch.setattr(runs, "was_paid_for", lambda flags: True)
        patch.setattr(journal, "LEDGER_FORMAT", 1)
        clinic.run("LabelPublicData")
    shutil.rmtree("artifacts")
    assert (clinic.succeeds(), clinic.succeeds(draw=1), len(clinic.entries())) == (True, False, 1)
    assert "--unit-case" in capsys.readouterr().err


@pytest.mark.parametrize("task", ["RunPATE", "RunDPSGD", "RunFederated"])
def test_a_paid_commands_release_reads_new_rows_as_it_was_trained_to(project, task):
    assert load_release(project.run(task))._model.former_reader
