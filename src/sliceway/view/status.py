"""Reads a status that may be damaged or forged. A bad field is left out and named; the others are kept."""

import math
from collections.abc import Iterator

from sliceway.api.errors import InputError, quoted
from sliceway.api.names import parse_time
from sliceway.api.queue import QueueStatus
from sliceway.api.status import MultisliceJobStatus
from sliceway.api.validation import M, validate_leniently
from sliceway.kube.client import Json

_LAST_TIME = parse_time("9999-01-01T00:00:00Z")
_LONGEST_WORD = 100  # of a phase or a reason
_MOST_KEYS = 256  # activities of a job, or families of a queue
_HIGHEST_GOODPUT = 2  # a share; the margin is for clocks that have been set back


def read_job_status(data: Json) -> tuple[MultisliceJobStatus, list[str]]:
    """Returns a status whose times parse and whose shares can be computed, and what was left out of it."""
    status, problems = _without_invalid_fields(MultisliceJobStatus, data)
    if senseless := dict(_senseless_fields(status)):
        problems += [f"status.{field}: {why}" for field, why in senseless.items()]
        rest = {field: value for field, value in data.items() if field not in senseless}
        status, _ = _without_invalid_fields(MultisliceJobStatus, rest)
    return status, problems


def read_queue_status(data: Json) -> tuple[QueueStatus, list[str]]:
    """Returns a queue's status, and what was left out of it."""
    status, problems = _without_invalid_fields(QueueStatus, data)
    if any(_is_senseless_tally(each) for each in (status.used, status.borrowed)):
        return QueueStatus(), ["status: its counts of chips are negative, or for too many families"]
    return status, problems


def is_plausible_time(unix: float) -> bool:
    """Whether Python and a browser can both show this time, in any time zone."""
    return 0 <= unix <= _LAST_TIME


def _without_invalid_fields(model: type[M], data: Json) -> tuple[M, list[str]]:
    status, problems = validate_leniently(model, data, "status")
    return status, list(problems.values())


def _senseless_fields(status: MultisliceJobStatus) -> Iterator[tuple[str, str]]:
    """Yields the fields that fit the schema but that no controller would write, each with the cause."""
    for field, word in (("phase", status.phase), ("reason", status.reason)):
        if word and len(word) > _LONGEST_WORD:
            yield field, f"{quoted(word, 20)} is not one word"
    if status.goodput and not 0 <= _number(status.goodput) <= _HIGHEST_GOODPUT:
        yield "goodput", f"{quoted(status.goodput)} is not a share from 0 to 1"
    if _is_senseless_tally(status.seconds):
        yield "seconds", "has a negative time, or too many activities"
    times = [
        ("startedAt", status.started_at),
        ("finishedAt", status.finished_at),
        ("expectedStart", status.expected_start),
        *(("attempts", time) for each in status.attempts for time in (each.started_at, each.ended_at)),
    ]
    for field, time in times:
        if time is not None and not _is_time(time):
            yield field, f"{quoted(time)} is not a time from 1970 to 9998"


def _is_senseless_tally(counts: dict[str, int]) -> bool:
    return len(counts) > _MOST_KEYS or any(n < 0 or len(key) > _LONGEST_WORD for key, n in counts.items())


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _is_time(text: str) -> bool:
    try:
        return is_plausible_time(parse_time(text))
    except InputError:
        return False
