"""Short seeded versions of benchmarks/memory_faults.py: real JAX and PyTorch gangs recover from memory."""

import importlib.util

import pytest

from benchmarks import memory_faults
from benchmarks.memory_faults import KINDS, Outcome, find_violations, run_faults

FLEET = memory_faults.FLEET
CLUSTER_OPTIONS = {"config": memory_faults.CONFIG}


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs the jax extra")
def test_jax_is_bit_identical_after_every_kind_of_fault(cluster, tmp_path):
    outcomes, violations = run_faults(cluster, tmp_path, "jax", faults=4, seed=1)
    assert (violations, {outcome.kind for outcome in outcomes}) == ([], set(KINDS))


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch (a CPU build will do)")
def test_hybrid_fsdp_is_bit_identical_after_the_loss_of_a_slice(cluster, tmp_path):
    outcomes, violations = run_faults(cluster, tmp_path, "torch", faults=1, seed=1)
    assert (violations, [(each.kind, each.source) for each in outcomes]) == ([], [("slice loss", "Memory")])


def test_the_checks_notice_each_kind_of_miss():
    def journal(*digests):
        return [{"step": step, "process": 0, "digest": digest} for step, digest in enumerate(digests)]

    outcomes = [
        Outcome("kill", has_good_copy=True, source="Memory", steps_lost=2),
        Outcome("slice loss", has_good_copy=True, source="Memory", steps_lost=3),
        Outcome("flip in both", has_good_copy=True, source="Storage", steps_lost=40),
        Outcome("flip in both", has_good_copy=False, source="Storage", steps_lost=40),
    ]
    assert find_violations(journal("a", "x"), journal("a", "b", "c"), outcomes) == [
        "process 0 differs from the unbroken run at step 1",
        "process 0 never finished step 2",
        "fault 2 (slice loss) lost 3 steps",
        "fault 3 (flip in both) read storage while a good copy existed",
    ]
