"""The Jobs API through Ray's own CLI and client, for jobs that wait in line and so start no Ray."""

import json
import os
import urllib.error
import urllib.request
from dataclasses import replace

import pytest

from tests.support.cluster import job
from tests.support.ray_jobs import Gateway, finish

pytest.importorskip("ray", reason="needs the ray extra")
pytestmark = pytest.mark.slow

FLEET = "v5e-4=1"
TOO_BIG = {"accelerator": "v5e-4", "slices": "2"}
TEMPLATE = {"template": {"spec": {"containers": [{"name": "main", "image": "unused"}]}}}


@pytest.fixture(scope="module")
def gateway(module_cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gateway")
    with Gateway(module_cluster, folder, TEMPLATE, "--max-upload=1Mi", "--keep-uploads=4s") as gateway:
        yield gateway


@pytest.fixture(scope="module")
def teams(module_cluster, gateway):
    """Two users, each with the documented rights in a namespace of their own."""
    rules = [
        {
            "apiGroups": ["sliceway.dev"],
            "resources": ["multislicejobs"],
            "verbs": ["create", "get", "list", "watch", "patch", "delete"],
        },
        {"apiGroups": [""], "resources": ["pods", "pods/log"], "verbs": ["get", "list", "watch"]},
    ]
    users = []
    for team in ("team-a", "team-b"):
        module_cluster.kubectl("create", "namespace", team)
        role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "rules": rules}
        module_cluster.apply(role | {"metadata": {"name": "ray", "namespace": team}})
        module_cluster.kubectl(
            "create", "rolebinding", "ray", "-n", team, "--role=ray", f"--serviceaccount={team}:user"
        )
        users.append(replace(gateway.admin.at(team), token=module_cluster.token("user", team)))
    return users


@pytest.fixture
def code(tmp_path):
    (tmp_path / "main.py").write_text(f"print({str(tmp_path)!r})")
    return tmp_path


