"""One policy for unexpected errors, wherever they are raised; and the driver's sense of time."""

import asyncio
import time

import pytest

from sliceway.controller import driver as drivers
from sliceway.controller.driver import Driver
from sliceway.controller.runtime.error_guard import (
    WINDOW_SECONDS,
    ErrorGuard,
    ErrorHistory,
    InternalError,
    LeadershipLost,
)
from sliceway.controller.runtime.work_queue import FairWorkQueue
from sliceway.scheduler import JobSpec, Scheduler, events
from sliceway.topology.catalogue import BUILTIN

SPEC = JobSpec("job", BUILTIN.shape("h100-8"))


def defect(*_):
    raise KeyError("a defect")


async def defective_task():
    defect()


async def in_a_callback(guard):
    with guard.working_for("uid"):
        defect()


async def in_a_task(guard):
    await guard.run(defective_task(), "uid")


async def in_a_timer(guard):
    guard.call_later(0, defect, "uid")


async def in_a_write(guard):
    writes = FairWorkQueue(1, guard)
    writes.submit("uid", defective_task)
    await asyncio.wait([asyncio.create_task(writes.run()), guard.failed], return_when=asyncio.FIRST_COMPLETED)


async def in_the_core(guard):
    core = Scheduler()
    core.handle = defect
    Driver(core, defect, guard).tell(events.Deleted("uid"))


async def after_the_only_new_job(guard):
    driver = Driver(Scheduler(), lambda _, changed: changed and defect(), guard)
    driver.start([])
    driver.tell(events.Submitted("uid", SPEC))


@pytest.mark.parametrize(
    "go_wrong", [in_a_callback, in_a_task, in_a_timer, in_a_write, in_the_core, after_the_only_new_job]
)
def test_an_error_ends_the_term_and_the_second_gets_its_object_skipped(go_wrong):
    history = ErrorHistory()

    async def term():
        guard = ErrorGuard(history)
        guard.check()
        await go_wrong(guard)
        with pytest.raises(InternalError) as ended:
            await asyncio.wait_for(guard.failed, 30)
        assert isinstance(ended.value.__cause__, KeyError)
        with pytest.raises(LeadershipLost):
            guard.check()

    asyncio.run(term())
    assert not history.is_skipped("uid")
    asyncio.run(term())
    assert (history.is_skipped("uid"), history.is_ignored("uid"), history.count_skipped()) == (True, False, 1)


def test_neither_a_lost_lease_nor_a_later_error_counts_against_an_object():
    history = ErrorHistory()

    async def term():
        guard = ErrorGuard(history)
        with guard.working_for("uid"):
            raise LeadershipLost
        await in_a_callback(guard)
        with pytest.raises(LeadershipLost):
            await guard.failed

    for _ in range(2):
        asyncio.run(term())
    assert history.count_skipped() == 0


def test_errors_far_apart_are_forgiven_until_an_object_has_been_skipped():
    history = ErrorHistory()
    for number in range(3):
        history.add("uid", number * 2 * WINDOW_SECONDS)
    assert not history.is_skipped("uid")
    for now in (4 * WINDOW_SECONDS + 1, 10 * WINDOW_SECONDS, 20 * WINDOW_SECONDS):
        history.add("uid", now)
    assert history.is_ignored("uid")


@pytest.mark.parametrize(
    "wake", [lambda driver: driver.core, lambda driver: driver.tell(events.Deleted("uid"))]
)
def test_the_core_hears_of_a_stall_before_anything_else(wake, monkeypatch):
    heard = []
    clock = [time.time()]
    monkeypatch.setattr(drivers.time, "time", lambda: clock[0])

    async def term():
        core = Scheduler()
        core.handle = lambda event, _: heard.append(event) or []
        driver = Driver(core, lambda *_: None, ErrorGuard(ErrorHistory()))
        driver.start([])
        clock[0] += drivers.HEARTBEAT_SECONDS
        assert driver.core is core
        assert heard == []
        clock[0] += 5
        wake(driver)

    asyncio.run(term())
    assert heard[0] == events.Stalled(pytest.approx(5))
