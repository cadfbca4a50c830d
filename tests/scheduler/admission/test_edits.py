"""No edit gains what a submission could not, and a job that may not preempt never does."""

import random

import pytest

from sliceway.scheduler import QueueSpec, Reason
from sliceway.scheduler import actions as act
from sliceway.scheduler import events as ev
from sliceway.topology.constraints import NODE_NAME, Constraints, Requirement
from tests.support.core import Bench, fleet

HOST = "v5e-4"


def used(bench, queue):
    return bench.core.queues()[queue].used.get("v5e", 0)


@pytest.mark.parametrize(
    ("target", "why"),
    [
        (QueueSpec("other"), "queue private does not exist"),
        (
            QueueSpec("private", namespaces=frozenset({"owner"})),
            "queue private is not open to namespace default",
        ),
        (QueueSpec("private", limit={"v5e": 4}), "queue private would exceed its limit of 4 v5e chips"),
        (QueueSpec("private", problem="a typo"), "queue private is invalid: a typo"),
    ],
)
def test_a_running_jobs_charge_moves_only_when_the_queue_would_admit_it(target, why):
    bench = Bench(fleet(HOST, 2), [QueueSpec("default"), target])
    bench.submit("job", HOST, 2)
    bench.edit("job", queue="private")
    bench.change_leader()
    assert (bench.view("job").queue, used(bench, "default")) == ("default", 8)
    assert bench.warnings("job") == {
        "EditDeferred": f"its chips stay charged to queue default, because {why}"
    }

    bench.define("private")
    assert (used(bench, "default"), used(bench, "private"), bench.warnings("job")) == (0, 8, {})
    assert bench.view("job").attempt == 1


def test_a_job_that_could_not_move_waits_for_the_queue_that_it_names_once_it_is_evicted():
    bench = Bench(fleet(HOST, 1), [QueueSpec("private", {"v5e": 4}, namespaces=frozenset({"owner"}))])
    bench.submit("outsider", HOST)
    bench.edit("outsider", queue="private")
    bench.submit("rightful", HOST, queue="private", namespace="owner")
    assert (bench.running(), bench.why("outsider").reason) == ({"rightful"}, Reason.QUEUE_UNAVAILABLE)


def test_a_running_job_does_not_take_the_headroom_that_an_earlier_job_waits_for():
    bench = Bench(fleet(HOST, 4), [QueueSpec("a", limit={"v5e": 8})])
    bench.submit("first", HOST, queue="a")
    bench.submit("waiting", HOST, 2, queue="a")
    bench.submit("late", HOST)
    bench.edit("late", queue="a")
    bench.finish("first")
    assert (bench.running(), bench.view("late").queue) == ({"waiting", "late"}, "default")


def test_a_job_keeps_the_size_that_it_was_submitted_with():
    bench = Bench(fleet(HOST, 4))
    bench.submit("job", HOST)
    bench.edit("job", slices=3, spare_slices=1)
    assert (len(bench.view("job").slices), bench.view("job").spares) == (1, ())


@pytest.mark.parametrize(
    ("new_leader", "edit", "hung_at"),
    [(False, {"priority": 1}, 10), (True, {"priority": 1}, 70), (False, {"hang_timeout": 100}, 105)],
)
def test_only_an_edit_of_the_timeout_moves_the_deadline_for_the_next_step(new_leader, edit, hung_at):
    bench = Bench(fleet(HOST, 1))
    bench.submit("job", HOST, shows_progress=True, hang_timeout=10)
    bench.tell(ev.Progressed("job", 1, 1))
    if new_leader:  # which gives the agents a minute to come back, and edits the job after its dry run
        bench.change_leader()
    bench.wait(5)
    bench.edit("job", **edit)
    bench.wait(200)
    assert bench.view("job").attempts[0].ended_at == hung_at


def backfilled():
    bench = Bench(fleet(HOST, 2))
    bench.submit("early", HOST, time_limit=600)
    bench.submit("big", HOST, 2)
    bench.submit("short", HOST, time_limit=300)
    assert bench.running() == {"early", "short"}
    return bench


@pytest.mark.parametrize("limit", [None, 601, 10**6])
@pytest.mark.parametrize("new_leader", [False, True])
def test_a_backfilled_job_that_raises_its_limit_gives_way_at_the_promised_time(limit, new_leader):
    bench = backfilled()
    bench.edit("short", time_limit=limit)
    if new_leader:
        bench.change_leader()
    assert bench.why("big").expected_start == 600
    bench.wait(700)
    assert (bench.view("big").started_at, bench.view("short").phase, bench.evicted()) == (
        600,
        "Queued",
        ["short"],
    )


@pytest.mark.parametrize("edit_first", [True, False])
def test_losing_its_gang_to_a_fault_does_not_free_a_job_from_its_promise(edit_first):
    bench = backfilled()
    (host,) = bench.view("short").slices[0].hosts
    if edit_first:
        bench.edit("short", time_limit=None)
    bench.fail(host)
    bench.edit("short", time_limit=None)
    bench.repair(host)
    bench.wait(700)
    assert bench.view("big").started_at == 600


