import pytest

from sliceway.scheduler import Cause, Failure, Phase, Settings, Stage
from sliceway.scheduler import events as ev
from sliceway.scheduler.coordination import orders, reports
from tests.support.coordinated import Coordinated


def test_every_worker_starts_once_all_are_connected_and_only_rank_0_watches_storage():
    run = Coordinated("v5e-16", checkpoints=True)
    assert run.job.stage is Stage.RUNNING
    assert [run.start_of(host).host_index for host in run.gang] == [0, 1, 2, 3] * 2
    assert [run.start_of(host).watches for host in run.gang] == [True] + [False] * 7


def test_the_job_succeeds_when_the_last_worker_exits_0_and_its_agents_are_told_to_finish():
    run = Coordinated()
    first, second = run.gang
    run.exit(first, 0)
    assert run.job.phase is Phase.RUNNING
    run.exit(second, 0)
    assert run.job.phase is Phase.SUCCEEDED
    assert run.got(first, orders.Finish) == run.got(second, orders.Finish) == [orders.Finish(0)]


def orders_on_deleting(run):
    actions = run.core.handle(ev.Deleted("job"), run.now)
    run.coordinator.perform(run.job, actions, run.now)
    _, sends = run.coordinator.take()
    return [send.order for send in sends for _ in send.to if isinstance(send.order, orders.Stop)]


def test_a_deleted_jobs_workers_are_stopped_at_once_with_their_whole_grace():
    run = Coordinated(checkpoints=True, grace=45)
    run.step(10, can_save=True)
    assert orders_on_deleting(run) == [orders.Stop(1, 45)] * 2


@pytest.mark.parametrize("new_leader", [False, True])
def test_deleting_a_job_does_not_cut_short_a_last_save_that_is_agreed(new_leader):
    run = Coordinated(checkpoints=True)
    run.step(10, can_save=True)
    run.edit(suspend=True)
    for host in run.gang:
        run.vote(host)
    if new_leader:
        run.change_leader()
        run.connect(run.gang[0])
    assert run.job.stage is Stage.SAVING
    assert orders_on_deleting(run) == []


def test_the_crash_that_happened_first_is_blamed_even_if_it_is_reported_second():
    run = Coordinated()
    first, second = run.gang
    run.exit(first, 1, at=5.02)
    run.exit(second, 7, at=5.01)
    run.wait(0.1)
    assert (run.job.last_failure.rank, run.job.last_failure.exit_code, run.job.attempt) == (1, 7, 2)


def test_the_next_attempt_waits_for_a_worker_that_has_not_stopped():
    run = Coordinated()
    first, second = run.gang
    run.stuck.add(second)
    run.exit(first, 1)
    run.wait(5)
    assert (run.job.stage, run.job.attempt) == (Stage.STOPPING, 1)
    run.update(second, running=False, exited=True, asked=True)
    assert (run.job.stage, run.job.attempt) == (Stage.RUNNING, 2)


def test_a_stop_waits_for_a_disconnected_agent_which_is_told_again_when_it_returns():
    run = Coordinated()
    first, second = run.gang
    run.disconnect(second)
    run.exit(first, 1)
    run.wait(2)
    assert run.job.stage is Stage.STOPPING and not run.got(second, orders.Stop)
    run.connect(second)
    assert run.got(second, orders.Stop) and run.job.attempt == 2


def test_a_stop_does_not_wait_for_a_failed_host():
    run = Coordinated()
    run.fail(run.gang[1])
    assert (run.job.stage, run.job.attempt, run.job.attempts[0].cause) == (Stage.RUNNING, 2, Cause.HOST_FAULT)


def test_a_worker_that_never_stops_loses_its_pod():
    run = Coordinated()
    first, second = run.gang
    run.stuck.add(second)
    run.exit(first, 1)
    run.wait(Settings().fault_grace + Settings().stop_timeout + 1)
    assert [event.rejected_by for event in run.told(ev.SliceLost)] == [second]


def test_an_agent_that_missed_its_start_gets_it_on_reconnecting_and_one_that_has_it_does_not():
    run = Coordinated()
    first, second = run.gang
    run.states[second] = reports.AgentState(memory=reports.Inventory())
    run.change_leader()
    run.connect(first)
    run.connect(second)
    assert [len(run.got(host, orders.StartSlice)) for host in (first, second)] == [0, 1]


