"""Tells a raylet the one port that `ray start` does not pass on to it.

A raylet waits for its dashboard agent, a Python program, to write its HTTP port into a file, and aborts after
a time that has no setting. On a busy host the agent's imports take longer. But the port is already on the
raylet's own command line, so the file can be written at once. A Ray that has no such file is left alone.
"""

import os
import re
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

_POLL_SECONDS = 0.25


def tell_agent_port(ray_start: subprocess.Popen[bytes], is_up: Callable[[], object]) -> None:
    """Blocks until `ray start` has a raylet, or no longer needs this."""
    with suppress(psutil.Error, OSError):
        while ray_start.returncode is None and not is_up():
            for child in psutil.Process(ray_start.pid).children():
                with suppress(psutil.Error):
                    if _write_port(child.cmdline()):
                        return
            time.sleep(_POLL_SECONDS)


def _write_port(arguments: list[str]) -> bool:
    """Whether these are the arguments of such a raylet."""
    flags = {name: value for name, _, value in (each.partition("=") for each in arguments)}
    port = re.search(r"--listen-port=([1-9]\d*)", flags.get("--dashboard_agent_command", ""))
    if not (port and "--session_dir" in flags and "--node_id" in flags):
        return False
    file = Path(flags["--session_dir"], f"dashboard_agent_listen_port_{flags['--node_id']}")
    draft = file.with_name(f".{file.name}")
    draft.write_text(port[1])
    with suppress(FileExistsError):  # the agent was quicker
        os.link(draft, file)
    draft.unlink()
    return True
