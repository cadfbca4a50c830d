"""Edits of a job's template and size."""

from dataclasses import replace

import pytest

from sliceway.scheduler import Cause, MemorySpec, QueueSpec, QuotaUsage, Reason, ResourceQuota
from sliceway.scheduler import actions as act
from sliceway.scheduler import events as ev
from sliceway.scheduler.persistence import record
from sliceway.topology.constraints import Constraints, Requirement
from tests.support.core import Bench, fleet

SHAPE = "v5e-16"


def training(domains=4, slices=2, queues=(), **spec):
    bench = Bench(fleet(SHAPE, domains), queues)
    bench.can_save.add("job")
    bench.submit("job", SHAPE, slices, **{"template": "first", "checkpoints": True, **spec})
    bench.wait(100)
    bench.log.clear()
    return bench


def pods(bench):
    return [(each.serial, each.hosts) for each in bench.view("job").slices]


def state(bench):
    job = bench.view("job")
    return job.phase.value, job.revision, job.attempt, len(job.slices), len(job.spares)


def kinds(bench):
    return [type(each) for each in bench.log]


def deferral(bench):
    return bench.warnings("job").get("RevisionDeferred", "")


def test_edit_in_place_costs_no_step_no_pod_and_no_restart():
    bench = training()
    bench.submit("waiting", SHAPE, 4)
    before = pods(bench)
    bench.revise("job", template="second")
    job = bench.view("job")
    assert (state(bench), pods(bench), job.restarts) == (("Running", 2, 2, 2, 0), before, 0)
    assert kinds(bench) == [act.Save, act.Stop, act.Switch, act.Recheck, act.ListCheckpoints, act.Start]
    first, second = job.attempts
    assert (first.cause, first.lost_seconds, second.resume_step) == (Cause.EDITED, 0, 10)
    assert first.message == "switching to revision 2 on 2 x v5e-16"


def test_edit_that_needs_new_pods_keeps_its_chips_and_its_spares():
    bench = training(domains=3, spare_slices=1)
    bench.submit("waiting", SHAPE)
    before = pods(bench)
    bench.revise("job", keeps_pods=False, template="second")
    assert state(bench) == ("Running", 2, 2, 2, 1)
    assert [hosts for _, hosts in pods(bench)] == [hosts for _, hosts in before]
    assert sum(len(each.slices) for each in bench.actions(act.Release)) == 3
    assert sum(len(each.slices) for each in bench.actions(act.Launch)) == 3
    assert bench.running() == {"job"}


def test_only_the_pods_of_released_agents_are_replaced():
    bench = training()
    old, new = bench.view("job").slices
    bench.tell(ev.OldAgentSeen("job", old.id))
    bench.revise("job", template="second")
    assert state(bench) == ("Running", 2, 2, 2, 0)
    assert [each.id for release in bench.actions(act.Release) for each in release.slices] == [old.id]
    assert bench.view("job").slices[1] == new


def test_old_revision_trains_while_the_new_one_compiles():
    bench = training(precompiles=True)
    bench.ignored.add(act.Compile)
    bench.revise("job", template="second")
    assert (state(bench), bench.log) == (("Running", 1, 1, 2, 0), [act.Compile("job", 2, "second")])
    assert bench.why("job").message == "running on 2 x v5e-16; compiling revision 2 on 2 x v5e-16"
    bench.tell(ev.Compiled("job", 2, template="first"))
    assert state(bench) == ("Running", 1, 1, 2, 0)
    bench.tell(ev.Compiled("job", 2, template="second"))
    assert state(bench) == ("Running", 2, 2, 2, 0)
    assert bench.actions(act.Start)[-1].precompiled


