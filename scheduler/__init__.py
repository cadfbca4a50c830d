"""The pure core that the controller and the simulator share. This is all that drivers may import."""

from sliceway.api.names import DEFAULT_QUEUE
from sliceway.scheduler import actions, events
from sliceway.scheduler.capacity.report import NodesWanted
from sliceway.scheduler.capacity.sources import slices_per_domain
from sliceway.scheduler.core import Scheduler
from sliceway.scheduler.errors import JobError
from sliceway.scheduler.explain import Explanation
from sliceway.scheduler.forecast import Forecast
from sliceway.scheduler.invariants import InvariantError
from sliceway.scheduler.metering import Reading
from sliceway.scheduler.model.borrowing import Borrower, Borrowing
from sliceway.scheduler.model.capacity import Answer, CapacitySource, Method, NodeRequest
from sliceway.scheduler.model.from_api import job_spec, queue_spec
from sliceway.scheduler.model.reasons import JobWarning, Reason, WarningReason
from sliceway.scheduler.model.replica import ReplicaStage
from sliceway.scheduler.model.request import GroupKey
from sliceway.scheduler.model.resource_quota import QuotaUsage, ResourceQuota, Scope
from sliceway.scheduler.model.slices import SlicePhase, SliceView
from sliceway.scheduler.model.spec import (
    ExitRule,
    FailureAction,
    JobSpec,
    MemorySpec,
    PodNeeds,
    QueueSpec,
    ReplicaSpec,
    RevisionKey,
    Settings,
)
from sliceway.scheduler.model.training.attempts import FAULTS, Attempt, Cause
from sliceway.scheduler.model.training.checkpoints import FolderTrouble, MemoryStep, ResumeSource
from sliceway.scheduler.model.training.failures import Failure
from sliceway.scheduler.model.training.ledger import Activity
from sliceway.scheduler.model.training.program import Straggler
from sliceway.scheduler.model.training.stages import FINAL, Phase, Stage
from sliceway.scheduler.persistence.present import Present
from sliceway.scheduler.persistence.record import RecordView, UnreadableRecord, revision_in, view_record
from sliceway.scheduler.persistence.record import decode as decode_record
from sliceway.scheduler.persistence.schema import Record
from sliceway.scheduler.placement.index import FitIndex, slices_that_fit
from sliceway.scheduler.placement.select import Site, place, sites
from sliceway.scheduler.placement.usable import usable_chips
from sliceway.scheduler.policy import Policy, RecoveryStrategy
from sliceway.scheduler.preemption.victims import Candidate, Search
from sliceway.scheduler.queues.accounts import borrowed_chips
from sliceway.scheduler.queues.quota import priority_to_preempt, quota_to_reclaim
from sliceway.scheduler.queues.tree import queue_problems
from sliceway.scheduler.views import ChipCounts, FleetView, JobSummary, JobView, QueueView, ReplicaView

__all__ = [
    "DEFAULT_QUEUE",
    "FAULTS",
    "FINAL",
    "Activity",
    "Answer",
    "Attempt",
    "Borrower",
    "Borrowing",
    "Candidate",
    "CapacitySource",
    "Cause",
    "ChipCounts",
    "ExitRule",
    "Explanation",
    "Failure",
    "FailureAction",
    "FitIndex",
    "FleetView",
    "FolderTrouble",
    "Forecast",
    "GroupKey",
    "InvariantError",
    "JobError",
    "JobSpec",
    "JobSummary",
    "JobView",
    "JobWarning",
    "MemorySpec",
    "MemoryStep",
    "Method",
    "NodeRequest",
    "NodesWanted",
    "Phase",
    "PodNeeds",
    "Policy",
    "Present",
    "QueueSpec",
    "QueueView",
    "QuotaUsage",
    "Reading",
    "Reason",
    "Record",
    "RecordView",
    "RecoveryStrategy",
    "ReplicaSpec",
    "ReplicaStage",
    "ReplicaView",
    "ResourceQuota",
    "ResumeSource",
    "RevisionKey",
    "Scheduler",
    "Scope",
    "Search",
    "Settings",
    "Site",
    "SlicePhase",
    "SliceView",
    "Stage",
    "Straggler",
    "UnreadableRecord",
    "WarningReason",
    "actions",
    "borrowed_chips",
    "decode_record",
    "events",
    "job_spec",
    "place",
    "priority_to_preempt",
    "queue_problems",
    "queue_spec",
    "quota_to_reclaim",
    "revision_in",
    "sites",
    "slices_per_domain",
    "slices_that_fit",
    "usable_chips",
    "view_record",
]
