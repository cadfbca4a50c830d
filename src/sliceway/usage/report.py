"""Reads the days of a period, and adds them up."""

from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Literal

from sliceway.kube import paths
from sliceway.kube.client import Client, Json
from sliceway.usage import records
from sliceway.usage.records import DAY_LABEL, HOUR, Day

_DAYS_PER_PAGE = 50


@dataclass(slots=True)
class Report:
    """Chip-seconds by queue or namespace, and by family."""

    hours: range  # since 1970
    by: Literal["queue", "namespace"]
    namespace: str | None = None  # to count only this one
    queue: str | None = None
    problems: list[str] = field(default_factory=list)
    _sums: defaultdict[tuple[str, str], list[int]] = field(
        default_factory=lambda: defaultdict(lambda: [0, 0])
    )

    def add(self, day: Day) -> None:
        wanted = slice(max(0, self.hours.start - 24 * day.number), max(0, self.hours.stop - 24 * day.number))
        for row in day.rows:
            account = row.account
            if self.namespace in (None, account.namespace) and self.queue in (None, account.queue):
                sums = self._sums[getattr(account, self.by), account.family]
                sums[0] += sum(row.held[wanted])
                sums[1] += sum(row.productive[wanted])

    def rows(self) -> list[Json]:
        """Lost work is dated only roughly, so a short period's productive time is kept within its bounds."""
        return [
            {
                "name": name,
                "family": family,
                "chipHours": round(held / HOUR, 6),
                "productiveChipHours": round(min(max(0, productive), held) / HOUR, 6),
            }
            for (name, family), (held, productive) in sorted(self._sums.items())
            if held > 0
        ]

    async def read(self, client: Client) -> None:
        """A day that cannot be read is left out, and named in `problems`."""
        first, last = self.hours.start // 24, (self.hours.stop - 1) // 24
        selector = f"{DAY_LABEL}<{last + 1}" + (f",{DAY_LABEL}>{first - 1}" if first > 0 else "")
        async for record in list_days(client, selector):
            try:
                self.add(records.decode(record, Day))
            except (records.DamagedRecord, records.NewerRecord) as error:
                self.problems.append(str(error))


async def list_days(client: Client, selector: str = DAY_LABEL) -> AsyncIterator[Json]:
    token = None
    while True:
        params: Json = {"labelSelector": selector, "limit": _DAYS_PER_PAGE, "continue": token}
        page = await client.get(paths.usage_records(), **params)
        for record in page["items"]:
            yield record
        if not (token := page["metadata"].get("continue")):
            return
