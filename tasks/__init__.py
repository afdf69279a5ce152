"""The Luigi tasks behind `luigi --module tasks <Task>`."""

from tasks.analyze_votes import AnalyzeVotes
from tasks.audit import AuditPrivacy
from tasks.configure import configure_luigi
from tasks.inspect_votes import InspectVotes
from tasks.labels import LabelPublicData
from tasks.predict import Predict
from tasks.privacy import AnalyzePrivacy
from tasks.run_pate import RunPATE
from tasks.show_ledger import ShowLedger
from tasks.student import TrainStudent
from tasks.teachers import CountVotes, PartitionData, TrainTeachers

__all__ = [
    "AnalyzePrivacy",
    "AnalyzeVotes",
    "AuditPrivacy",
    "CountVotes",
    "InspectVotes",
    "LabelPublicData",
    "PartitionData",
    "Predict",
    "RunPATE",
    "ShowLedger",
    "TrainStudent",
    "TrainTeachers",
]

configure_luigi()
