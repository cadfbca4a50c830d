"""In-memory checkpoints of real JAX and PyTorch states, in one process and across several."""

import importlib.util
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from sliceway.devcluster.services import free_port
from sliceway.worker.helper.control_file import ENV_FOLDER, ControlFile, Plan
from tests.support.jax_gang import run, running

pytestmark = pytest.mark.slow

COMMON = {"JAX_PLATFORMS": "cpu", "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(Path(__file__).parents[3])}
FRAMEWORKS = [
    pytest.param(name, marks=pytest.mark.skipif(not importlib.util.find_spec(name), reason=f"needs {name}"))
    for name in ("jax", "torch")
]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_states_of_one_process(framework, tmp_path):
    finished = run([sys.executable, "-m", f"tests.worker.memory.{framework}_cases", tmp_path], COMMON)
    assert "all cases passed" in finished.output


def run_gang(framework, workers, slices, processes, attempt, **plan):
    """Runs one attempt to its end, with that many processes in each worker. Returns their outputs."""
    port = str(free_port())
    shared = COMMON | {
        "SLICEWAY_NUM_SLICES": str(slices),
        "SLICEWAY_WORLD_SIZE": str(len(workers)),
        "JAX_COORDINATOR_ADDRESS": f"127.0.0.1:{port}",
        "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
        "WORLD_SIZE": str(len(workers) * processes),
        "LOCAL_WORLD_SIZE": str(processes),
    }
    with ExitStack() as stack:
        started = []
        for rank, host in enumerate(workers):
            env = shared | host.start(attempt, rank, len(workers), **plan)
            env |= {"SLICEWAY_RANK": str(rank), ENV_FOLDER: str(host.folder)}
            with stack.enter_context(closing(ControlFile(str(host.folder), create=True))).edit() as control:
                control.adopt(Plan(1, every=1), memory=True)
            for index in range(processes):
                own = {"RANK": str(rank * processes + index), "LOCAL_RANK": str(index)}
                command = [sys.executable, "-m", "tests.worker.memory.resharded", framework]
                started.append(stack.enter_context(running(command, env | own)))
        finished = [process.wait() for process in started]
    assert [each.code for each in finished] == [0] * len(finished), [each.output for each in finished]
    return [each.output for each in finished]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_gang_knows_its_replicas_and_resumes_in_another_layout(framework, hosts):
    gang = [hosts.add() for _ in range(4)]
    run_gang(framework, gang, slices=2, processes=1, attempt=1)
    sealed = [host.tier.inventory().sealed[0] for host in gang]
    assert [(each.world, each.copies) for each in sealed] == [(4, 2)] * 4
    named = [(each.shard_set, each.checksum) for each in sealed]
    assert named[0] == named[2] != named[1] == named[3]

    # One holder of each half survives. The new gang splits the state in three.
    gang[0].fail()
    gang[3].fail()
    workers, processes = ([gang[1]], 3) if framework == "torch" else ([*gang[1:3], hosts.add()], 1)
    if framework == "torch":
        gang[2].start(2, resume=(1, 1))
    outputs = run_gang(framework, workers, 1, processes, attempt=2, resume=(1, 1), same_layout=False)
    assert ["began at step 1" in output for output in outputs] == [True] * 3
    newest = [host.tier.inventory().sealed[-1] for host in workers]
    assert [(each.step, each.world, each.copies) for each in newest] == [(2, len(workers), 1)] * len(workers)


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
def test_ddp_under_torchrun_resumes_bit_for_bit_on_another_host(hosts, tmp_path):
    def train(host, attempt, **plan):
        """Returns the step that each process began at, and a digest of its final weights."""
        env = COMMON | host.start(attempt, **plan) | {ENV_FOLDER: str(host.folder), "OMP_NUM_THREADS": "1"}
        results = tmp_path / f"attempt-{attempt}"
        results.mkdir()
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
        torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
        with closing(ControlFile(str(host.folder), create=True)) as control_file:
            with control_file.edit() as control:
                control.adopt(Plan(1, every=1), memory=True)
            finished = run([*torchrun, "-m", "tests.worker.memory.ddp_trainer", results], env)
        assert finished.code == 0, finished.output
        return [(results / rank).read_text().split() for rank in "01"]

    first, second = hosts.add(), hosts.add()
    unbroken = train(first, 1)
    digest = unbroken[0][1]
    assert unbroken == [["0", digest]] * 2
    assert first.steps() == [1, 2]

    resumed = train(second, 2, resume=(1, 2), sources=[first.source((1, 2))], local_source=first.address)
    assert resumed == [["2", digest]] * 2
