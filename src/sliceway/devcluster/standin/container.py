"""One container of a pod: started, restarted as its policy says, and stopped."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sliceway import backoff
from sliceway.api.errors import SlicewayError
from sliceway.devcluster.process import Process, StartError
from sliceway.devcluster.standin import logs
from sliceway.devcluster.standin.api import now
from sliceway.devcluster.standin.sandbox import Sandbox
from sliceway.kube.client import Json

_FIRST_BACKOFF = 0.5
_LONGEST_BACKOFF = 30.0
_CONFIG_RETRY = 1.0


class Container:
    """Runs a container's command as a local process, and keeps its status for the pod."""

    def __init__(self, spec: Json, restart_policy: str, folder: Path, on_change: Callable[[], None]) -> None:
        self.name: str = spec["name"]
        self.started = asyncio.Event()
        self.restarts = 0
        self._spec = spec
        self._restart_policy = restart_policy
        self._folder = folder
        self._on_change = on_change
        self._state: Json = {"waiting": {"reason": "PodInitializing"}}
        self._last_state: Json = {}
        self._process: Process | None = None
        self._stopping = asyncio.Event()
        self._killed = False

    @property
    def running(self) -> bool:
        return "running" in self._state

    @property
    def has_run(self) -> bool:
        return "waiting" not in self._state or bool(self._last_state)

    @property
    def succeeded(self) -> bool:
        return bool(self._state.get("terminated", {}).get("exitCode") == 0)

    def log(self, run: int) -> Path:
        return self._folder / f"{self.name}.{run}.log"

    def status(self) -> Json:
        return {
            "name": self.name,
            "image": self._spec.get("image", ""),
            "imageID": "",
            "ready": self.running,
            "started": self.running,
            "restartCount": self.restarts,
            "state": self._state,
            "lastState": self._last_state,
        }

    async def run(self, sandbox: Sandbox) -> None:
        """Returns when it has ended and will not be restarted."""
        while not self._stopping.is_set():
            try:
                ended = await self._run_once(sandbox)
            except SlicewayError as error:
                self._set("waiting", reason="CreateContainerConfigError", message=str(error))
                await self._pause(_CONFIG_RETRY)
                continue
            if ended is None:
                return
            wanted = self._restart_policy == "Always" or (
                self._restart_policy == "OnFailure" and ended["exitCode"]
            )
            if wanted and not self._stopping.is_set():
                self._last_state = {"terminated": ended}
                seconds = backoff.delay(self.restarts + 1, _FIRST_BACKOFF, _LONGEST_BACKOFF)
                self._set("waiting", reason="CrashLoopBackOff", message=f"back-off {seconds:g}s")
                await self._pause(seconds)
            if not wanted or self._stopping.is_set():
                self._set("terminated", **ended)
                return
            self.restarts += 1

    def terminate(self) -> None:
        if self._process and not self._stopping.is_set():
            self._process.terminate()
        self._stopping.set()

    def kill(self) -> None:
        self._stopping.set()
        self._killed = True
        if self._process:
            self._process.kill()

    async def ended(self) -> None:
        if self._process:
            await self._process.wait()

    async def _run_once(self, sandbox: Sandbox) -> Json | None:
        launch = await sandbox.prepare(self._spec)
        if self._stopping.is_set():
            return None
        log = self.log(self.restarts)
        times = {"startedAt": now()}
        try:
            self._process = await Process.start(launch.argv, launch.env, launch.cwd, log, stamped=True)
        except StartError as error:
            message = f"cannot start the container: {error}. The dev cluster runs this machine's programs"
            return {"exitCode": 128, "reason": "StartError", "message": message, "finishedAt": now(), **times}

        if self._stopping.is_set():  # while it was starting
            self._process.kill() if self._killed else self._process.terminate()
        self._set("running", **times)
        self.started.set()
        code = await self._process.wait()
        self._process = None

        ended = {"exitCode": code, "reason": "Error" if code else "Completed", "finishedAt": now(), **times}
        if code and self._spec.get("terminationMessagePolicy") == "FallbackToLogsOnError":
            ended["message"] = logs.last_words(log)
        return ended

    def _set(self, state: str, **details: object) -> None:
        if self._state != {state: details}:
            self._state = {state: details}
            self._on_change()

    async def _pause(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), seconds)