@pytest.mark.parametrize(
    "cause", ["does not compile: exit code 1", "longer than compile.timeout", "a policy"]
)
def test_revision_that_is_not_proved_leaves_the_old_one_running(cause):
    bench = training(precompiles=True)
    bench.ignored.add(act.Compile)
    if cause == "a policy":
        bench.tell(ev.Revising("job"), ev.RevisionRefused("job", cause))
    else:
        bench.revise("job", template="second", slices=3)
    if "exit code" in cause:
        bench.tell(ev.Compiled("job", 3, "exit code 1"))
    bench.wait(4000)
    assert (state(bench), bench.view("job").spec.template) == (("Running", 1, 1, 2, 0), "first")
    assert cause in bench.warnings("job")["RevisionRefused"]
    bench.revise("job")
    assert not bench.warnings("job")


def test_sizes_that_are_compiled_already_are_not_compiled_again():
    bench = training(slices=3, min_slices=1, precompiles=True)
    bench.revise("job", slices=2)
    bench.revise("job", slices=4)
    assert [each.slices for each in bench.actions(act.Compile)] == [4, 3]
    assert state(bench) == ("Running", 1, 3, 4, 0)


def test_waiting_job_keeps_its_place_and_never_starts_the_old_revision():
    bench = Bench(fleet(SHAPE, 1))
    for name in ("running", "job", "later"):
        bench.submit(name, SHAPE, template="first")
    bench.revise("job", template="second")
    bench.finish("running")
    assert (bench.running(), state(bench)) == ({"job"}, ("Running", 2, 1, 1, 0))

    bench.edit("job", suspend=True)
    bench.finish("later")
    bench.tell(ev.Revising("job"), ev.Edited("job", replace(bench["job"].spec, suspend=False)))
    assert (bench.why("job").reason, bench.why("job").message) == (Reason.HELD, "its edit is being checked")
    bench.tell(ev.Revised("job", replace(bench["job"].spec, template="third")))
    assert state(bench) == ("Running", 3, 2, 1, 0)


def test_waiting_job_keeps_the_chips_reserved_for_it_while_its_edit_is_checked():
    bench = Bench(fleet(SHAPE, 2))
    for name, slices in (("running", 1), ("job", 2), ("later", 1)):
        bench.submit(name, SHAPE, slices, template="first")
    for _ in range(2):
        bench.tell(ev.Revising("job"), ev.Edited("job", bench["job"].spec))
        assert bench.running() == {"running"}
    bench.finish("running")
    assert (bench.view("job").attempt, bench.phases()["later"]) == (0, "Queued")
    bench.tell(ev.Revised("job", replace(bench["job"].spec, template="second"), keeps_pods=False))
    assert (bench.running(), state(bench)) == ({"job"}, ("Running", 2, 1, 2, 0))


def test_waiting_job_that_grows_goes_behind_those_submitted_before_the_edit():
    bench = Bench(fleet(SHAPE, 2))
    for name, slices in (("running", 2), ("job", 1), ("earlier", 2)):
        bench.submit(name, SHAPE, slices)
    bench.revise("job", slices=2)
    bench.wait(1)
    bench.submit("later", SHAPE, 2)
    bench.change_leader()
    for ends, starts in (("running", "earlier"), ("earlier", "job"), ("job", "later")):
        bench.finish(ends)
        assert bench.running() == {starts}


@pytest.mark.parametrize(
    "spec", [{}, {"checkpoints": False}, {"min_slices": 1}, {"restarts_in_place": False}]
)
def test_template_and_size_change_in_one_restart(spec):
    bench = training(**spec)
    bench.revise("job", template="second", slices=4)
    assert state(bench) == ("Running", 2, 2, 4, 0)
    assert bool(bench.actions(act.Release)) == ("restarts_in_place" in spec)


def test_gang_trains_on_until_the_added_slices_are_ready():
    bench = training()
    bench.ignored.add(act.Launch)
    bench.revise("job", slices=3)
    assert state(bench) == ("Running", 1, 1, 2, 1)
    assert bench.why("job").message.endswith("revision 1 on 3 x v5e-16 waits for its new pods")
    bench.tell(ev.SliceReady("job", bench.view("job").spares[0].id))
    assert state(bench) == ("Running", 1, 2, 3, 0)


