"""The main job, told as it happens: compile, train, lose a host, resume from memory, succeed."""

import asyncio
import json
import time
from dataclasses import dataclass, field

from sliceway.api.errors import SlicewayError
from sliceway.api.status import FINAL_PHASES, MultisliceJobStatus
from sliceway.demo import observe
from sliceway.demo.manifest import NAME, SAVE_EVERY, STEPS, manifest
from sliceway.demo.observe import Output
from sliceway.demo.screen import Screen
from sliceway.devcluster.cluster import DevCluster
from sliceway.kube.client import Client, Json
from sliceway.kube.objects import Pod

# Halfway between two saves to storage, where going back to one would lose the most.
FAULT_AFTER_STEP = 2 * SAVE_EVERY + SAVE_EVERY // 2
POLL_SECONDS = 0.1
PATIENCE_SECONDS = 600


@dataclass(slots=True)
class Outcome:
    status: MultisliceJobStatus = field(default_factory=MultisliceJobStatus)
    outputs: dict[tuple[int, int], Output] = field(default_factory=dict)  # by attempt and rank
    placements: dict[int, list[list[Pod]]] = field(default_factory=dict)  # by attempt
    workers_while_compiling: int | None = None
    failed_at: float | None = None
    restart_seconds: float | None = None  # from the fault until the new workers were started
    recovery_seconds: float | None = None  # and until their first step


def resumed_from(status: MultisliceJobStatus) -> str:
    if status.resume_step is None:
        return "the start"
    if status.resume_source == "Memory":
        return f"step {status.resume_step}, in the other slice's memory"
    return f"checkpoint {status.resume_step}, in storage"


class Story:
    def __init__(self, cluster: DevCluster, client: Client, screen: Screen, with_fault: bool) -> None:
        self._cluster, self._client, self._screen, self._with_fault = cluster, client, screen, with_fault
        self._outcome = Outcome()
        self._shown = (0, 0)  # the last attempt and step

    async def tell(self, job: Json) -> Outcome:
        await self._apply(job)
        outcome, deadline = self._outcome, time.monotonic() + PATIENCE_SECONDS
        while outcome.status.phase not in FINAL_PHASES:
            if time.monotonic() > deadline:
                raise SlicewayError(f"the job is still {outcome.status.phase}: {outcome.status.message}")
            await asyncio.sleep(POLL_SECONDS)
            before, outcome.status = outcome.status, await observe.status(self._client)
            if outcome.placements:
                await self._read_output(outcome.placements[max(outcome.placements)][0][:1])
                self._show_steps()
            await self._show_changes(before, outcome.status)
            if self._is_time_for_the_fault():
                await self._fail_a_host()
        await self._read_all_output()
        return outcome

    async def _apply(self, job: Json) -> None:
        self._screen.say("Apply", f"kubectl apply: MultisliceJob {NAME}, 2 slices of v5e-8, each of 2 hosts")
        pipe = asyncio.subprocess.PIPE
        command = [str(self._cluster.kubectl), f"--kubeconfig={self._cluster.kubeconfig}", "apply", "-f", "-"]
        cache = f"--cache-dir={self._cluster.dir}/cache"
        kubectl = await asyncio.create_subprocess_exec(*command, cache, stdin=pipe, stdout=pipe, stderr=pipe)
        _, error = await kubectl.communicate(json.dumps(job).encode())
        if kubectl.returncode:
            raise SlicewayError(f"kubectl apply failed: {error.decode(errors='replace')}")

    async def _show_changes(self, before: MultisliceJobStatus, status: MultisliceJobStatus) -> None:
        outcome, screen = self._outcome, self._screen
        if status.checkpoint_step and status.checkpoint_step != before.checkpoint_step:
            screen.say("", f"checkpoint {status.checkpoint_step} is committed")
        if status.phase and status.phase != before.phase:
            screen.say(status.phase, status.message or "")
        if status.phase == "Compiling":
            workers = sum(map(len, await observe.slices(self._client)))
            if (await observe.status(self._client)).phase == "Compiling":
                outcome.workers_while_compiling = max(workers, outcome.workers_while_compiling or 0)
        if status.attempt != before.attempt:
            if outcome.failed_at and outcome.restart_seconds is None:
                outcome.restart_seconds = time.monotonic() - outcome.failed_at
            outcome.placements[status.attempt] = placement = await observe.slices(self._client)
            screen.placement(placement, outcome.placements.get(before.attempt))
            start = resumed_from(status)
            screen.say("", f"attempt {status.attempt} loads the compiled step, and trains from {start}")

    def _show_steps(self) -> None:
        outcome = self._outcome
        for (attempt, rank), output in sorted(outcome.outputs.items()):
            for step, loss in output.losses if rank == 0 else ():
                if (attempt, step) <= self._shown:
                    continue
                is_first = attempt > self._shown[0]
                if is_first and attempt > 1 and outcome.failed_at and outcome.recovery_seconds is None:
                    outcome.recovery_seconds = time.monotonic() - outcome.failed_at
                if is_first or step % (SAVE_EVERY // 2) == 0:
                    self._screen.step(step, STEPS, loss)
                self._shown = (attempt, step)

    def _is_time_for_the_fault(self) -> bool:
        due = self._shown[1] >= FAULT_AFTER_STEP and self._outcome.status.checkpoint_step is not None
        return (
            self._with_fault
            and due
            and self._outcome.failed_at is None
            and self._outcome.status.phase == "Running"
        )

    async def _fail_a_host(self) -> None:
        await self._read_all_output()  # the host takes its log with it
        host = self._outcome.placements[max(self._outcome.placements)][-1][-1].spec.node_name
        self._screen.say("Fault", f"sliceway dev fail {host}")
        self._outcome.failed_at = time.monotonic()
        await asyncio.to_thread(self._cluster.fail, host)

    async def _read_all_output(self) -> None:
        await self._read_output([pod for pods in await observe.slices(self._client) for pod in pods])

    async def _read_output(self, pods: list[Pod]) -> None:
        for pod in pods:
            for output in await observe.outputs(self._client, pod):
                self._outcome.outputs[output.attempt, output.rank] = output


async def play(
    cluster: DevCluster, client: Client, screen: Screen, storage: str, with_fault: bool = True
) -> Outcome:
    """`storage` names a folder in the cluster's own, for checkpoints and compiled programs."""
    job = manifest(cluster.dir / storage, step_seconds=0.25 if with_fault else 0)
    return await Story(cluster, client, screen, with_fault).tell(job)
