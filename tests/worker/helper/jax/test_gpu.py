"""XLA's real GPU compiler, with no GPU."""

import re
import sys

import pytest

from sliceway.topology.builtin import FAMILIES
from sliceway.topology.shape import Vendor
from tests.support import cuda_plugin
from tests.support.jax_gang import Finished, in_compile_pod, run

pytestmark = [pytest.mark.slow, cuda_plugin.needs_cuda_plugin]

SIXTEEN_H100S = {"SLICEWAY_ACCELERATOR": "h100-8", "SLICEWAY_NUM_SLICES": "2", "SLICEWAY_WORLD_SIZE": "2"}


def compile_pod(folder, program=cuda_plugin.STEP, **changes) -> Finished:
    variables = {"SLICEWAY_MODE": "compile", "SLICEWAY_COMPILE_DIR": str(folder), "WIDTH": "1024"}
    variables |= SIXTEEN_H100S | cuda_plugin.VARIABLES | changes
    return run(in_compile_pod([sys.executable, "-c", program]), variables)


def test_a_step_is_checked_once_and_workers_get_nothing_to_load(tmp_path):
    first = compile_pod(tmp_path)
    assert first.code == 0, first.output
    assert "mesh {'slice': 2, 'chip': 8} of 2 workers" in first.output
    assert "step compiles for 16 x NVIDIA H100 80GB HBM3" in first.output
    assert not list(tmp_path.glob("programs/step-*"))

    assert "step has already been checked" in compile_pod(tmp_path).output


@pytest.mark.parametrize("family", ["gb200", "gb300"])
def test_a_job_that_opts_in_gets_the_program_here_for_slices_of_several_hosts(tmp_path, family):
    racks = {"SLICEWAY_ACCELERATOR": f"{family}-8", "SLICEWAY_WORLD_SIZE": "4"}
    result = compile_pod(tmp_path, SLICEWAY_LOAD_GPU_PROGRAMS="1", **racks)
    assert result.code == 0, result.output
    assert "mesh {'slice': 2, 'chip': 8} of 4 workers" in result.output
    [entry] = tmp_path.glob("programs/step-*")
    assert f"16 x NVIDIA {family.upper()}".encode() in entry.read_bytes()


def test_a_step_that_is_too_large_fails_even_with_no_cache():
    result = compile_pod("", WIDTH=str(2**20))
    assert result.code == 1
    cause = re.search(r"RESOURCE_EXHAUSTED: step needs ([\d.]+) GiB on each", result.output.splitlines()[-1])
    # Each GPU holds an eighth of 2 TiB of weights, and as much again for their gradient.
    assert cause and 512 <= float(cause[1]) < 1024


def test_an_error_in_the_program_fails_it_and_one_for_want_of_a_gpu_does_not(tmp_path):
    broken = compile_pod(tmp_path / "broken", cuda_plugin.STEP.replace("batch @ w", "w @ batch"))
    assert broken.code == 1 and "contracting dimensions" in broken.output.splitlines()[-1]

    attention = "jax.nn.dot_product_attention(*[w.reshape(16, 128, 8, 64)] * 3, implementation='cudnn')"
    sound = compile_pod(tmp_path / "sound", cuda_plugin.STEP.replace("batch @ w", attention))
    assert sound.code == 0, sound.output
    assert "it needs a real GPU to compile" in sound.output


def test_an_image_without_the_plugin_leaves_the_program_to_the_first_attempt(tmp_path):
    result = compile_pod(tmp_path, PYTHONPATH="")
    assert result.code == 0, result.output
    assert "the program is not checked" in result.output and "jax[cuda12]" in result.output


@pytest.mark.parametrize(
    ("gib", "fraction", "outcome"),
    [(59, "", "fits"), (60, "", "warns"), (60, "0.9", "fits"), (80, "0.9", "fails"), (80, "4", "fits")],
)
def test_only_what_can_never_fit_is_refused(gib, fraction, outcome, monkeypatch, capsys):
    from sliceway.worker.helper.jax import gpu

    monkeypatch.setenv("XLA_PYTHON_CLIENT_MEM_FRACTION", fraction)
    try:
        gpu.check_memory("step", gib << 30, gpu.GPUS["h100"].kind)
    except SystemExit:
        assert outcome == "fails"
    else:
        assert outcome == ("warns" if "warning" in capsys.readouterr().err else "fits")


def test_every_gpu_in_the_catalogue_is_described():
    from sliceway.worker.helper.jax import gpu

    assert set(gpu.GPUS) == {family.name for family in FAMILIES if family.vendor is Vendor.NVIDIA}
