"""Finding the cluster by kubectl's rules, and naming things safely."""

import pytest
import yaml

from sliceway.api.errors import InputError
from sliceway.kube import paths
from sliceway.kube.credentials import load


def kubeconfig(path, name, **context):
    config = {
        "current-context": name,
        "clusters": [{"name": name, "cluster": {"server": f"https://{name}.invalid"}}],
        "users": [{"name": name, "user": {"token": f"{name}-token"}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, **context}}],
    }
    path.write_text(yaml.safe_dump(config))
    return path


def test_the_first_file_in_kubeconfig_chooses_the_context_unless_a_flag_does(tmp_path, monkeypatch):
    first, second = kubeconfig(tmp_path / "1", "a", namespace="team"), kubeconfig(tmp_path / "2", "b")
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/absent:{first}:{second}")

    def chosen(*flags):
        found = load(*flags)
        return found.server, found.namespace, found.authorization

    assert chosen(None, None) == ("https://a.invalid", "team", "Bearer a-token")
    assert chosen(None, "b") == chosen(second, None) == ("https://b.invalid", "default", "Bearer b-token")


def test_a_clusters_proxy_is_used(tmp_path, monkeypatch):
    monkeypatch.setenv("https_proxy", "")
    path = kubeconfig(tmp_path / "config", "a")
    assert load(path, None).proxy is None

    path.write_text(path.read_text().replace("server:", "proxy-url: http://proxy.invalid\n    server:"))
    assert load(path, None).proxy == "http://proxy.invalid"


@pytest.mark.parametrize(
    ("server", "exempt", "is_proxied"),
    [
        ("a.invalid", "b.invalid", True),
        ("192.0.2.1", "10.0.0.0/8", True),
        ("a.invalid", "b.invalid, .invalid", False),
        ("192.0.2.1:6443", "192.0.2.0/24", False),
        ("127.0.0.1:6443", "", False),
        ("localhost", "", False),
    ],
)
def test_https_proxy_is_obeyed_as_kubectl_obeys_it(tmp_path, monkeypatch, server, exempt, is_proxied):
    monkeypatch.delenv("https_proxy", raising=False)
    monkeypatch.setenv("HTTPS_PROXY", "proxy.invalid:3128")
    monkeypatch.setenv("no_proxy", exempt)
    path = kubeconfig(tmp_path / "config", "a")
    path.write_text(path.read_text().replace("a.invalid", server))
    assert load(path, None).proxy == ("http://proxy.invalid:3128" if is_proxied else None)


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("absent-auth-plugin", "absent-auth-plugin, which is not on the PATH. Install it with gcloud"),
        ("false", "plugin false gave no credentials"),
    ],
)
def test_a_credential_plugin_that_is_missing_or_fails_is_named(tmp_path, command, complaint):
    path = kubeconfig(tmp_path / "config", "a")
    config = yaml.safe_load(path.read_text())
    plugin = {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": command}
    config["users"][0]["user"] = {"exec": plugin | {"installHint": "Install it\n  with gcloud"}}
    path.write_text(yaml.safe_dump(config))
    with pytest.raises(InputError, match=complaint):
        load(path, None)


def test_a_missing_or_broken_kubeconfig_is_named(tmp_path):
    with pytest.raises(InputError, match="no cluster is configured"):
        load(None, None)
    with pytest.raises(InputError, match="absent does not exist"):
        load(tmp_path / "absent", None)
    with pytest.raises(InputError, match=r"no context 'b'.*one of: a"):
        load(kubeconfig(tmp_path / "config", "a"), "b")
    (tmp_path / "config").write_text("{ not yaml")
    with pytest.raises(InputError, match="config cannot be used"):
        load(tmp_path / "config", None)


@pytest.mark.parametrize("name", ["", "..", "a/status", "a%2Fstatus"])
def test_a_name_cannot_reach_another_resource(name):
    with pytest.raises(InputError):
        paths.jobs("default", name)
    with pytest.raises(InputError):
        paths.jobs(name, "job")
