"""The order in which new jobs enter the core."""

import asyncio
from datetime import UTC, datetime

import pytest

from sliceway.controller.jobs import arrivals
from sliceway.kube.objects import Metadata


def enter(dry_runs, age=0, hung=()):
    """`dry_runs` has jobs' resourceVersions in the order of their first sight. Returns two orders."""

    async def run():
        line = arrivals.Arrivals()
        created = datetime.fromtimestamp(int(datetime.now(UTC).timestamp()) - age, UTC)
        times = {}
        joined = {
            version: line.join(Metadata(resource_version=str(version), creation_timestamp=created))
            for version in dry_runs
        }

        async def one(version):
            await line.wait_for_turn(joined[version])
            times[version] = line.leave(joined[version])

        await asyncio.gather(*(one(version) for version in reversed(dry_runs) if version not in hung))
        for version in hung:
            await one(version)
        assert len(set(times.values())) == len(times)
        return list(times), sorted(times, key=times.get)

    return asyncio.run(run())


@pytest.mark.parametrize("age", [0, 100])
def test_jobs_of_one_second_enter_in_the_order_of_their_creation(age):
    assert enter([1, 10, 11, 2, 9], age) == ([1, 2, 9, 10, 11], [1, 2, 9, 10, 11])


def test_job_whose_dry_run_hangs_is_passed_and_keeps_its_place_in_the_queue(monkeypatch):
    monkeypatch.setattr(arrivals, "PATIENCE_SECONDS", 0.05)
    assert enter([1, 2, 3], hung=[2]) == ([1, 3, 2], [1, 2, 3])
