"""Runs the demo on a throw-away dev cluster, and sums it up."""

import asyncio
import signal
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from sliceway.api.errors import SlicewayError
from sliceway.demo.manifest import FLEET
from sliceway.demo.screen import Screen
from sliceway.demo.story import Outcome, play, resumed_from
from sliceway.devcluster.cluster import DevCluster
from sliceway.kube.client import connect


def run(binaries: Path | None) -> None:
    if not all(map(find_spec, ("jax", "optax", "orbax"))):
        raise SlicewayError(
            'the demo needs JAX; install Sliceway with its jax extra, as in: pip install ".[jax]"'
        )
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    screen = Screen()
    screen.say("Cluster", "a real Kubernetes API; its three v5e-8 pools are stand-ins that run on this CPU")
    with (
        TemporaryDirectory(prefix="sliceway-demo-") as folder,
        DevCluster.up(Path(folder, "cluster"), FLEET, binaries=binaries) as cluster,
    ):
        outcome = asyncio.run(_play(cluster, screen))
    if outcome.status.phase != "Succeeded":
        raise SlicewayError(f"the job {outcome.status.phase}: {outcome.status.message}")
    screen.table("Summary", summary(outcome))


async def _play(cluster: DevCluster, screen: Screen) -> Outcome:
    async with await connect(cluster.kubeconfig) as client:
        return await play(cluster, client, screen, "storage")


def summary(outcome: Outcome) -> dict[str, str]:
    status, outputs = outcome.status, outcome.outputs
    losses = [each for (_, rank), output in sorted(outputs.items()) if rank == 0 for each in output.losses]
    rows = {
        "result": f"{status.phase} at step {status.step}, in attempt {status.attempt}",
        "loss": f"{losses[0][1]:.2f} to {losses[-1][1]:.2f}",
    }
    if outcome.recovery_seconds is not None and outcome.restart_seconds is not None:
        counts = [output.compilations for output in outputs.values() if output.attempt > 1]
        counted = [count for count in counts if count is not None]
        rows["time to recover"] = (
            f"{outcome.recovery_seconds:.1f} s to the first new step "
            f"({outcome.restart_seconds:.1f} s until the new workers started)"
        )
        rows["steps lost"] = f"{len(losses) - len(dict(losses))} (resumed from {resumed_from(status)})"
        rows["compilations after the restart"] = f"{sum(counted)} of the train step, on {len(counted)} ranks"
    return rows
