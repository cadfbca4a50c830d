"""Text for people: counts with their nouns, and others' text made safe for a terminal."""

import re
from collections.abc import Iterable, Sequence

# Control characters but tab and newline; line separators, overrides of direction and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def as_text(text: str) -> str:
    """With escapes spelled out, as in \\x1b[2J."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def as_line(text: str) -> str:
    """The same, where a line break would pass for a row of its own."""
    return as_text(text).replace("\n", "\\n").replace("\t", "\\t")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def abridged(words: Iterable[str], most: int = 4) -> str:
    """Such as "a, b, c, d and 7 more"."""
    every = list(words)
    return ", ".join(every[:most]) + (f" and {len(every) - most} more" if len(every) > most else "")
