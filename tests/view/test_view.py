"""Reading a cluster that has odd objects in it, and with few rights. No controller tidies up here."""

import asyncio
import json

import pytest

from sliceway.api.errors import SlicewayError
from sliceway.dashboard.feed import Feed
from sliceway.kube import paths
from sliceway.kube.client import connect
from sliceway.topology.host import Health
from sliceway.view.cluster import LiveView, ResourceKind, read
from tests.support.cluster import job, priority_class, queue

pytestmark = pytest.mark.slow

FLEET = "v5e-16=3"
CLUSTER_OPTIONS = {"controller": False, "hollow": True}
CONFIG = """
agent: {image: unused}
accelerators:
  - {name: mi300, resource: amd.com/gpu, chipsPerHost: 8, sizes: [8], labels: {model: [mi300]}}
"""


def config_map(text):
    metadata = {"name": "sliceway-controller", "namespace": "sliceway-system"}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"config.yaml": text}}


def test_hosts_come_in_domains_with_health_and_quarantine(module_cluster):
    async def work(client):
        for node, until in (("v5e-16-2-1", "2999-01-01T00:00:00Z"), ("v5e-16-2-2", "2001-01-01T00:00:00Z")):
            annotations = {"sliceway.dev/quarantined-until": until}
            await client.patch(paths.nodes(node), {"metadata": {"annotations": annotations}})
        await client.patch(paths.nodes("v5e-16-2-3"), {"spec": {"unschedulable": True}})
        return await read(client)

    view = module_cluster.with_client(work)

    assert [domain.name for domain in view.domains] == ["cpu", *(f"v5e-16-{index}" for index in range(3))]
    domain = view.domains[3]
    assert (domain.chips, domain.held_chips, domain.block) == (16, 0, "v5e-16-block-0")
    assert [each.usable for each in domain.hosts] == [True, False, True, False]
    assert view.hosts["v5e-16-2-3"].host.health is Health.CORDONED
    assert (view.missing, view.namespace) == ({}, None)


def test_a_quota_is_found_under_its_family_however_it_is_spelled(module_cluster):
    module_cluster.apply(queue("spelled", quota={"v5litepod": 16}, limit={"V5E": 32}))
    try:
        (found,) = module_cluster.with_client(read).queues
    finally:
        module_cluster.kubectl("delete", "queues.sliceway.dev/spelled")

    assert (found.spec.quota, found.spec.limit) == ({"v5e": 16}, {"v5e": 32})


def test_a_malformed_job_carries_its_problem_and_the_rest_are_read(module_cluster):
    async def work(client):
        await client.create(paths.priority_classes(), priority_class("high", 50))
        for each in (
            job("good", "true", pod={"priorityClassName": "high"}),
            job("shape", "true", "v5e-17", priorityClassName="missing"),
            job("pattern", "true", progress={"logPattern": "("}),
            job("record", "true"),
        ):
            await client.create(paths.jobs("default"), each)
        await client.patch(paths.jobs("default", "record", "status"), {"status": {"placement": "1:AAAA"}})
        live = await LiveView.open(client)
        return live.view(), json.loads(Feed(live, client.server).update({})[0])["set"]

    view, sent = module_cluster.with_client(work)

    good, shape = view.job("default", "good"), view.job("default", "shape")
    assert (good.problem, good.priority, good.shape.chips, good.waiting) == ("", 50, 16, True)
    assert "not a legal v5e slice" in shape.problem
    assert (shape.shape, shape.priority) == (None, None)
    assert "spec.progress.logPattern" in sent["job:default/pattern"]["problem"]
    assert "damaged" in sent["job:default/record"]["problem"]


def test_the_controllers_config_extends_the_catalogue_and_a_broken_one_is_reported(module_cluster):
    chips = {"amd.com/gpu": "8"}
    metadata = {"name": "amd", "labels": {"model": "mi300"}}
    node = {"metadata": metadata, "status": {"capacity": chips, "allocatable": chips}}
    module_cluster.with_client(lambda client: client.create(paths.nodes(), node))
    try:
        module_cluster.apply(config_map(CONFIG))
        assert module_cluster.with_client(read).hosts["amd"].host.domain.family == "mi300"

        module_cluster.apply(config_map("accelerators: 3"))
        view = module_cluster.with_client(read)
        assert "accelerators: must be a list" in view.missing[ResourceKind.CATALOGUE]
        assert "amd.com/gpu" in view.not_understood["amd"]
    finally:
        module_cluster.kubectl("delete", "node/amd", "configmap/sliceway-controller", "-n=sliceway-system")


def test_a_user_of_one_namespace_sees_its_jobs_and_why_nothing_else(module_cluster, tmp_path):
    kubeconfig = module_cluster.job_reader("ann", tmp_path)
    module_cluster.apply(job("mine", "true"))

    async def read_in(namespace):
        async with await connect(kubeconfig) as client:
            return await read(client, namespace)

    view = asyncio.run(read_in("default"))
    assert (view.namespace, view.domains, view.job("default", "mine").priority) == ("default", (), None)
    assert set(view.missing) == {
        ResourceKind.NODES,
        ResourceKind.QUEUES,
        ResourceKind.PRIORITIES,
        ResourceKind.JOBS,
    }
    with pytest.raises(SlicewayError, match="nor in kube-system; name another with --namespace"):
        asyncio.run(read_in("kube-system"))


def test_an_open_page_is_sent_only_what_changed(module_cluster):
    async def work(client):
        await client.create(paths.jobs("default"), job("brief", "true"))
        live = await LiveView.open(client)
        feed, following, version = Feed(live, client.server), asyncio.create_task(live.run()), live.version
        _, sent = feed.update({})
        await client.patch(paths.nodes("v5e-16-1-0"), {"spec": {"unschedulable": True}})
        await client.delete(paths.jobs("default", "brief"))
        while live.version < version + 2:
            await asyncio.sleep(0.01)
        following.cancel()
        return json.loads(feed.update(sent)[0])

    update = module_cluster.with_client(work)
    assert (list(update["set"]), update["drop"]) == (["domain:v5e-16-1"], ["job:default/brief"])
