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
from sliceway.devcluster.standin.probes import Prober
from sliceway.devcluster.standin.sandbox import Launch, Sandbox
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
        self._launch: Launch | None = None
        self._stopping = asyncio.Event()
        self._killed = False
        self._ready = False
        self._prober: Prober | None = None
        self._tasks: list[asyncio.Task[None]] = []  # the probes and hooks of this run

    @property
    def running(self) -> bool:
        return "running" in self._state

    @property
    def has_run(self) -> bool:
        return "waiting" not in self._state or bool(self._last_state)

    @property
    def succeeded(self) -> bool:
        return bool(self._state.get("terminated", {}).get("exitCode") == 0)

    @property
    def current(self) -> tuple[Launch, Process] | None:
        """What runs now, and how it was started."""
        return (self._launch, self._process) if self._launch and self._process else None

    def log(self, run: int) -> Path:
        return self._folder / f"{self.name}.{run}.log"

    def status(self) -> Json:
        return {
            "name": self.name,
            "image": self._spec.get("image", ""),
            "imageID": "",
            "ready": self.running and self._ready,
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
            if self._prober and (hook := self._spec.get("lifecycle", {}).get("preStop")):
                self._tasks.append(asyncio.create_task(_stop_after(self._prober, hook, self._process)))
            else:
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
        launch = self._launch = await sandbox.prepare(self._spec)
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
        self._prober = Prober(self._spec, launch, sandbox.ip)
        self._ready = not self._spec.keys() & {"startupProbe", "readinessProbe"}
        self._set("running", **times)
        self.started.set()
        self._tasks = [asyncio.create_task(self._probe(self._prober, self._process))]
        try:
            code = await self._process.wait()
        finally:
            for task in self._tasks:
                task.cancel()
        self._process = None

        ended = {"exitCode": code, "reason": "Error" if code else "Completed", "finishedAt": now(), **times}
        if code and self._spec.get("terminationMessagePolicy") == "FallbackToLogsOnError":
            ended["message"] = logs.last_words(log)
        return ended

    async def _probe(self, prober: Prober, process: Process) -> None:
        """The startup probe goes first. If it or the liveness probe fails, the container is killed."""
        if (startup := self._spec.get("startupProbe")) and not await anext(prober.verdicts(startup)):
            process.kill()
            return

        async def stay_alive(probe: Json) -> None:
            async for passed in prober.verdicts(probe):
                if not passed and not self._stopping.is_set():
                    process.kill()

        if liveness := self._spec.get("livenessProbe"):
            self._tasks.append(asyncio.create_task(stay_alive(liveness)))
        if readiness := self._spec.get("readinessProbe"):
            async for passed in prober.verdicts(readiness):
                self._set_ready(passed)
        self._set_ready(True)

    def _set_ready(self, ready: bool) -> None:
        if ready != self._ready:
            self._ready = ready
            self._on_change()

    def _set(self, state: str, **details: object) -> None:
        if self._state != {state: details}:
            self._state = {state: details}
            self._on_change()

    async def _pause(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), seconds)


async def _stop_after(prober: Prober, hook: Json, process: Process) -> None:
    """The hook's time counts against the grace period, and its failure changes nothing."""
    await prober.perform(hook)
    process.terminate()
