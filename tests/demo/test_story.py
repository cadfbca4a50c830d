"""The demo's run, beside one that has no fault."""

import asyncio
import io

import pytest
from rich.console import Console

from sliceway.demo.main import summary
from sliceway.demo.manifest import FLEET as FLEET
from sliceway.demo.manifest import SAVE_EVERY, STEPS
from sliceway.demo.screen import Screen
from sliceway.demo.story import play
from sliceway.kube.client import connect

pytestmark = pytest.mark.slow


def run(cluster, storage, with_fault):
    async def connected():
        async with await connect(cluster.kubeconfig) as client:
            return await play(cluster.dev, client, Screen(Console(file=io.StringIO())), storage, with_fault)

    outcome = asyncio.run(connected())
    assert outcome.status.phase == "Succeeded", cluster.describe()
    return outcome


@pytest.mark.timeout(900)
def test_a_lost_host_changes_no_bit_of_the_result_and_no_rank_ever_compiles(cluster):
    calm = run(cluster, "calm", with_fault=False)
    cluster.reset()
    faulty = run(cluster, "faulty", with_fault=True)

    assert calm.outputs[1, 0].digest is not None
    assert faulty.outputs[2, 0].digest == calm.outputs[1, 0].digest
    assert {key: output.compilations for key, output in calm.outputs.items()} == {(1, r): 0 for r in range(4)}
    assert {key: output.compilations for key, output in faulty.outputs.items()} == {
        (attempt, rank): 0 for attempt in (1, 2) for rank in range(4)
    }
    assert faulty.workers_while_compiling == 0

    status = faulty.status
    assert (status.attempt, status.restarts, status.counted_restarts) == (2, 1, 0)
    assert status.resume_source == "Memory" and status.resume_step > 2 * SAVE_EVERY
    assert [step for step, _ in faulty.outputs[2, 0].losses] == list(range(status.resume_step + 1, STEPS + 1))
    assert faulty.outputs[2, 0].losses[-1][1] < faulty.outputs[1, 0].losses[0][1] - 1.5

    before, after = faulty.placements[1], faulty.placements[2]
    assert [pod.metadata.uid for pod in after[0]] == [pod.metadata.uid for pod in before[0]]
    assert [pod.spec.node_name for pod in after[1]] == ["v5e-8-2-0", "v5e-8-2-1"]
    lost = faulty.outputs[1, 0].losses[-1][0] - status.resume_step
    assert lost <= 2
    source = f"step {status.resume_step}, in the other slice's memory"
    assert summary(faulty)["steps lost"] == f"{max(lost, 0)} (resumed from {source})"
