"""The times at which a family's hosts start to drain because they are about to end."""

from bisect import bisect_left, insort

from sliceway.scheduler.model.request import Request, outlasting


class HostEnds:
    """One time for each host that has a known end, in order."""

    def __init__(self) -> None:
        self.times: list[float] = []
        self.version = 0

    def add(self, time: float) -> None:
        insort(self.times, time)
        self.version += 1

    def remove(self, time: float) -> None:
        del self.times[bisect_left(self.times, time)]
        self.version += 1

    def lasting_until(self, request: Request, time: float) -> Request:
        """The request, for only those hosts that are still there at this time.

        It names the last end before that time, so all times between two ends share a request and an index.
        """
        earlier = bisect_left(self.times, time)
        return outlasting(request, self.times[earlier - 1]) if earlier else request

    def first_from(self, time: float) -> float | None:
        index = bisect_left(self.times, time)
        return self.times[index] if index < len(self.times) else None
