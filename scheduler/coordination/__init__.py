"""Coordinating one job's agents, as a state machine with no I/O.

The scheduler decides what a job should do. The coordinator gets each of the job's agents to do it, and turns
their reports into the scheduler's events. Start with `coordinator.py`.

    its interface       reports.py (in), orders.py and outbox.py (out)
    pods and agents     members.py, roster.py, relays.py
    before an attempt   survey.py, over listing.py (storage) and memory.py (in-memory checkpoints)
    during an attempt   attempt.py, save_plan.py, stragglers.py
    ending an attempt   crashes.py, stops.py, stack_dumps.py
"""

from sliceway.scheduler.coordination import orders, reports
from sliceway.scheduler.coordination.coordinator import Coordinator
from sliceway.scheduler.coordination.crashes import FirstCrash
from sliceway.scheduler.coordination.memory import MemoryCopies, keeper_of
from sliceway.scheduler.coordination.relays import uses_relays
from sliceway.scheduler.coordination.reports import PodKey
from sliceway.scheduler.coordination.stops import StopBarrier

__all__ = [
    "Coordinator",
    "FirstCrash",
    "MemoryCopies",
    "PodKey",
    "StopBarrier",
    "keeper_of",
    "orders",
    "reports",
    "uses_relays",
]
