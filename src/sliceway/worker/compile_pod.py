"""The compile pod's first process: `python -m sliceway.worker.compile_pod -- COMMAND...`.

It runs the job's compile command unless its results are already there, publishes what it wrote,
and exits with its code. The end of the log becomes the job's message, so a failure ends with its cause.
"""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from sliceway.worker import bundle
from sliceway.worker.helper.compile_cache.publish import CompileFolder
from sliceway.worker.helper.compile_cache.store import is_url, say

# These caches hold their own paths, so entries made in another folder would never match.
_NEVER_STAGED = ("JAX_COMPILATION_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
_ERROR = re.compile(rb"RESOURCE_EXHAUSTED|Ran out of memory|^[\w.]+(Error|Exception): ")
_LONGEST_CAUSE = 1000
_DRAIN_SECONDS = 10


class _Relay(threading.Thread):
    """Copies the command's output to the log, and keeps the last line that states an error."""

    def __init__(self, output: IO[bytes]) -> None:
        super().__init__(daemon=True)
        self._output = output
        self.cause = ""

    def run(self) -> None:
        while line := self._output.readline(1 << 16):
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()
            if _ERROR.search(line):
                self.cause = line.decode(errors="replace")[:_LONGEST_CAUSE]


def _run(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Return the command's exit code, as a shell would. A command that was told to stop has failed."""
    try:
        child = subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, bufsize=-1
        )
    except OSError as error:
        say(f"cannot run the compile command {command[0]!r}: {error.strerror}")
        return 127 if isinstance(error, FileNotFoundError) else 126

    stops: list[int] = []

    def stop(number: int, _: object) -> None:
        stops.append(number)
        with contextlib.suppress(ProcessLookupError):
            os.kill(child.pid, number)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)

    assert child.stdout is not None
    relay = _Relay(child.stdout)
    relay.start()
    code = child.wait()
    # A process that the command left behind may hold the pipe open. It ends with the pod.
    relay.join(0.5 if stops else _DRAIN_SECONDS)

    if stops:
        return 128 + stops[0]
    if code < 0:
        say(f"the compile command was killed by signal {-code} ({signal.strsignal(-code)}). {relay.cause}")
        return 128 - code
    if code and relay.cause:
        # XLA follows the one sentence that matters with pages of allocations.
        say(f"the compile command failed: {relay.cause}")
    return code


def _run_staged(command: Sequence[str], environment: Mapping[str, str], compile_dir: str) -> int:
    folder = CompileFolder(Path(compile_dir), command)
    if folder.is_complete():
        say(f"reusing {compile_dir}, already compiled by an identical job")
        return 0

    with folder.staging() as staging:
        # The kubelet has already expanded $(SLICEWAY_COMPILE_DIR) in the command and the variables.
        mention = re.compile(re.escape(compile_dir.rstrip("/")) + r"(?![\w.-])")

        def staged(text: str) -> str:
            return mention.sub(lambda _: str(staging), text)

        variables = {
            name: value if name in _NEVER_STAGED else staged(value) for name, value in environment.items()
        }
        code = _run([staged(word) for word in command], variables)
        if code == 0:
            folder.publish(staging)
        elif not folder.is_complete():
            folder.withdraw()
    return code


def main(arguments: Sequence[str]) -> int:
    if len(arguments) < 2 or arguments[0] != "--":
        say("usage: python -m sliceway.worker.compile_pod -- COMMAND...")
        return 2
    command = arguments[1:]
    environment = bundle.with_helper(bundle.container_environment())
    compile_dir = environment.get("SLICEWAY_COMPILE_DIR")
    # A bucket has no renames, and needs none: its objects appear whole or not at all.
    if not compile_dir or is_url(compile_dir):
        return _run(command, environment)
    try:
        return _run_staged(command, environment, compile_dir)
    except OSError as error:
        say(f"cannot write to the compile folder; is spec.compile.cacheDir on a writable mount? {error}")
        return 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
