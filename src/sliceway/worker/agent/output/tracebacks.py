"""Picks Python's tracebacks out of output in which those of several processes may be mixed."""

import re
from collections import deque
from dataclasses import dataclass, field

START = "Traceback (most recent call last):"

# torchrun's --tee puts the first of these before each line, and PyTorch's exception hook the second.
_PREFIX = r"(?:\[[A-Za-z_]{1,30}\d{1,9}\]:(?! ))?(?:\[rank(?P<rank>\d{1,9})\]: ?)?"
_LINE = re.compile(rf"(?P<prefix>{_PREFIX})(?P<text>.*)")
# It may come straight after a progress bar.
_STARTING = re.compile(rf"(?P<prefix>{_PREFIX}){re.escape(START)}$")
_EXCEPTION = re.compile(r"(?![A-Z]+\b)[A-Za-z_][\w.<>]*(?:\([\w.]+\))?(?::(?: |$)|$)")
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
_IGNORED = ("Exception ignored ", "Exception in thread ")
_OUTERMOST = (", in <module>", ", in _run_module_as_main")
# Ray's own exception names the task, and then goes on with the task's frames and exception.
_RAY_TASK = re.compile(r"ray::(\S{1,100}\(\)) \(pid=\d+, ip=([^,)]{1,45})")
# Ray copies its workers' lines to the driver, late and in part. The driver's own exception is what counts.
_RAY_COPY = re.compile(r"\([^()]{0,200}(?:pid=\d+[^()]{0,100}|raylet[^()]{0,100})\) ")
_RAY_TRAIN = re.compile(r"\[Rank (\d{1,9})[\d, ]*(?:Error Snippet)?\]:?$")
# What a process raises because another has died.
_ECHO = re.compile(
    r"Connection (?:closed|reset) by (?:remote )?peer|\bgloo/transport/|Gloo \S+ failed"
    r"|DistNetworkError|DistStoreError|RendezvousConnectionError"
    r"|remote process exited|ncclRemoteError|NCCL communicator was aborted|[Cc]oordination ?[Ss]ervice"
)

_KEPT_LINES = 12
_MESSAGE_LINES = 3  # after the exception's first
_MOST_WRITERS = 256


@dataclass(slots=True, eq=False)
class Traceback:
    at: float
    whose: str = ""  # such as "PyTorch rank 3"
    torch_rank: int | None = None  # PyTorch marks only an exception that ends its process
    is_ignored: bool = False  # Python said that the process goes on
    is_outermost: bool | None = None  # it reaches the top of the program; None before the first frame
    exception: str = ""  # such as "ValueError: the loss is nan"
    lines: deque[str] = field(default_factory=lambda: deque(maxlen=_KEPT_LINES))

    @property
    def is_echo(self) -> bool:
        return bool(_ECHO.search(self.exception))


@dataclass(slots=True)
class _Writer:
    """The lines of one stream that have one prefix."""

    open: Traceback | None = None
    last: Traceback | None = None
    lines_since: int = 0  # since `last` ended
    is_chained: bool = False  # the next traceback continues `last`
    previous_line: str = ""


class Tracebacks:
    """Keeps the latest ones. A chain of exceptions counts as its last, unless that is an echo."""

    def __init__(self) -> None:
        self.found = deque[Traceback](maxlen=_MOST_WRITERS)
        self._writers: dict[tuple[int, str], _Writer] = {}

    def forget_unfinished(self) -> None:
        self._writers.clear()

    def read(self, stream: int, line: str, now: float) -> None:
        if _RAY_COPY.match(line):
            return
        starting = _STARTING.search(line[-100:]) if line.endswith(START) else None
        parts = starting or _LINE.match(line)
        assert parts
        key = (stream, parts["prefix"].rstrip())
        if key not in self._writers and len(self._writers) >= _MOST_WRITERS:
            return
        writer = self._writers.setdefault(key, _Writer())
        text = START if starting else parts["text"]
        if starting:
            writer.open = _begin(writer, parts["rank"], now)
        elif writer.open:
            self._continue(writer, writer.open, text)
        elif writer.last:
            writer.lines_since += 1
            if text.startswith(_CHAINED) or _RAY_TRAIN.match(text):
                writer.is_chained = True
            elif text and parts["rank"] and not writer.is_chained and writer.lines_since <= _MESSAGE_LINES:
                writer.last.lines.append(text)
        writer.previous_line = text

    def _continue(self, writer: _Writer, traceback: Traceback, text: str) -> None:
        if text.strip(" ^~"):
            traceback.lines.append(text)
        if traceback.is_outermost is None:
            if text.startswith('  File "'):
                traceback.is_outermost = text.endswith(_OUTERMOST)
        elif task := _RAY_TASK.search(text):
            traceback.whose = f"Ray's {task[1]} on {task[2]}"
        elif _EXCEPTION.match(text):
            traceback.exception = text
            cause = writer.last if writer.is_chained else None
            writer.open, writer.is_chained, writer.lines_since = None, False, 0
            if cause:
                cause.is_outermost = traceback.is_outermost = cause.is_outermost or traceback.is_outermost
            if cause and traceback.is_echo and not cause.is_echo:
                return
            if cause and cause in self.found:
                self.found.remove(cause)
            self.found.append(traceback)
            writer.last = traceback


def _begin(writer: _Writer, rank: str | None, now: float) -> Traceback:
    traceback = Traceback(now, is_ignored=writer.previous_line.startswith(_IGNORED))
    traceback.lines.append(START)
    if writer.is_chained and (cause := writer.last):
        traceback.at, traceback.is_ignored = cause.at, cause.is_ignored
    if rank:
        traceback.torch_rank, traceback.whose = int(rank), f"PyTorch rank {rank}"
    elif worker := _RAY_TRAIN.match(writer.previous_line):
        traceback.whose = f"Ray Train rank {worker[1]}"
    return traceback
