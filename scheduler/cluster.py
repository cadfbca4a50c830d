"""The part of the core's state that admission and preemption read. It holds workloads of any kind."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from sliceway.scheduler.model.workload import Workload
from sliceway.scheduler.placement.fleet import Fleet
from sliceway.scheduler.placement.headroom import Headroom
from sliceway.scheduler.placement.index import FitIndexCache
from sliceway.scheduler.queues.pending import PendingQueue
from sliceway.scheduler.queues.quota import Quotas
from sliceway.scheduler.queues.reservation import Reservations
from sliceway.scheduler.queues.resource_quotas import ResourceQuotas
from sliceway.scheduler.queues.walk import Walk


@dataclass(slots=True, eq=False)
class Cycle:
    """One admission cycle of a family: how far it has come, and what it has reserved."""

    reservations: Reservations
    walk: Walk | None = None
    is_complete: bool = False  # nobody else can start in it, though its walk may have stopped early
    tries: int = 0
    next_outlook: int = 0  # the number of tries at which it next asks whether it can stop
    requeued: int = 0  # its ordering's count of requeued gangs, as of its last pause


@dataclass(slots=True, kw_only=True)
class Cluster:
    """The hosts, the queues, and the workloads that hold chips or wait for them."""

    now: float = 0
    fleet: Fleet = field(default_factory=Fleet)
    indexes: FitIndexCache = field(init=False)
    quotas: Quotas = field(init=False)
    resource_quotas: ResourceQuotas = field(default_factory=ResourceQuotas)
    pending: PendingQueue = field(init=False)
    cycles: dict[str, Cycle] = field(default_factory=dict)  # the newest of each family
    # By family: the gangs that may be shrunk, and the chips that are kept free for serving.
    elastic: defaultdict[str, dict[Workload, None]] = field(default_factory=lambda: defaultdict(dict))
    headroom: defaultdict[str, Headroom] = field(default_factory=lambda: defaultdict(Headroom))
    served: Counter[tuple[str, str]] = field(default_factory=Counter)  # replicas' chips, by queue and family

    def __post_init__(self) -> None:
        self.indexes = FitIndexCache(self.fleet)
        self.quotas = Quotas(lambda family: self.fleet.family(family).in_service, lambda: self.now)
        self.pending = PendingQueue(self.resource_quotas)
