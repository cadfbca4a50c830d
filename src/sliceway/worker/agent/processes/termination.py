"""Which of a worker's processes get SIGTERM, and when, so that the program can save before it exits.

Signalling only the first process, as the kubelet does, never reaches a program behind a shell. Signalling
the whole group kills the data loaders and the `tee` that the program needs in order to save. So:

1. A process that handles SIGTERM gets it, and its children get it only once it has exited.
2. A shell, or a process with no handler, gets it together with its children.
3. A filter at the end of a pipe (`| tee log`) gets it last, if the end of its input has not ended it.
4. torchrun would signal each worker's whole group. So its workers get SIGTERM directly, by these same
   rules, and torchrun gets it once they have exited.
"""

import os
import re
import signal
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from sliceway.worker.agent.processes.children import Children, Group

_SHELLS = frozenset({"sh", "ash", "bash", "busybox", "csh", "dash", "fish", "ksh", "mksh", "tcsh", "zsh"})
_CAUGHT_OR_BLOCKED = re.compile(r"^Sig(?:Cgt|Blk):\s*([0-9a-f]+)$", re.MULTILINE)
_FILTER_SECONDS = 0.5  # for a filter to copy the rest of its input


@dataclass
class _Pending:
    process: psutil.Process
    after: list[psutil.Process] = field(default_factory=list)  # these must exit first
    delay: float = 0.0  # and then this long must pass
    due: float | None = None


class Termination:
    """Sends the first signals at once. Call `advance` until the group is empty, to send the others."""

    def __init__(self, group: Group, children: Children) -> None:
        self._pending: list[_Pending] = []
        self._filters: list[psutil.Process] = []
        self._children_of: dict[int, list[psutil.Process]] = defaultdict(list)
        group.send(signal.SIGSTOP)  # so that a shell starts nothing that the plan would miss
        try:
            processes = children.of_worker()
            if processes:
                self._plan_all(processes, group.leader.pid)
                self.advance()
            else:
                group.send(signal.SIGTERM)  # there is no /proc to learn more from
        finally:
            group.send(signal.SIGCONT)

    def advance(self) -> None:
        now = time.monotonic()
        waiting = []
        for each in self._pending:
            if each.due is None and not any(map(_is_alive, each.after)):
                each.due = now + each.delay
            if each.due is None or now < each.due:
                waiting.append(each)
                continue
            with suppress(psutil.Error):
                each.process.terminate()
                each.process.resume()  # a stopped process cannot act on SIGTERM
        self._pending = waiting

    def _plan_all(self, processes: list[psutil.Process], group: int) -> None:
        for process in processes:
            with suppress(psutil.Error):
                self._children_of[process.ppid()].append(process)
        for root in self._children_of[os.getpid()]:
            self._plan(root, group, after=[])
        # A shell may be waiting for the filter, so the filter must not wait for the shell.
        programs = [each.process for each in self._pending if not _is_shell(each.process)]
        self._pending += [_Pending(process, programs, _FILTER_SECONDS) for process in self._filters]

    def _plan(self, top: psutil.Process, group: int, after: list[psutil.Process]) -> None:
        """Plans for the members of `group` from `top` down, with no signal before `after` have exited."""
        stack = [(top, after)]
        while stack:
            process, after = stack.pop()
            if _group_of(process) != group:
                continue  # whoever started it in a group of its own also stops it
            children = self._children_of[process.pid]
            if process.pid != group and self._is_filter(process):
                self._filters += self._tree(process)
                continue
            workers = [child for child in children if _is_torchrun_worker(child, process)]
            if workers:
                for worker in workers:
                    self._plan_torchrun_worker(worker, after)
                self._pending.append(_Pending(process, after + workers))
            else:
                self._pending.append(_Pending(process, after))
            later = [process] if workers or _handles_sigterm(process) else after
            stack += [(child, later) for child in children if child not in workers]

    def _plan_torchrun_worker(self, worker: psutil.Process, after: list[psutil.Process]) -> None:
        # If a shell around the program died first, torchrun would see a failure and signal everything.
        wrapped = self._children_of[worker.pid] if _is_shell(worker) else []
        for process in wrapped or [worker]:
            self._plan(process, _group_of(worker), after)
        if wrapped:
            self._pending.append(_Pending(worker, after + wrapped))

    def _is_filter(self, process: psutil.Process) -> bool:
        source = _standard_input(process.pid)
        reads_pipe = source.startswith("pipe:") and source != _standard_input(os.getpid())
        return reads_pipe and not any(map(_handles_sigterm, self._tree(process)))

    def _tree(self, top: psutil.Process) -> Iterator[psutil.Process]:
        stack = [top]
        while stack:
            process = stack.pop()
            yield process
            stack += self._children_of[process.pid]


def _is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False


def _group_of(process: psutil.Process) -> int:
    try:
        return os.getpgid(process.pid)
    except OSError:
        return -1


def _is_shell(process: psutil.Process) -> bool:
    try:
        return Path(process.exe()).name in _SHELLS
    except (OSError, psutil.Error):
        return False


def _handles_sigterm(process: psutil.Process) -> bool:
    """A shell's trap does not count, because it runs only after the shell's foreground command has ended."""
    try:
        masks = _CAUGHT_OR_BLOCKED.findall(Path(f"/proc/{process.pid}/status").read_text(errors="replace"))
    except OSError:
        return False
    return any(int(mask, 16) >> (signal.SIGTERM - 1) & 1 for mask in masks) and not _is_shell(process)


def _is_torchrun_worker(process: psutil.Process, parent: psutil.Process) -> bool:
    name = "TORCHELASTIC_RUN_ID"
    try:
        return (
            _group_of(process) == process.pid and name in process.environ() and name not in parent.environ()
        )
    except (OSError, psutil.Error):
        return False


def _standard_input(pid: int) -> str:
    try:
        return str(Path(f"/proc/{pid}/fd/0").readlink())
    except OSError:
        return ""