def http(method, url, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    request = urllib.request.Request(url, b"x" if method in ("PUT", "POST") else None, headers, method=method)
    try:
        with urllib.request.urlopen(request) as reply:
            return reply.status, reply.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


def links(msj):
    env = msj["spec"]["template"]["spec"]["containers"][0]["env"]
    return json.loads(next(each["value"] for each in env if each["name"] == "SLICEWAY_RAY_UPLOADS"))["urls"]


def read_until(process, text):
    assert any(text in line for line in process.stdout), f"it ended without saying {text!r}"


def test_a_queued_job_is_pending_with_its_reason_until_it_is_stopped_and_deleted(cluster, teams):
    user, name = teams[0], "My Run_1"
    waiting = user.start("submit", "--submission-id", name, "--metadata-json", TOO_BIG, "--", "echo", "a b")
    read_until(waiting, "sliceway: Queued: ")

    (msj,) = cluster.items("msj", "-n=team-a")
    assert msj["metadata"]["name"].startswith("my-run-1-")
    status, listing = user.start("status", name), user.start("list")
    said = finish(status)[1]
    assert "PENDING" in said
    assert f"Queued: {msj['status']['message']}" in said
    assert f"submission_id={name!r}" in finish(listing)[1]
    client = user.client()
    assert client.get_job_info(name).entrypoint == "echo 'a b'"
    with pytest.raises(RuntimeError, match="is PENDING; end it with `ray job stop` first"):
        client.delete_job(name)
    assert waiting.poll() is None

    assert "was stopped" in user.run("stop", name)[1]
    assert "was stopped" in finish(waiting)[1]
    assert not client.stop_job(name)
    assert "deleted successfully" in user.run("delete", name)[1]
    cluster.wait_for(lambda: not cluster.items("msj", "-n=team-a"))
    with pytest.raises(RuntimeError, match="has no Ray job 'My Run_1'"):
        client.get_job_status(name)


def test_each_refusal_reads_clearly_in_the_cli(cluster, teams, tmp_path):
    user, submit = teams[0], ("submit", "--no-wait", "--metadata-json", TOO_BIG)
    user.client().submit_job(entrypoint="true", submission_id="twice", metadata=TOO_BIG)
    (tmp_path / "data").write_bytes(os.urandom(8 << 20))

    refused = {
        "the request has no token": replace(user, token=None).start("list"),
        "Kubernetes does not accept the token": replace(user, token="wrong").start("list"),
        'in the namespace "team-b"': user.at("team-b").start("list"),
        "the job needs an accelerator": user.start("submit", "--", "true"),
        "'twice' is already used": user.start(*submit, "--submission-id=twice", "--", "true"),
        "8.0 MiB, over the limit of 1.0 MiB": user.start(*submit, "--working-dir", tmp_path, "--", "true"),
    }
    for complaint, (code, output) in {text: finish(process) for text, process in refused.items()}.items():
        assert code == 1, output
        assert complaint in output
    assert [msj["metadata"]["name"] for msj in cluster.items("msj", "-A")] == ["twice"]


def test_a_team_cannot_reach_anothers_jobs_logs_or_uploads(cluster, teams, code):
    owner, other = teams
    runtime_env = {"working_dir": str(code)}
    owner.client().submit_job(entrypoint="true", submission_id="x", metadata=TOO_BIG, runtime_env=runtime_env)
    ((uri, link),) = links(cluster.get("msj", "x", "-n=team-a")).items()
    package = f"packages/{uri.replace(':/', '')}"

    routes = [("GET", "jobs/"), ("POST", "jobs/"), ("POST", "jobs/x/stop"), ("DELETE", "jobs/x")]
    routes += [("GET", f"jobs/x{end}") for end in ("", "/logs", "/logs/tail")]
    for method, route in [*routes, ("GET", package), ("PUT", package)]:
        assert http(method, f"{owner.address}/api/{route}", other.token)[0] == 403, route

    with pytest.raises(RuntimeError, match="namespace team-b has no upload"):
        other.client().submit_job(entrypoint="true", metadata=TOO_BIG, runtime_env={"working_dir": uri})
    assert http("PUT", f"{other.address}/api/{package}", other.token)[0] == 200
    assert http("GET", link.replace("team-a", "team-b"))[0] == 403
    assert http("GET", link)[1].startswith(b"PK")


def test_uploads_survive_a_restart_and_go_when_no_job_needs_them(cluster, gateway, code):
    client = gateway.admin.client()
    client.submit_job(
        entrypoint="true", submission_id="x", metadata=TOO_BIG, runtime_env={"working_dir": str(code)}
    )
    (link,) = links(cluster.get("msj", "x")).values()
    following = gateway.admin.start("logs", "-f", "x")
    read_until(following, "sliceway: Queued: ")

    gateway.process.terminate()
    assert finish(following)[0] == 1, "a stream that was cut must not look like a job that ended"
    assert gateway.process.wait() == 0
    gateway.start()

    assert http("PUT", f"{gateway.admin.address}/api/packages/gcs/unused.zip", gateway.admin.token)[0] == 200
    unused = gateway.uploads / "default" / "unused.zip"
    cluster.wait_for(lambda: not unused.exists(), what="the unused upload to go")
    assert http("GET", link)[0] == 200
    client.stop_job("x")
    cluster.wait_for(lambda: not (gateway.uploads / "default").exists(), what="the job's upload to go")


def test_only_ray_jobs_are_shown_however_they_were_made(cluster, gateway):
    cluster.apply(
        job("plain", "true", "v5e-4", slices=2), job("by-kubectl", "true", "v5e-4", slices=2, ray={})
    )
    client = gateway.admin.client()

    assert [each.submission_id for each in client.list_jobs()] == ["by-kubectl"]
    with pytest.raises(RuntimeError, match="has no Ray job 'plain'"):
        client.stop_job("plain")