def test_a_promise_that_falls_due_while_the_waiting_job_is_gated_is_kept_for_it():
    bench = backfilled()
    bench.edit("short", time_limit=None)
    bench.tell(ev.AdmissionGated("big", "its dry run is not back yet"))
    bench.wait(650)
    assert bench.evicted() == []
    bench.tell(ev.AdmissionGated("big", ""))
    bench.wait(2)
    assert bench.running() == {"big"}


@pytest.mark.parametrize("new_leader", [False, True])
def test_a_promise_passes_to_the_next_gang_that_was_passed(new_leader):
    bench = Bench(fleet(HOST, 2))
    bench.submit("early", HOST, time_limit=600)
    bench.submit("first", HOST, 2)
    bench.submit("second", HOST, 2)
    bench.submit("short", HOST, time_limit=300)
    bench.edit("short", time_limit=None)
    bench.edit("first", cancel=True)
    if new_leader:
        bench.change_leader()
    bench.wait(700)
    assert (bench.view("second").started_at, bench.evicted()) == (600, ["short"])


def test_a_promise_lapses_with_the_job_that_it_was_made_to():
    bench = backfilled()
    bench.edit("short", time_limit=None)
    bench.edit("big", cancel=True)
    bench.wait(7000)
    assert (bench.running(), bench.evicted()) == ({"short"}, [])


@pytest.mark.parametrize("seed", range(10))
def test_whatever_others_edit_a_queue_keeps_its_limit_and_a_gang_its_expected_start(seed):
    rng = random.Random(seed)
    closed = QueueSpec("closed", {"v5e": 16}, namespaces=frozenset())
    bench = Bench(
        fleet(HOST, 8), [closed, QueueSpec("small", limit={"v5e": 8}), QueueSpec("default", {"v5e": 99})]
    )
    bench.submit("early", HOST, time_limit=1000)
    bench.submit("big", HOST, 8)
    names = []
    for turn in range(60):
        if not names or rng.random() < 0.3:
            names.append(f"job{turn}")
            bench.submit(
                names[-1], HOST, rng.randint(1, 2), time_limit=rng.choice([50, 200, 5000]), preempts=False
            )
        edits = [
            {"time_limit": rng.choice([None, 100, 5000])},
            {"queue": rng.choice(["closed", "small", "none"])},
        ]
        bench.edit(rng.choice(names), **rng.choice([*edits, {"slices": 5}]))
        if rng.random() < 0.1:
            bench.change_leader()
        bench.wait(20)
        assert used(bench, "closed") == 0 and used(bench, "small") <= 8
    assert bench.view("big").started_at == 1000


def test_a_never_preempting_job_goes_first_in_line_but_evicts_nobody():
    bench = Bench(fleet(HOST, 1), [QueueSpec("owner", {"v5e": 4})])
    bench.submit("busy", HOST)
    bench.submit("earlier", HOST)
    bench.submit("polite", HOST, priority=9, preempts=False)
    assert bench.why("polite").message.endswith("lower priorities, which its PriorityClass does not preempt")
    assert bench.why("polite").expected_start is None
    bench.finish("busy")
    bench.submit("polite-owner", HOST, queue="owner", preempts=False)
    assert (bench.evicted(), bench.running()) == ([], {"polite"})


def test_a_never_preempting_job_does_not_keep_one_behind_it_from_preempting():
    bench = Bench(fleet(HOST, 1))
    bench.submit("busy", HOST)
    bench.submit("polite", HOST, priority=9, preempts=False)
    bench.submit("rude", HOST, priority=5)
    assert bench.running() == {"rude"}


def test_explain_says_why_a_compile_pod_does_not_start():
    bench = Bench(fleet(HOST, 1))
    bench.ignored.add(act.Compile)
    bench.submit("job", HOST, precompiles=True)
    bench.tell(ev.StartDelayed("job", "pod job-compile-1: ErrImagePull"))
    assert bench.why("job").message.endswith("it holds no chips; pod job-compile-1: ErrImagePull")


def only(*hosts):
    return Constraints(selector=(Requirement(NODE_NAME, "In", hosts),))


def test_constraints_that_arrive_with_an_edit_decide_the_placement():
    bench = Bench(fleet(HOST, 3))
    bench.submit("job", HOST, suspend=True)
    bench.edit("job", suspend=False, constraints=only("v5e-4-2-0"))
    assert bench.view("job").slices[0].hosts == ("v5e-4-2-0",)


def test_explain_names_the_reservation_that_covers_the_free_chips():
    bench = Bench(fleet(HOST, 3))
    bench.submit("a", HOST, constraints=only("v5e-4-0-0"))
    bench.submit("b", HOST, constraints=only("v5e-4-1-0"))
    bench.submit("elsewhere", HOST, constraints=only("v5e-4-0-0"))
    bench.submit("here", HOST, 2, constraints=only("v5e-4-1-0", "v5e-4-2-0"))
    bench.submit("job", HOST)
    assert bench.why("job").blocked_by == ("default/here",)


def test_explain_does_not_name_another_queues_job_that_is_only_at_its_limit():
    bench = Bench(fleet(HOST, 3), [QueueSpec("a", limit={"v5e": 4})])
    bench.submit("running", HOST, queue="a")
    bench.submit("at-limit", HOST, queue="a")
    bench.submit("big", HOST, 3)
    bench.submit("job", HOST)
    assert bench.why("job").blocked_by == ("default/big",)
