"""Faults that a job causes count against that job, and cost other jobs few hosts or none."""

import random
from dataclasses import replace

import pytest

from sliceway.scheduler import Cause, Reason
from sliceway.scheduler import actions as act
from sliceway.scheduler import events as ev
from sliceway.topology.host import Health
from tests.support.core import Bench, fleet

HOST = "v5e-4"


def reject(bench, name):
    """Every kubelet refuses the job's pods."""
    waiting = [each for each in bench.view(name).slices if each.phase == "launched"]
    bench.tell(*(ev.SliceLost(name, each.id, "rejected: NodeAffinity", each.hosts[0]) for each in waiting))


def silence(bench, name):
    if (job := bench.view(name)).phase == "Running":
        bench.tell(ev.AgentDisconnected(name, job.slices[0].hosts[0]))


def hang_and_refuse_to_stop(bench, name):
    if (job := bench.view(name)).phase == "Running" and job.stage == "Running":
        bench.ignored.add((act.Stop, name))
        bench.crash(name)
        first = job.slices[0]
        bench.tell(
            ev.SliceLost(name, first.id, "did not stop", first.hosts[0]), ev.Stopped(name, job.attempt)
        )


def lose_pod(bench, name):
    if (job := bench.view(name)).phase == "Running":
        bench.tell(ev.SliceLost(name, job.slices[0].id, "was told to end", graceful=True))


VICES = [reject, silence, hang_and_refuse_to_stop, lose_pod]


def submit_bad(bench, vice, name="bad", slices=1, **spec):
    if vice is reject:
        bench.ignored.add((act.Launch, name))
    bench.submit(name, HOST, slices, **spec)


