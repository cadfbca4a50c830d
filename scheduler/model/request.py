"""What kind of slice a workload asks for."""

from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import NamedTuple

from sliceway.topology.constraints import Constraints
from sliceway.topology.host import DomainInfo, Resources
from sliceway.topology.shape import Carve, Shape


class GroupKey(NamedTuple):
    """Names a set of domains. All the slices of a gang lie within one such group."""

    level: str  # the value of the gang's `within` level; empty if it has none
    chips_per_host: int  # 0 where hosts of different sizes may be mixed


@dataclass(frozen=True, slots=True, eq=False)
class Request:
    """One kind of slice. Requests are compared by identity, for speed, so get them from `request_for`."""

    shape: Shape
    constraints: Constraints | None
    within: str | None
    # A request that fits wherever this one does: the same without CPU and memory, or else the bare shape.
    # Many requests have one in common, so what is worked out for it can rule them all out.
    wider: "Request | None" = None
    outlasts: float | None = None  # if set, it is `wider` without the hosts that start to drain by then

    @property
    def anywhere(self) -> "Request":
        """The request for this shape on any hosts."""
        return self.wider.anywhere if self.wider else self

    def group_of(self, info: DomainInfo) -> GroupKey | None:
        """None if the domain has no label for the `within` level."""
        level = "" if self.within is None else info.level(self.within)
        if level is None:
            return None
        return GroupKey(level, info.chips_per_host if info.carve is Carve.WHOLE else 0)


@lru_cache(maxsize=4096)
def request_for(shape: Shape, constraints: Constraints | None, within: str | None) -> Request:
    if constraints and constraints.requests.amounts:
        wider = request_for(shape, replace(constraints, requests=Resources()), within)
    elif constraints or within:
        wider = _bare(shape)
    else:
        return _bare(shape)
    return Request(shape, constraints, within, wider)


def outlasting(request: Request, time: float | None) -> Request:
    """The request, without the hosts whose ends make them drain by this time. None lifts that again."""
    if request.outlasts is None or request.wider is None:
        return request if time is None else _outlasting(request, time)
    if time is None:
        return request.wider
    return request if time <= request.outlasts else _outlasting(request.wider, time)


@lru_cache(maxsize=4096)
def _outlasting(request: Request, time: float) -> Request:
    return Request(request.shape, request.constraints, request.within, request, time)


@cache
def _bare(shape: Shape) -> Request:
    return Request(shape, None, None)
