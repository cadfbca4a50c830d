"""A blocked workload's hold on the hosts that it could use. `admission/backfill.py` makes and applies it."""

from dataclasses import dataclass

from sliceway.scheduler.model.workload import Workload


@dataclass(slots=True, eq=False)
class Reservation:
    workload: Workload
    borrows: bool  # it would take its queue beyond its quota
    at_limit: bool  # its queue's limit holds it back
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
