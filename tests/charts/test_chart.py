"""The Helm chart, with both major versions of Helm. tests/kubelets runs what it installs."""

import json
import shutil
import subprocess

import pytest
import yaml

from sliceway.controller import config as configs
from sliceway.operations import install, shipped
from tests.support import helm
from tests.support.cluster import job, queue
from tests.support.helm import CHART

pytestmark = pytest.mark.slow

SYSTEM = "-n=sliceway-system"


@pytest.fixture(params=helm.VERSIONS)
def program(request):
    return helm.find(request.param)


def template(program, values, namespace=SYSTEM):
    command = [program, "template", "sliceway", CHART, namespace, "--kube-version=1.30.0", "--values=-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def rendered(program, **values):
    done = template(program, values)
    assert done.returncode == 0, done.stderr
    return by_title(yaml.safe_load_all(done.stdout))


def by_title(objects):
    """With the files in ConfigMaps parsed."""
    found = {shipped.title(obj): obj for obj in objects if obj}
    for obj in shipped.of_kind(list(found.values()), "ConfigMap"):
        obj["data"] = {name: yaml.safe_load(text) for name, text in obj["data"].items()}
    return found


def pod_of(objects, part):
    return objects[f"deployment/sliceway-{part}"]["spec"]["template"]


def test_with_no_values_it_installs_what_the_manifests_do(program):
    ours, theirs = rendered(program), by_title(shipped.objects())
    del theirs["namespace/sliceway-system"]
    assert pod_of(ours, "controller")["metadata"].pop("annotations").keys() == {install.CONFIG_ANNOTATION}
    kept = {"helm.sh/resource-policy": "keep"}
    for title in (
        "customresourcedefinition/multislicejobs.sliceway.dev",
        "customresourcedefinition/queues.sliceway.dev",
        "customresourcedefinition/usagerecords.sliceway.dev",
        "service/sliceway-coordinator",
        "persistentvolumeclaim/sliceway-gateway",
    ):
        theirs[title]["metadata"].setdefault("annotations", {}).update(kept)

    assert ours == theirs


def test_values_reach_their_fields_and_only_a_new_configuration_restarts_the_controllers(program):
    text = 'a "quoted" {{ .Release.Name }}: #\n'
    tolerations = [{"key": "system", "operator": "Exists"}]
    objects = rendered(
        program,
        image={"repository": "localhost:5000/mine", "tag": "1.10"},
        imagePullSecrets=[{"name": "pull"}],
        config={"timings": {"settle": "2 hours"}, "concurrentWrites": 7, "levels": {"rack": ["a.b/rack"]}},
        controller={
            "replicas": 0,
            "tolerations": tolerations,
            "affinity": None,
            "podAnnotations": {"a": text},
        },
        gateway={"extraArgs": ["--max-total=1Gi"], "storage": "2Gi", "storageClassName": "fast"},
    )

    controller, gateway = pod_of(objects, "controller"), pod_of(objects, "gateway")
    for pod in (controller, gateway):
        assert pod["spec"]["containers"][0]["image"] == "localhost:5000/mine:1.10"
        assert pod["spec"]["imagePullSecrets"] == [{"name": "pull"}]
    assert objects["deployment/sliceway-controller"]["spec"]["replicas"] == 0
    assert controller["spec"]["tolerations"] == tolerations and "affinity" not in controller["spec"]
    assert controller["metadata"]["annotations"]["a"] == text
    assert gateway["spec"]["containers"][0]["args"][-1] == "--max-total=1Gi"
    claim = objects["persistentvolumeclaim/sliceway-gateway"]["spec"]
    assert (claim["resources"]["requests"]["storage"], claim["storageClassName"]) == ("2Gi", "fast")
    config = configs.parse(json.dumps(objects["configmap/sliceway-controller"]["data"]["config.yaml"]), "")
    assert (config.settings().settle, config.concurrent_writes) == (7200, 7)
    assert config.coordinator.listen == "0.0.0.0:7443"

    plain, without_gateway = rendered(program), rendered(program, gateway={"enabled": False})
    digests = [
        pod_of(each, "controller")["metadata"]["annotations"] for each in (objects, plain, without_gateway)
    ]
    assert digests[0][install.CONFIG_ANNOTATION] != digests[1][install.CONFIG_ANNOTATION]
    assert without_gateway == {title: obj for title, obj in plain.items() if "gateway" not in title}


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"controler": {}}, "controler"),
        ({"image": {"tag": 1.10}}, "/image/tag"),
        ({"config": {"timings": {"setle": "3s"}}}, "setle"),
        ({"config": {"timings": {"settle": "soon"}}}, "/config/timings/settle"),
        ({"config": {"concurrentWrites": 0}}, "/config/concurrentWrites"),
        ({"config": {"namespace": "other"}}, "sliceway-system"),
    ],
)
def test_bad_values_are_refused_with_their_cause(program, values, complaint):
    done = template(program, values)
    assert done.returncode == 1 and complaint in done.stderr


def test_another_namespace_is_refused(program):
    done = template(program, {}, "-n=other")
    assert done.returncode == 1 and "--namespace sliceway-system" in done.stderr


@pytest.mark.parametrize(("version", "flags"), [(helm.HELM_3, []), (helm.HELM_4, ["--server-side=false"])])
def test_helm_takes_over_upgrades_the_crds_and_hands_back_beside_a_running_job(
    start_cluster, tmp_path, version, flags
):
    cluster = start_cluster("v5e-4=1", hollow=True)

    def run_helm(*args):
        done = subprocess.run([helm.find(version), *args, SYSTEM], env=cluster.env, capture_output=True)
        assert done.returncode == 0, done.stderr

    def queue_fields():
        [served] = cluster.get("crd", "queues.sliceway.dev")["spec"]["versions"]
        return served["schema"]["openAPIV3Schema"]["properties"]

    cluster.sliceway("install", "--image=localhost/mine:1")
    cluster.apply(queue("team"), job("train", "train", "v5e-4", queue="team"))
    cluster.wait_for_phase("train", "Running")
    pods = cluster.uids("train")

    run_helm("install", "sliceway", CHART, "--take-ownership", *flags)
    refused = cluster.sliceway("install", check=False)
    assert refused.returncode == 2 and "helm upgrade" in refused.stderr

    newer = shutil.copytree(CHART, tmp_path / "newer")
    crd = newer / "templates/crds/queues.yaml"
    fields = "\n        properties:\n"
    crd.write_text(crd.read_text().replace(fields, fields + "          added: {type: string}\n", 1))
    assert "added" not in queue_fields()
    run_helm("upgrade", "sliceway", newer)
    assert "added" in queue_fields()

    run_helm("uninstall", "sliceway")
    cluster.wait_for(lambda: not cluster.items("deployments,pods", SYSTEM))
    assert not cluster.items("clusterroles,flowschemas", "-l=app.kubernetes.io/name=sliceway")
    cluster.sliceway("install")

    status = cluster.status("train")
    assert (status["phase"], status["attempt"], cluster.uids("train")) == ("Running", 1, pods)
    assert cluster.get("queue", "team")
