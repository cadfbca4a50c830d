"""The process that runs a job's `progress.logPattern`. It imports only the standard library.

Python's `re` holds the interpreter's lock while it searches, and a pattern can backtrack for years. So it
runs here and not in the agent, and a timer interrupts any search that takes too long.

Each request is a line with a length, then that many bytes: first the pattern, then batches of output.
Each batch is answered with a line of JSON: its last step, and any problem.
"""

import json
import re
import signal
import sys
import time

LONGEST_LINE = 16_384  # of a longer one, only the end is searched for a step

# Processor time, so that a busy host does not make a pattern look slow.
_LINE_SECONDS = 0.25
_LINE_SECONDS_ONCE_SLOW = 0.01
_SLOW_BATCH_SECONDS = 1.0


class _TooSlow(Exception):
    pass


class _Matcher:
    def __init__(self, text: str) -> None:
        self._pattern = re.compile(text)
        if not self._pattern.groups:
            raise re.error("it has no group for the step")
        self._searching: bytes | None = None
        self._at_last_tick: bytes | None = None
        signal.signal(signal.SIGVTALRM, self._tick)
        signal.setitimer(signal.ITIMER_VIRTUAL, _LINE_SECONDS, _LINE_SECONDS)

    def answer(self, batch: bytes) -> dict[str, object]:
        """Searches from the last line back, because only the newest step matters."""
        answer: dict[str, object] = {}
        deadline = time.process_time() + _SLOW_BATCH_SECONDS
        for line in reversed(batch.splitlines()):
            try:
                step = self._step_in(line[-LONGEST_LINE:])
            except _TooSlow:
                answer["problem"] = "progress.logPattern takes too long on some lines, which are skipped"
                signal.setitimer(signal.ITIMER_VIRTUAL, _LINE_SECONDS_ONCE_SLOW, _LINE_SECONDS_ONCE_SLOW)
                if time.process_time() > deadline:
                    break
            else:
                if step is not None:
                    return answer | {"step": step}
        return answer

    def _step_in(self, line: bytes) -> int | None:
        self._at_last_tick = None
        self._searching = line
        found = self._pattern.search(line.decode(errors="replace"))
        self._searching = None
        if found is None:
            return None
        try:
            step = int(found[1])
        except (ValueError, TypeError):
            return None
        return step if step < 2**63 else None

    def _tick(self, *_: object) -> None:
        """Interrupts a search that was already running at the tick before."""
        if self._searching is not None and self._searching is self._at_last_tick:
            self._searching = None
            raise _TooSlow
        self._at_last_tick = self._searching


def _read() -> bytes:
    length = sys.stdin.buffer.readline()
    if not length:
        raise SystemExit(0)
    return sys.stdin.buffer.read(int(length))


def main() -> None:
    try:
        matcher = _Matcher(_read().decode())
    except (re.error, OverflowError, RecursionError) as error:
        while True:
            _read()
            print(json.dumps({"problem": f"ignoring progress.logPattern: {error}"}), flush=True)
    while True:
        print(json.dumps(matcher.answer(_read())), flush=True)


if __name__ == "__main__":
    main()
