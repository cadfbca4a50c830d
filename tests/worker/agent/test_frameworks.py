"""Standby and step timing, with real agents running real JAX and torchrun gangs."""

import importlib.util
import re
import sys

import pytest

from tests.support.agents import running_gang
from tests.support.cluster import wait_for

pytestmark = pytest.mark.slow
needs_jax = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs the jax extra")
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")

# In each program, rank 1 loads its data slowly. The second half is common to all.
JAX = """
import itertools, os, time
import jax, numpy as np
from jax.sharding import NamedSharding, PartitionSpec as P
from sliceway.worker import get_mesh, precompiled, report_step
imported_by = os.getpid(), time.time()
{join}
like = jax.ShapeDtypeStruct((2,), np.float32, sharding=NamedSharding(mesh, P("slice")))
scale = 2 if int(os.environ.get("SLICEWAY_RESUME_STEP", 0)) > 100 else 1
def total(x):
    print("tracing")
    return x.sum() * scale
run = {compile}
rank = jax.process_index()
x = jax.make_array_from_callback((2,), like.sharding, lambda at: np.array([1, 2], np.float32)[at])
def train():
    return float(run(x))
"""
WITH_HELPER = JAX.format(join="mesh = get_mesh()", compile="precompiled(jax.jit(total), like)")
PLAIN_JAX = JAX.format(
    join="jax.distributed.initialize(); mesh = jax.sharding.Mesh(jax.devices(), ('slice',))",
    compile="jax.jit(total)",
)
TORCH = """
import itertools, os, time
import torch, torch.distributed as dist
from sliceway.worker import report_step
imported_by = os.getpid(), time.time()
dist.init_process_group("gloo")
rank = dist.get_rank()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
def train():
    model.zero_grad()
    model(torch.tensor([2.0 * rank])).sum().backward()
    return model.module.weight.grad.item()
"""
LOOP = """
for step in itertools.count(1):
    time.sleep(0.3 if rank == 1 else 0.01)
    result = train()
    if step == 1:
        attempt = os.environ["SLICEWAY_ATTEMPT"]
        os.write(1, f"attempt {attempt} result {result} imported at {imported_by[1]}\\n".encode())
    report_step(step)
"""


def launch(gang, folder, program, *launcher):
    (folder / "train.py").write_text(program + LOOP)
    gang.launch(sys.executable, *launcher, str(folder / "train.py"))
    gang.start(1, standby=True, reports=True)


def restart(gang, attempt, processes=1, resume=None):
    """Restarts once the standbys are ready. Checks that they are used, and returns every process's result."""
    for pod in gang.pods:
        pod.wait_for_output(b"the standby is ready", "stderr", times=attempt - 1)
    for pod in gang.pods:
        pod.stop(attempt - 1, grace=0)
    stopped_at = min(pod.ended(attempt - 1).exited_at for pod in gang.pods)
    gang.start(attempt, resume=resume, standby=True, reports=True)
    results = []
    for pod in gang.pods:
        pod.wait_for_output(b"attempt %d result" % attempt, times=processes)
        pod.expect("progress", attempt=attempt)
        for result, imported_at in re.findall(rf"attempt {attempt} result (\S+) imported at (\S+)", log(pod)):
            assert float(imported_at) < stopped_at, pod.read("stderr")
            results.append(float(result))
    return results


def log(pod):
    return pod.read().decode()


def expect_straggler(gang, index):
    own = [wait_for(lambda pod=pod: pod.coordinator.all("timing"))[0].own_seconds for pod in gang.pods]
    assert own[index] > 0.15
    assert own[index] > 2 * own[1 - index]


@needs_jax
def test_jax_gang_restarts_without_importing_or_tracing_unless_the_program_differs(tmp_path):
    with running_gang(tmp_path, 2, "JAX", compile_dir=str(tmp_path / "compiled")) as gang:
        launch(gang, tmp_path, WITH_HELPER)
        expect_straggler(gang, 1)
        assert restart(gang, 2, resume=(5, "path")) == [3, 3]
        assert [log(pod).count("tracing") for pod in gang.pods] == [1, 1], gang.pods[0].read("stderr")
        assert restart(gang, 3, resume=(500, "path")) == [6, 6]

        (tmp_path / "train.py").write_text(WITH_HELPER.replace("[1, 2]", "[1, 4]") + LOOP)
        gang.stop(3)
        gang.start(4, standby=True)
        for pod in gang.pods:
            pod.wait_for_output(b"attempt 4 result 5.0")
            assert log(pod).count("tracing") == 3


@needs_jax
def test_jax_program_parks_without_the_helpers_mesh(tmp_path):
    with running_gang(tmp_path, 2, "JAX") as gang:
        launch(gang, tmp_path, PLAIN_JAX)
        expect_straggler(gang, 1)
        assert restart(gang, 2) == [3, 3]


@needs_torch
def test_torchrun_and_its_workers_all_park(tmp_path):
    with running_gang(tmp_path, 2, "PyTorch", processes=2) as gang:
        launch(gang, tmp_path, TORCH, "-m", "torch.distributed.run")
        expect_straggler(gang, 0)  # which runs torch's ranks 0 and 1
        assert restart(gang, 2, processes=2) == [3] * 4
