"""One host's Ray processes, started with the image's own `ray`."""

import fcntl
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from sliceway.worker.protocol import ray as protocol
from sliceway.worker.protocol.ray import RayError
from sliceway.worker.ray.raylet import tell_agent_port

_SCRATCH_PREFIX = "sliceway-ray-"
_LOG_LINES = 25

# A raylet aborts if it waits too long to learn these from its Python agents, so they are chosen beforehand.
_AGENT_PORTS = (
    "dashboard-agent-listen-port",
    "dashboard-agent-grpc-port",
    "runtime-env-agent-port",
    "metrics-export-port",
)
# The gang does not grow, so there is no autoscaler to monitor it.
_HEAD_FLAGS = ("--head", "--disable-usage-stats", "--include-dashboard=false", "--no-monitor")
# Without the dashboard there is no state API. Ray Train asks it every second whether to tidy up after a dead
# controller, which is needless here: the whole Ray cluster ends with the attempt.
_NEEDLESS_WARNING = "Failed to query Ray Train Controller actor state"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Short, because Ray puts its sockets there. Also clears away those of attempts that were killed."""
    for stale in Path(tempfile.gettempdir()).glob(f"{_SCRATCH_PREFIX}*"):
        with suppress(OSError), (stale / "lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(stale, ignore_errors=True)
    try:
        folder = Path(tempfile.mkdtemp(prefix=_SCRATCH_PREFIX))
    except OSError as error:
        raise RayError(f"Ray needs a folder to write in; mount an emptyDir at /tmp: {error}") from None
    with (folder / "unlocked").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        (folder / "unlocked").rename(folder / "lock")
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


class Node:
    def __init__(self, given: Mapping[str, str], folder: Path) -> None:
        program = shutil.which("ray", path=given.get("PATH"))
        if program is None:
            raise RayError("the image has no `ray` on its PATH; install ray[default] in it")
        self._program, self._given, self._folder = program, given, folder
        self._log = folder / "ray-start.log"
        self._process: subprocess.Popen[bytes] | None = None
        self._reserved: list[socket.socket] = []
        self.env = {name: value for name, value in given.items() if not name.startswith(protocol.ENV_PREFIX)}
        # Ray Train chooses a coordinator port of its own, and JAX would still listen on this one.
        self.env.pop("JAX_COORDINATOR_BIND_ADDRESS", None)
        # With usage statistics off, Ray still reports that they are off, unless it has no URL to do so at.
        self.env["RAY_USAGE_STATS_REPORT_URL"] = "none"
        self.env.setdefault("RAY_agent_register_timeout_ms", "300000")  # an image may still be streaming in
        skipped = (given.get("RAY_DEDUP_LOGS_SKIP_REGEX"), _NEEDLESS_WARNING)
        self.env["RAY_DEDUP_LOGS_SKIP_REGEX"] = "|".join(filter(None, skipped))

    @property
    def python(self) -> str:
        """The one that has this Ray."""
        program = Path(self._program).resolve()
        with program.open("rb") as script:
            named = os.fsdecode(script.readline(4096)).removeprefix("#!").strip()
        for candidate in (Path(named), program.with_name("python3"), program.with_name("python")):
            if candidate.name.startswith("python") and candidate.is_absolute() and candidate.exists():
                return str(candidate)
        return "python3"

    @property
    def head_address(self) -> str | None:
        """Known once `ray start` has brought everything up."""
        with suppress(FileNotFoundError):
            return (self._folder / "ray_current_cluster").read_text().strip() or None
        return None

    @property
    def has_ended(self) -> bool:
        return self._process is not None and self._process.poll() is not None

    def lead(self, port: int) -> None:
        """With port 0, on any that is free."""
        ports = [f"--port={port}", f"--ray-client-server-port={self._reserve_port()}"]
        self._start([*_HEAD_FLAGS, *ports], protocol.ENV_FLAGS, protocol.ENV_HEAD_FLAGS)

    def join(self, head: str) -> None:
        self._start([f"--address={head}"], protocol.ENV_FLAGS)

    def check(self) -> None:
        if self._process and self.has_ended:
            last_words = "\n".join(self._log.read_text(errors="replace").splitlines()[-_LOG_LINES:])
            print(last_words, *self._failed_checks(), sep="\n", flush=True)
            raise RayError(f"Ray ended on this host (exit code {self._process.returncode})")

    def kill(self) -> None:
        """Nothing in it is worth saving, and an orderly stop takes many seconds."""
        descendants = psutil.Process().children(recursive=True)
        if self._process:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()

    def _failed_checks(self) -> list[str]:
        """Why the raylet aborted, which `ray start` does not say."""
        logs = self._folder.glob("session_latest/logs/raylet.out")
        lines = [line for log in logs for line in log.read_text(errors="replace").splitlines()]
        return [line[line.index("Check failed") :][:500] for line in lines if "Check failed" in line][-1:]

    def _reserve_port(self) -> int:
        """Bound but not listening: the kernel gives it to nobody else, and a server may still take it."""
        holder = socket.socket()
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("", 0))
        self._reserved.append(holder)
        return int(holder.getsockname()[1])

    def _start(self, role: list[str], *flag_variables: str) -> None:
        chips = json.loads(self._given.get(protocol.ENV_RESOURCES, "{}"))
        command = [
            *(self._program, "start", "--block", "--log-color=false", *role),
            f"--node-ip-address={self._given[protocol.ENV_IP]}",
            f"--temp-dir={self._folder}",
            f"--num-gpus={chips.pop('GPU', 0)}",
            # Left to itself, Ray would look for TPUs that are not this job's, and ask the cloud about them.
            f"--resources={json.dumps({'TPU': 0} | chips)}",
            # No port is fixed but the gang's, so pods that share a host's network never collide.
            *("--min-worker-port=0", "--max-worker-port=0"),
            *(f"--{name}={self._reserve_port()}" for name in _AGENT_PORTS),
        ]
        for variable in flag_variables:
            try:
                command += shlex.split(self._given.get(variable, ""))
            except ValueError as error:
                raise RayError(f"cannot read {variable}: {error}") from None
        with self._log.open("wb") as log:
            # In a group of its own, so that Ray stays up while a driver that was told to stop saves.
            self._process = subprocess.Popen(
                command, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
            )
        threading.Thread(
            target=tell_agent_port, args=(self._process, lambda: self.head_address), daemon=True
        ).start()
