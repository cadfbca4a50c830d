"""A program, with all its descendants, that cannot outlive this process. See shim.py."""

import asyncio
import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from sliceway.api.errors import SlicewayError

_SHIM = Path(__file__).with_name("shim.py")


class StartError(SlicewayError):
    """The program could not be started."""


class Process:
    """A running program, controlled through the shim that started it."""

    def __init__(self, shim: asyncio.subprocess.Process, orders: asyncio.StreamWriter, pid: int) -> None:
        self._shim = shim
        self._orders = orders
        self.pid = pid

    @classmethod
    async def start(
        cls,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: Path,
        log: Path,
        *,
        stamped: bool = False,
        streams: Sequence[int] = (),
    ) -> Self:
        """`streams` are descriptors for its standard input, output and error, in place of the log."""
        pipe = asyncio.subprocess.PIPE
        shim = await asyncio.create_subprocess_exec(
            sys.executable,
            "-I",
            "-S",
            _SHIM,
            stdin=pipe,
            stdout=pipe,
            start_new_session=True,
            pass_fds=streams,
        )
        assert shim.stdin and shim.stdout
        order = {"argv": list(argv), "env": dict(env), "cwd": str(cwd), "log": str(log), "stamped": stamped}
        try:
            shim.stdin.write(json.dumps(order | {"streams": streams}).encode() + b"\n")
            answer = json.loads(await shim.stdout.readline() or '{"error": "its shim died"}')
            if "error" in answer:
                raise StartError(answer["error"])
        except BaseException:
            shim.stdin.close()
            await shim.wait()
            raise
        return cls(shim, shim.stdin, answer["pid"])

    @property
    def running(self) -> bool:
        return self._shim.returncode is None

    def terminate(self) -> None:
        """SIGTERM, to the program alone."""
        if not self._orders.is_closing():
            self._orders.write(b"T")

    def kill(self) -> None:
        """SIGKILL, to the program and all its descendants."""
        self._orders.close()

    async def wait(self) -> int:
        """The exit code as a shell gives it, once no descendant is left."""
        code = await self._shim.wait()
        return code if code >= 0 else 128 - code
