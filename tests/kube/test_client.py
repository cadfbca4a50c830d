"""The client, the watch and the lease, against a real API server."""

import asyncio
import time
from contextlib import aclosing, asynccontextmanager

import msgspec
import pytest

from sliceway.kube import paths
from sliceway.kube.client import ApiError, connect
from sliceway.kube.lease import Lease
from sliceway.kube.objects import Metadata
from sliceway.kube.watch import Watch

pytestmark = pytest.mark.slow

FLEET = ""
CLUSTER_OPTIONS = {"controller": False}
WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


class Numbers(msgspec.Struct):
    metadata: Metadata
    data: dict[int, str] = {}


def maps(name=None):
    return paths.resource("v1", "configmaps", "default", name)


def config_map(name, group="", key="1"):
    metadata = {"name": name, "labels": {"group": group}}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {key: ""}}


def watch_of(client, group, seen, **options):
    return Watch(
        client,
        maps(),
        Numbers,
        lambda each: seen.append(f"+{each.metadata.name}"),
        lambda each: seen.append(f"-{each.metadata.name}"),
        labelSelector=f"group={group}",
        **options,
    )


@asynccontextmanager
async def running(work):
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.wait([task])


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


async def refusal(request):
    with pytest.raises(ApiError) as caught:
        await request
    return caught.value.status, caught.value.reason


async def user(client):
    return (await client.create(WHO_AM_I, {}))["status"]["userInfo"]["username"]


def test_writes_respect_dry_runs_versions_and_uids(module_cluster):
    async def work(client):
        await client.create(maps(), config_map("a"), dry_run=True)
        assert await refusal(client.get(maps("a"))) == (404, "NotFound")
        first = await client.create(maps(), msgspec.json.encode(config_map("a")))
        assert await refusal(client.create(maps(), config_map("a"))) == (409, "AlreadyExists")

        await client.patch(maps("a"), {"data": {"2": ""}})
        await client.patch(maps("a"), [{"op": "remove", "path": "/data/1"}], "json")
        await client.patch(maps("a"), config_map("a", key="3"), "apply")
        assert (await client.get(maps("a"), Numbers)).data == {2: "", 3: ""}
        assert await refusal(client.replace(maps("a"), first)) == (409, "Conflict")

        assert await refusal(client.delete(maps("a"), uid="another")) == (409, "Conflict")
        await client.delete(maps("a"), uid=first["metadata"]["uid"])
        assert await refusal(client.get(maps("a?watch=true"))) == (404, "NotFound")

    module_cluster.with_client(work)


def test_a_fence_stops_writes_before_they_are_sent_but_not_reads_or_the_lease(module_cluster):
    def fence():
        raise RuntimeError("not the leader")

    async def work(client):
        sent = []
        client.before_write, client.on_request = fence, lambda *request: sent.append(request)
        with pytest.raises(RuntimeError):
            await client.create(maps(), config_map("fenced"))
        await refusal(client.get(maps("fenced")))
        assert sent == [("get", 404)]
        assert await Lease(client, "default", "fenced").acquire() == 1

    module_cluster.with_client(work)


def test_a_callers_token_never_borrows_our_certificate(module_cluster, tmp_path):
    pki = module_cluster.dev.dir / "state" / "pki"
    credentials = {"client-certificate": f"{pki}/admin.crt", "client-key": f"{pki}/admin.key"}
    token = module_cluster.token("caller")

    async def work():
        async with await connect(module_cluster.kubeconfig_with(tmp_path / "config", credentials)) as client:
            assert await user(client) == "admin"
            assert await user(client.with_token(token)) == "system:serviceaccount:default:caller"
            assert await refusal(client.with_token(token).get(maps())) == (403, "Forbidden")
            assert await refusal(client.with_token("wrong").get(maps())) == (401, "Unauthorized")

    asyncio.run(work())


def test_a_credential_plugin_is_asked_again_when_its_token_is_refused(module_cluster, tmp_path):
    version = "client.authentication.k8s.io/v1"
    answer = tmp_path / "answer.json"
    plugin = {"exec": {"apiVersion": version, "command": "cat", "args": [str(answer)]}}

    def issue(token):
        reply = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}}
        answer.write_bytes(msgspec.json.encode(reply))

    async def work():
        issue("expired")
        async with await connect(module_cluster.kubeconfig_with(tmp_path / "config", plugin)) as client:
            issue(module_cluster.dev.endpoints["token"])
            assert await user(client) == "admin"

    asyncio.run(work())


