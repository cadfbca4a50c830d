"""Says what went wrong in a worker, from its output: the first real exception, and whose it was.

The end of the output is often something else: torchrun's summary, the errors of processes that lost a
peer, or a script's cleaning up.
"""

import re
import signal
from contextlib import suppress
from dataclasses import dataclass

from sliceway.worker.agent.output.tracebacks import START, Traceback, Tracebacks

# An exception that is older than this when the worker fails was survived.
RECENT_SECONDS = 60.0

_LONGEST_ERROR = 300
_LONGEST_OUTPUT = 2000
_LONGEST_LINE = 4096
_KEPT_BYTES = 65_536  # enough to reach back past torchrun's summary
_ATTENTION_LINES = 2000  # are read after a sign of trouble; other output is only searched for such signs
_LAST_LINES = 3

_TORCHRUN = "elastic/multiprocessing/api.py:"
_SIGNS = (START.encode(), _TORCHRUN.encode())
_TORCHRUN_CLOSING = re.compile(rf"{re.escape(_TORCHRUN)}\d+\] (?:Sending process|failed \(exitcode)")
_TORCHRUN_ERRORS = ("torch.distributed.elastic.multiprocessing.errors.ChildFailedError",)
_TORCHRUN_FIELD = re.compile(r"  (rank|exitcode) +: (-?\d{1,9}) \(")
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}m")


@dataclass(frozen=True, slots=True)
class Diagnosis:
    output: str = ""
    error: str = ""  # completes "it exited after ..."
    raised_at: float = 0  # only of an exception that is known to have ended its process
    is_echo: bool = False  # the error only says that another process has died


class Diagnoser:
    """Takes a worker's output as it comes, in bounded memory."""

    def __init__(self) -> None:
        self._tracebacks = Tracebacks()
        self._kept = b""
        self._unfinished: dict[int, bytes] = {}  # by stream
        self._attention = 0
        self._closing_at: float | None = None  # when torchrun began to stop its processes
        self._summary: list[tuple[int, int]] = []  # torchrun's ranks and exit codes, its root cause last
        self._summary_rank: int | None = None

    def feed(self, stream: int, data: bytes, now: float) -> bool:
        """Empty data ends the stream. Returns whether `fatal` may have changed."""
        self._kept = (self._kept + data)[-_KEPT_BYTES:]
        text = self._unfinished.get(stream, b"") + (data or b"\n")
        end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        self._unfinished[stream] = text[end:][:_LONGEST_LINE]
        if any(sign in text for sign in _SIGNS):
            self._attention = _ATTENTION_LINES
        if not self._attention:
            return False
        lines = text[:end].splitlines()
        for line in lines:
            self._read(stream, _COLOUR.sub("", line[:_LONGEST_LINE].decode(errors="replace")), now)
        self._attention = max(0, self._attention - len(lines))
        if not self._attention:
            self._tracebacks.forget_unfinished()
        return b"[rank" in text

    def tail(self) -> str:
        return _end_of(self._kept.decode(errors="replace"))

    def fatal(self, now: float) -> Diagnosis | None:
        """The first exception that has ended one of PyTorch's processes, though torchrun may still run."""
        real = [each for each in self._recent(now) if each.torch_rank is not None and not each.is_echo]
        return _of_torch(min(real, key=lambda each: each.at)) if real else None

    def diagnose(self, exit_code: int, now: float) -> Diagnosis:
        if self._summary and self._closing_at:
            now = self._closing_at  # its other processes may have taken a grace period to stop
        if fatal := self.fatal(now):
            return fatal
        recent = self._recent(now)
        echoes = {each.torch_rank: each for each in recent if each.torch_rank is not None}
        unmarked = [each for each in recent if each.torch_rank is None]
        output = self._kept.decode(errors="replace")
        if self._summary:
            return self._behind_torchrun(echoes, unmarked, output)
        if exit_code != 128 + signal.SIGKILL:
            if found := _likely_cause(unmarked, output):
                return _of_unmarked(found, found.whose, output)
            if echoes:
                return _of_torch(next(iter(echoes.values())))
        return Diagnosis(_end_of(output))

    def _behind_torchrun(
        self, echoes: dict[int, Traceback], unmarked: list[Traceback], output: str
    ) -> Diagnosis:
        # Those that torchrun has stopped itself are listed too.
        failed = [each for each in self._summary[:-1] if each[1] != -signal.SIGTERM] + self._summary[-1:]
        suspects = [each for each in failed if each[0] not in echoes]
        if not suspects:
            return _of_torch(echoes[failed[-1][0]])
        rank, code = suspects[-1]
        if closing := _TORCHRUN_CLOSING.search(output):
            output = output[: output.rfind("\n", 0, closing.start()) + 1] or output
        if code == 1 and (found := _likely_cause(unmarked, output)):
            return _of_unmarked(found, f"PyTorch rank {rank}" if len(suspects) == 1 else "", output)
        ending = f"exited with code {code}"
        with suppress(ValueError):
            ending = f"was killed by {signal.Signals(-code).name}"
        return Diagnosis(_end_of(output), f"PyTorch rank {rank} {ending}")

    def _read(self, stream: int, line: str, now: float) -> None:
        if _TORCHRUN in line and _TORCHRUN_CLOSING.search(line):
            if self._closing_at is None or self._summary:  # a script may run torchrun again
                self._closing_at, self._summary = now, []
        elif self._closing_at is not None and (field := _TORCHRUN_FIELD.match(line)):
            if field[1] == "rank":
                self._summary_rank = int(field[2])
            elif self._summary_rank is not None:
                self._summary = [*self._summary[-255:], (self._summary_rank, int(field[2]))]
        self._tracebacks.read(stream, line, now)

    def _recent(self, now: float) -> list[Traceback]:
        return [
            each
            for each in self._tracebacks.found
            if each.at >= now - RECENT_SECONDS
            and not (each.is_ignored or each.exception.startswith(_TORCHRUN_ERRORS))
        ]


