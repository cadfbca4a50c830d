"""Hosts with a known end: gangs leave them in time, and placement takes the end into account."""

import math
import random
from dataclasses import replace

import pytest

from sliceway.scheduler import actions as act
from sliceway.scheduler import events as ev
from sliceway.scheduler.model.reasons import Reason
from sliceway.topology.host import End
from tests.support.core import Bench, fleet

HOUR = 3600
NOTICE = 600


def end(hours):
    return None if hours is None else End(hours * HOUR, hours * HOUR - NOTICE)


def ending(*hours, accelerator="v5e-4"):
    """One host for each end. None is no end."""
    hosts = fleet(accelerator, len(hours))
    return Bench([replace(host, end=end(at)) for host, at in zip(hosts, hours, strict=False)])


def place_of(bench, name):
    return [int(domain.split("-")[2]) for domain in bench.domains(name)]


def running_on_first_of_two(hours):
    """A job that saves, on a host whose end becomes known once it runs."""
    bench = ending(None, None)
    bench.can_save.add("a")
    bench.submit("a", "v5e-4", checkpoints=True, max_restarts=0)
    bench.tell(bench.host_change("v5e-4-0-0", end=end(hours)))
    return bench


@pytest.mark.parametrize("changes_leader", [False, True])
def test_a_gang_saves_and_moves_one_notice_before_the_end(changes_leader):
    bench = running_on_first_of_two(2)
    bench.wait(2 * HOUR - NOTICE - 1)
    if changes_leader:
        bench.change_leader()
    assert (place_of(bench, "a"), bench.actions(act.Save)) == ([0], [])
    bench.wait(1)
    assert (place_of(bench, "a"), bench.running(), len(bench.actions(act.Save))) == ([1], {"a"}, 1)
    assert bench["a"].attempts.restarts == 0
    assert "it ends at 1970-01-01T02:00:00Z" in bench["a"].attempts.recent[0].message


def test_a_new_leader_acts_on_a_notice_that_began_while_nobody_led():
    bench = running_on_first_of_two(2)
    bench.now = 2 * HOUR - 60
    bench.change_leader()
    assert (place_of(bench, "a"), len(bench.actions(act.Save))) == ([1], 1)


@pytest.mark.parametrize(("edited", "place"), [(None, 0), (9, 0), (1, 1), (-5, 1)])
def test_an_edited_end_replaces_the_earlier_one(edited, place):
    bench = running_on_first_of_two(2)
    bench.tell(bench.host_change("v5e-4-0-0", end=end(edited)))
    bench.wait(1.5 * HOUR if place else 3 * HOUR)
    assert (place_of(bench, "a"), bench["a"].attempt) == ([place], 1 + place)


def test_a_host_past_its_end_takes_nothing_until_the_end_is_put_off():
    bench = ending(-1)
    bench.submit("a", "v5e-4")
    assert "draining host (v5e-4-0-0: it ends at" in bench.why("a").message
    bench.tell(ev.HostChanged(replace(fleet("v5e-4", 1)[0], end=end(5))))
    assert bench.running() == {"a"}


def test_a_removed_host_leaves_no_deadline():
    bench = ending(1)
    bench.tell(ev.HostRemoved("v5e-4-0-0"))
    assert (bench.core.next_deadline(), bench.state.indexes.ends["v5e"].times) == (None, [])


@pytest.mark.parametrize(
    ("ends", "slices", "limit", "places"),
    [
        ((1, 5, None), 1, None, [2]),
        ((1, 5, 3), 1, None, [1]),
        ((1, 5, 3, 2), 2, None, [1, 2]),
        ((1, 5, None), 1, 2, [1]),  # any host that outlasts it will do
        ((1, 3, 2), 1, 9, [1]),
        ((24 * 365, None), 1, None, [0]),  # too far off to count
    ],
)
def test_a_job_gets_hosts_that_outlast_it_or_else_those_that_last_longest(ends, slices, limit, places):
    bench = ending(*ends)
    bench.submit("a", "v5e-4", slices, checkpoints=True, time_limit=limit and limit * HOUR)
    assert place_of(bench, "a") == places


def test_a_lost_slice_is_replaced_by_the_one_that_lasts_longest():
    bench = ending(None, 1, 5, 3)
    bench.submit("a", "v5e-4")
    bench.fail("v5e-4-0-0")
    assert place_of(bench, "a") == [2]


def test_a_job_that_never_saves_waits_for_a_host_that_outlasts_its_limit_and_blocks_no_other():
    bench = ending(1)
    bench.submit("long", "v5e-4", time_limit=2 * HOUR)
    assert bench.why("long").reason is Reason.DOES_NOT_FIT
    assert "ends before the timeLimit" in bench.why("long").message
    bench.submit("unlimited", "v5e-4")
    assert bench.running() == {"unlimited"}
    bench.finish("unlimited")
    bench.tell(bench.host_change("v5e-4-0-0", end=end(3)))
    assert bench.running() == {"long"}


def test_a_host_that_would_have_lasted_when_the_job_came_no_longer_does_after_its_wait():
    bench = ending(3)
    bench.submit("first", "v5e-4")
    bench.submit("second", "v5e-4", time_limit=2 * HOUR)
    bench.wait(HOUR)
    bench.finish("first")
    assert bench.phases()["second"] == "Queued"
    bench.edit("second", time_limit=HOUR)
    assert bench.running() == {"second"}


def test_an_expected_start_counts_on_no_host_that_will_have_ended():
    bench = ending(None, None, 1)
    bench.submit("short", "v5e-4", time_limit=2 * HOUR)
    bench.submit("long", "v5e-4", time_limit=4 * HOUR)
    bench.submit("wide", "v5e-4", 2)
    assert math.isclose(bench.why("wide").expected_start, 4 * HOUR)


@pytest.mark.parametrize("seed", range(20))
def test_whatever_happens_no_gang_stays_on_a_host_past_its_notice(seed):
    draw = random.Random(seed)
    hosts = [*fleet("gb200-16", 2), *fleet("v5e-4", 4)]
    bench = Bench(hosts)
    for step in range(60):
        match draw.randrange(6):
            case 0 | 1:
                name, limit = f"job-{step}", draw.choice([None, HOUR, 4 * HOUR])
                spec = {
                    "checkpoints": draw.random() < 0.5,
                    "time_limit": limit,
                    "priority": draw.randrange(2),
                }
                bench.can_save.add(name)
                bench.submit(name, draw.choice(["gb200-8", "v5e-4"]), draw.randint(1, 2), **spec)
            case 2:
                hours = draw.choice([None, bench.now / HOUR + draw.uniform(-1, 6)])
                bench.tell(ev.HostChanged(replace(draw.choice(hosts), end=end(hours))))
            case 3:
                bench.wait(draw.uniform(0, HOUR))
            case 4 if bench.running():
                bench.finish(draw.choice(sorted(bench.running())))
            case 5:
                bench.change_leader()
        for name in bench.running():
            ends = [bench.state.fleet.hosts[host].end for each in bench[name].slices for host in each.hosts]
            assert all(each.drains_at > bench.now for each in ends if each)
    assert not any(job.attempts.restarts for job in bench.jobs.values())