def test_a_throttled_request_is_retried(module_cluster):
    token = module_cluster.token("throttled")
    flow_control = {"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "metadata": {"name": "closed"}}
    closed = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    subject = {"kind": "ServiceAccount", "serviceAccount": {"namespace": "default", "name": "throttled"}}
    everything = {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "clusterScope": True}
    schema = {
        "priorityLevelConfiguration": {"name": "closed"},
        "matchingPrecedence": 2,
        "rules": [{"subjects": [subject], "resourceRules": [everything]}],
    }
    module_cluster.apply(
        {
            **flow_control,
            "kind": "PriorityLevelConfiguration",
            "spec": {"type": "Limited", "limited": closed},
        },
        {**flow_control, "kind": "FlowSchema", "spec": schema},
    )

    async def work(client):
        statuses = []
        throttled = client.with_token(token)
        throttled.on_request = lambda _, status: statuses.append(status)
        # That level has one seat at most, so some of a burst are turned away.
        while 429 not in statuses:
            users = await asyncio.gather(*(user(throttled) for _ in range(3)))
            assert set(users) == {"system:serviceaccount:default:throttled"}

    module_cluster.with_client(work)


def test_a_watch_lists_in_pages_and_then_follows_changes(module_cluster):
    async def work(client):
        for index in range(5):
            await client.create(maps(), config_map(f"page-{index}", "pages"))
        seen, requests = [], []
        client.on_request = lambda verb, _: requests.append(verb)
        watch = watch_of(client, "pages", seen, page_size=2)
        async with running(watch.run()):
            await watch.synced.wait()
            assert len(seen) == 5 and requests.count("get") >= 3
            await client.patch(maps("page-1"), {"data": {"2": "x" * 500_000}})
            await client.delete(maps("page-2"))
            await client.patch(maps("page-3"), {"metadata": {"labels": {"group": "other"}}})
            await until(lambda: len(seen) == 8)
        assert seen[5:] == ["+page-1", "-page-2", "-page-3"]
        assert [name for _, name in watch.objects] == ["page-0", "page-1", "page-4"]

    module_cluster.with_client(work)


def test_an_object_that_does_not_decode_is_reported_and_the_rest_arrive(module_cluster):
    async def work(client):
        seen, bad = [], []
        await client.create(maps(), config_map("bad-listed", "mixed", key="word"))
        watch = watch_of(client, "mixed", seen, on_undecodable=lambda key, *_: bad.append(key[1]))
        async with running(watch.run()):
            await watch.synced.wait()
            await client.create(maps(), config_map("bad-watched", "mixed", key="word"))
            await client.delete(maps("bad-listed"))
            await client.create(maps(), config_map("good", "mixed"))
            await until(lambda: seen)
        assert (seen, bad) == (["+good"], ["bad-listed", "bad-watched"])

    module_cluster.with_client(work)


def test_a_watch_that_is_cut_off_in_a_burst_resumes_without_a_pause(module_cluster, monkeypatch):
    monkeypatch.setattr("sliceway.kube.watch._FIRST_BACKOFF", 3600)
    monkeypatch.setattr("sliceway.kube.watch._LONGEST_BACKOFF", 3600)

    async def work(client):
        seen, whole = [], client.stream

        async def first_event_only(*args, **params):
            received = b""
            async with aclosing(whole(*args, **params)) as chunks:
                while b"\n" not in received:
                    received += await anext(chunks)
            yield received[: received.index(b"\n") + 1]

        client.stream = first_event_only
        watch = watch_of(client, "burst", seen)
        await watch.list()
        for number in range(5):
            await client.create(maps(), config_map(f"burst-{number}", "burst"))
        async with running(watch.run()):
            await until(lambda: len(seen) >= 5)
        assert seen == [f"+burst-{number}" for number in range(5)]

    module_cluster.with_client(work)


def test_a_watch_that_keeps_ending_with_nothing_lists_again(module_cluster, monkeypatch):
    monkeypatch.setattr("sliceway.kube.watch._LONGEST_BACKOFF", 0.4)

    async def nothing(*_, **__):
        yield b""

    async def work(client):
        seen, client.stream = [], nothing
        watch = watch_of(client, "starved", seen)
        await watch.list()
        await client.create(maps(), config_map("missed", "starved"))
        async with running(watch.run()):
            await until(lambda: seen)
        assert seen == ["+missed"]

    module_cluster.with_client(work)


def test_a_silent_connection_is_replaced_without_repeating_events(module_cluster):
    async def work(client):
        seen, requests = [], []
        await client.create(maps(), config_map("quiet", "quiet"))
        client.on_request = lambda verb, _: requests.append(verb)
        async with running(watch_of(client, "quiet", seen, silence=0.1).run()):
            await until(lambda: len(requests) >= 4)
        assert seen == ["+quiet"]

    module_cluster.with_client(work)


def test_a_watch_that_has_reconnected_is_not_behind_even_if_nothing_has_changed(module_cluster):
    async def work(client):
        watch = watch_of(client, "empty", [], silence=0.2)
        async with running(watch.run()):
            await until(lambda: watch.error)
            assert watch.error.reason == "Unreachable"
            await until(lambda: watch.error is None)

    module_cluster.with_client(work)


def test_the_lease_has_one_holder_and_each_acquisition_a_higher_epoch(module_cluster):
    async def work(client):
        first, second = (Lease(client, "default", "turns", duration=60, retry=0.05) for _ in range(2))
        assert await first.acquire() == 1
        requests = []
        client.on_request = lambda verb, _: requests.append(verb)
        third = Lease(client, "default", "turns", duration=60, retry=0.05)
        async with running(first.keep()), running(third.acquire()) as waiting:
            await until(lambda: len(requests) > 5)
            assert first.held and not third.held and not waiting.done()

        await first.release()
        assert not first.held
        assert await second.acquire() == 2
        await client.delete(paths.leases("default", "turns"))
        await second.keep()
        assert not second.held
        assert await second.acquire() == 3

    module_cluster.with_client(work)


def test_a_leader_that_was_paused_knows_at_once_and_is_replaced(module_cluster):
    async def work(client):
        paused = Lease(client, "default", "pause", duration=1)
        await paused.acquire()
        time.sleep(0.81)  # the event loop stands still, as it does under SIGSTOP
        assert not paused.held

        successor = Lease(client, "default", "pause", duration=60, retry=0.05)
        assert await successor.acquire() > paused.epoch
        await paused.keep()
        await paused.release()
        lease = await client.get(paths.leases("default", "pause"))
        assert lease["spec"]["holderIdentity"] == successor.identity

    module_cluster.with_client(work)


def test_after_an_outage_watches_catch_up_and_an_expired_one_reports_what_it_missed(module_cluster):
    dev = module_cluster.dev

    async def work(client):
        for name in ("kept", "vanished", "reborn"):
            await client.create(maps(), config_map(name, "outage"))
        missed, live = [], []
        behind, current = watch_of(client, "outage", missed), watch_of(client, "outage", live)
        async with running(behind.run()):
            await behind.synced.wait()
        missed.clear()

        async with running(current.run()):
            await current.synced.wait()
            await client.delete(maps("vanished"))
            await client.delete(maps("reborn"))
            await client.create(maps(), config_map("reborn", "outage"))
            # A restarted API server has forgotten these changes, and answers 410 to a watch from before.
            await asyncio.to_thread(dev.stop, "apiserver", kill=True)
            assert await refusal(client.get(maps())) == (0, "Unreachable")
            await asyncio.to_thread(dev.start, "apiserver")
            await client.create(maps(), config_map("new", "outage"))

            async with running(behind.run()):
                await until(lambda: len(missed) == 4 and "+new" in live)
        assert missed == ["+new", "-reborn", "+reborn", "-vanished"]
        assert current.objects == behind.objects

    module_cluster.with_client(work)


def test_an_error_within_a_quiet_watch_ends_once_the_next_watch_has_lasted(module_cluster):
    async def work(client):
        whole = client.stream

        async def accepted_then_ended(path, silence, on_open, **_):
            client.stream = whole
            on_open()
            yield b'{"type": "ERROR", "object": {"code": 500, "message": "storage failed"}}\n'

        client.stream = accepted_then_ended
        watch = watch_of(client, "empty", [])
        async with running(watch.run()):
            await until(lambda: watch.error)
            heard_at = watch.heard_at
            await until(lambda: watch.error is None)
        assert watch.heard_at > heard_at

    module_cluster.with_client(work)
