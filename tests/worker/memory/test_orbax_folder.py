"""What the agent keeps and writes in SLICEWAY_MEMORY_DIR from one attempt to the next."""

from pathlib import Path

import pytest

from sliceway.worker.agent.memory.orbax_folder import OrbaxFolder
from sliceway.worker.protocol import coordinator_pb2 as pb


def variables(rank, world, coordinator="10.0.0.1:8476"):
    return {
        "SLICEWAY_RANK": str(rank),
        "SLICEWAY_WORLD_SIZE": str(world),
        "JAX_COORDINATOR_ADDRESS": coordinator,
    }


@pytest.mark.parametrize(
    ("attempt", "rank", "world", "is_kept"),
    [(2, 3, 4, True), (2, 1, 4, False), (2, 3, 6, False), (3, 3, 4, False)],
    ids=["same place", "another rank", "another size", "sat out an attempt"],
)
def test_steps_are_kept_only_for_the_next_attempt_in_the_same_place(tmp_path, attempt, rank, world, is_kept):
    folder = OrbaxFolder(str(tmp_path))
    folder.create()
    folder.prepare(1, variables(3, 4))
    (folder.path / "20" / "state").mkdir(parents=True)

    folder.prepare(attempt, variables(rank, world, "[fd00::2]:8477"))

    assert (folder.path / "20").exists() == is_kept
    assert (folder.path / "jax-init-info.txt").read_text() == f"{rank}\n[fd00::2]:8477\n"


@pytest.mark.parametrize("inside", ["", "3"])
def test_steps_are_given_up_after_two_attempts_in_a_row_that_saved_nothing(tmp_path, inside):
    folder = OrbaxFolder(str(tmp_path))
    folder.create()
    saves = {1: "20", 3: "40"}
    held = []
    for attempt in range(1, 7):
        folder.prepare(attempt, variables(3, 4))
        held.append(sorted(step.name for step in (folder.path / inside).glob("?0")))
        if attempt in saves:
            (folder.path / inside / saves[attempt] / "state").mkdir(parents=True)

    assert held == [[], ["20"], ["20"], ["20", "40"], ["20", "40"], []]


def test_a_folder_that_the_program_removed_comes_back(hosts):
    host = hosts.add()
    folder = Path(host.start(1)["SLICEWAY_MEMORY_DIR"])
    (folder / "jax-init-info.txt").unlink()
    folder.rmdir()

    host.start(2)

    assert (folder / "jax-init-info.txt").read_text().startswith("0\n")


def test_a_folder_that_cannot_be_prepared_is_reported(hosts):
    host = hosts.add()
    info = Path(host.start(1)["SLICEWAY_MEMORY_DIR"], "jax-init-info.txt")
    info.unlink()
    info.mkdir()

    host.start(2)

    assert "cannot prepare" in host.state.memory.problem


def test_a_job_that_runs_without_ram_volumes_still_gets_the_folder(hosts):
    host = hosts.add(size=0)

    env = hosts.run(host.tier.begin_attempt(pb.Start(attempt=1, env=variables(1, 2))))

    assert Path(env["SLICEWAY_MEMORY_DIR"], "jax-init-info.txt").read_text() == "1\n10.0.0.1:8476\n"
