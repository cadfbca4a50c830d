"""Stand-in nodes do to pods what kubelets do."""

import http.client
import json
import ssl
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from sliceway.devcluster.switches import OFFLINE
from sliceway.kube.objects import Node, node_info
from sliceway.kube.paths import nodes
from sliceway.topology.host import Health
from sliceway.topology.labels import read_host
from tests.support.cluster import alive, container, pod

pytestmark = pytest.mark.slow

FLEET = "v5e-16=1,trn2-32=1"
CLUSTER_OPTIONS = {"controller": False}
TPU, OTHER_TPU, TRAINIUM = "v5e-16-0-0", "v5e-16-0-1", "trn2-32-0-0"
CHIPS = {"limits": {"google.com/tpu": 4}}

# Prints its own id and that of an orphan in another session.
DAEMONISES = "(setsid sleep 600 & echo $!); echo $$$$; "


@pytest.fixture
def cluster(module_cluster):
    """These tests use different names and put back what they break, which is quicker than a reset."""
    return module_cluster


def reaches(cluster, name, phase):
    return cluster.wait_for_phase(name, phase, kind="pod")


def ending(status):
    return status["containerStatuses"][0]["state"]["terminated"]


def processes_of(cluster, name):
    pids = cluster.wait_for(lambda: len(found := cluster.logs(name).split()) >= 2 and found, what="two ids")
    return [psutil.Process(int(pid)) for pid in pids[:2]]


