"""What a new leader makes of the records that it finds in `status.placement`."""

import base64
import json
import zlib

import pytest

from sliceway.scheduler import actions as act
from sliceway.scheduler import events as ev
from sliceway.scheduler.model.training.attempts import Cause
from sliceway.scheduler.persistence import record
from tests.support.core import Bench, fleet

# Clusters hold records like this one, so it must always open. Never write it anew.
VERSION_1 = (
    "1:eF7NVktv2zAM/iuGzsrqx7oOuQ4Ydt7VCATFZmIhtuTpkbQI8t9Hys+gW9fdmpsoiuT38SOdK4PeVA3bFpx10Bn7wrZX5sK+U9"
    "5DLaRn2+xrOv4+pZy1UB/BRi+lK5ivs/yRrmXl1Vl5DMN6a+pAR2CcOaiMrh29W9m3WZrGoMZhIopwQ9ceoMa4dBG0k2c6RbeLsS"
    "e8oDfk5+UR87OfQWulj5TES/vnqg9KK9eMgHRoW85A1/RqO5wOyjovlBat0hj0IFsH6HNWFQXcI57BjwyqQxzljjMNz164VhENnz"
    "lroK3FDBTrHQx3NCGTkSZkt+sRM/KuQ7cHG0HOF5TgOt4gYoRGWdCav4XSggsdCOehn+pFso9odhTe20CYdH3f2CyPJVUyOKLzB/"
    "biuwytR0I7fDmQ3KA1OT/CJvuyyTZpcpAKlbBNZOIBeze0cAFPIW98QUBlv4lgLOIOQYZVvav+qLyp/m9Wuuaudiv1KckSoycA6S"
    "ZL4FlhZ5OL8k1SmRqSp1cgohwXDNiqf2GIhfwXhkFVY+3DYSH9VUXpDVVncZTOYKN4R51iSpL+oI/KBE2iXYyon4pYAUcKl8KaSx"
    "RVb4FUqIzGl0RhIy11+4pz51W7zHYRgVHPg433s34x31Lv+4kmOaGqRkFhPxAqvY5lUWsE9YRtnzgzwfeBnBnO/IhtpeXVDIO0ra"
    "LdNPAYNDFgrNy3GIlsGGCY8w+ApJUfo45fQSLxHrdeLcauYC8q0/U04KI2Fy28mTgd7QKsNUg0o6XbmIsT05zOkqykFrS7Z8N6K1"
    "UNVKfeKI0rIy4rGvXF6MRJY96py/eNpMVLgZdlM7Z2Gs6yTDmGm7TFeLnoLMWC70Q3H/L1TcF2HBe6BVm/ME57c8fLnKPYR3/0nq"
    "Pmm1XUPEp58tqsouabP0QlLL1EneK+LwuOK2Z8WqwSFOsExTpBsU5Q/CVBC/Icp6QsM47jNW3xVQbc6EvV2TpDts6QLRkwKH1TeF"
    "xAO4RRG9PRR4baM27AXnr8Z8Ee4if8IUvZ7TeN2509"
)


def test_version_1_record_opens_and_its_job_goes_on():
    saved = record.decode(VERSION_1)
    assert (saved.epoch, saved.resume_path) == (3, "/saved/10")
    assert [each.domain for each in saved.leaving] == ["v5e-16-1"]

    bench = Bench(fleet("v5e-16", 4))
    bench.submit("job", "v5e-16", 2, spare_slices=1, checkpoints=True)
    bench.now = 1_800_000_130
    bench.change_leader({"job": VERSION_1})

    job = bench["job"]
    assert (job.phase, job.attempt, job.attempts.restarts, job.failures.counted_restarts) == (
        "Running",
        3,
        2,
        1,
    )
    assert bench.domains("job") == ["v5e-16-0", "v5e-16-2"]
    assert [spare.hosts[0] for spare in job.spares] == ["v5e-16-3-0"]
    assert [attempt.cause for attempt in job.attempts.recent] == [Cause.HOST_FAULT, Cause.CRASH, None]
    assert (job.checkpoints.step, job.current.resume_step, job.failures.last.exit_code) == (10, 10, 7)
    assert (job.failures.pending.until, sum(job.ledger.totals(bench.now).values())) == (1_800_000_135, 130)


def test_launch_that_a_deposed_leader_recorded_late_yields_to_its_successors():
    deposed, successor = Bench(fleet("v5e-16", 2)), Bench(fleet("v5e-16", 2))
    deposed.ignored = {act.Launch}
    late = deposed.submit("late", "v5e-16")
    successor.submit("late", "v5e-16", suspend=True)
    given = successor.submit("given", "v5e-16")
    assert late.slices[0].hosts == given.slices[0].hosts

    successor["late"].spec, successor.log = late.spec, []
    successor.change_leader({"late": record.encode(late, 1), "given": record.encode(given, 2)})

    launches = {(each.job, slice_.domain) for each in successor.actions(act.Launch) for slice_ in each.slices}
    assert launches == {("given", "v5e-16-0"), ("late", "v5e-16-1")}
    assert (successor.running(), successor["given"].attempt) == ({"late", "given"}, 1)


def test_pods_without_an_agent_wait_for_their_predecessors_also_under_a_new_leader():
    bench = Bench(fleet("v5e-16", 2))
    first = bench.submit("job", "v5e-16", restarts_in_place=False).slices[0]
    bench.ignored = {act.Release}
    bench.fail(first.hosts[0])
    bench.change_leader()
    assert bench.why("job").message.startswith("waiting for the pods of default/job to end")

    bench.tell(ev.SliceGone("job", first.id))
    assert (bench["job"].phase, bench["job"].attempt) == ("Running", 2)


def test_job_that_was_evicted_while_it_waited_for_a_replacement_is_taken_over():
    bench = Bench(fleet("v5e-16", 2))
    low = bench.submit("low", "v5e-16", 2)
    bench.ignored = {act.Stop, act.Release}
    bench.tell(*(ev.SliceLost("low", slice_.id, "a pod was deleted") for slice_ in low.slices))
    bench.submit("high", "v5e-16", priority=1)
    assert [(slice_.phase, slice_.booked) for slice_ in low.slices] == [("none", False)] * 2

    bench.ignored = set()
    bench.change_leader()
    assert bench.phases() == {"low": "Queued", "high": "Running"}


def packed(data):
    return "1:" + base64.b64encode(zlib.compress(data)).decode()


def with_field(name, value):
    stored = json.loads(zlib.decompress(base64.b64decode(VERSION_1[2:])))
    stored["memory"][name] = value
    return packed(json.dumps(stored).encode())


@pytest.mark.parametrize(
    "text",
    [
        "2:abc",
        "1:not base64",
        packed(b'{"unknown":' + b"[" * 100_000),
        packed(b" " * (17 << 20) + b"{}"),
        with_field("submitted_at", 1e308),
        with_field("held_since", float("nan")),
        with_field("attempts", []),
    ],
    ids=["newer", "garbage", "deep", "huge", "far future", "nan", "inconsistent"],
)
def test_a_damaged_record_is_refused_with_one_kind_of_error(text):
    with pytest.raises(record.UnreadableRecord):
        record.view_record(text)
