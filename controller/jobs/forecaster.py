"""Keeps waiting jobs' `expectedStart` up to date, in the time that the controller has to spare."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import chain

from sliceway.controller.driver import Driver
from sliceway.scheduler import Forecast

log = logging.getLogger(__name__)

CHECK_SECONDS = 1
SLICE_SECONDS = 0.01  # it works for this long at a stretch
IDLE_RATIO = 9  # and then rests nine times as long, so it uses at most a tenth of a core
LONGEST_FORECAST_SECONDS = 10  # of work. The jobs that it has not come to by then get no start.


async def run(driver: Driver, wake: Callable[[str], None]) -> None:
    """Makes a forecast whenever the schedule has changed, and calls `wake` for each job with a new start."""
    seen = None
    while True:
        await asyncio.sleep(CHECK_SECONDS)
        if not driver.has_decided() or driver.core.has_work_left() or driver.core.schedule_version == seen:
            continue
        seen = driver.core.schedule_version
        try:
            starts = await _starts(driver)
        except Exception:
            # It ran on a copy, so no job has been harmed.
            log.exception("cannot forecast when the waiting jobs will start")
            starts = {}
        for job in driver.core.expect_starts(starts):
            wake(job)


async def _starts(driver: Driver) -> dict[str, float]:
    began = time.perf_counter()
    if not (jobs := driver.core.jobs_to_forecast()):
        return {}
    present = driver.core.present(time.time())
    # No time limit tells when rented nodes will come.
    forecast = Forecast(replace(present, policy=replace(present.policy, capacity=())))
    worked = 0.0
    for _ in chain(forecast.begin(), forecast.run(jobs)):
        if (stretch := time.perf_counter() - began) > SLICE_SECONDS:
            await asyncio.sleep(IDLE_RATIO * stretch)
            if (worked := worked + stretch) > LONGEST_FORECAST_SECONDS:
                break
            began = time.perf_counter()
    return {job: forecast.starts[job] for job in jobs if job in forecast.starts}
