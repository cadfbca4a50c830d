"""The chips that serving has given up lately, and may soon want again. Gangs do not grow onto them.

This is the scale-down window of a HorizontalPodAutoscaler, seen from the other side: a gang grows only into
what serving has not needed for a whole window. Without it, every ripple of traffic would restart it twice.
"""

from collections import deque
from dataclasses import dataclass, field

from sliceway.scheduler.model.request import Request
from sliceway.scheduler.placement.index import FitIndex


@dataclass(slots=True)
class _Freed:
    """The slices of one kind that replicas have given up."""

    domain: str  # of the last one. It tells which gangs could use them.
    times: deque[float] = field(default_factory=deque)  # oldest first


class Headroom:
    """That of one family."""

    def __init__(self) -> None:
        self._freed: dict[Request, _Freed] = {}

    def add(self, request: Request, domain: str, now: float) -> None:
        freed = self._freed.setdefault(request, _Freed(domain))
        freed.domain = domain
        freed.times.append(now)

    def use(self, request: Request) -> None:
        """A replica has been placed, which undoes the newest departure of one like it."""
        if freed := self._freed.get(request):
            freed.times.pop()
            if not freed.times:
                del self._freed[request]

    def expire(self, up_to: float) -> None:
        for request, freed in list(self._freed.items()):
            while freed.times and freed.times[0] <= up_to:
                freed.times.popleft()
            if not freed.times:
                del self._freed[request]

    def __bool__(self) -> bool:
        return bool(self._freed)

    def slices_beyond(self, fits: FitIndex) -> int:
        """How many of the index's free slices are not kept for serving."""
        kept = sum(
            len(freed.times) * request.shape.chips
            for request, freed in self._freed.items()
            if freed.domain in fits.by_domain
        )
        chips = fits.request.shape.chips
        return max(0, (sum(group.available for group in fits.groups.values()) * chips - kept) // chips)