def test_growth_takes_all_or_nothing_evicts_nobody_and_passes_nobody():
    bench = training(priority=1)
    bench.submit("low", SHAPE)
    bench.submit("earlier", SHAPE, 2, priority=1, preempts=False)
    bench.revise("job", slices=4)
    assert (state(bench), bench.evicted()) == (("Running", 1, 1, 2, 0), [])
    assert "it needs 2 x v5e-16 more, and too few are free" in deferral(bench)
    bench.finish("low")
    assert (state(bench), bench.running()) == (("Running", 1, 1, 2, 0), {"job", "earlier"})
    bench.finish("earlier")
    assert (state(bench), deferral(bench)) == (("Running", 1, 2, 4, 0), "")


def test_growth_stays_within_its_queues_limit_also_after_a_suspension():
    bench = training(queues=[QueueSpec("team", limit={"v5e": 32})], queue="team")
    bench.revise("job", slices=3)
    bench.edit("job", suspend=True)
    bench.edit("job", suspend=False)
    assert state(bench) == ("Running", 1, 2, 2, 0)
    assert (
        deferral(bench) == "its edit waits, because it needs 48 v5e chips, and queue team has a limit of 32"
    )
    bench.define("team", limit={"v5e": 48})
    assert state(bench) == ("Running", 1, 3, 3, 0)


def test_growth_names_the_parent_whose_limit_holds_it_back():
    queues = [QueueSpec("lab", limit={"v5e": 32}), QueueSpec("team", parent="lab")]
    bench = training(queues=queues, queue="team")
    bench.revise("job", slices=3)
    assert deferral(bench).endswith("queue lab has a limit of 32")
    bench.define("lab", limit={"v5e": 48})
    assert state(bench) == ("Running", 1, 2, 3, 0)


@pytest.mark.parametrize("min_slices", [None, 2])
@pytest.mark.parametrize(
    ("closing", "why"),
    [
        (ev.QueueRemoved("team"), "does not exist"),
        (ev.QueueChanged(QueueSpec("team", namespaces=frozenset({"other"}))), "is not open"),
        (ev.QueueChanged(QueueSpec("team", problem="a typo")), "is invalid"),
    ],
)
def test_job_cannot_grow_in_a_queue_that_would_refuse_a_submission(closing, why, min_slices):
    bench = training(queues=[QueueSpec("team")], queue="team")
    bench.tell(closing)
    bench.revise("job", template="second")
    bench.revise("job", slices=4, min_slices=min_slices)
    assert state(bench) == ("Running", 2, 2, 2, 0)
    assert f"queue team {why}" in deferral(bench)
    bench.define("team")
    assert state(bench) == ("Running", 2, 3, 4, 0)


def test_growth_that_a_later_edit_replaced_takes_no_slices_while_that_one_compiles():
    bench = training(precompiles=True)
    bench.submit("other", SHAPE, 2)
    bench.revise("job", slices=4)
    bench.ignored.add(act.Compile)
    bench.revise("job", template="second")
    bench.finish("other")
    assert state(bench) == ("Running", 1, 1, 2, 0)


def test_undoing_an_edit_gives_back_the_slices_taken_for_it():
    bench = training()
    bench.ignored.add(act.Launch)
    bench.revise("job", slices=4)
    bench.revise("job")
    assert state(bench) == ("Running", 1, 1, 2, 0)


def test_shrinking_frees_slices_and_spares_change_with_no_restart():
    bench = training(slices=3)
    bench.revise("job", spare_slices=1, min_slices=2)
    assert state(bench) == ("Running", 1, 1, 3, 1)
    bench.submit("waiting", SHAPE, 2)
    kept = pods(bench)[:1]
    bench.revise("job", slices=1, min_slices=None)
    assert (state(bench), pods(bench)) == (("Running", 1, 2, 1, 1), kept)
    assert bench.running() == {"job", "waiting"}
    bench.revise("job", spare_slices=0)
    assert state(bench) == ("Running", 1, 2, 1, 0)