def test_a_container_gets_its_own_variables_and_none_of_the_users(cluster):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"k": "hush"}}
    config = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"A": "1"}}
    show = "import json, os, sys; print(json.dumps([sys.argv[1:], os.getcwd(), dict(os.environ)]))"
    main = container(
        ["python", "-c", show], args=["$(BOTH)", "$$(BOTH)", "$(NONE)"], workingDir="/usr", resources=CHIPS
    )
    main["envFrom"] = [{"prefix": "C_", "configMapRef": {"name": "c"}}]
    main["env"] = [
        {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        {"name": "TEAM", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['team']"}}},
        {"name": "SECRET", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}},
        {"name": "BOTH", "value": "$(SECRET)-$(C_A)"},
    ]
    manifest = pod("env", "", TPU, containers=[main])
    manifest["metadata"]["labels"] = {"team": "a"}
    cluster.apply(manifest, secret, config)

    status = reaches(cluster, "env", "Succeeded")
    args, cwd, env = json.loads(cluster.logs("env"))
    assert (args, cwd) == (["hush-1", "$(BOTH)", "$(NONE)"], "/usr")
    assert env.items() >= {**OFFLINE, "IP": status["podIP"], "TEAM": "a", "HOSTNAME": "env"}.items()
    assert env.items() >= {"JAX_FORCE_TPU_INIT": "1", "TPU_HOST_BOUNDS": "2,2,1"}.items()
    assert not {"KUBECONFIG", "TPU_WORKER_ID", "TPU_TOPOLOGY"} & env.keys()
    assert status["podIP"].startswith("127.") and status["podIP"] != status["hostIP"]


def test_a_failure_reports_its_code_and_last_output_and_leaves_no_descendant(cluster, tmp_path):
    script = DAEMONISES + f"until [ -e {tmp_path}/go ]; do sleep 0.05; done; printf 'no newline'; exit 7"
    main = container(script, terminationMessagePolicy="FallbackToLogsOnError")
    cluster.apply(pod("crash", "", TPU, containers=[main]))
    processes = processes_of(cluster, "crash")
    (tmp_path / "go").touch()

    ended = ending(reaches(cluster, "crash", "Failed"))
    assert ended["exitCode"] == 7 and ended["message"].endswith("\nno newline")
    assert not any(map(alive, processes))


def test_init_containers_run_first_and_sidecars_do_not_decide_the_outcome(cluster):
    mounts = [{"name": "shared", "mountPath": "/no/such/folder"}]
    init = container("echo prepared > /no/such/folder/note", name="init", volumeMounts=mounts)
    sidecar = container("exec sleep 600", name="side", restartPolicy="Always")
    main = container("cat /no/such/folder/note", volumeMounts=mounts)
    volumes = [{"name": "shared", "emptyDir": {}}]
    cluster.apply(pod("order", "", TPU, initContainers=[sidecar, init], containers=[main], volumes=volumes))

    status = reaches(cluster, "order", "Succeeded")
    assert cluster.logs("order", "-c", "main") == "prepared\n"
    assert [each["state"]["terminated"]["exitCode"] for each in status["initContainerStatuses"]] == [143, 0]


def test_on_failure_restarts_a_container_until_it_succeeds(cluster):
    cluster.apply(pod("retry", "test -e once || { touch once; exit 1; }", TPU, restartPolicy="OnFailure"))
    assert reaches(cluster, "retry", "Succeeded")["containerStatuses"][0]["restartCount"] == 1


def test_a_container_that_cannot_start_says_why(cluster):
    commandless = pod("commandless", "", TPU, containers=[{"name": "main", "image": "busybox"}])
    cluster.apply(pod("missing", ["no-such-program"], TPU), commandless)

    assert "no-such-program" in ending(reaches(cluster, "missing", "Failed"))["message"]
    cluster.wait_for(lambda: "has no `command`" in json.dumps(cluster.status("commandless", "pod")))
    cluster.kubectl("delete", "pod", "commandless")


def test_deletion_sends_sigterm_then_sigkill_and_chips_are_held_until_then(cluster, tmp_path):
    script = f"trap 'touch {tmp_path}/asked' TERM; {DAEMONISES} while :; do sleep 0.05; done"
    cluster.apply(pod("stubborn", "", TPU, containers=[container(script, resources=CHIPS)]))
    processes = processes_of(cluster, "stubborn")
    cluster.kubectl("delete", "pod", "stubborn", "--grace-period=600", "--wait=false")
    cluster.wait_for((tmp_path / "asked").exists, what="SIGTERM")

    cluster.apply(pod("early", "", TPU, containers=[container("true", resources=CHIPS)]))
    assert reaches(cluster, "early", "Failed")["reason"] == "UnexpectedAdmissionError"
    assert all(map(alive, processes))

    cluster.kubectl("delete", "pod", "stubborn", "--grace-period=1")
    assert not any(map(alive, processes))
    cluster.apply(pod("late", "", TPU, containers=[container("true", resources=CHIPS)]))
    reaches(cluster, "late", "Succeeded")


def test_a_deadline_set_later_fails_the_pod_and_keeps_its_logs(cluster):
    cluster.apply(pod("deadline", DAEMONISES + "exec sleep 600", TPU))
    processes = processes_of(cluster, "deadline")
    cluster.patch("pod", "deadline", {"spec": {"activeDeadlineSeconds": 1}})

    assert reaches(cluster, "deadline", "Failed")["reason"] == "DeadlineExceeded"
    assert not any(map(alive, processes))
    assert len(cluster.logs("deadline").split()) == 2


def test_logs_follow_and_can_be_cut_by_lines_and_time(cluster, tmp_path):
    cluster.apply(
        pod("talk", f"echo one; until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo two >&2", TPU)
    )
    reaches(cluster, "talk", "Running")
    command = [cluster.dev.kubectl, "logs", "-f", "talk"]
    with subprocess.Popen(command, env=cluster.env, stdout=subprocess.PIPE, text=True) as follower:
        assert follower.stdout.readline() == "one\n"
        (tmp_path / "go").touch()
        assert follower.stdout.read() == "two\n"

    stamp, text = cluster.logs("talk", "--tail=1", "--timestamps").split()
    assert text == "two"
    assert cluster.logs("talk", f"--since-time={stamp}").endswith("two\n")
    assert cluster.kubectl("logs", "talk", "--since-time=2999-01-01T00:00:00Z").stdout == ""


def test_the_log_endpoint_refuses_a_client_without_the_api_servers_certificate(cluster):
    port = cluster.status(TPU, "node")["daemonEndpoints"]["kubeletEndpoint"]["Port"]
    pki = cluster.dev.dir / "state" / "pki"
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(pki / "ca.crt")

    def ask():
        connection = http.client.HTTPSConnection("127.0.0.1", port, context=tls, timeout=30)
        connection.request("GET", "/containerLogs/default/none/main")
        return connection.getresponse().status

    with pytest.raises((ssl.SSLError, ConnectionError)):
        ask()
    tls.load_cert_chain(pki / "kubelet-client.crt", pki / "kubelet-client.key")
    assert ask() == 400


def test_pods_without_a_node_are_bound_where_they_fit(cluster):
    named = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [TRAINIUM]}]}
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [named]}}
    }
    cluster.apply(
        pod("plain", "true"),
        pod("pinned", "true", affinity=affinity),
        pod("picky", "true", nodeSelector={"new": "yes"}),
    )
    cluster.wait_for(lambda: "Unschedulable" in json.dumps(cluster.status("picky", "pod")))
    cluster.apply(
        {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "mine", "labels": {"new": "yes"}}}
    )

    for name, node in {"plain": "dev-cpu", "pinned": TRAINIUM, "picky": "mine"}.items():
        reaches(cluster, name, "Succeeded")
        assert cluster.get("pod", name)["spec"]["nodeName"] == node


