"""Workers' variables, as the programs that read them use them."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from sliceway.render.environment import Gang, Peer, Program

GPUS = Program("h100-1", "nvidia", "JAX", hosts_per_slice=1)
# The arguments that MaxText's initialize_jax_for_gpu passes. It skips the call if the first is not set.
AS_MAXTEXT = (
    "env['JAX_COORDINATOR_IP'] + ':' + env['JAX_COORDINATOR_PORT'], int(env['NNODES']), int(env['NODE_RANK'])"
)
OWN_PORT = "f\"{env['SLICEWAY_RANK0_ADDRESS']}:{env['OWN_PORT']}\", 2, int(env['SLICEWAY_RANK'])"


def variables(address, port=12000, program=GPUS, **options):
    gang = Gang(program, "job", 1, [[Peer(address)]] * 2, port, **options)
    return [env for index in range(2) for [env] in gang.environments(index)]


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [AS_MAXTEXT, OWN_PORT], ids=["as MaxText on GPUs", "on its own port"])
def test_two_ranks_join_when_the_script_passes_jax_an_address(arguments):
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        port, own_port = one.getsockname()[1], other.getsockname()[1]
    script = (
        "import jax; from os import environ as env\n"
        f"jax.distributed.initialize({arguments}, initialization_timeout=120)\n"
        "print('joined', jax.process_index(), 'of', jax.process_count())"
    )
    common = os.environ | {"JAX_PLATFORMS": "cpu", "OWN_PORT": str(own_port)}
    with ExitStack() as stack:
        ranks = []
        for env in variables("localhost", port):  # not a dev cluster's address, and yet on this machine
            rank = subprocess.Popen([sys.executable, "-c", script], env=common | env, stdout=subprocess.PIPE)
            ranks.append(stack.enter_context(rank))
            stack.callback(rank.kill)
        for index, rank in enumerate(ranks):
            assert f"joined {index} of 2" in rank.communicate(timeout=180)[0].decode()


def test_only_the_dev_clusters_rank_0_is_told_where_to_listen():
    assert variables("127.9.0.1")[0]["JAX_COORDINATOR_BIND_ADDRESS"] == "127.9.0.1:12000"
    assert not any("JAX_COORDINATOR_BIND_ADDRESS" in env for env in variables("10.0.0.1"))


def test_maxtext_can_join_its_two_variables_into_an_ipv6_endpoint():
    env = variables("fd00::1")[1]
    assert f"{env['JAX_COORDINATOR_IP']}:{env['JAX_COORDINATOR_PORT']}" == "[fd00::1]:12000"


def test_both_of_neurons_pytorch_stacks_get_the_compile_cache():
    trainium = Program("trn2-16", "neuron", "PyTorch", hosts_per_slice=1)
    env = variables("10.0.0.1", program=trainium, compile_dir="/cache")[0]
    assert env["NEURON_COMPILE_CACHE_URL"] == "/cache/neuron"
    assert env["TORCH_NEURONX_NEFF_CACHE_DIR"] == "/cache/neff"
    assert (
        "TORCH_NEURONX_NEFF_CACHE_DIR" not in variables("10.0.0.1", program=trainium, compile_dir="s3://b")[0]
    )


def test_torch_compile_gets_a_cache_only_on_a_file_system():
    program = Program("h100-1", "nvidia", "PyTorch", hosts_per_slice=1)
    assert program.worker_variables(1, "/cache/key", None)["TORCHINDUCTOR_CACHE_DIR"] == "/cache/key/inductor"
    assert "TORCHINDUCTOR_CACHE_DIR" not in program.worker_variables(1, "gs://cache/key", None)


def test_only_trainiums_compile_pod_is_told_its_target():
    trainium = Program("trn2-64", "neuron", "PyTorch", hosts_per_slice=4)
    assert trainium.compile_pod_variables(1, None)["NEURON_PLATFORM_TARGET_OVERRIDE"] == "trn2"
    others = trainium.worker_variables(1, None, None) | GPUS.compile_pod_variables(1, None)
    assert "NEURON_PLATFORM_TARGET_OVERRIDE" not in others
