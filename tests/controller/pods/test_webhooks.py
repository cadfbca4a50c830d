"""What a real mutating webhook adds to a job's pods counts in their placement."""

import base64
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sliceway.devcluster.folder import Folder
from sliceway.operations import forewarnings
from tests.support.cluster import container, job, pod
from tests.support.training import live_pods

pytestmark = pytest.mark.slow

FLEET = "v5e-4=2"
SIDECAR = container("exec sleep 600", name="proxy", resources={"requests": {"memory": "8Gi"}})
PATCHES = {
    "probe": {"op": "add", "path": "/spec/containers/-", "value": SIDECAR},
    "meshed": {"op": "add", "path": "/spec/containers/-", "value": SIDECAR},
    "gated": {"op": "add", "path": "/spec/schedulingGates", "value": [{"name": "example.com/wait"}]},
    # Doctor's pod, which gets the gate that Kueue's webhook adds.
    "sliceway": {
        "op": "add",
        "path": "/spec/schedulingGates",
        "value": [{"name": "kueue.x-k8s.io/admission"}],
    },
}


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        patch = json.dumps([PATCHES[request["name"].partition("-")[0]]]).encode()
        review["response"] = {
            "uid": request["uid"],
            "allowed": True,
            "patchType": "JSONPatch",
            "patch": base64.b64encode(patch).decode(),
        }
        body = json.dumps(review).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture(scope="module", autouse=True)
def webhook(module_cluster):
    pki = Folder(module_cluster.dev.dir).pki
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pki / "server.crt", pki / "server.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Webhook) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hook = {
            "name": "inject.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
            ],
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}",
                "caBundle": base64.b64encode((pki / "ca.crt").read_bytes()).decode(),
            },
        }
        kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
        module_cluster.apply({**kind, "metadata": {"name": "inject"}, "webhooks": [hook]})
        probe = ("create", "--dry-run=server", "-o=json", "-f=-")
        module_cluster.wait_for(
            lambda: "proxy" in module_cluster.kubectl(*probe, input=json.dumps(pod("probe", "true"))).stdout
        )
        yield
        server.shutdown()


def test_an_injected_sidecars_requests_count(cluster):
    cluster.patch("node", "v5e-4-0-0", {"status": {"allocatable": {"memory": "4Gi"}}}, "--subresource=status")
    cluster.apply(job("meshed", "exec sleep 600", "v5e-4"))
    assert cluster.wait_for_phase("meshed", "Running")["restarts"] == 0
    assert list(live_pods(cluster, "meshed")) == ["v5e-4-1-0"]


def test_a_pod_that_a_webhook_gates_waits_for_its_gate(cluster):
    cluster.apply(job("gated", "true", "v5e-4"))
    [gated] = cluster.wait_for(lambda: cluster.pods("gated"))
    assert "nodeName" not in gated["spec"]
    cluster.wait_for(lambda: "waits for a scheduling gate" in cluster.status("gated").get("message", ""))
    cluster.patch("pod", gated["metadata"]["name"], {"spec": {"schedulingGates": None}})
    cluster.wait_for_phase("gated", "Succeeded")


def test_doctor_finds_the_gate_and_names_kueues_remedy_without_making_a_pod(cluster):
    [warning] = cluster.with_client(forewarnings.gating_webhooks)
    assert "kueue.x-k8s.io/admission" in warning
    assert "default" in warning and "kube-system" not in warning
    assert "managedJobsNamespaceSelector" in warning
    assert cluster.get("pod", "sliceway-doctor") is None
