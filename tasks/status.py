"""Seeing what is on disk, and freeing it."""

import datetime
import shlex
import shutil
from collections import Counter
from pathlib import Path

from pipeline.disk import disposable_folders, folder_bytes, size_text
from pipeline.history import past_runs
from tasks.base import Command, Seen, Stage
from tasks.labels import LabelPublicData
from tasks.parameters import switch
from tasks.privacy import AnalyzePrivacy
from tasks.runs import RunChooser, flags_text, run_flags
from tasks.student import TrainStudent
from tasks.terminal import say, say_columns

LISTED_RUNS = 20


class Status(RunChooser, Command):
    """Show which stages of a run are done, missing or damaged, and list the earlier runs."""

    def run(self) -> None:
        try:
            self._show_stages(TrainStudent(**self.chosen))
        finally:  # they are worth seeing even if this run's files are gone
            self._show_runs()

    def _show_stages(self, student: TrainStudent) -> None:
        seen: Seen = {}
        groups: dict[str, list[tuple[str, Path | None]]] = {}
        for stage in _stages_of(student):
            name = "TrainTeachers" if stage.kind == "teachers" else stage.task_family
            groups.setdefault(name, []).append(stage.state(seen))
        rows = []
        for name, states in groups.items():
            counts, folders = (
                Counter(state for state, _ in states),
                [folder for _, folder in states if folder],
            )
            summary = (
                states[0][0]
                if len(states) == 1
                else ", ".join(f"{n} {state}" for state, n in sorted(counts.items()))
            )
            damaged = [folder for state, folder in states if state == "damaged"]
            place = (
                damaged[0]
                if damaged
                else (folders[0] if len(states) == 1 else folders[0].parent)
                if folders
                else ""
            )
            rows.append(
                [name, summary, size_text(sum(map(folder_bytes, folders))) if folders else "", str(place)]
            )
        title = f"Stages of RunPATE {shlex.join(flags_text(run_flags(student)))}".strip()
        say_columns(title, [["Stage", "State", "Size", "Path"], *rows])
        if any(state != "done" for states in groups.values() for state, _ in states):
            say(
                "Run that command to finish it. A stage after a missing or damaged one counts as "
                "missing until then."
            )

    def _show_runs(self) -> None:
        artifacts, rows = Path(self.artifacts_dir), []
        runs = past_runs(artifacts)
        for run in runs[:LISTED_RUNS]:
            has_release = run.release is not None and (artifacts / "release" / run.release).is_dir()
            used = datetime.datetime.fromtimestamp(run.time).strftime("%Y-%m-%d %H:%M")
            rows.append(
                [
                    used,
                    str(run.release) if has_release else "none",
                    shlex.join(flags_text(run.flags)) or "(defaults)",
                ]
            )
        if rows:
            say_columns(
                f"Runs in {artifacts} (the latest {len(rows)} of {len(runs)})",
                [["Last used", "Release", "Flags"], *rows],
            )
        else:
            say(f"\nThere are no runs in {artifacts}.")
        free = sum(map(folder_bytes, disposable_folders(artifacts)))
        say(
            f"\n{artifacts} holds {size_text(folder_bytes(artifacts))}, "
            f"of which FreeSpace would free {size_text(free)}."
        )


class FreeSpace(RunChooser, Command):
    """Delete the bulky artifacts, which any run can rebuild for free. Labels, releases and ledgers stay."""

    keep_run = switch("Keep the artifacts of the latest run, or of the one that the flags describe")
    dry_run = switch("Only say how much would be freed")

    def run(self) -> None:
        folders = disposable_folders(Path(self.artifacts_dir))
        if self.keep_run:
            seen: Seen = {}
            kept = {stage.state(seen)[1] for stage in _stages_of(TrainStudent(**self.chosen))}
            folders = [folder for folder in folders if folder not in kept]
        size = size_text(sum(map(folder_bytes, folders)))
        for folder in [] if self.dry_run else folders:
            shutil.rmtree(folder)
        say(
            f"{'Would free' if self.dry_run else 'Freed'} {size} in {self.artifacts_dir}. Labels, "
            "releases and ledgers stay."
        )


def _stages_of(student: TrainStudent) -> list[Stage]:
    """Every stage of the run, each after its inputs."""
    found: dict[Stage, None] = {}

    def visit(stage: Stage) -> None:
        if stage not in found:
            for earlier in stage.upstream().values():
                visit(earlier)
            found[stage] = None

    for last in (
        *student.clone(LabelPublicData).draw_stages().values(),
        student,
        student.clone(AnalyzePrivacy),
    ):
        visit(last)
    return list(found)
