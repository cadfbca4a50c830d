"""A blocked workload's hold on the hosts that it could use. `admission/backfill.py` makes and applies it."""

from dataclasses import dataclass

from sliceway.scheduler.model.workload import Workload


@dataclass(slots=True, eq=False)
class Reservation:
    workload: Workload
    borrows: bool  # it would take its queue beyond its quota
    at_limit: bool  # its queue's limit holds it back
    rank: int = 0  # its position among the reservations of its cycle
    # Its expected start, with the version of the fleet for which that was worked out.
    cached_start: tuple[tuple[int, int], float] | None = None

    def concerns(self, other: Workload, within_quota: bool) -> bool:
        """Whether it applies to a workload behind it.

        It always applies within its own queue. It does not apply to other queues if its own limit is
        what blocks it, and a borrower cannot keep another queue from its quota.
        """
        if other.queue == self.workload.queue:
            return True
        return not self.at_limit and not (self.borrows and within_quota)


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
        if reservation.at_limit:
            self._at_limit.setdefault(reservation.workload.queue, []).append(reservation)
        else:
            self._shared.append(reservation)

    def ahead_in(self, queue: str | None) -> list[Reservation]:
        """Those that may concern a workload of this queue. With None, those that may concern every queue."""
        if queue is None or queue not in self._at_limit:
            return self._shared
        return sorted(self._shared + self._at_limit[queue], key=lambda each: each.rank)