def _likely_cause(tracebacks: list[Traceback], output: str) -> Traceback | None:
    """The last one, because earlier ones were survived. One that was caught counts only at the very end."""
    ending = _last_lines(output, _LAST_LINES)
    likely = (each for each in reversed(tracebacks) if each.is_outermost or each.exception[:100] in ending)
    return next(likely, None)


def _of_torch(found: Traceback) -> Diagnosis:
    output = _excerpt(found, f"[rank{found.torch_rank}]: ")
    return Diagnosis(_end_of(output), _error(found, found.whose), found.at, found.is_echo)


def _of_unmarked(found: Traceback, whose: str, output: str) -> Diagnosis:
    """The end of the output stays in view, because the choice of the exception is a guess."""
    ending = _last_lines(output, _LAST_LINES)
    if found.exception[:100] not in _end_of(ending):
        output = f"{_excerpt(found)}\n[...]\n{ending[-_LONGEST_OUTPUT // 4 :]}"
    return Diagnosis(_end_of(output), _error(found, whose), is_echo=found.is_echo)


def _error(found: Traceback, whose: str) -> str:
    error = f"{whose} raised {found.exception}" if whose else found.exception
    return _shortened(error.rstrip(": "), _LONGEST_ERROR)


def _excerpt(found: Traceback, prefix: str = "") -> str:
    return "\n".join(prefix + _shortened(line, _LONGEST_ERROR) for line in found.lines)


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def _last_lines(output: str, count: int) -> str:
    return "\n".join(_COLOUR.sub("", output).strip().splitlines()[-count:])


def _end_of(output: str) -> str:
    if len(output) > _LONGEST_OUTPUT:
        output = output[-_LONGEST_OUTPUT:]
        output = output.partition("\n")[2].rstrip() or output  # whole lines, if there are any
    return output.strip("\r\n")
