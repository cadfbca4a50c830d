"""Durations as people write them: 90s, 1h30m, 30d, "2 hours"."""

import re

from sliceway.api.errors import InputError, quoted

_UNITS: dict[str, float] = {
    spelling: seconds
    for seconds, spellings in (
        (0.001, "ms millisecond milliseconds"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
        (604800, "w week weeks"),
    )
    for spelling in spellings.split()
}

MAX_DURATION_LENGTH = 40
SHORTEST_DURATION = 0.001
MAX_DURATION = 100 * 365 * 86400

# The API server checks resources against this too, so it must mean the same to Python and to RE2.
DURATION_PATTERN = rf"^(?i:0|([0-9]+(\.[0-9]+)? *({'|'.join(_UNITS)}) *)+)$"

_DURATION = re.compile(DURATION_PATTERN, re.ASCII)
_TERM = re.compile(r"([0-9.]+) *([a-z]+)")


def parse_duration(text: str) -> float:
    """Seconds in `text`. Every number but 0 needs a unit."""
    stripped = text.strip()
    if len(stripped) > MAX_DURATION_LENGTH or not _DURATION.fullmatch(stripped):
        raise InputError(
            f"{quoted(text)} is not a duration; write a number and a unit, such as 90s, 1h30m or 30d"
        )
    seconds = sum(float(number) * _UNITS[unit] for number, unit in _TERM.findall(stripped.lower()))
    if seconds > MAX_DURATION:
        raise InputError(f"{quoted(text)} is too long; the limit is 100 years")
    # Much less would be lost when it is added to a Unix time, and a timer would fire for ever at one instant.
    return max(float(seconds), SHORTEST_DURATION) if seconds else 0.0


def format_duration(seconds: float) -> str:
    """A short form for people, rounded to its two largest units: 450ms, 2.5s, 1h30m, 29d4h."""
    if seconds < 0:
        return "-" + format_duration(-seconds)
    milliseconds = round(seconds * 1000)
    if milliseconds == 0:
        return "0s"
    if milliseconds < 1000:
        return f"{milliseconds}ms"
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    if round(seconds) < 60:
        return f"{round(seconds)}s"
    if round(seconds) < 3600:
        return _two_units(round(seconds), 60, "m", "s")
    if round(seconds / 60) < 24 * 60:
        return _two_units(round(seconds / 60), 60, "h", "m")
    return _two_units(round(seconds / 3600), 24, "d", "h")


def exact_duration(seconds: int) -> str:
    """For a field rather than a person, so nothing is rounded: 90 is 1m30s, and 86,401 is 1d1s."""
    terms = []
    for unit in "dhms":
        count, seconds = divmod(seconds, int(_UNITS[unit]))
        if count:
            terms.append(f"{count}{unit}")
    return "".join(terms) or "0s"


def _two_units(count: int, per_large: int, large_unit: str, small_unit: str) -> str:
    large, small = divmod(count, per_large)
    return f"{large}{large_unit}{small}{small_unit}" if small else f"{large}{large_unit}"
