"""The Luigi tasks behind `luigi --module tasks <Task>`."""

import importlib
from typing import Any

import pipeline  # noqa: F401 - first, as it says what to do on Windows, where Luigi's import fails
from tasks.runtime.configure import named_task

MODULES = {
    "AnalyzeVotes": "commands.analyze_votes",
    "AuditPrivacy": "commands.audit",
    "Compare": "commands.compare",
    "Evaluate": "commands.evaluate",
    "Export": "commands.export",
    **dict.fromkeys(("InspectVotes", "vote_counts"), "commands.inspect_votes"),
    "PlanPATE": "commands.plan",
    "Predict": "commands.predict",
    "SurveyData": "commands.survey",
    "ShowLedger": "commands.show_ledger",
    **dict.fromkeys(("FreeSpace", "Status"), "commands.status"),
    **dict.fromkeys(("RunDPSGD", "RunFederated"), "gradient"),
    **dict.fromkeys(("RunPATE", "PartitionData", "TrainTeachers", "CountVotes"), "pate"),
    **dict.fromkeys(("LabelPublicData", "TrainStudent", "AnalyzePrivacy"), "pate"),
    **dict.fromkeys(("EnrolSite", "JoinStudy", "ProposeStudy", "RunStudy"), "study"),
}
__all__ = list(MODULES)


def __getattr__(name: str) -> Any:
    if name not in MODULES:
        raise AttributeError(f"module 'tasks' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tasks.{MODULES[name]}"), name)


# Luigi builds its parser six times, from every flag of every task it knows, so a command loads only its own.
for _name in [_named] if (_named := named_task()) in MODULES else MODULES:
    globals()[_name] = __getattr__(_name)