@pytest.mark.parametrize("vice", VICES)
@pytest.mark.parametrize(("hosts", "slices"), [(1, 1), (2, 1), (2, 2), (40, 1), (40, 12)])
def test_a_job_that_fails_everywhere_ends_and_leaves_no_host_set_aside(vice, hosts, slices):
    bench = Bench(fleet(HOST, hosts))
    submit_bad(bench, vice, slices=slices, max_restarts=2)
    most_aside = 0
    while not bench.view("bad").finished and bench.now < 300:
        vice(bench, "bad")
        bench.wait(1)
        most_aside = max(most_aside, len(bench.set_aside()))

    assert (bench.why("bad").reason, bench.view("bad").counted_restarts) == (Reason.MAX_RESTARTS_EXCEEDED, 2)
    assert most_aside <= min(max(1, hosts // 2), max(2, hosts // 10))
    bench.submit("good", HOST, hosts)
    assert bench.running() == {"good"}


def test_rejected_pods_are_made_again_ever_more_slowly():
    bench = Bench(fleet(HOST, 1))
    submit_bad(bench, reject, max_restarts=1_000_000)
    for _ in range(1000):
        reject(bench, "bad")
        bench.wait(1)
    assert 8 < len(bench.actions(act.Launch)) < 16


def test_a_spare_that_is_always_rejected_is_retried_with_back_off_and_costs_no_restart():
    bench = Bench(fleet(HOST, 3))
    bench.submit("job", HOST, spare_slices=1)
    for _ in range(1000):
        bench.tell(
            *(ev.SliceLost("job", each.id, "rejected", each.hosts[0]) for each in bench.view("job").spares)
        )
        bench.wait(1)
    assert (bench.view("job").attempt, bench.view("job").counted_restarts) == (1, 0)
    assert 8 < len(bench.actions(act.Launch)) < 16


def test_a_few_bad_hosts_in_one_launch_are_set_aside_and_cost_the_job_nothing():
    bench = Bench(fleet(HOST, 50))
    bench.ignored.add(act.Launch)
    bench.submit("job", HOST, 40, max_restarts=0)
    bad = bench.view("job").slices[:5]
    for each in bad:
        bench.tell(ev.SliceLost("job", each.id, "rejected", each.hosts[0]))
    bench.tell(*(ev.SliceReady("job", each.id) for each in bench.view("job").slices))
    assert (bench.running(), bench.set_aside()) == ({"job"}, {each.hosts[0] for each in bad})


@pytest.mark.parametrize("excuse", ["the node fails too", "the job gets further"])
def test_any_number_of_dead_hosts_is_never_the_jobs_fault(excuse):
    bench = Bench(fleet(HOST, 12))
    bench.submit("job", HOST, 2, max_restarts=0)
    for turn in range(8):
        host = bench.view("job").slices[0].hosts[0]
        if excuse == "the job gets further":
            bench.tell(ev.Progressed("job", turn + 1, 100 * (turn + 1), steady=True))
        silence(bench, "job")
        bench.wait(40)
        if excuse == "the node fails too":
            bench.fail(host)
    assert (bench.running(), bench.view("job").restarts, bench.view("job").first_failure) == (
        {"job"},
        8,
        None,
    )


def test_one_jobs_silent_agent_does_not_restart_its_neighbour_on_the_host():
    bench = Bench(fleet("h100-8", 2))
    bench.submit("quiet", "h100-4")
    bench.submit("neighbour", "h100-4")
    assert bench.domains("quiet") == bench.domains("neighbour")
    silence(bench, "quiet")
    bench.wait(10)
    assert (bench.view("quiet").attempt, bench.view("neighbour").attempt) == (2, 1)


def test_a_new_leader_remembers_how_often_a_job_was_excused():
    bench = Bench(fleet(HOST, 8))
    submit_bad(bench, reject, max_restarts=0)
    for _ in range(3):
        bench.change_leader()
        reject(bench, "bad")
    assert "rejected: NodeAffinity" in bench.why("bad").message
    assert bench.view("bad").phase == "Failed"


@pytest.mark.parametrize("seed", range(8))
def test_a_crowd_of_bad_jobs_never_disturbs_a_healthy_one_or_takes_half_of_the_fleet(seed):
    rng = random.Random(seed)
    bench = Bench(fleet(HOST, 16))
    bench.submit("good", HOST, 3)
    vices = {}
    for turn in range(150):
        if rng.random() < 0.1:
            vices[f"bad{turn}"] = vice = rng.choice(VICES)
            submit_bad(bench, vice, f"bad{turn}", rng.randint(1, 4), max_restarts=rng.choice([0, 3]))
        for name, vice in vices.items():
            vice(bench, name)
        bench.wait(rng.choice([1, 5]))
        quarantined = set(bench.core.fleet().quarantined)
        assert len(bench.set_aside() - quarantined) <= 8 and len(quarantined) <= 1
    assert (bench.view("good").phase, bench.view("good").attempt) == ("Running", 1)


def test_strikes_outlive_a_leader():
    bench = Bench(fleet(HOST, 1))
    bench.submit("job", HOST)
    for _ in range(3):
        bench.change_leader()
        bench.fail("v5e-4-0-0")
        bench.repair("v5e-4-0-0")
    assert bench.core.fleet().quarantined == ("v5e-4-0-0",)
    bench.wait(6 * 3600)
    assert bench.actions(act.RecordStrikes)[-1] == act.RecordStrikes("v5e-4-0-0", "")


@pytest.mark.parametrize(
    "text", ["nonsense", "2:[]", "1:{", "1:" + "[" * 5000, '1:[[1e999,""]]', "1:[[1,2]]"]
)
def test_a_damaged_record_of_strikes_counts_as_none(text):
    bench = Bench([replace(host, strikes=text) for host in fleet(HOST, 1)], strikes=2)
    bench.submit("job", HOST)
    bench.fail("v5e-4-0-0")
    assert bench.core.fleet().quarantined == ()


def test_a_driver_that_was_frozen_blames_no_job_and_no_host_for_its_own_silence():
    bench = Bench(fleet(HOST, 3))
    bench.submit("job", HOST, 2, shows_progress=True, hang_timeout=4)
    bench.tell(ev.Progressed("job", 1, 1), ev.AgentDisconnected("job", "v5e-4-0-0"))
    bench.now += 60
    bench.tell(ev.Stalled(60))
    bench.wait(3)
    assert bench.view("job").attempt == 1
    bench.wait(1)
    assert bench.view("job").attempts[0].cause is Cause.HANG


def test_a_job_whose_pods_never_start_ends_with_the_kubelets_reason():
    bench = Bench(fleet(HOST, 1))
    bench.submit("job", HOST, max_restarts=1, start_timeout=60, restarts_in_place=False)
    bench.ignored.add(act.Launch)
    bench.crash("job")
    bench.tell(ev.StartDelayed("job", 'secret "token" not found'))
    assert bench.why("job").message.endswith('; secret "token" not found')
    bench.wait(60)
    assert bench.view("job").phase == "Failed"
    assert bench.why("job").message.endswith('not ready within 1m: secret "token" not found')


def draining_gang():
    bench = Bench(fleet(HOST, 3))
    bench.can_save.add("job")
    bench.ignored.add(act.Save)
    bench.submit("job", HOST, 2, checkpoints=True, grace=300)
    bench.wait(1800)
    bench.set_health("v5e-4-0-0", Health.DRAINING)
    return bench


def test_a_draining_host_that_turns_not_ready_may_finish_its_save():
    bench = draining_gang()
    bench.fail("v5e-4-0-0")
    bench.wait(20)
    bench.save("job")
    first, second = bench.view("job").attempts
    assert (first.lost_seconds, second.resume_step) == (0, 10)
    assert "v5e-4-0" not in "".join(bench.domains("job"))


@pytest.mark.parametrize("end", ["its agent goes", "its pod goes"])
def test_when_a_draining_host_goes_in_mid_save_the_others_get_their_full_grace(end):
    bench = draining_gang()
    bench.fail("v5e-4-0-0")
    lost = ev.SliceLost("job", bench.view("job").slices[0].id, "deleted")
    bench.tell(ev.AgentDisconnected("job", "v5e-4-0-0") if end == "its agent goes" else lost)
    assert (bench.actions(act.Stop), bench.view("job").attempt) == ([act.Stop("job", 1, 300)], 2)
