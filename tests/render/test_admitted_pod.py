import pytest

from sliceway.render.admitted_pod import read_pod
from sliceway.scheduler import Scope
from sliceway.topology.host import Host, HostPort
from sliceway.topology.labels import CPU_DOMAIN

ZONE = "topology.kubernetes.io/zone"
TPU = "google.com/tpu"


def container(requests=None, limits=None, **fields):
    return {"name": "c", "resources": {"requests": requests or {}, "limits": limits or {}}, **fields}


def read(hosts=1, **spec):
    return read_pod({"containers": [container()], **spec}, TPU, hosts)


def fits(pod, **host):
    return pod.constraints.unschedulable_reason(Host("h", CPU_DOMAIN, **host)) is None


@pytest.mark.parametrize(
    ("spec", "cpu"),
    [
        ({"containers": [container({"cpu": 1}), container(limits={"cpu": "2"})]}, 3000),
        ({"containers": [container({"cpu": 1})], "overhead": {"cpu": "250m"}}, 1250),
        ({"containers": [container({"cpu": 1})], "initContainers": [container({"cpu": 4})]}, 4000),
        (
            {
                "containers": [container({"cpu": 1})],
                "initContainers": [container({"cpu": 4}, restartPolicy="Always")],
            },
            5000,
        ),
        ({"containers": [container({"cpu": 1})], "resources": {"requests": {"cpu": 8}}}, 8000),
        ({"containers": [container({"cpu": 1})], "resources": {"limits": {"cpu": 8}}}, 1000),
        ({"resources": {"limits": {"cpu": 8}}, "overhead": {"cpu": 1}}, 9000),
    ],
)
def test_requests_are_counted_as_the_kubelet_counts_them(spec, cpu):
    assert dict(read(**spec).constraints.requests.amounts)["cpu"] == cpu


def test_a_slice_counts_all_its_pods_against_a_quota():
    pod = read(hosts=4, containers=[container({"cpu": 1}, {"cpu": 2, TPU: 4})], priorityClassName="high")
    amounts = dict(pod.quota_usage.amounts)
    names = ("pods", "count/pods", "cpu", "requests.cpu", "limits.cpu", f"requests.{TPU}", TPU)
    assert [amounts.get(name) for name in names] == [4000, 4000, 4000, 4000, 8000, 16000, None]


@pytest.mark.parametrize(
    ("scope", "plain", "special"),
    [
        (Scope("BestEffort"), True, False),
        (Scope("NotBestEffort"), False, True),
        (Scope("NotTerminating"), True, True),
        (Scope("Terminating"), False, False),
        (Scope("CrossNamespacePodAffinity"), False, True),
        (Scope("VolumeAttributesClass"), False, False),
        (Scope("PriorityClass"), False, True),
        (Scope("PriorityClass", "DoesNotExist"), True, False),
        (Scope("PriorityClass", "In", ("high",)), False, True),
        (Scope("PriorityClass", "NotIn", ("high",)), True, False),
    ],
)
def test_quota_scopes(scope, plain, special):
    affinity = {
        "podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"namespaceSelector": {}}]}
    }
    special_pod = read(containers=[container({"memory": "1Gi"})], priorityClassName="high", affinity=affinity)
    assert scope.includes(read(containers=[container(limits={TPU: 4})]).quota_usage) is plain
    assert scope.includes(special_pod.quota_usage) is special


@pytest.mark.parametrize(
    ("taken", "free"),
    [
        (HostPort(80), False),
        (HostPort(80, address="10.0.0.1"), False),
        (HostPort(80, address="10.0.0.2"), True),
        (HostPort(80, "UDP"), True),
        (HostPort(81), True),
    ],
)
def test_a_host_port_needs_a_host_on_which_it_is_free(taken, free):
    pod = read(containers=[container(ports=[{"containerPort": 1, "hostPort": 80, "hostIP": "10.0.0.1"}])])
    assert fits(pod, ports=frozenset([taken])) is free
    assert pod.constraints.share(Host("h", CPU_DOMAIN)) == 1


def test_every_bound_volume_must_be_reachable():
    terms = [{"matchExpressions": [{"key": "rack", "operator": "In", "values": ["1"]}]}]
    local = {"metadata": {}, "spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}}
    zonal = {"metadata": {"labels": {"failure-domain.beta.kubernetes.io/zone": "a__b"}}, "spec": {}}
    pod = read().with_volumes([local, zonal])
    assert fits(pod, labels={"rack": "1", ZONE: "b"})
    assert fits(pod, labels={"rack": "1"})
    assert not fits(pod, labels={"rack": "1", ZONE: "c"})
    assert not fits(pod, labels={"rack": "2", ZONE: "a"})


@pytest.mark.parametrize(
    ("spec", "needed"),
    [
        ({"topologySpreadConstraints": [{"whenUnsatisfiable": "ScheduleAnyway"}]}, False),
        ({"topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule"}]}, True),
        ({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{}]}}}, True),
        ({"volumes": [{"name": "v", "emptyDir": {}}]}, False),
        ({"volumes": [{"name": "v", "ephemeral": {}}]}, True),
        ({"volumes": [{"name": "v", "iscsi": {}}]}, True),
        ({"resourceClaims": [{"name": "c"}]}, True),
        ({"schedulingGates": [{"name": "g"}]}, True),
        ({"hostNetwork": True}, False),
        ({"hostNetwork": True, "hostUsers": False}, True),
    ],
)
def test_checks_that_sliceway_does_not_make_are_left_to_kube_scheduler(spec, needed):
    assert read(**spec).needs_scheduler is needed
