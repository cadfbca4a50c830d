"""Nodes that an autoscaler can add, and what the core has asked of it."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import StrEnum, auto

from sliceway.scheduler.model.request import Request
from sliceway.scheduler.model.workload import Workload
from sliceway.topology.shape import Carve, Shape


class Method(StrEnum):
    """How an autoscaler is asked."""

    PENDING_PODS = "PendingPods"
    PROVISIONING_REQUEST = "ProvisioningRequest"


class Answer(StrEnum):
    """What a provider has said about a request. None of these makes a node usable."""

    WAITING = auto()
    PROVISIONED = auto()  # it has ordered the machines, or believes that they exist
    DECLINED = auto()  # it has none now, and will try again by itself
    FAILED = auto()  # it will do nothing more for this request


@dataclass(frozen=True, slots=True, eq=False)
class CapacitySource:
    """One entry of the operator's `capacity`."""

    key: str  # stays the same for as long as the entry is not edited
    title: str  # what messages call it
    shape: Shape  # of the domains that it adds
    carve: Carve
    max_slices: int  # in domains, counting those that exist
    timeout: float
    method: Method = Method.PENDING_PODS
    labels: tuple[tuple[str, str], ...] = ()  # of its nodes


@dataclass(frozen=True, slots=True)
class NodeRequest:
    """A request for the nodes of one slice."""

    id: int  # never used twice by one job
    source: CapacitySource
    near: str = ""  # a host whose `within` level the nodes must share


@dataclass(slots=True, eq=False)
class NodeOrder:
    """One workload's round of asking. It ends when the workload has its slices, or gives up."""

    since: float
    # The workload as it was when the round began. If either of the first two changes, the round ends.
    queue: str
    has_gang: bool
    quota_key: Hashable  # equal for workloads that count alike against the same ResourceQuotas

    requests: dict[int, NodeRequest] = field(default_factory=dict)
    provisioned: dict[int, None] = field(default_factory=dict)  # the ids of those that say so
    # Slices that came before any request said Provisioned. As many of the open requests are used up.
    unmatched: int = 0
    had: int = 0  # the workload's slices when it was last looked at
    deadlines: dict[CapacitySource, float] = field(default_factory=dict)
    declined: dict[CapacitySource, None] = field(default_factory=dict)  # asked only if no other has room
    exhausted: dict[CapacitySource, None] = field(default_factory=dict)  # not asked again in this round
    news: str = ""  # the provider's last word on an open request
    refusal: str = ""  # why the last source was given up

    @property
    def coming(self) -> int:
        return max(0, len(self.requests) - self.unmatched)


@dataclass(frozen=True, slots=True)
class BackOff:
    """No source could give slices of some kind, so nobody asks for them for a while."""

    failures: int
    until: float
    refusal: str


@dataclass(slots=True)
class Provisioning:
    """All the open orders, with totals of their requests."""

    orders: dict[str, dict[Workload, NodeOrder]] = field(default_factory=dict)  # by family
    back_offs: dict[str, dict[Request, BackOff]] = field(default_factory=dict)  # by family
    chips_by_source: Counter[CapacitySource] = field(default_factory=Counter)
    chips_by_queue: Counter[tuple[str, str]] = field(default_factory=Counter)  # by queue and family
    slices_by_quota: Counter[Hashable] = field(default_factory=Counter)
    version: int = 0  # rises when a back-off begins

    def order_of(self, workload: Workload) -> NodeOrder | None:
        orders = self.orders.get(workload.family)
        return orders.get(workload) if orders else None

    def back_off_of(self, workload: Workload, now: float) -> BackOff | None:
        """The back-off that keeps the workload from asking now, if any."""
        back_off = self.back_offs.get(workload.family, {}).get(workload.request)
        return back_off if back_off and now < back_off.until else None
