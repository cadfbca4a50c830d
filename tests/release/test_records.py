"""Today's core takes over the jobs that the release's controller stored, and loses nothing of them."""

from dataclasses import replace

import pytest

from sliceway.api.job import MultisliceJobSpec
from sliceway.api.names import format_time
from sliceway.api.status import MultisliceJobStatus
from sliceway.scheduler import Scheduler, decode_record, events, job_spec
from sliceway.topology.catalogue import BUILTIN
from sliceway.topology.host import Health
from sliceway.topology.synthetic import synthetic_hosts
from tests.release.frozen import changes, record_at, released

SCENES = released("records")
JOBS = [(scene, name) for scene in SCENES for name in SCENES[scene]["jobs"]]
# The actions that reach pods and workers.
ORDERS = {"Compile", "Launch", "Release", "Start", "Save", "Stop", "Evict", "Expire"}


def take_over(scene):
    core, now = Scheduler(), scene["now"]
    for host in synthetic_hosts(BUILTIN.shape(scene["fleet"]["domain"]), scene["fleet"]["count"]):
        health = Health[scene["unwell"].get(host.name, "HEALTHY")]
        core.handle(events.HostChanged(replace(host, health=health)), now)
    records = []
    for name, each in scene["jobs"].items():
        spec = MultisliceJobSpec.model_validate(each["object"]["spec"])
        record = decode_record(each["object"]["status"]["placement"])
        records.append((name, job_spec(name, spec, BUILTIN, priority=each["priority"]), record))
    return core, core.take_over(records, now)


def stored_status(scene, name):
    return SCENES[scene]["jobs"][name]["object"]["status"]


@pytest.mark.parametrize(("scene", "name"), JOBS)
def test_a_record_that_is_taken_over_and_written_again_keeps_every_field(scene, name):
    core, _ = take_over(SCENES[scene])
    now = SCENES[scene]["now"]
    stored = record_at(stored_status(scene, name)["placement"], now)

    assert changes(stored, record_at(core.record(name, stored["epoch"]), now)) == []


@pytest.mark.parametrize(("scene", "name"), JOBS)
def test_a_job_that_is_taken_over_shows_what_its_status_said(scene, name):
    core, _ = take_over(SCENES[scene])
    view, status = core.job(name, SCENES[scene]["now"]), stored_status(scene, name)

    shown = {
        "phase": view.phase.value,
        "attempt": view.attempt,
        "restarts": view.restarts,
        "countedRestarts": view.counted_restarts,
        "preemptions": view.preemptions,
        "step": view.step,
        "checkpointStep": view.checkpoint_step,
        "goodput": None if view.goodput is None else f"{view.goodput:.2f}",
        "seconds": {activity.value: round(seconds) for activity, seconds in view.seconds.items()},
        "startedAt": view.started_at and format_time(view.started_at),
        "finishedAt": view.finished_at and format_time(view.finished_at),
    }
    assert changes({key: status.get(key) for key in shown}, shown) == []
    assert [(each.number, each.slices, each.cause, each.resume_step) for each in view.attempts] == [
        (each["number"], each["slices"], each.get("cause"), each.get("resumeStep"))
        for each in status.get("attempts", [])
    ]
    for key, failure in (("firstFailure", view.first_failure), ("lastFailure", view.last_failure)):
        assert (failure and failure.message) == status.get(key, {}).get("message")


@pytest.mark.parametrize("scene", SCENES)
def test_a_new_leader_orders_what_the_releases_would(scene):
    _, actions = take_over(SCENES[scene])

    ordered = [(each.job, type(each).__name__) for each in actions if type(each).__name__ in ORDERS]

    jobs = SCENES[scene]["jobs"]
    assert sorted(ordered) == sorted((name, kind) for name in jobs for kind in jobs[name]["actions"])


@pytest.mark.parametrize(("scene", "name"), JOBS)
def test_a_stored_status_opens_whole(scene, name):
    status = stored_status(scene, name)

    parsed = MultisliceJobStatus.model_validate(status)

    assert changes(status, parsed.model_dump(mode="json", by_alias=True)) == []
