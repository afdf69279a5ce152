"""The manual's examples, run as written, and its links."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import accuracy_chart
import fixed_noise
import generate
import pytest
from workspace import TESTS, read_csv

import tasks
from pipeline.privacy.ledger.folder import LedgerFolder
from pipeline.storage.files import read_json

ROOT = TESTS.parent
PAGES = generate.pages()
LUIGIS_FLAGS = {
    "module",
    "help",
    "workers",
    "scheduler_url",
    "log_level",
    "epsilom",
}  # and one example of a typo
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    (path,) = ROOT.glob(f"docs/*/{page}")
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", path.read_text(), re.DOTALL))


def run(folder, page, language):
    return run_code(folder, blocks(page, language), language)


def run_code(folder, code, language):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    words = ["bash", "-ec"] if language == "sh" else [sys.executable, "-c"]
    options = {"cwd": folder, "env": fixed_noise.environment() | {"PATH": path}, "stderr": subprocess.STDOUT}
    done = subprocess.run([*words, code], text=True, stdout=subprocess.PIPE, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.fixture
def hospital(tmp_path):
    subprocess.run([sys.executable, ROOT / "examples/make_patients.py"], cwd=tmp_path, check=True)
    return tmp_path


@pytest.mark.long
def test_the_tutorial_and_its_export(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    output = run(tmp_path, "one-table.md", "sh")
    assert output.index("with no protection") < output.index("Surveyed the columns")
    (release,) = tmp_path.glob("artifacts/release/*")
    report = read_json(release / "report.json")
    assert (report["unit"], report["beats_baseline"]) == ("patient_id", True)
    assert "share a value of `patient_id`" in (release / "PRIVACY.md").read_text()

    predictions = read_csv(tmp_path / "predictions.csv")
    assert ",".join(predictions[0]) == "row,patient_id,ward,prediction,flagged,probability_no,probability_yes"
    risks = [float(line["probability_yes"]) for line in predictions]
    run(tmp_path, "export.md", "sh")
    run(tmp_path, "evaluate.md", "sh")
    assert read_json(tmp_path / "checked/report.json")["auroc"] == pytest.approx(report["auroc"], abs=0.1)
    for page in ("one-table.md", "export.md"):
        assert json.loads(run(tmp_path, page, "python")) == pytest.approx(risks, abs=2e-6)


@pytest.mark.long
def test_the_python_page(hospital):
    assert "nan" not in run(hospital, "python.md", "python")
    (ledger,) = LedgerFolder(folder=hospital / "data/ledgers").ledgers()
    assert (ledger.folder.name, len(ledger.entries())) == ("patients", 8)


@pytest.mark.long
def test_the_example_of_three_sites(tmp_path):
    pytest.importorskip("opendp", reason="needs the [sites] extra")
    words = [sys.executable, ROOT / "examples/three_sites.py", tmp_path]
    done = subprocess.run(words, env=fixed_noise.environment(), text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "What leaves a site" in done.stdout
    assert "risks are too low" in done.stdout.split("The model at east")[1]
    (release,) = tmp_path.glob("hub/artifacts/release/*")
    assert read_json(release / "report.json")["settings"]["sites"] == ["east", "north", "south"]


@pytest.mark.long
def test_the_page_on_your_own_model(hospital):
    # A user's own network sees one row at a time, which is slow on all the patients.
    lines = (hospital / "patients.csv").read_text().splitlines(keepends=True)
    (hospital / "patients.csv").write_text("".join(lines[:4000]))
    (hospital / "my_network.py").write_text(blocks("own-model.md", "python"))
    run(hospital, "own-model.md", "sh")
    assert len(list(hospital.glob("artifacts/release/*/student_source.py"))) == 1


@pytest.mark.long
def test_the_page_on_teachers_trained_elsewhere(hospital):
    shards, release = re.split("(?m)^(?=luigi)", blocks("outside-teachers.md", "sh"))[1:]
    assert "--name patients" in run_code(hospital, shards, "sh")
    run(hospital, "outside-teachers.md", "python")
    run_code(hospital, release, "sh")
    (report,) = hospital.glob("artifacts/release/*/report.json")
    assert read_json(report)["auroc"] > 0.65


@pytest.mark.long
def test_the_page_on_luigi(hospital):
    (hospital / "hospital.py").write_text(blocks("luigi.md", "python"))
    (hospital / "luigi.cfg").write_text(blocks("luigi.md", "ini"))
    assert "Reusing the answers" in run(hospital, "luigi.md", "sh")
    assert read_json(hospital / "published/report.json")["unit"] == "patient_id"


def test_every_command_names_a_task_and_its_flags():
    text = "\n".join(page.read_text() for page in PAGES).replace("\\\n", "")
    commands = re.findall(r"^ *luigi --module tasks (.*)", text, re.MULTILINE)
    assert len(commands) > 30
    for command in commands:
        task, *words = shlex.split(command, comments=True)
        flags = {word[2:].partition("=")[0].replace("-", "_") for word in words if word.startswith("--")}
        assert flags <= {*dict(getattr(tasks, task).get_params()), "scheduler_url", "workers"}, command


@each_page
def test_every_flag_and_source_file_that_a_page_names_exists(page):
    kinds = (getattr(tasks, name) for name in tasks.__all__ if name[0].isupper())
    known = {flag for kind in kinds for flag, _ in kind.get_params()} | LUIGIS_FLAGS
    text = page.read_text()
    assert {flag.replace("-", "_") for flag in re.findall(r"`[^`\n]*?(?<![\w-])--(\w[\w-]*)", text)} <= known
    paths = re.findall(r"`((?:pipeline|models|tasks|tests|examples|benchmarks)/[\w/.]*)`", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []


@each_page
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.is_file(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@each_page
def test_every_generated_part_is_up_to_date(page):
    text = page.read_text()
    assert generate.up_to_date(text, generate.stored_figures()) == text, "run python docs/tools/generate.py"


def test_that_check_sees_a_changed_figure_and_a_changed_flag(monkeypatch):
    figures = generate.stored_figures()
    figures["risk_scores"]["rows"][0][2] = "0.999"
    monkeypatch.setattr(tasks.RunPATE.seed.declared, "description", "Something else")
    for name in ("README.md", "docs/reference/results.md", "docs/reference/flags.md"):
        text = (ROOT / name).read_text()
        assert generate.up_to_date(text, figures) != text, name


def test_the_chart_is_up_to_date():
    assert accuracy_chart.stamp(generate.stored_figures()) in generate.CHART.read_text()


def test_every_measured_table_stands_once():
    shown = [name for page in PAGES for _, name, _ in generate.MARKED.findall(page.read_text())]
    assert sorted(shown) == sorted([*generate.stored_figures().keys() - {"gpu"}, *generate.PARTS])


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)}" not in readme] == []
