"""The pure core that the controller and the simulator share. This is all that drivers may import."""

from sliceway.scheduler import actions, events
from sliceway.scheduler.core import Scheduler
from sliceway.scheduler.explain import Explanation
from sliceway.scheduler.model.from_api import job_spec, queue_spec
from sliceway.scheduler.model.job import FAULTS, Attempt, Cause, Failure
from sliceway.scheduler.model.ledger import Activity
from sliceway.scheduler.model.slices import SlicePhase, SliceView
from sliceway.scheduler.model.spec import DEFAULT_QUEUE, JobSpec, QueueSpec, Settings
from sliceway.scheduler.model.stages import Phase, Stage
from sliceway.scheduler.persistence.record import Record, UnreadableRecord
from sliceway.scheduler.persistence.record import decode as decode_record
from sliceway.scheduler.persistence.restore import TakeoverError
from sliceway.scheduler.views import JobView

__all__ = [
    "DEFAULT_QUEUE",
    "FAULTS",
    "Activity",
    "Attempt",
    "Cause",
    "Explanation",
    "Failure",
    "JobSpec",
    "JobView",
    "Phase",
    "QueueSpec",
    "Record",
    "Scheduler",
    "Settings",
    "SlicePhase",
    "SliceView",
    "Stage",
    "TakeoverError",
    "UnreadableRecord",
    "actions",
    "decode_record",
    "events",
    "job_spec",
    "queue_spec",
]
