"""A job whose RAM volumes do not fit on the hosts goes on with storage alone."""

from dataclasses import replace

from sliceway.scheduler import MemorySpec, PodNeeds, Scheduler, decode_record
from sliceway.scheduler import actions as act
from sliceway.scheduler import events as ev
from sliceway.topology.constraints import Constraints
from sliceway.topology.host import Resources
from tests.support.core import Bench, fleet

HOST = "v5e-4"
OFF = "MemoryCheckpointsOff"


def memory(amount):
    return Resources((("memory", amount),))


def hosts(*amounts):
    return [
        replace(host, available=memory(amount))
        for host, amount in zip(fleet(HOST, len(amounts)), amounts, strict=True)
    ]


def submit(bench, **spec):
    """Its pods request 10, and 100 with their RAM volumes."""
    event = bench.submission(
        "job",
        HOST,
        2,
        memory=MemorySpec(90),
        constraints=Constraints(requests=memory(100)),
        without_memory=PodNeeds(Constraints(requests=memory(10))),
        **spec,
    )
    bench.tell(event)
    return event.spec


def runs_with_memory(bench):
    assert "job" in bench.running()
    has_memory = bench.view("job").spec.memory is not None
    assert (OFF in bench.warnings("job")) != has_memory
    return has_memory


def test_it_goes_without_when_too_few_hosts_have_room():
    bench = Bench(hosts(100, 50, 50))
    submit(bench)
    assert not runs_with_memory(bench)


def test_it_waits_for_hosts_that_have_room_and_are_only_busy():
    bench = Bench(hosts(100, 100, 50, 50))
    bench.submit("other", HOST, 2, constraints=Constraints(requests=memory(100)))
    submit(bench)
    assert bench.running() == {"other"}
    bench.finish("other")
    assert runs_with_memory(bench)


def test_it_gives_nothing_up_if_that_would_not_help():
    bench = Bench(hosts(5, 5))
    submit(bench)
    assert (bench.running(), bench.warnings("job")) == (set(), {})


def test_the_choice_holds_through_an_edit_a_new_leader_and_larger_hosts():
    bench = Bench(hosts(50, 50, 50))
    asked = submit(bench)
    bench.tell(*map(ev.HostChanged, hosts(100, 100, 100)), ev.Edited("job", replace(asked, priority=1)))
    bench.tell(ev.Warned("job", OFF, ""))
    assert not runs_with_memory(bench)

    record = decode_record(bench.core.record("job", 1))
    bench.core = Scheduler()
    bench.tell(*map(ev.HostChanged, hosts(50, 50, 50)))
    bench.core.take_over([("job", asked, record)], bench.now)
    bench.fail(bench["job"].slices[0].hosts[0])
    bench.wait(60)
    assert bench["job"].attempt == 2
    assert not runs_with_memory(bench)


def test_it_chooses_again_after_a_suspension_and_says_what_that_loses():
    bench = Bench(hosts(50, 50))
    asked = submit(bench)

    def suspend_and_resume_on(*amounts):
        bench.tell(ev.Edited("job", replace(asked, suspend=True)))
        bench.tell(*map(ev.HostChanged, hosts(*amounts)))
        bench.tell(ev.Edited("job", asked))

    suspend_and_resume_on(100, 100)
    assert runs_with_memory(bench)
    bench.wait(100)
    bench.tell(ev.Progressed("job", 2, 100), ev.SavedInMemory("job", 2, 100))
    suspend_and_resume_on(50, 50)
    assert not runs_with_memory(bench)
    assert bench.actions(act.Start)[-1].memory_step is None
    assert "from the beginning" in bench.warnings("job")["StepBack"]
    assert bench.view("job").attempts[1].lost_seconds == 100


def test_it_chooses_when_its_hosts_arrive():
    bench = Bench([])
    submit(bench)
    bench.tell(*map(ev.HostChanged, hosts(50, 50)))
    assert not runs_with_memory(bench)
