"""Usage in a real API server: the store through failures, the command, and the controller."""

import csv
import time

import pytest

from sliceway.kube import paths
from sliceway.kube.client import ApiError
from sliceway.scheduler import Reading
from sliceway.usage import counting, records
from sliceway.usage.records import DAY, HOUR, Account, Day, Row
from sliceway.usage.store import UsageStore
from tests.support.cluster import job, queue
from tests.support.commands import sliceway

pytestmark = pytest.mark.slow

FLEET = "v5e-4=3"
CLUSTER_OPTIONS = {"controller_manager": False}
MARCH_1 = 20513  # of 2026


@pytest.fixture
def idle(module_cluster):
    """With no controller and no usage."""
    module_cluster.dev.stop("controller")
    module_cluster.with_client(lambda client: client.delete(paths.usage_records()))
    return module_cluster


def usage(cluster, *flags):
    return sliceway("usage", "--kubeconfig", cluster.kubeconfig, *flags)


def hours(cluster, *flags):
    return {row["name"]: row["chipHours"] for row in usage(cluster, "-ojson", *flags).json["rows"]}


def day(number, *accounts):
    """Each account holds one chip all day, and keeps half of its work."""
    rows = [Row(Account(*each), [HOUR] * 24, [HOUR // 2] * 24) for each in accounts]
    return records.encode(Day(number, 1, rows))


def count_at(hour):
    """One job has held a chip since noon on March 1."""
    start = MARCH_1 * DAY + 12 * HOUR
    now = start + hour * HOUR
    reading = Reading("job", "team", "default", "v5e", hour * HOUR, 0, 1, now, start, None)
    return lambda last: counting.count(last, [reading], [], now)


class Interrupted:
    """A client whose nth write fails, before or after it reaches the server."""

    def __init__(self, client, nth, lands):
        self.get = client.get
        self.create, self.replace = self._failing(client.create), self._failing(client.replace)
        self._left = nth
        self._lands = lands

    def _failing(self, write):
        async def call(*arguments):
            self._left -= 1
            if self._left or self._lands:
                reply = await write(*arguments)
            if not self._left:
                raise ApiError(0, "Unreachable", "no answer")
            return reply

        return call


def test_a_count_that_is_cut_off_at_any_write_is_neither_lost_nor_doubled(idle):
    async def interrupt(client, nth, lands, same_leader):
        await client.delete(paths.usage_records())
        await UsageStore(client).record(count_at(1))
        store = UsageStore(Interrupted(client, nth, lands))
        with pytest.raises(ApiError):
            await store.record(count_at(20))  # writes the journal and two days
        await (store if same_leader else UsageStore(client)).record(count_at(30))

    for case in [
        (nth, lands, same) for nth in (1, 2, 3) for lands in (False, True) for same in (False, True)
    ]:
        idle.with_client(lambda client, case=case: interrupt(client, *case))
        assert hours(idle, "--since=2026-03-01", "--until=2026-03-02") == {"team": 12}, case
        assert hours(idle, "--since=2026-03-02", "--until=2026-03-03") == {"team": 18}, case


def test_a_deposed_leader_and_a_deleted_journal_count_nothing_twice(idle):
    async def work(client):
        old, new = UsageStore(client), UsageStore(client)
        await old.record(count_at(1))
        await new.record(count_at(3))
        with pytest.raises(ApiError, match="modified"):
            await old.record(count_at(2))
        await client.delete(paths.usage_records(records.JOURNAL))
        third = UsageStore(client)
        await third.record(count_at(3))
        await third.record(count_at(4))

    idle.with_client(work)
    assert hours(idle, "--since=2026-03-01") == {"team": 4}


def test_400_days_are_kept_and_read_and_older_ones_are_deleted(idle):
    today = int(time.time() // DAY)

    async def fill(client):
        for number in (today - 402, today - 401, *range(today - 400, today, 5)):
            await client.create(paths.usage_records(), day(number, ("team", "default", "v5e")))
        await UsageStore(client).prune(today * DAY)

    idle.with_client(fill)
    assert hours(idle, "--since=500d") == {"team": 80 * 24}
    assert "kept for 400 days" in usage(idle, "--since=500d").err


def test_periods_groups_and_formats(idle):
    accounts = [("research", "007", "v5e"), ("research", "vision", "v5e"), ("=1+1", "vision", "h100")]
    idle.apply(day(MARCH_1, *accounts), day(MARCH_1 + 1, accounts[0]))
    march = ("--since=2026-03-01", "--until=2026-04-01")
    assert hours(idle, *march) == {"research": 72, "=1+1": 24}
    assert hours(idle, *march, "--by=namespace", "--queue=research") == {"007": 48, "vision": 24}
    assert hours(idle, "--since=2026-03-02T00:30+02:00", "--until=2026-03-02T03:59", "--namespace=007") == {
        "research": 5
    }
    assert ["research", "v5e", "72.00", "100%", "36.00", "50%"] in usage(idle, *march).rows
    assert list(csv.reader(usage(idle, *march, "-ocsv", "--namespace=vision").out.splitlines())) == [
        ["name", "family", "chipHours", "productiveChipHours"],
        ["'=1+1", "h100", "24.000000", "12.000000"],
        ["research", "v5e", "24.000000", "12.000000"],
    ]
    assert "\n'007,v5e," in usage(idle, *march, "-ocsv", "--by=namespace").out
    for flags, cause in (
        (["--since=03/01/2026"], "neither a time ago"),
        (["--since=9999-01-01"], "in the future"),
        (["--since=1d", "--until=2d"], "later hour"),
    ):
        refused = usage(idle, *flags)
        assert (refused.code, cause in refused.err) == (2, True)


def test_a_name_that_a_spreadsheet_takes_for_a_date_or_a_boolean_stays_text(idle):
    names = ("dec1", "mar-2026", "mars-2", "may", "true")
    idle.apply(day(MARCH_1, *((name, "default", "v5e") for name in names)))
    rows = csv.DictReader(usage(idle, "--since=2026-03-01", "-ocsv").out.splitlines())
    assert [row["name"] for row in rows] == ["'dec1", "'mar-2026", "mars-2", "may", "'true"]


def test_a_damaged_or_newer_day_is_named_and_a_newer_one_is_never_overwritten(idle):
    account = ("team", "default", "v5e")
    newer = day(MARCH_1, account) | {"format": 2}
    idle.apply(newer, day(MARCH_1 + 1, account) | {"data": "junk"}, day(MARCH_1 + 2, account))
    shown = usage(idle, "--since=2026-03-01", "-ojson")
    assert [row["chipHours"] for row in shown.json["rows"]] == [24]
    assert "2026-03-01 was written by a newer" in shown.err and "2026-03-02 is damaged" in shown.err
    with pytest.raises(records.NewerRecord):
        idle.with_client(lambda client: UsageStore(client).record(count_at(1)))
    assert idle.get("usagerecord", "2026-03-01")["data"] == newer["data"]


def test_deleted_jobs_equal_their_ledgers_across_a_killed_leader_and_a_viewer_may_read_them(idle, tmp_path):
    cluster = idle
    cluster.dev.start("controller")
    stepping = f"echo step 1; while [ ! -e {tmp_path}/end ]; do sleep 0.1; done"
    progress = {"logPattern": r"step (\d+)"}
    cluster.apply(queue("team"), job("train", stepping, "v5e-4", slices=2, queue="team", progress=progress))
    cluster.wait_for(lambda: cluster.status("train").get("step") and hours(cluster))
    cluster.dev.stop("controller", kill=True)
    cluster.dev.start("controller")
    before = hours(cluster)
    cluster.wait_for(lambda: hours(cluster) != before, what="the new leader's count")
    (tmp_path / "end").touch()
    seconds = cluster.wait_for_phase("train", "Succeeded")["seconds"]
    cluster.kubectl("delete", "msj", "train")

    held = sum(spent for activity, spent in seconds.items() if activity != "queued")
    rounding = 8 * 2 / HOUR  # status.seconds has whole seconds
    expected = {
        "name": "team",
        "family": "v5e",
        "chipHours": pytest.approx(8 * held / HOUR, abs=rounding),
        "productiveChipHours": pytest.approx(8 * seconds["productive"] / HOUR, abs=rounding / 2),
    }
    cluster.wait_for(lambda: usage(cluster, "-ojson").json["rows"] == [expected], what=str(expected))

    viewer = (
        "--kubeconfig",
        cluster.kubeconfig_with(tmp_path / "viewer", {"token": cluster.token("viewer")}),
    )
    assert "sliceway-view-fleet" in sliceway("usage", *viewer).err
    cluster.kubectl("apply", "-f", "manifests/user-roles.yaml")
    binding = ("--clusterrole=sliceway-view-fleet", "--serviceaccount=default:viewer")
    cluster.kubectl("create", "clusterrolebinding", "viewer", *binding)
    cluster.wait_for(lambda: sliceway("usage", *viewer).code == 0)
    assert sliceway("usage", *viewer, "-ojson").json["rows"] == [expected]


def test_time_moves_on_in_status_and_in_goodput_while_no_step_changes(idle):
    cluster = idle
    cluster.dev.start("controller")
    silent = job("silent", "exec sleep 1000", "v5e-4", progress={"logPattern": r"step (\d+)"})
    cluster.apply(silent, job("waits", "true", "v5e-4", slices=4))
    first = cluster.wait_for(lambda: (status := cluster.status("silent")).get("attempt") and status)
    cluster.wait_for(
        lambda: cluster.status("silent")["seconds"]["starting"] >= first["seconds"]["starting"] + 9
    )
    cluster.wait_for(lambda: cluster.status("waits")["seconds"]["queued"] >= 9)

    cluster.dev.stop("controller")
    stored = cluster.status("silent")["seconds"]["starting"]
    shown = ("goodput", "silent", "-ojson", "--kubeconfig", cluster.kubeconfig)
    cluster.wait_for(lambda: sliceway(*shown).json["jobs"][0]["seconds"]["starting"] >= stored + 2)
