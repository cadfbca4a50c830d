"""The part of the core's state that admission and preemption read. It holds workloads of any kind."""

from dataclasses import dataclass, field

from sliceway.scheduler.placement.fleet import Fleet
from sliceway.scheduler.placement.index import FitIndexCache
from sliceway.scheduler.queues.pending import PendingQueue
from sliceway.scheduler.queues.quota import Quotas
from sliceway.scheduler.queues.reservation import Reservation
from sliceway.scheduler.queues.resource_quotas import ResourceQuotas


@dataclass(slots=True, kw_only=True)
class Cluster:
    """The hosts, the queues, and the workloads that hold chips or wait for them."""

    now: float = 0
    fleet: Fleet = field(default_factory=Fleet)
    indexes: FitIndexCache = field(init=False)
    quotas: Quotas = field(default_factory=Quotas)
    resource_quotas: ResourceQuotas = field(default_factory=ResourceQuotas)
    pending: PendingQueue = field(init=False)
    reservations: dict[str, list[Reservation]] = field(default_factory=dict)  # of the last cycle, by family

    def __post_init__(self) -> None:
        self.indexes = FitIndexCache(self.fleet)
        self.pending = PendingQueue(self.resource_quotas)
