"""Choosing which of a hung gang's stack dumps go into its status.

Most ranks wait in the same place, and the one that matters differs from them. So alike dumps are kept once.
"""

import re

LONGEST = 8000
_LONGEST_EACH = 2000
_INCIDENTAL = re.compile(r"[Pp]rocess \d+|Thread \w+|thread 0x\w+")


class StackDumps:
    """The dumps that a job keeps, by attempt."""

    def __init__(self) -> None:
        self.by_attempt: dict[int, str] = {}  # the job's first hang, and its latest
        self._seen: set[tuple[int, int]] = set()

    def add(self, attempt: int, heading: str, dump: str) -> bool:
        """Returns whether it was kept."""
        kept = self.by_attempt.get(attempt, "")
        if heading in kept or len(kept) >= LONGEST:
            return False
        gist = (attempt, hash(_INCIDENTAL.sub("", dump)))
        if gist in self._seen:
            return False
        self._seen.add(gist)
        if len(dump) > _LONGEST_EACH:
            # Processes are described at the top, and Python's main thread comes last.
            dump = f"{dump[: _LONGEST_EACH // 4]}\n...\n{dump[-_LONGEST_EACH * 3 // 4 :]}"
        first = dict(list(self.by_attempt.items())[:1])
        self.by_attempt = first | {attempt: f"{kept}{heading}{dump}\n"}
        return True
