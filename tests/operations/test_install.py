"""`sliceway install` and the files that it applies."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from sliceway.api.errors import InputError
from sliceway.controller import config as configs
from sliceway.operations import configuration, install, shipped

FLEET = ""
CLUSTER_OPTIONS = {"controller": False, "hollow": True}
MANIFESTS = Path(__file__).parents[2] / "manifests"
SYSTEM = "-n=sliceway-system"


def controller_pod(cluster):
    return cluster.get("deployment", "sliceway-controller", SYSTEM)["spec"]["template"]


def config_text(cluster):
    return cluster.get("configmap", "sliceway-controller", SYSTEM)["data"]["config.yaml"]


def test_every_file_is_applied_and_the_default_image_is_this_version():
    listed = yaml.safe_load((MANIFESTS / "kustomization.yaml").read_text())["resources"]
    files = [*MANIFESTS.glob("*.yaml"), *MANIFESTS.glob("crds/*.yaml")]
    assert {*listed, "kustomization.yaml"} == {str(file.relative_to(MANIFESTS)) for file in files}
    deployments = shipped.of_kind(shipped.objects(), "Deployment")
    assert {shipped.main_container(each)["image"] for each in deployments} == {
        f"sliceway:{version('sliceway')}"
    }


def test_settings_from_a_file_go_over_the_shipped_addresses(tmp_path):
    (tmp_path / "config.yaml").write_text("coordinator: {address: '10.0.0.1:7443'}\ntimings: {settle: 3s}")
    config = configs.parse(configuration.from_file(tmp_path / "config.yaml"), "merged")
    assert (config.coordinator.listen, config.coordinator.address) == ("0.0.0.0:7443", "10.0.0.1:7443")
    assert config.settings().settle == 3


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("timings: {setle: 3s}", "config.yaml, line 1: timings.setle: unknown key"),
        ("namespace: other", "installed in sliceway-system"),
        ("agent: {image: a, python: b}", "not both"),
        ("version: 1\ntimings: ]", "config.yaml, line 2: is not YAML"),
        ("timings: {}\ntimings: {}", "config.yaml, line 2: the key .timings. is already on line 1"),
        ("version: 1\n---\nversion: 1", "config.yaml, line 3: a second document"),
    ],
)
def test_bad_configuration_is_refused_with_its_cause(tmp_path, text, complaint):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(InputError, match=complaint):
        configuration.from_file(tmp_path / "config.yaml")


@pytest.mark.parametrize("image", ["", "two words", "--image"])
def test_what_cannot_be_an_image_name_is_refused(image):
    with pytest.raises(InputError, match="not an image name"):
        install.render(image, None)


@pytest.mark.slow
def test_dry_run_needs_no_cluster_and_prints_what_kustomize_does(module_cluster, tmp_path):
    (tmp_path / "base").symlink_to(MANIFESTS)
    overlay = {
        "resources": ["base"],
        "images": [{"name": "sliceway", "newName": "localhost/mine", "newTag": "7"}],
    }
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
    for folder, flags in ((MANIFESTS, []), (tmp_path, ["--image=localhost/mine:7"])):
        ours = subprocess.check_output([sys.executable, "-m", "sliceway", "install", "--dry-run", *flags])
        theirs = module_cluster.kubectl("kustomize", folder).stdout
        ours, theirs = (sorted(yaml.safe_load_all(text), key=shipped.title) for text in (ours, theirs))
        assert ours == theirs


@pytest.mark.slow
def test_installing_again_keeps_the_operators_image_and_configuration(module_cluster, tmp_path):
    cluster = module_cluster
    cluster.kubectl("delete", "crds", "--all")
    first = cluster.sliceway("install")
    assert "--image" in first.stderr
    assert cluster.items("msj,queues") == []

    # Strictly: no field is unknown, and Pod Security has no warning about the workloads.
    cluster.kubectl("apply", "-k", MANIFESTS, "--server-side", "--validate=strict", "--warnings-as-errors")

    (tmp_path / "config.yaml").write_text("concurrentWrites: 7")
    plain = controller_pod(cluster)
    cluster.sliceway("install", "--config", tmp_path / "config.yaml")
    assert controller_pod(cluster) != plain, "a new configuration must restart the controllers"
    cluster.patch("configmap", "sliceway-gateway", {"data": {"template.yaml": "the operator's"}}, SYSTEM)

    cluster.sliceway("install", "--image", "localhost/mine:2")
    again = cluster.sliceway("install")
    assert {line.split()[-1] for line in again.stdout.splitlines()[:-1]} == {"unchanged", "kept"}
    assert again.stderr == ""
    assert controller_pod(cluster)["spec"]["containers"][0]["image"] == "localhost/mine:2"
    assert "concurrentWrites: 7" in config_text(cluster)
    assert cluster.get("configmap", "sliceway-gateway", SYSTEM)["data"] == {"template.yaml": "the operator's"}

    cluster.patch("configmap", "sliceway-controller", {"data": {"config.yaml": "version: 2"}}, SYSTEM)
    refused = cluster.sliceway("install", "--image", "localhost/mine:3", check=False)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "ConfigMap sliceway-system/sliceway-controller, line 1: version" in refused.stderr
    assert controller_pod(cluster)["spec"]["containers"][0]["image"] == "localhost/mine:2"
