"""A blocked workload's hold on the hosts that it could use. `admission/backfill.py` makes and applies it."""

from dataclasses import dataclass

from sliceway.scheduler.model.workload import Workload
from sliceway.scheduler.queues.accounts import Account, QueueUsage


@dataclass(slots=True, eq=False)
class Reservation:
    workload: Workload
    usage: QueueUsage  # of its queue
    guarantee: int  # see `QueueUsage.guarantee`
    limited_by: Account | None  # the nearest queue or branch whose limit holds it back
    rank: int = 0  # its position among the reservations of its cycle
    # Its expected start, with the version of the fleet for which that was worked out.
    cached_start: tuple[tuple[int, int], float] | None = None

    @property
    def terms(self) -> tuple[object, ...]:
        return self.usage, self.guarantee, self.limited_by

    def concerns(self, other: QueueUsage, guarantee: int) -> bool:
        """Whether it applies to a workload behind it, of that queue and with that guarantee.

        It always applies within its own queue. If a limit blocks it, it applies only to the queues that
        share this limit. And a borrower cannot keep another queue from a quota that covers only that one.
        """
        if other is self.usage:
            return True
        if self.limited_by is not None and not other.is_in(self.limited_by):
            return False
        return guarantee <= self.guarantee or not (
            self.guarantee <= self.usage.depth_in_common(other) < guarantee
        )


class Reservations:
    """Those of one admission cycle, in the order in which it made them."""

    __slots__ = ("_at_limit", "_shared", "by_workload", "earlier", "in_order")

    def __init__(self, last: "Reservations | None" = None) -> None:
        self.in_order: list[Reservation] = []
        self.by_workload: dict[Workload, Reservation] = {}
        self.earlier: dict[Workload, Reservation] = last.by_workload if last else {}  # of the cycle before
        self._shared: list[Reservation] = []
        self._at_limit: dict[str, list[Reservation]] = {}  # by queue, since they concern no other

    def add(self, reservation: Reservation) -> None:
        reservation.rank = len(self.in_order)
        self.in_order.append(reservation)
        self.by_workload[reservation.workload] = reservation
        if reservation.limited_by is reservation.usage:
            self._at_limit.setdefault(reservation.workload.queue, []).append(reservation)
        else:
            self._shared.append(reservation)

    def ahead_in(self, queue: str | None) -> list[Reservation]:
        """Those that may concern a workload of this queue. With None, those that may concern others."""
        if queue is None or queue not in self._at_limit:
            return self._shared
        return sorted(self._shared + self._at_limit[queue], key=lambda each: each.rank)
