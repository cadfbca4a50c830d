import importlib.util
import signal
import sys
from pathlib import Path

import pytest

from tests.support.jax_gang import Gang, in_compile_pod, run

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs the jax extra"),
]

JOIN = "import jax, time; from sliceway.worker import get_mesh, precompiled; get_mesh()"
SCRIPT = """
import jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
from sliceway.worker import get_mesh, precompiled

compilations = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: event.endswith("backend_compile_duration") and compilations.append(event))

# A mesh of the program's own, whose devices are not in rank order.
mesh = Mesh(get_mesh().devices.T, ("model", "data"))
like = jax.ShapeDtypeStruct((8,), np.float32, sharding=NamedSharding(mesh, P(("model", "data"))))
def step(x):
    return (x * np.arange(8) * RATE).sum()
run = precompiled(jax.jit(step), like)
x = jax.make_array_from_callback(like.shape, like.sharding, lambda at: np.arange(8, dtype=np.float32)[at])
print(f"result {float(run(x))} after {len(compilations)} compilations on {dict(get_mesh().shape)}")
"""


def script(folder: Path, rate: int) -> list[str]:
    (folder / "train.py").write_text(SCRIPT.replace("RATE", str(rate)))
    return [sys.executable, str(folder / "train.py")]


def test_one_process_compiles_for_a_gang_with_several_devices_per_host(tmp_path: Path) -> None:
    gang, command = Gang(tmp_path / "key", slices=2), script(tmp_path, rate=1)
    assert "compiled step" in gang.compile(command, JAX_NUM_CPU_DEVICES="2").output
    for worker in gang.run(command, JAX_NUM_CPU_DEVICES="2"):
        assert worker.code == 0, worker.output
        assert "result 140.0 after 0 compilations on {'slice': 2, 'chip': 2}" in worker.output


def test_the_next_compile_pod_reuses_an_entry_until_the_script_is_edited(tmp_path: Path) -> None:
    gang = Gang(tmp_path / "key")
    gang.compile(script(tmp_path, rate=1))
    again = gang.compile(script(tmp_path, rate=1))
    assert again.code == 0
    assert "reusing step" in again.output and "compiling" not in again.output

    assert "stale (changed: program)" in gang.compile(script(tmp_path, rate=2)).output
    [worker] = gang.run(script(tmp_path, rate=2))
    assert "result 280.0 after 0 compilations" in worker.output


def test_a_worker_compiles_instead_of_loading_a_corrupt_or_stale_entry(tmp_path: Path) -> None:
    gang, command = Gang(tmp_path / "key"), script(tmp_path, rate=1)
    gang.compile(command)
    [entry] = tmp_path.glob("key/programs/*")
    entry.write_bytes(entry.read_bytes()[:-100])
    [worker] = gang.run(command)
    assert "compiling step in the worker: its entry is corrupt" in worker.output
    assert "result 140.0 after 1 compilations" in worker.output

    [restarted] = gang.run(command)
    assert "result 140.0 after 0 compilations" in restarted.output

    [edited] = gang.run(script(tmp_path, rate=3), XLA_FLAGS="--xla_cpu_enable_fast_min_max=false")
    assert "its entry is stale (changed: flags, program)" in edited.output
    assert "result 420.0 after 1 compilations" in edited.output


def test_a_worker_that_cannot_reach_its_bucket_says_so_and_compiles(tmp_path: Path) -> None:
    [worker] = Gang("nodriver://bucket/key").run(script(tmp_path, rate=1), JAX_COMPILATION_CACHE_DIR="")
    assert "needs fsspec and its driver" in worker.output
    assert "result 140.0 after 1 compilations" in worker.output


def test_outside_sliceway_it_just_compiles(tmp_path: Path) -> None:
    result = run(script(tmp_path, rate=1), {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"})
    assert "result 140.0 after 1 compilations on {'slice': 1, 'chip': 2}" in result.output
    assert "sliceway:" not in result.output


def test_a_target_that_needs_its_hardware_is_left_to_the_first_attempt(tmp_path: Path) -> None:
    variables = {"SLICEWAY_MODE": "compile", "SLICEWAY_ACCELERATOR": "trn2-16"}
    result = run(
        in_compile_pod(script(tmp_path, rate=1)), variables | {"SLICEWAY_COMPILE_DIR": f"{tmp_path}/key"}
    )
    assert result.code == 0
    assert "cannot compile for trn2-16 without its hardware" in result.output


def test_a_program_that_jax_cannot_store_does_not_fail_the_job(tmp_path: Path) -> None:
    program = f"{JOIN}; precompiled(jax.jit(lambda x: jax.debug.callback(print, x)), 1)"
    result = Gang(tmp_path).compile([sys.executable, "-c", program])
    assert result.code == 0, result.output
    assert "cannot be stored, so the workers will compile it again" in result.output


def test_a_worker_dies_on_sigterm(tmp_path: Path) -> None:
    program = f"{JOIN}; print('ready', flush=True); time.sleep(600)"
    with Gang(tmp_path, hosts=2).started([sys.executable, "-c", program]) as (_, worker):
        worker.wait_for_output("ready\n")
        worker.child.terminate()
        assert worker.wait().code == -signal.SIGTERM


def test_a_crashed_worker_exits_without_waiting_for_its_peers(tmp_path: Path) -> None:
    program = f"{JOIN}; time.sleep(600 / jax.process_index())"
    with Gang(tmp_path, hosts=2).started([sys.executable, "-c", program]) as (crasher, _):
        crashed = crasher.wait()
    assert crashed.code == 1
    assert crashed.output.endswith("ZeroDivisionError: division by zero\n")
