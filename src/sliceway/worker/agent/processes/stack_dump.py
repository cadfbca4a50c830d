"""What a hung worker's processes were doing, as well as it can be learnt."""

import shutil
import signal
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from sliceway.worker.helper.control_file import STACKS_PREFIX, STACKS_SIGNAL

SECONDS = 3.0
_MOST_PROCESSES = 16
_MOST_CHARACTERS = 16_384
_MOST_PER_PROCESS = 6_000


def dump_stacks(processes: list[psutil.Process], helper_folder: str | None, env: Mapping[str, str]) -> str:
    """Blocks for up to about SECONDS."""
    deadline = time.monotonic() + SECONDS
    py_spy = shutil.which("py-spy", path=env.get("PATH"))
    sections = []

    def lacks_helper(process: psutil.Process) -> bool:
        return not (helper_folder and Path(helper_folder, f"{STACKS_PREFIX}{process.pid}").exists())

    # The program's own processes come first, ahead of a launcher's or Ray's.
    for process in sorted(processes, key=lacks_helper)[:_MOST_PROCESSES]:
        with suppress(psutil.Error, OSError, subprocess.SubprocessError):
            sections.append(_describe(process))
            # No one process may use up the time of the others.
            seconds = min(deadline - time.monotonic(), SECONDS / 2)
            file = Path(helper_folder, f"{STACKS_PREFIX}{process.pid}") if helper_folder else None
            if seconds > 0 and file and file.exists():
                sections.append(_shorten(_ask_faulthandler(process, file, seconds)))
            elif seconds > 0 and py_spy and "python" in Path(process.exe()).name:
                command = [py_spy, "dump", "--nonblocking", "--pid", str(process.pid)]
                dump = subprocess.run(command, env=env, capture_output=True, timeout=seconds)
                sections.append(_shorten(dump.stdout.decode(errors="replace")))
    return "\n".join(filter(None, sections))[:_MOST_CHARACTERS]


def _describe(process: psutil.Process) -> str:
    state: str = process.status()
    with suppress(OSError):
        if (place := Path(f"/proc/{process.pid}/wchan").read_text()) not in ("", "0"):
            state += f" in {place}"
    command = " ".join(process.cmdline()).encode(errors="replace").decode()
    return f"process {process.pid} ({state}): {command[:200]}"


def _ask_faulthandler(process: psutil.Process, file: Path, seconds: float) -> str:
    deadline = time.monotonic() + seconds
    process.send_signal(STACKS_SIGNAL)
    process.send_signal(signal.SIGCONT)
    size = 0
    while time.monotonic() < deadline:
        time.sleep(0.03)
        before, size = size, file.stat().st_size
        if size and size == before:
            break
    return file.read_text(errors="replace")


def _shorten(dump: str) -> str:
    """Keeps both ends: py-spy prints the main thread first, and faulthandler last."""
    half = _MOST_PER_PROCESS // 2
    return dump.strip() if len(dump) <= _MOST_PER_PROCESS else f"{dump[:half]}\n...\n{dump[-half:].rstrip()}"
