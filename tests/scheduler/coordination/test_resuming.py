from dataclasses import replace

from sliceway.scheduler import MemorySpec
from sliceway.scheduler import events as ev
from sliceway.scheduler.coordination import orders, reports
from sliceway.scheduler.coordination.reports import Inventory
from tests.support.coordinated import Coordinated
from tests.support.inventories import ELEVEN, TEN, corrupt, gang


def training(slices=2, steps=1, **spec):
    """A job that has sealed steps 10 and 11 on every rank, with step 5 in storage."""
    memory = MemorySpec(2**30, None if steps else 30.0, steps, False)
    run = Coordinated(slices=slices, checkpoints=True, memory=memory, **spec)
    run.committed = (5,)
    run.step(12, memory_step=10)
    for host, inventory in zip(run.gang, gang(slices, hosts=1).values(), strict=True):
        run.states[host] = replace(run.states[host], memory=inventory)
    return run


def test_after_a_host_fails_the_gang_resumes_from_the_other_slices_memory():
    run = training()
    kept, lost = run.gang
    assert run.start_of(lost).memory.keeper == f"{run.address(kept)}:9000"
    run.fail(lost)
    own, new = (run.start_of(host).memory for host in run.gang)
    assert (own.resume, own.sources) == (ELEVEN, ())
    assert (new.resume, new.local_source) == (ELEVEN, f"{run.address(kept)}:9000")
    assert new.sources == (orders.Source(new.local_source, "set0"),)
    assert run.got(kept, orders.StartSlice)[-1].layout.resume_step == 5
    assert (run.job.attempts[-1].resume_step, run.job.attempts[0].lost_steps) == (11, 1)


def test_with_every_copy_gone_the_whole_gang_resumes_from_storage():
    run = training(slices=1)
    run.fail(run.gang[0])
    assert run.start_of(run.gang[0]).memory.resume is None
    assert run.job.attempts[-1].resume_step == 5


def test_a_second_fault_during_the_fetch_resumes_from_the_copies_that_are_left():
    run = training(slices=3, domains=5)
    run.fail(run.gang[2])
    run.fail(run.gang[2])
    assert run.job.attempt == 3
    assert {run.start_of(host).memory.resume for host in run.gang} == {ELEVEN}


def test_a_failed_restore_is_not_counted_and_the_gang_goes_back_one_slot():
    run = training()
    kept, lost = run.gang
    run.fail(lost)
    inventory = run.states[kept].memory
    run.update(kept, memory=replace(inventory, sealed=inventory.sealed[:1], failure="a bad checksum"))
    run.wait(5)
    assert (run.job.attempt, run.job.counted_restarts) == (3, 0)
    assert {run.start_of(host).memory.resume for host in run.gang} == {TEN}


def test_a_new_leader_names_the_recorded_step_and_its_sources_to_an_agent_that_missed_its_start():
    run = training()
    run.fail(run.gang[1])
    kept, new = run.gang
    run.states[new] = reports.AgentState(memory=Inventory(9000))
    run.change_leader()
    run.connect(new)
    run.connect(kept)
    order = run.start_of(new).memory
    assert (order.resume, [source.address for source in order.sources]) == (
        ELEVEN,
        [f"{run.address(kept)}:9000"],
    )
    assert order.keeper == f"{run.address(kept)}:9000"


def test_the_odd_host_is_reported_at_recovery():
    run = training(slices=3)
    odd = run.gang[1]
    run.states[odd] = replace(run.states[odd], memory=corrupt(run.states[odd].memory, 11))
    run.exit(run.gang[0], 1)
    run.wait(1)
    assert run.told(ev.ReplicasDiffer) == [ev.ReplicasDiffer("job", 11, (odd,))]
    assert [each.reason for each in run.job.warnings] == ["SuspectedCorruption"]


def test_an_interval_becomes_a_number_of_steps_by_vote():
    run = training(steps=None)
    assert run.start_of(run.gang[0]).memory.plan.every == 1
    (proposal,) = run.got(run.gang[1], orders.Propose)
    assert (proposal.memory, proposal.plan.every) == (True, 30)


def test_memory_that_does_not_fit_is_a_warning_for_as_long_as_it_lasts():
    run = training()
    run.update(run.gang[1], memory=Inventory(9000, problem="no space left"))
    assert [(each.reason, "no space left" in each.message) for each in run.job.warnings] == [
        ("MemoryCheckpointsOff", True)
    ]
    run.update(run.gang[1], memory=Inventory(9000))
    assert run.job.warnings == ()


def test_a_worker_that_cannot_restore_late_in_an_attempt_is_a_crash_and_not_a_hang():
    """A launcher such as torchrun can restart its processes, when the resumed step has been overwritten."""
    run = training()
    run.fail(run.gang[1])
    run.step(20, memory_step=19)
    for host in run.gang:
        run.update(host, memory=replace(run.states[host].memory, failure="no copy can be reached"))
        run.exit(host, 1)
    run.wait(5)
    assert (run.job.attempt, run.job.attempts[1].cause) == (3, "Crash")
