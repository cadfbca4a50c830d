"""What kind of slice a workload asks for."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from sliceway.topology.constraints import Constraints
from sliceway.topology.host import DomainInfo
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

    def group_of(self, info: DomainInfo) -> GroupKey | None:
        """None if the domain has no label for the `within` level."""
        level = "" if self.within is None else info.level(self.within)
        if level is None:
            return None
        return GroupKey(level, info.chips_per_host if info.carve is Carve.WHOLE else 0)


@lru_cache(maxsize=4096)
def request_for(shape: Shape, constraints: Constraints | None, within: str | None) -> Request:
    return Request(shape, constraints, within)