def test_edit_that_its_hosts_do_not_suit_waits_for_a_suspension():
    bench = training(slices=1)
    other = next(name for name in bench.state.fleet.domains if name != bench.domains("job")[0])
    hosts = tuple(bench.state.fleet.domains[other].hosts)
    elsewhere = Constraints(terms=((Requirement("metadata.name", "In", hosts),),))
    bench.revise("job", keeps_pods=False, template="second", constraints=elsewhere)
    assert state(bench) == ("Running", 1, 1, 1, 0)
    assert "does not match the node affinity" in deferral(bench)
    bench.edit("job", suspend=True)
    bench.edit("job", suspend=False)
    assert (state(bench), bench.domains("job")) == (("Running", 2, 2, 1, 0), [other])


def test_larger_pods_must_fit_the_resource_quota():
    def quota(cpu):
        return ev.ResourceQuotasChanged("default", (ResourceQuota("team", {"cpu": cpu}, {}, {}),))

    bench = training(quota_usage=QuotaUsage((("cpu", 10),)))
    bench.tell(quota(29))
    bench.revise("job", keeps_pods=False, template="second", quota_usage=QuotaUsage((("cpu", 15),)))
    assert "the ResourceQuota team has too little cpu" in deferral(bench)
    bench.tell(quota(30))
    assert state(bench) == ("Running", 2, 2, 2, 0)


def test_job_with_only_memory_checkpoints_switches_after_one_and_keeps_its_pods():
    bench = training(checkpoints=False, memory=MemorySpec(1 << 30))
    bench.tell(ev.SavedInMemory("job", 1, 5))
    bench.revise("job", keeps_pods=False, template="image")
    assert "would lose its checkpoints" in deferral(bench)
    bench.revise("job", template="flag")
    assert state(bench) == ("Running", 1, 1, 2, 0)
    bench.listing["job"] = {"memory": (ev.MemoryStep(1, 6),)}
    bench.tell(ev.SavedInMemory("job", 1, 6))
    assert (state(bench), bench.view("job").attempts[-1].resume_step) == (("Running", 2, 2, 2, 0), 6)


def test_corrected_edit_resumes_from_the_checkpoint_that_the_faulty_one_could_not_read():
    bench = training(shows_progress=True, max_restarts=9)
    bench.committed["job"] = [10, 20]
    bench.revise("job", template="typo")
    for _ in range(2):
        bench.crash("job")
        bench.wait(20)
    assert bench.view("job").attempts[-1].resume_step == 10
    bench.revise("job", template="corrected")
    assert bench.view("job").attempts[-1].resume_step == 20


@pytest.mark.parametrize("unanswered", [act.Compile, act.Launch, act.Save, act.Stop])
def test_new_leader_knows_the_revision_in_force_and_finishes_the_edit(unanswered):
    bench = training(precompiles=True)
    asked = replace(bench["job"].spec, template="second", slices=3)
    bench.ignored.add(unanswered)
    bench.tell(ev.Revised("job", asked, keeps_pods=True))
    stored = record.encode(bench["job"], 1)
    bench.ignored.clear()
    bench.change_leader({"job": stored}, {"job": asked}, [ev.Revising("job")])
    assert bench.view("job").spec.revision == ("first", 2, None, 0)
    bench.tell(ev.Revised("job", asked, keeps_pods=True))
    assert state(bench) == ("Running", 2, 2, 3, 0)
    assert not bench.actions(act.Release)
    bench.change_leader()
    assert (state(bench), bench.view("job").attempts[0].cause) == (("Running", 2, 2, 3, 0), Cause.EDITED)
