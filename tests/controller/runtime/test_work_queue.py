import asyncio

from sliceway.controller.runtime import work_queue
from sliceway.controller.runtime.error_guard import ErrorGuard, ErrorHistory

BACKLOG = 2 * work_queue.LONG_BACKLOG


def writes_in_order(scenario):
    """Runs the scenario on a queue in which the job `big` has a long backlog."""

    async def run():
        queue, done = work_queue.FairWorkQueue(2, ErrorGuard(ErrorHistory())), []

        async def submit_and_wait(owner, count=1):
            async def write():
                done.append(owner)
                await asyncio.sleep(0)

            wanted = done.count(owner) + count
            for _ in range(count):
                queue.submit(owner, write)
            while done.count(owner) < wanted:
                await asyncio.sleep(0)

        async with asyncio.timeout(30), asyncio.TaskGroup() as tasks:
            tasks.create_task(submit_and_wait("big", BACKLOG))
            await asyncio.sleep(0)
            working = asyncio.create_task(queue.run())
            await scenario(queue, submit_and_wait)
        working.cancel()
        return done

    return asyncio.run(run())


def test_a_long_backlog_pauses_while_another_job_recovers_but_not_twice_in_a_row(monkeypatch):
    monkeypatch.setattr(work_queue, "LONGEST_PAUSE_SECONDS", 300)

    async def scenario(queue, submit_and_wait):
        queue.set_recovering("small", True)
        await submit_and_wait("small", 4)
        await submit_and_wait("bystander")
        queue.set_recovering("small", False)
        queue.set_recovering("small", True)

    assert writes_in_order(scenario) == ["small"] * 4 + ["bystander"] + ["big"] * BACKLOG


def test_a_recovery_that_drags_on_does_not_hold_up_a_launch(monkeypatch):
    monkeypatch.setattr(work_queue, "LONGEST_PAUSE_SECONDS", 0.01)

    async def scenario(queue, _):
        queue.set_recovering("small", True)

    assert writes_in_order(scenario) == ["big"] * BACKLOG
