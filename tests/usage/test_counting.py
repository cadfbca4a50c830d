"""From the core's meters to a report, without a cluster."""

import random

import pytest

from sliceway.scheduler import decode_record
from sliceway.scheduler import events as ev
from sliceway.scheduler.persistence import meters, record
from sliceway.usage import counting, records
from sliceway.usage.records import DAY, HOUR, Account, Day, Entry, Journal
from sliceway.usage.report import Report
from tests.support.core import Bench, fleet
from tests.support.renting import RentingBench


class Books:
    """What the controller stores, kept in the stored form."""

    def __init__(self, bench):
        self.bench = bench
        self.journal = Journal()
        self.days = {}

    def count(self):
        core, now = self.bench.core, self.bench.now
        jobs = core.readings(now, self.journal.settled_before)
        journal = counting.count(self.journal, jobs, core.list_replicas(), now)
        self.journal = records.decode(records.encode(journal), Journal)
        self.replay()

    def replay(self):
        for number in {entry.hour // 24 for entry in self.journal.entries}:
            day = self.days.get(number, Day(number))
            counting.add(day, self.journal)
            self.days[number] = records.decode(records.encode(day), Day)

    def hours(self, start=0, stop=10**6, by="queue"):
        report = Report(range(start, stop), by)
        for day in self.days.values():
            report.add(day)
        return {row["name"]: (row["chipHours"], row["productiveChipHours"]) for row in report.rows()}


@pytest.fixture
def bench():
    return Bench(fleet("v5e-16", 4))


@pytest.fixture
def books(bench):
    return Books(bench)


def test_spares_are_held_but_not_productive_and_waiting_is_free(bench, books):
    bench.submit("train", "v5e-16", 2, spare_slices=1, namespace="vision")
    bench.submit("waits", "v5e-16", 4, namespace="speech")
    bench.wait(2 * HOUR)
    books.count()
    assert books.hours(by="namespace") == {"vision": (96, 64)}


def test_time_without_a_leader_goes_to_the_hours_and_days_in_which_it_passed(bench, books):
    bench.wait(22.5 * HOUR)
    bench.submit("train", "v5e-16")
    books.count()
    bench.wait(3 * HOUR)
    bench.change_leader()
    books.count()
    held = [books.hours(hour, hour + 1).get("default", (0, 0))[0] for hour in range(21, 27)]
    assert held == [0, 8, 16, 16, 8, 0]
    assert books.days.keys() == {0, 1}


def test_lost_work_is_taken_back_from_the_hours_in_which_it_was_done(bench, books):
    bench.submit("train", "v5e-16", checkpoints=True)
    bench.wait(HOUR)
    bench.save("train")
    bench.wait(2 * HOUR)
    books.count()
    assert books.hours() == {"default": (48, 48)}
    bench.crash("train")
    books.count()
    assert [books.hours(hour, hour + 1)["default"] for hour in range(3)] == [(16, 16), (16, 0), (16, 0)]


def test_an_elastic_job_is_charged_for_the_size_that_it_had(bench, books):
    bench.submit("train", "v5e-16", 4, min_slices=2, checkpoints=True)
    bench.wait(HOUR)
    bench.save("train")
    bench.fail(bench["train"].slices[0].hosts[0])
    bench.wait(HOUR)
    books.count()
    assert books.hours() == {"default": pytest.approx((64 + 48, 64 + 48), abs=0.2)}


def test_moving_a_job_to_another_queue_does_not_move_what_it_has_used(bench, books):
    for name in ("a", "b"):
        bench.define(name, quota={"v5e": 32})
    bench.submit("train", "v5e-16", queue="a")
    bench.wait(HOUR)
    bench.edit("train", suspend=True)
    bench.edit("train", queue="b")
    books.count()
    bench.edit("train", suspend=False)
    bench.wait(2 * HOUR)
    books.count()
    assert {name: both[0] for name, both in books.hours().items()} == {"a": 16, "b": 32}


def test_a_job_that_waited_long_for_its_last_rented_slice_counts_from_its_first_pod():
    bench = RentingBench()
    books = Books(bench)
    bench.submit("train", "v5e-16", 2)
    bench.deliver()
    books.count()
    bench.wait(2 * counting.SETTLING_SECONDS)
    books.count()
    assert books.hours() == {}
    bench.deliver()
    bench.wait(HOUR)
    bench.change_leader()
    books.count()
    assert books.hours() == {"default": (32, 32)}


def test_a_finished_job_leaves_the_journal_and_is_not_counted_again(bench, books):
    bench.submit("train", "v5e-16")
    bench.wait(HOUR)
    running = bench.core.record("train", 1)
    bench.finish("train")
    books.count()
    bench.wait(HOUR)
    books.count()
    assert not books.journal.cursors
    bench.change_leader({"train": running})  # its end was never stored
    books.count()
    assert books.hours() == {"default": (16, 16)}


def test_a_replica_counts_while_it_is_bound_also_without_a_leader(bench, books):
    bench.serve("v5e-16", "chat")
    bench.wait(HOUR)
    books.count()
    bench.wait(HOUR)
    bench.change_leader()
    books.count()
    bench.tell(ev.ReplicaTerminating("chat"), ev.ReplicaGone("chat"))
    bench.wait(HOUR)
    books.count()
    assert books.hours() == {"default": (32, 32)}


def test_a_job_that_ran_before_the_upgrade_counts_from_its_start(bench, books, monkeypatch):
    bench.submit("train", "v5e-16", 2)
    bench.wait(HOUR)
    with monkeypatch.context() as patch:
        patch.setattr(meters, "store", lambda _: None)
        old = record.encode(bench["train"], 1)
    assert decode_record(old).memory.meter is None
    bench.change_leader({"train": old})
    bench.wait(HOUR)
    books.count()
    assert books.hours() == {"default": (64, 64)}


@pytest.mark.parametrize("seed", range(20))
def test_totals_equal_the_ledgers_whenever_counts_and_changes_of_leader_come(seed):
    chance = random.Random(seed)
    bench = Bench(fleet("v5e-16", 4))
    books = Books(bench)
    for number in range(120):
        running = sorted(bench.running())
        if not running or chance.random() < 0.15:
            size, priority = chance.randint(1, 3), chance.randint(0, 2)
            bench.submit(f"j{number}", "v5e-16", size, priority=priority, checkpoints=True)
        else:
            chance.choice([bench.save, bench.save, bench.crash, bench.finish])(chance.choice(running))
        bench.wait(chance.choice([1, 40, 700, 5 * HOUR]))
        chance.choice([books.count, books.replay, bench.change_leader, bench.tell])()
    books.count()

    held = productive = 0
    for job in bench.core.list_jobs(bench.now):
        chips = 16 * job.spec.slices
        held += chips * sum(s for name, s in job.seconds.items() if name not in ("queued", "suspended"))
        productive += chips * job.seconds["productive"]
    assert 0 < productive < held
    assert books.hours() == {"default": pytest.approx((held / HOUR, productive / HOUR), abs=0.01)}


def test_a_day_stays_small_however_many_accounts_there_are_and_keeps_its_total():
    chance = random.Random(0)
    names = [f"{chance.getrandbits(252):063x}" for _ in range(3000)]
    entries = [
        Entry(hour, Account(name, name[::-1], "v5e"), chance.randrange(10**7), chance.randrange(10**7))
        for name in names
        for hour in range(24)
    ]
    day = Day(0)
    counting.add(day, Journal(counted_at=DAY, entries=entries))
    assert len(records.encode(day)["data"]) < 512 * 1024
    assert sum(sum(row.held) for row in day.rows) == sum(entry.held for entry in entries)
    assert day.rows[-1].account == ("(other)", "(other)", "v5e")


def test_format_1_keeps_opening():
    data = (
        "eF6rVsorzU1KLVKyMjIwMTXRUUrOL80rSU2JTyxRsjI0NzM3MjMAAj0DHaWi/PJiJavo6GilotTi1MSi5AwlHaWyzO"
        "LM/DwQwzRVKVYn2kAHHZobGWAKIolg1WQMtBXDJGRNsbG1ABwwLMI="
    )
    day = records.decode({"metadata": {"name": "2026-01-01"}, "format": 1, "data": data}, Day)
    [row] = day.rows
    assert (row.account, row.held[9], row.productive[9]) == (("research", "vision", "v5e"), 7200, 3600)