def test_a_newer_connection_replaces_an_older_one_without_silence():
    run = Coordinated()
    run.connect(run.gang[0])
    run.wait(60)
    assert not run.told(ev.AgentDisconnected) and run.job.attempt == 1


def test_the_first_few_middle_ranks_that_report_a_step_are_followed_also_after_a_reconnect():
    run = Coordinated("v5e-16", slices=4)
    middle, *others = run.gang[4:12]
    assert not run.start_of(middle).reports
    run.step(0, run.gang[0])
    run.step(1, middle)
    run.disconnect(middle)
    run.connect(middle)
    assert run.got(middle, orders.Follow) == [orders.Follow(1)] * 2
    run.step(2, middle)
    for host in others:
        run.step(1, host)
    assert sum(len(run.got(host, orders.Follow)) for host in others) == 3
    assert run.job.step == 2


def test_a_new_leader_ignores_a_repeated_report_of_an_old_step():
    run = Coordinated()
    run.step(50)
    run.change_leader()
    run.connect(run.gang[1])
    run.step(1, run.gang[1])
    assert run.job.step == 50


def test_spares_stand_by_once_the_program_is_known_to_park_and_are_told_again_after_a_reconnect():
    run = Coordinated(spare_slices=1, standby=True)
    (spare,) = run.job.spares[0].hosts
    run.step(1)
    assert not run.got(spare, orders.Standby)
    run.step(2, can_park=True)
    run.disconnect(spare)
    run.connect(spare)
    assert len(run.got(spare, orders.Standby)) == 2
    assert not run.got(run.gang[0], orders.Standby)


def test_a_rank_is_a_straggler_only_while_it_is_persistently_slow():
    run = Coordinated(slices=3)
    run.step(1)

    def time_ranks(*seconds):
        for host, each in zip(run.gang, seconds, strict=True):
            run.report(host, reports.Timing(1, each))
        return [[(each.rank, round(each.ratio)) for each in event.hosts] for event in run.told(ev.Straggling)]

    for slow in (0.9, 0.9, 0.3, 0.9, 0.9):
        assert time_ranks(0.3, slow, 0.3) == []
    assert time_ranks(0.3, 0.9, 0.3) == [[(1, 3)]]
    assert time_ranks(0.3, 0.3, 0.3) == [[(1, 3)], []]


def test_a_rank_that_is_slower_by_a_sliver_of_the_step_is_no_straggler():
    run = Coordinated()
    run.step(1)
    for _ in range(5):
        run.report(run.gang[0], reports.Timing(1, 0.001))
        run.report(run.gang[1], reports.Timing(1, 0.01))
    assert not run.told(ev.Straggling)


def test_an_exception_is_blamed_although_a_peer_exits_while_its_launcher_still_runs():
    run = Coordinated()
    first, second = run.gang
    run.update(second, error="PyTorch rank 3 raised ValueError", output="its traceback", raised_at=100)
    run.wait(1)
    assert run.job.last_failure is None
    run.update(first, running=False, exited=True, exit_code=7, exited_at=102, error="lost it", is_echo=True)
    run.wait(0.1)
    message = (
        f"rank 1 on {second} failed after PyTorch rank 3 raised ValueError; rank 0 then exited with code 7"
    )
    assert run.job.last_failure == Failure(1, message, second, 1, 7, "its traceback")


@pytest.mark.parametrize("raised_at", [30, 100.5])
def test_an_exception_long_before_a_crash_or_after_it_is_not_its_cause(raised_at):
    run = Coordinated()
    first, second = run.gang
    run.update(second, error="PyTorch rank 3 raised ValueError", raised_at=raised_at)
    run.update(first, running=False, exited=True, exit_code=1, exited_at=100, error="KeyError: 1")
    run.wait(0.1)
    assert run.job.last_failure.message == f"rank 0 on {first} exited with code 1 after KeyError: 1"


def test_a_crash_that_echoes_another_is_not_blamed_even_if_it_exits_first():
    run = Coordinated()
    first, second = run.gang
    run.update(first, running=False, exited=True, exit_code=1, exited_at=5.01, is_echo=True)
    run.exit(second, 137, at=5.02)
    run.wait(0.1)
    assert run.job.last_failure.rank == 1
