"""`sliceway usage`: the chip-hours that each queue or namespace held, and how many of them were kept."""

import csv
import io
import math
import re
import time
from collections import Counter
from datetime import UTC, datetime
from typing import Literal

from sliceway.api.durations import parse_duration
from sliceway.api.errors import InputError, SlicewayError, quoted
from sliceway.api.names import format_time
from sliceway.cli.commands.target import Target
from sliceway.cli.terminal import Format, percent, print_data, print_err, print_out, print_table
from sliceway.kube.client import ApiError, Client, Json
from sliceway.usage.records import DAY, HOUR, KEPT_DAYS
from sliceway.usage.report import Report

_COLUMNS = ("name", "family", "chipHours", "productiveChipHours")
_MONTHS = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|"
    "nov(ember)?|dec(ember)?"
)
_WORD_THAT_IS_A_VALUE = re.compile(rf"true|false|({_MONTHS})[-.0-9]+")


def run(
    target: Target,
    since: str,
    until: str | None,
    by: Literal["queue", "namespace"],
    queue: str | None,
    output: str | None,
) -> None:
    now = time.time()
    report = Report(_hours(since, until, now), by, target.namespace, queue)

    async def fetch(client: Client, _: str) -> None:
        try:
            await report.read(client)
        except ApiError as error:
            if error.status == 403:
                raise SlicewayError(f"{error}; ask an operator for the role sliceway-view-fleet") from None
            if error.status == 404:
                raise SlicewayError("this cluster records no usage yet; run `sliceway install`") from None
            raise

    target.run(fetch)
    for problem in report.problems:
        print_err(f"warning: {problem}; that day is left out")
    if report.hours.start * HOUR < (now // DAY - KEPT_DAYS) * DAY:
        print_err(f"warning: usage is kept for {KEPT_DAYS} days, and this period begins before that")

    start, end = format_time(report.hours.start * HOUR), format_time(min(now, report.hours.stop * HOUR))
    rows = report.rows()
    if output == "csv":
        print_out(_as_csv(rows))
    elif output:
        print_data({"since": start, "until": end, "by": by, "rows": rows}, Format(output))
    elif rows:
        _print_table(rows, by)
        print_out(f"\nFrom {start} to {end}. Productive hours are those whose work was kept.")
    else:
        print_err(f"No chips were held from {start} to {end}.")


def _hours(since: str, until: str | None, now: float) -> range:
    """Both ends move back to a whole hour, so that periods which meet share none."""
    start = _moment(since, "--since", now)
    end = now if until is None else _moment(until, "--until", now)
    if start > now:
        raise InputError(f"--since {quoted(since)} is in the future")
    # The next hour too, in case the controller's clock is ahead of this one.
    stop = math.floor(now / HOUR) + 2 if end >= now else math.floor(end / HOUR)
    hours = range(max(0, math.floor(start / HOUR)), stop)
    if not hours or end < start:
        raise InputError("--until must be in a later hour than --since, because usage is kept by the hour")
    return hours


def _moment(text: str, flag: str, now: float) -> float:
    try:
        moment = datetime.fromisoformat(text.strip())
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except ValueError:
        pass
    try:
        return now - parse_duration(text)
    except InputError:
        raise InputError(
            f"{flag} {quoted(text)} is neither a time ago, such as 7d, nor a date, such as 2026-03-01 or "
            "2026-03-01T09:00+01:00"
        ) from None


def _as_csv(rows: list[Json]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_COLUMNS)
    for row in rows:
        hours = (f"{row[column]:.6f}" for column in _COLUMNS[2:])
        writer.writerow((_as_text_cell(row["name"]), _as_text_cell(row["family"]), *hours))
    return text.getvalue().removesuffix("\n")


def _as_text_cell(name: str) -> str:
    """A spreadsheet runs a cell like =A1, and changes one like 007, 1e5 or mar-26. A quote stops it."""
    is_word = name[:1].isalpha() and not _WORD_THAT_IS_A_VALUE.fullmatch(name)
    return name if is_word or name.startswith("(") else f"'{name}"


def _print_table(rows: list[Json], by: str) -> None:
    totals = Counter[str]()
    for row in rows:
        totals[row["family"]] += row["chipHours"]
    table = (
        (
            row["name"],
            row["family"],
            f"{row['chipHours']:,.2f}",
            percent(row["chipHours"] / totals[row["family"]]),
            f"{row['productiveChipHours']:,.2f}",
            percent(row["productiveChipHours"] / row["chipHours"]),
        )
        for row in rows
    )
    print_table((by.upper(), "FAMILY", "CHIP-HOURS", "SHARE", "PRODUCTIVE", "KEPT"), table)
