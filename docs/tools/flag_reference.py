"""The reference of flags, from their declarations."""

import math
import re

from tables import markdown

import tasks
from pipeline.messages import flag
from pipeline.spec.declaring import Flag, Heading
from tasks.runtime.parameters import help_text

# They take the flags of a whole run, so that one of their names can replace the run's in a command.
LIKE_A_RUN = {
    *("PartitionData", "TrainTeachers", "CountVotes", "LabelPublicData", "TrainStudent", "AnalyzePrivacy"),
    *("InspectVotes", "Status", "FreeSpace", "ShowLedger", "SurveyData"),
}
RUNS = ["Compare", "RunDPSGD", "RunFederated", "RunPATE"]
DEFAULT = re.compile(r" \(default: (.*)\)")
WITH_A_FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*(?:=[^\s,]+(?:,\d+)*)?")


def text() -> str:
    """Return a section for each group of shared flags, and then one for each task that has others."""
    takers: dict[Flag[object], list[str]] = {}
    for task in sorted(name for name in tasks.__all__ if name[0].isupper()):
        for _, parameter in getattr(tasks, task).get_params():
            takers.setdefault(parameter.declared, []).append(task)
    # Compare takes some of a run's flags as lists. Its page names them.
    takers = {each: names for each, names in takers.items() if not (each.heading and names == ["Compare"])}
    flags = sorted(takers, key=lambda each: (each.name, takers[each]))

    sections = []
    for heading in Heading:
        rows = [[*_row(each), _listed(takers[each])] for each in flags if each.heading == heading]
        sections.append(f"## {heading}\n\n" + markdown(["Flag", "Meaning", "Default", "Tasks"], rows))
    own = {each: _not_like_a_run(takers[each]) for each in flags if each.heading is None}
    for task in sorted({task for names in own.values() for task in names}):
        rows = [_row(each) for each, names in own.items() if task in names]
        sections.append(f"## {task}'s own flags\n\n" + markdown(["Flag", "Meaning", "Default"], rows))
    return "\n\n".join(sections)


def _row(declared: Flag[object]) -> list[str]:
    described = help_text(declared)
    default = DEFAULT.search(described)
    assert default, described
    meaning = DEFAULT.sub("", described).rstrip(".") + "."
    if declared.limits:
        low, high = (f"{each:,.12g}" for each in declared.limits)
        meaning += f" At least {low}." if math.isinf(declared.limits[1]) else f" From {low} to {high}."
    cells = flag(declared.name), meaning, default[1]
    return [WITH_A_FLAG.sub(r"`\g<0>`", each) for each in cells]


def _not_like_a_run(names: list[str]) -> list[str]:
    is_of_a_run = any(name in RUNS for name in names)
    return [name for name in names if not (is_of_a_run and name in LIKE_A_RUN)]


def _listed(names: list[str]) -> str:
    names = _not_like_a_run(names)
    if set(RUNS) <= set(names):
        names = ["Every run", *(name for name in names if name not in RUNS)]
    return ", ".join(names)
