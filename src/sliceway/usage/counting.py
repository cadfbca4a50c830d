"""Turns the core's running totals into chip-seconds by hour. There is no I/O here."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from sliceway.scheduler import Reading, ReplicaView
from sliceway.usage.records import DAY, HOUR, KEPT_DAYS, Account, Cursor, Day, Entry, Journal, Row

# A cursor outlives its job by this long. A new leader may find that the job's end was never stored.
SETTLING_SECONDS = 600
# A day names this many accounts. Later ones lose their namespace, and then their queue, but still count.
MOST_ACCOUNTS = 1000
MOST_ROWS = 1200
OTHER = "(other)"


def count(last: Journal, jobs: Iterable[Reading], replicas: Iterable[ReplicaView], now: float) -> Journal:
    """The next journal, whose entries are all that has been used since the last one."""
    # Days tell journals apart by this time, so it must rise even if the clock steps back.
    counted_at = max(now, last.counted_at + 0.001)
    settled_before = max(last.settled_before, now - SETTLING_SECONDS)
    cursors = dict(last.cursors)
    sums: defaultdict[tuple[int, Account], list[int]] = defaultdict(lambda: [0, 0])

    for reading in (*jobs, *_replica_readings(last, replicas, now)):
        seen_at = math.ceil(now if reading.finished_at is None else reading.finished_at)
        cursor = Cursor(round(reading.held), round(reading.productive), seen_at)
        before = cursors.get(reading.id)
        if before is None:
            before = cursor if reading.started_at < last.settled_before else Cursor(0, 0, 0)
        cursors[reading.id] = cursor
        account = Account(reading.queue, reading.namespace, reading.family)
        for column, change in enumerate((cursor.held - before.held, cursor.productive - before.productive)):
            for hour, part in _by_hour(change, reading):
                sums[hour, account][column] += part

    return Journal(
        counted_at=counted_at,
        settled_before=settled_before,
        cursors={key: cursor for key, cursor in cursors.items() if cursor.seen_at >= settled_before},
        entries=[Entry(hour, account, *both) for (hour, account), both in sums.items()],
    )


def add(day: Day, journal: Journal) -> bool:
    """Adds the journal's entries for this day, unless it has them already. Returns whether it did."""
    if day.counted_at >= journal.counted_at:
        return False
    day.counted_at = journal.counted_at
    rows = {row.account: row for row in day.rows}
    for entry in journal.entries:
        number, hour = divmod(entry.hour, 24)
        if number == day.number:
            row = _row_for(rows, entry.account)
            row.held[hour] += entry.held
            row.productive[hour] += entry.productive
    day.rows = list(rows.values())
    return True


def _row_for(rows: dict[Account, Row], account: Account) -> Row:
    if account not in rows and len(rows) >= MOST_ACCOUNTS:
        account = account._replace(namespace=OTHER)
    if account not in rows and len(rows) >= MOST_ROWS:
        account = account._replace(queue=OTHER)
    if account not in rows:
        rows[account] = Row(account, [0] * 24, [0] * 24)
    return rows[account]


def _by_hour(chip_seconds: int, reading: Reading) -> Iterator[tuple[int, int]]:
    """Lays a change back in time from when the job last held chips, at the rate at which it uses them.

    So hours without a leader get their share, and lost work is taken from the hours that were given it.
    """
    sign = -1 if chip_seconds < 0 else 1
    left = abs(chip_seconds)
    end = reading.until
    first = int(max(0, reading.started_at, end - KEPT_DAYS * DAY) // HOUR)
    hour = int(end // HOUR)
    while left:
        part = left if hour <= first else min(left, round((end - hour * HOUR) * reading.chips))
        if part:
            yield hour, sign * part
        left -= part
        end = hour * HOUR
        hour -= 1


def _replica_readings(last: Journal, replicas: Iterable[ReplicaView], now: float) -> Iterator[Reading]:
    """A replica has no record, so its total is kept in its cursor. It has no work to lose."""
    for replica in replicas:
        if replica.bound_at is None or replica.slice is None:
            continue
        spec = replica.spec
        key = f"replica/{replica.id}"
        cursor = last.cursors.get(key)
        # A new leader adopts bound replicas afresh, so `bound_at` would leave out the time without one.
        goes_on = cursor and replica.created_at <= last.counted_at <= cursor.seen_at
        since = last.counted_at if goes_on else max(replica.bound_at, last.counted_at)
        total = (cursor.held if cursor else 0) + spec.shape.chips * max(0, now - since)
        account = (spec.queue, spec.namespace, spec.shape.family)
        yield Reading(key, *account, total, total, spec.shape.chips, now, since, None)
