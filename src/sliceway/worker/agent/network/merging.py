"""Reports that wait at a relay, and how alike ones become one."""

from collections import defaultdict
from collections.abc import Iterator

from sliceway.worker.protocol import MOST_REPORTS
from sliceway.worker.protocol import coordinator_pb2 as pb

# With a largest report on top, this stays under the coordinator's limit for a message.
_BATCH_BYTES = 500_000
_LEFT = b""  # no report is empty


class PendingReports:
    """Keeps each member's reports in order. A newer report replaces an older one on the same subject."""

    def __init__(self) -> None:
        self._by_member: dict[int, dict[str, bytes]] = {}

    def __len__(self) -> int:
        """How many members have something to say."""
        return len(self._by_member)

    def add(self, member: int, subject: str, report: pb.Report) -> None:
        if subject == "state" and report.state.asked:
            # Nobody reads these of a worker that was told to stop, and without them most are alike.
            for name in ("exited_at", "output", "error", "raised_at", "is_echo"):
                report.state.ClearField(name)
        self._put(member, subject, report.SerializeToString())

    def left(self, member: int) -> None:
        self._put(member, "left", _LEFT)

    def take(self) -> Iterator[pb.RelayReports]:
        """Every member's first report, then every member's second, and so on."""
        waiting, self._by_member = self._by_member, {}
        rounds: defaultdict[int, defaultdict[bytes, list[int]]] = defaultdict(lambda: defaultdict(list))
        for member, reports in waiting.items():
            for position, report in enumerate(reports.values()):
                rounds[position][report].append(member)
        batch, size, count = pb.RelayReports(), 0, 0
        for alike in rounds.values():
            for report, members in alike.items():
                if size > _BATCH_BYTES or count + len(members) > MOST_REPORTS:
                    yield batch
                    batch, size, count = pb.RelayReports(), 0, 0
                merged = batch.reports.add(members=members)
                if report is not _LEFT:
                    merged.report.ParseFromString(report)
                size += len(report)
                count += len(members)
        yield batch

    def _put(self, member: int, subject: str, report: bytes) -> None:
        reports = self._by_member.setdefault(member, {})
        reports.pop(subject, None)
        reports[subject] = report
