"""Runs trainers/trainer.py as a job, and reads its journal."""

import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

from tests.support.cluster import Cluster, Json, job

TRAINER = Path(__file__).parent / "trainers" / "trainer.py"
NODE = {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}
# Tests fail the same few hosts again and again, which must not add up to a quarantine.
FORGETFUL = {"config": {"timings": {"strikeWindow": "1s", "reconnectGrace": "3s"}}}


def live_pods(cluster: Cluster, name: str) -> dict[str, str]:
    """Pod UIDs by node."""
    pods = [pod for pod in cluster.pods(name) if "deletionTimestamp" not in pod["metadata"]]
    return {pod["spec"]["nodeName"]: pod["metadata"]["uid"] for pod in pods}


def causes(status: Json) -> list[str | None]:
    return [attempt.get("cause") for attempt in status["attempts"]]


class Training:
    def __init__(self, cluster: Cluster, folder: Path, name: str = "train") -> None:
        self.cluster, self.name = cluster, name
        self.folder = folder / name
        self.checkpoints = self.folder / "checkpoints"
        self.checkpoints.mkdir(parents=True)

    def command(self, *flags: object) -> list[str]:
        return [sys.executable, str(TRAINER), str(self.folder), *map(str, flags)]

    def manifest(self, *flags: object, accelerator: str = "v5e-4", **spec: Any) -> Json:
        layout = {"dir": str(self.checkpoints), "committed": "step_{step}/done"}
        spec["checkpoint"] = layout | spec.get("checkpoint", {})
        manifest = job(self.name, spec.pop("command", self.command(*flags)), accelerator, **spec)
        for container in manifest["spec"]["template"]["spec"]["containers"]:
            container.setdefault("env", []).append(NODE)
        return manifest

    def start(self, *flags: object, **spec: Any) -> list[Json]:
        """Returns the first attempt's workers, once they train."""
        self.cluster.apply(self.manifest(*flags, **spec))
        return self.training(1)

    def journal(self, event: str, attempt: int | None = None) -> list[Json]:
        file = self.folder / "journal"
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        entries = [entry for entry in map(json.loads, lines) if entry["event"] == event]
        return [entry for entry in entries if attempt in (None, entry["attempt"])]

    def steps(self, attempt: int | None = None) -> list[int]:
        return [entry["step"] for entry in self.journal("step", attempt)]

    def training(self, attempt: int) -> list[Json]:
        """Waits until the controller has seen the attempt take steps. Returns its workers, by rank."""
        __tracebackhide__ = True
        self.cluster.wait_for(lambda: len(self.steps(attempt)) > 1, what=f"attempt {attempt} of {self.name}")
        self.until(lambda status: status.get("step", 0) >= self.steps(attempt)[1])
        return sorted(self.journal("start", attempt), key=lambda worker: worker["rank"])

    def until(self, holds: Any) -> Json:
        """Returns the first status of which `holds` is true."""
        __tracebackhide__ = True
        return self.cluster.wait_for(
            lambda: holds(status := self.status()) and status, what=f"a change in {self.name}'s status"
        )

    def status(self) -> Json:
        return self.cluster.status(self.name)

    def pods(self) -> dict[str, str]:
        return live_pods(self.cluster, self.name)

    def kill(self, worker: Json, number: int = signal.SIGKILL) -> None:
        os.kill(worker["pid"], number)

    def edit(self, **spec: Any) -> None:
        self.cluster.patch("msj", self.name, {"spec": spec})

    def finish(self) -> Json:
        __tracebackhide__ = True
        (self.folder / "finish").touch()
        return self.cluster.wait_for_phase(self.name, "Succeeded")

    def lost_no_steps(self) -> bool:
        steps = self.steps()
        return steps == list(range(1, len(steps) + 1))