@pytest.mark.parametrize("silently", [False, True])
def test_a_failed_node_is_a_dead_kubelet_until_it_is_repaired(cluster, silently):
    lost, deleted, witness = (f"{name}-{silently}".lower() for name in ("lost", "deleted", "witness"))
    cluster.apply(*(pod(name, DAEMONISES + "sleep 600", OTHER_TPU) for name in (lost, deleted)))
    processes = processes_of(cluster, lost) + processes_of(cluster, deleted)
    reaches(cluster, lost, "Running")
    reaches(cluster, deleted, "Running")

    cluster.fail(OTHER_TPU, silently=silently)
    assert not any(map(alive, processes))
    assert cluster.status(OTHER_TPU, "node")["conditions"][0]["status"] == ("True" if silently else "Unknown")
    cluster.kubectl("delete", "pod", deleted, "--wait=false")
    cluster.apply(pod(witness, "true", TPU))
    reaches(cluster, witness, "Succeeded")  # by now a live kubelet would have acted
    assert [cluster.status(name, "pod")["phase"] for name in (lost, deleted)] == ["Running", "Running"]

    cluster.repair(OTHER_TPU)
    assert reaches(cluster, lost, "Failed")["reason"] == "NodeLost"
    cluster.wait_for(lambda: cluster.get("pod", deleted) is None)


def test_a_deleted_node_takes_its_pods_with_it_and_repair_brings_it_back(cluster):
    cluster.apply(pod("aboard", DAEMONISES + "sleep 600", OTHER_TPU))
    processes = processes_of(cluster, "aboard")
    cluster.kubectl("delete", "node", OTHER_TPU)
    cluster.wait_for(lambda: cluster.get("pod", "aboard") is None and not any(map(alive, processes)))

    cluster.repair(OTHER_TPU)
    cluster.apply(pod("back", "true", OTHER_TPU))
    reaches(cluster, "back", "Succeeded")


@pytest.mark.parametrize(("node", "cloud"), [(TPU, "google"), (TRAINIUM, "aws")])
def test_a_notice_is_the_clouds_own_signal(cluster, node, cloud):
    def host():
        return read_host(node_info(cluster.with_client(lambda client: client.get(nodes(node), Node))))

    cluster.notice(node)
    assert host().health is Health.DRAINING and cloud in host().reason
    cluster.repair(node)
    assert host().health is Health.HEALTHY


def test_pods_run_on_and_are_reported_after_the_api_server_has_crashed(cluster, tmp_path):
    cluster.apply(pod("patient", f"until [ -e {tmp_path}/go ]; do sleep 0.05; done", TPU))
    reaches(cluster, "patient", "Running")
    psutil.Process(cluster.dev.pids()["apiserver"]).kill()
    (tmp_path / "go").touch()
    cluster.wait_for(lambda: cluster.kubectl("get", "--raw=/readyz", check=False).returncode == 0)

    cluster.apply(pod("after", [sys.executable, "-c", ""], TPU))
    reaches(cluster, "patient", "Succeeded")
    reaches(cluster, "after", "Succeeded")


def test_reset_gives_the_next_test_the_cluster_as_it_began(cluster):
    cluster.fail(TPU)
    cluster.kubectl("cordon", TRAINIUM)
    cluster.kubectl("label", "node", TRAINIUM, "extra=yes")
    cluster.reset()

    assert cluster.items("pods") == []
    hosts = cluster.items("nodes")
    assert len(hosts) == 7
    assert all(node["status"]["conditions"][0]["status"] == "True" for node in hosts)
    assert not any(
        node["spec"].get("unschedulable") or "extra" in node["metadata"]["labels"] for node in hosts
    )


def test_a_memory_volume_is_private_ram_that_goes_with_its_pod_or_its_host(cluster):
    main = container("echo /ram; exec sleep 600", volumeMounts=[{"name": "ram", "mountPath": "/ram"}])
    volumes = [{"name": "ram", "emptyDir": {"medium": "Memory"}}]
    folders = []
    for name, node in (("ram-a", TPU), ("ram-b", OTHER_TPU)):
        cluster.apply(pod(name, "", node, containers=[main], volumes=volumes))
        folders.append(Path(cluster.wait_for(lambda name=name: cluster.logs(name).strip())))
    assert folders[0] != folders[1]
    assert all(folder.is_dir() and folder.is_relative_to("/dev/shm") for folder in folders)

    cluster.fail(TPU)
    assert [folder.exists() for folder in folders] == [False, True]
    cluster.repair(TPU)
    cluster.kubectl("delete", "pod", "ram-b")
    assert not folders[1].exists()


def test_a_node_that_shuts_down_turns_not_ready_and_ends_its_pods_at_once(cluster):
    cluster.apply(pod("spot", "trap 'echo saved; exit' TERM; echo up; sleep 600 & wait", TRAINIUM))
    cluster.wait_for(lambda: "up" in cluster.logs("spot"))

    cluster.notice(TRAINIUM, shutdown=600)

    assert reaches(cluster, "spot", "Failed")["reason"] == "Terminated"
    assert "saved" in cluster.logs("spot")
    [ready] = cluster.status(TRAINIUM, "node")["conditions"]
    assert (ready["status"], ready["message"]) == ("False", "node is shutting down")
    cluster.apply(pod("too-late", "true", TRAINIUM))
    assert reaches(cluster, "too-late", "Failed")["reason"] == "NodeShutdown"
    cluster.repair(TRAINIUM)
