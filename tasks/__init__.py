"""The Luigi tasks behind `luigi --module tasks <Task>`."""

from tasks.analyze_votes import AnalyzeVotes
from tasks.audit import AuditPrivacy
from tasks.compare import Compare
from tasks.configure import configure_luigi
from tasks.inspect_votes import InspectVotes, vote_counts
from tasks.labels import LabelPublicData
from tasks.plan import PlanPATE
from tasks.predict import Predict
from tasks.privacy import AnalyzePrivacy
from tasks.run_pate import RunPATE
from tasks.run_training import RunDPSGD, RunFederated
from tasks.show_ledger import ShowLedger
from tasks.status import FreeSpace, Status
from tasks.student import TrainStudent
from tasks.teachers import CountVotes, PartitionData, TrainTeachers

__all__ = [
    "AnalyzePrivacy",
    "AnalyzeVotes",
    "AuditPrivacy",
    "Compare",
    "CountVotes",
    "FreeSpace",
    "InspectVotes",
    "LabelPublicData",
    "PartitionData",
    "PlanPATE",
    "Predict",
    "RunDPSGD",
    "RunFederated",
    "RunPATE",
    "ShowLedger",
    "Status",
    "TrainStudent",
    "TrainTeachers",
    "vote_counts",
]

configure_luigi()
