"""Coordinating one job's agents, as a state machine with no I/O. Start with `coordinator.py`."""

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
