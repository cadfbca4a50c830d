"""Jobs' checkpoint folders, as the pretend workers see them."""

from collections import defaultdict
from collections.abc import Callable

from sliceway.worker.protocol import coordinator_pb2 as pb

_LISTED = 10


class Folder:
    """One job's checkpoints. A job that is submitted again under its name finds them there."""

    def __init__(self) -> None:
        self.committed: list[int] = []
        self.outage: pb.Checkpoints.Trouble.ValueType | None = None
        self.saves = 0
        self.failed_listings = 0
        self.seemed_missing = False  # in the latest listing that the coordinator asked for
        self.watchers: set[Callable[[], None]] = set()
        self._written: defaultdict[tuple[str, int, int], set[int]] = defaultdict(set)

    @property
    def newest(self) -> int:
        return max(self.committed, default=0)

    def write(self, job: str, attempt: int, step: int, rank: int, ranks: int) -> None:
        """A checkpoint is committed only once every rank has written its part of the same step."""
        written = self._written[job, attempt, step]
        written.add(rank)
        if len(written) == ranks:
            self.committed.append(step)
            self.saves += 1
            self._notify()

    def set_outage(self, trouble: pb.Checkpoints.Trouble.ValueType | None) -> None:
        self.outage = trouble
        self._notify()

    def listing(self, attempt: int, scan: int) -> pb.Checkpoints:
        """What an agent would report. `scan` is 0 if nobody asked."""
        if scan:
            self.seemed_missing = self.outage == pb.Checkpoints.MISSING
        if self.outage is not None:
            self.failed_listings += bool(scan)
            return pb.Checkpoints(attempt=attempt, scan=scan, trouble=self.outage, problem="an outage")
        steps = sorted(set(self.committed))[-_LISTED:]
        committed = [pb.Checkpoint(step=step, path=f"/saved/{step}") for step in steps]
        return pb.Checkpoints(attempt=attempt, scan=scan, known=True, committed=committed)

    def _notify(self) -> None:
        for watcher in list(self.watchers):
            watcher()
