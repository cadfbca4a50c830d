"""Keeps the journal and the days in the Kubernetes API."""

import logging
from collections.abc import Callable
from contextlib import suppress

from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client, Json
from sliceway.usage import counting, records
from sliceway.usage.records import DAY, DAY_LABEL, JOURNAL, KEPT_DAYS, Day, Journal
from sliceway.usage.report import list_days

log = logging.getLogger(__name__)


class UsageStore:
    """A count is first stored in the journal, and then added to its days, which is safe to repeat.

    Every write carries a resourceVersion. After any failure the store reads again what is there, so it does
    not matter whether the write landed, or whether another leader has written since.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._journal: Journal | None = None
        self._today: Day | None = None
        self._versions: dict[str, str | None] = {}  # by name; None for a record that does not exist
        self._pruned_on = 0

    async def record(self, count: Callable[[Journal], Journal]) -> None:
        """Stores what `count` makes of the last journal. Raises ApiError or NewerRecord."""
        last, self._journal = self._journal, None
        if last is None:
            self._today = None
            last = await self._read_journal()
            await self._add_to_days(last)
        journal = count(last)
        if not (journal.entries or last.entries) and journal.cursors.keys() <= last.cursors.keys():
            self._journal = last
            return
        await self._write(journal)
        await self._add_to_days(journal)
        self._journal = journal

    async def prune(self, now: float) -> None:
        """Deletes the days that are too old, once a day."""
        today = int(now // DAY)
        if today != self._pruned_on:
            await self._client.delete(paths.usage_records(), labelSelector=f"{DAY_LABEL}<{today - KEPT_DAYS}")
            self._pruned_on = today

    async def _read_journal(self) -> Journal:
        if journal := await self._read(JOURNAL, Journal):
            return journal
        # If the journal was deleted, the days have counted the jobs up to some time. Go on from now.
        latest = 0.0
        async for record in list_days(self._client):
            with suppress(records.DamagedRecord):
                latest = max(latest, records.decode(record, Day).counted_at)
        return Journal(counted_at=latest, settled_before=latest)

    async def _add_to_days(self, journal: Journal) -> None:
        for number in sorted({entry.hour // 24 for entry in journal.entries}):
            day = self._today
            if day is None or day.number != number:
                day = self._today = await self._read(records.day_name(number), Day) or Day(number)
            if counting.add(day, journal):
                await self._write(day)

    async def _read(self, name: str, kind: type[records.T]) -> records.T | None:
        """None if it is missing or damaged. The next write then replaces it."""
        try:
            record = await self._client.get(paths.usage_records(name))
        except ApiError as error:
            if error.status != 404:
                raise
            self._versions[name] = None
            return None
        self._versions[name] = record["metadata"]["resourceVersion"]
        try:
            return records.decode(record, kind)
        except records.DamagedRecord as error:
            log.warning("%s; starting it afresh", error)
            return None

    async def _write(self, content: Day | Journal) -> None:
        record = records.encode(content)
        name = record["metadata"]["name"]
        stored: Json
        if version := self._versions[name]:
            record["metadata"]["resourceVersion"] = version
            stored = await self._client.replace(paths.usage_records(name), record)
        else:
            stored = await self._client.create(paths.usage_records(), record)
        self._versions[name] = stored["metadata"]["resourceVersion"]
