"""The Luigi tasks behind `luigi --module tasks <Task>`."""

from tasks.commands.analyze_votes import AnalyzeVotes
from tasks.commands.audit import AuditPrivacy
from tasks.commands.compare import Compare
from tasks.commands.export import Export
from tasks.commands.inspect_votes import InspectVotes, vote_counts
from tasks.commands.plan import PlanPATE
from tasks.commands.predict import Predict
from tasks.commands.show_ledger import ShowLedger
from tasks.commands.status import FreeSpace, Status
from tasks.gradient.run import RunDPSGD, RunFederated
from tasks.pate.analysis import AnalyzePrivacy
from tasks.pate.labels import LabelPublicData
from tasks.pate.run import RunPATE
from tasks.pate.student import TrainStudent
from tasks.pate.teachers import CountVotes, PartitionData, TrainTeachers
from tasks.sites.commands import EnrolSite, JoinStudy, ProposeStudy, RunStudy
