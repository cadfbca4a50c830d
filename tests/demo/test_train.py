import importlib.util
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.jax_gang import Finished, Gang, in_compile_pod, run

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs the jax extra"),
]

TRAIN = [sys.executable, "-m", "sliceway.demo.train", "--steps", "20", "--save-every", "10"]
# One layer compiles in half the time, and shows the same.
SMALL = [*TRAIN, "--layers", "1"]


@dataclass(frozen=True)
class Run:
    gang: Gang
    checkpoints: Path
    workers: list[Finished]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory: pytest.TempPathFactory) -> Run:
    folder = tmp_path_factory.mktemp("unbroken")
    gang = Gang(folder / "key", hosts=2)
    compiled = gang.compile(SMALL)
    assert compiled.code == 0, compiled.output
    return Run(gang, folder / "saved", gang.run(SMALL, SLICEWAY_CHECKPOINT_DIR=str(folder / "saved")))


@pytest.fixture
def checkpoints(unbroken: Run, tmp_path: Path) -> Path:
    """Step 10 is good, and step 20 looks committed but is corrupt."""
    folder = shutil.copytree(unbroken.checkpoints, tmp_path / "saved")
    for file in folder.glob("20/ocdbt.process_*/d/*"):
        file.write_bytes(b"")
    return folder


def resume(gang: Gang, checkpoints: Path, step: int) -> list[Finished]:
    return gang.run(SMALL, SLICEWAY_CHECKPOINT_DIR=str(checkpoints), SLICEWAY_RESUME_STEP=str(step))


def losses(worker: Finished) -> dict[int, float]:
    return {
        int(step): float(loss) for step, loss in re.findall(r"^step (\d+) loss (\S+)", worker.output, re.M)
    }


def digest(worker: Finished) -> str:
    [found] = re.findall(r"^parameters sha256 ([0-9a-f]{64})$", worker.output, re.M)
    return found


def test_a_precompiled_gang_learns_without_compiling(unbroken: Run) -> None:
    for worker in unbroken.workers:
        assert worker.code == 0, worker.output
        assert "train step compilations: 0" in worker.output
    loss = losses(unbroken.workers[0])
    assert loss[20] < loss[1] - 1


def test_a_resumed_run_ends_bit_for_bit_the_same_and_saves_over_later_steps(
    unbroken: Run, checkpoints: Path
) -> None:
    (checkpoints / "20.orbax-checkpoint-tmp" / "d").mkdir(parents=True)
    first, _ = resume(unbroken.gang, checkpoints, step=10)
    assert "resumed from step 10" in first.output
    assert min(losses(first)) == 11
    assert digest(first) == digest(unbroken.workers[0])
    assert sorted(path.name for path in checkpoints.iterdir()) == ["10", "20"]
    assert {file.stat().st_size > 0 for file in checkpoints.glob("20/ocdbt.process_*/d/*")} == {True}


def test_a_checkpoint_restores_onto_a_smaller_mesh(unbroken: Run, checkpoints: Path, tmp_path: Path) -> None:
    [worker] = resume(Gang(tmp_path / "key"), checkpoints, step=10)
    assert losses(worker)[20] == pytest.approx(losses(unbroken.workers[0])[20], abs=0.01)
    # Nothing was compiled for this size, which shows that the counter can count.
    assert "train step compilations: 1" in worker.output


def test_a_corrupt_checkpoint_fails_every_worker(unbroken: Run, checkpoints: Path) -> None:
    for worker in resume(unbroken.gang, checkpoints, step=20):
        assert worker.code != 0
        assert "loaded precompiled train_step" in worker.output and "resumed" not in worker.output


def compile_for_tpus(command: list[str], folder: Path, chips: int, topology: str, slices: int) -> Finished:
    variables = {
        "SLICEWAY_MODE": "compile",
        "SLICEWAY_ACCELERATOR": f"v5e-{chips}",
        "SLICEWAY_NUM_SLICES": str(slices),
        "SLICEWAY_WORLD_SIZE": str(slices * chips // 4),
        "SLICEWAY_COMPILE_DIR": str(folder / "key"),
        "TPU_ACCELERATOR_TYPE": f"v5litepod-{chips}",
        "TPU_TOPOLOGY": topology,
        "TPU_LOG_DIR": str(folder / "logs"),
    }
    return run(in_compile_pod(command), variables)


@pytest.mark.libtpu
def test_the_step_compiles_on_a_cpu_for_199_slices_of_v5e_256(tmp_path: Path) -> None:
    result = compile_for_tpus(TRAIN, tmp_path, chips=256, topology="16x16", slices=199)
    assert result.code == 0, result.output
    assert "compiling train_step for 50944 x TPU v5 lite" in result.output
    [entry] = tmp_path.glob("key/programs/train_step-*")
    assert entry.stat().st_size > 100_000


@pytest.mark.libtpu
def test_a_model_too_big_for_hbm_is_refused_in_the_compilers_words(tmp_path: Path) -> None:
    result = compile_for_tpus([*SMALL, "--width", "32768"], tmp_path, chips=4, topology="2x2", slices=1)
    assert result.code == 1
    assert re.search(r"RESOURCE_EXHAUSTED.*hbm", result.output.splitlines()[-1], re.I), result.output[-3000:]
    assert not list(tmp_path.glob("key/programs/train_step-*"))
