"""The programs that a dev cluster runs, and the files that configure them.

To add one: name its ports in PORTS, describe it in `add_ons`, and publish its address in `endpoints`.
"""

import base64
import json
import random
import socket
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from sliceway.api.names import SYSTEM_NAMESPACE
from sliceway.devcluster.folder import ClusterSettings, Folder, write_private

PORTS = ("apiserver", "controller-manager", "coordinator", "metrics", "gateway")

# etcd has no authentication, so it listens on a socket file in the private folder, its working directory.
_ETCD_SOCKET = "etcd.sock:0"
_GATEWAY_TEMPLATE = "gateway-template.yaml"
# Not node-lifecycle, because stand-in nodes renew no leases, nor those of networks and storage.
_CONTROLLERS = (
    *("deployment", "replicaset", "statefulset", "daemonset", "job", "cronjob", "ttl-after-finished"),
    *("garbage-collector", "namespace", "resourcequota", "disruption", "taint-eviction"),
    *("serviceaccount", "clusterrole-aggregation"),
    *("persistentvolume-protection", "persistentvolumeclaim-protection"),
)


@dataclass(frozen=True, slots=True)
class Service:
    """How to start one of the cluster's programs, and how to tell that it is ready."""

    name: str
    argv: list[str]
    ready: str | Path  # a URL that answers 200, or a file that appears


def free_port() -> int:
    """From below the ephemeral range, so that no outgoing connection takes it while its server restarts."""
    while True:
        port = random.SystemRandom().randrange(20000, 32000)
        if is_free(port):
            return port


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def free_ports() -> dict[str, int]:
    ports: set[int] = set()
    while len(ports) < len(PORTS):
        ports.add(free_port())
    return dict(zip(PORTS, ports, strict=True))


def etcd(folder: Folder, settings: ClusterSettings) -> Service:
    program = f"{settings.binaries}/etcd"
    argv = [
        program,
        "--data-dir=etcd",
        f"--listen-client-urls=unix://{_ETCD_SOCKET}",
        f"--advertise-client-urls=unix://{_ETCD_SOCKET}",
        "--listen-peer-urls=unix://etcd-peer.sock:0",
        "--quota-backend-bytes=8589934592",
        # A lone member still waits out an election before it serves.
        "--heartbeat-interval=20",
        "--election-timeout=100",
        "--logger=zap",
        "--log-level=error",
    ]
    # The data dies with the cluster, so it need not reach the disk. Older builds lack the flag.
    if subprocess.run([program, "--unsafe-no-fsync", "--version"], capture_output=True).returncode == 0:
        argv.append("--unsafe-no-fsync")
    return Service("etcd", argv, folder.state / _ETCD_SOCKET)


def apiserver(folder: Folder, settings: ClusterSettings) -> Service:
    pki = folder.pki
    argv = [
        f"{settings.binaries}/kube-apiserver",
        f"--etcd-servers=unix://{_ETCD_SOCKET}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={settings.ports['apiserver']}",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/16",
        f"--tls-cert-file={pki}/server.crt",
        f"--tls-private-key-file={pki}/server.key",
        f"--client-ca-file={pki}/ca.crt",
        f"--token-auth-file={pki}/tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        # Relative, because this flag splits its value at commas.
        f"--service-account-key-file={pki.name}/service-accounts.key",
        f"--service-account-signing-key-file={pki}/service-accounts.key",
        f"--kubelet-client-certificate={pki}/kubelet-client.crt",
        f"--kubelet-client-key={pki}/kubelet-client.key",
        # All stand-in nodes share one endpoint, which is their ExternalIP.
        "--kubelet-preferred-address-types=ExternalIP,InternalIP",
        # They serve exec over WebSockets, which the server would otherwise translate to SPDY.
        "--feature-gates=TranslateStreamCloseWebsocketRequests=false",
        # Stand-in pods mount no tokens, and no node-lifecycle controller would lift the taint.
        "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        "--allow-privileged",
        *settings.apiserver_flags,
    ]
    return Service("apiserver", argv, f"{_server(settings)}/readyz")


def controller_manager(folder: Folder, settings: ClusterSettings) -> Service:
    port = settings.ports["controller-manager"]
    argv = [
        f"{settings.binaries}/kube-controller-manager",
        f"--kubeconfig={folder.kubeconfig}",
        f"--controllers={','.join(f'{name}-controller' for name in _CONTROLLERS)}",
        "--leader-elect=false",
        "--kube-api-qps=200",
        "--kube-api-burst=400",
        "--bind-address=127.0.0.1",
        f"--secure-port={port}",
        f"--tls-cert-file={folder.pki}/server.crt",
        f"--tls-private-key-file={folder.pki}/server.key",
    ]
    return Service("controller-manager", argv, f"https://127.0.0.1:{port}/healthz")


def add_ons(folder: Folder, settings: ClusterSettings) -> list[Service]:
    """Started in this order, once the nodes exist."""
    metrics = f"http://127.0.0.1:{settings.ports['metrics']}"
    gateway = f"127.0.0.1:{settings.ports['gateway']}"
    flags = [f"--kubeconfig={folder.kubeconfig}", f"--listen={gateway}"]
    flags += [f"--template={folder.state / _GATEWAY_TEMPLATE}", f"--uploads={folder.state / 'uploads'}"]
    return [
        Service("controller", controller_command(folder, folder.controller_config), f"{metrics}/readyz"),
        Service(
            "gateway", [sys.executable, "-m", "sliceway", "gateway", *flags], f"http://{gateway}/healthz"
        ),
    ]


def gateway_template(folder: Folder) -> dict[str, Any]:
    """Pods here see every folder of the machine, so it needs no volumes."""
    return {
        "spec": {
            "compile": {"cacheDir": str(folder.state / "compiled")},
            "checkpoint": {"dir": str(folder.state / "checkpoints")},
            "template": {"spec": {"containers": [{"name": "main", "image": "unused"}]}},
        }
    }


def controller_command(folder: Folder, config: Path) -> list[str]:
    flags = ["--kubeconfig", str(folder.kubeconfig), "--config", str(config)]
    return [sys.executable, "-m", "sliceway", "controller", *flags]


def endpoints(settings: ClusterSettings) -> dict[str, str]:
    found = {"metrics": f"http://127.0.0.1:{settings.ports['metrics']}/metrics", "token": settings.token}
    if "gateway" in settings.services:
        found["ray"] = f"http://127.0.0.1:{settings.ports['gateway']}/ray/default"
    return found


def controller_config(settings: ClusterSettings) -> dict[str, Any]:
    coordinator = f"127.0.0.1:{settings.ports['coordinator']}"
    defaults = {
        "version": 1,
        "namespace": SYSTEM_NAMESPACE,
        "coordinator": {"listen": coordinator, "address": coordinator},
        "metrics": {"listen": f"127.0.0.1:{settings.ports['metrics']}"},
        "agent": {"python": sys.executable},
        "lease": {"duration": "8s"},
        "timings": {
            "settle": "2s",
            "reconnectGrace": "5s",
            "saveTimeout": "60s",
            "stopTimeout": "15s",
            "growDelay": "5s",
        },
    }
    return _merged(defaults, settings.config)


def write_files(folder: Folder, settings: ClusterSettings) -> None:
    authority = base64.b64encode((folder.pki / "ca.crt").read_bytes()).decode()
    cluster = {"server": _server(settings), "certificate-authority-data": authority}
    # The second name tells dev clusters apart when KUBECONFIG lists the files of several.
    aliases = list(dict.fromkeys(["sliceway-dev", folder.kubeconfig.parent.name]))
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": aliases[0],
        "clusters": [{"name": name, "cluster": dict(cluster)} for name in aliases],
        "users": [{"name": name, "user": {"token": settings.token}} for name in aliases],
        "contexts": [
            {"name": name, "context": {"cluster": name, "user": name, "namespace": "default"}}
            for name in aliases
        ],
    }
    write_private(folder.kubeconfig, yaml.safe_dump(kubeconfig).encode())
    write_private(folder.pki / "tokens.csv", f"{settings.token},admin,admin,system:masters\n".encode())
    write_private(folder.endpoints, json.dumps(endpoints(settings), indent=2).encode() + b"\n")
    folder.controller_config.write_text(yaml.safe_dump(controller_config(settings), sort_keys=False))
    (folder.state / _GATEWAY_TEMPLATE).write_text(yaml.safe_dump(gateway_template(folder)))
    folder.kubectl.symlink_to(f"{settings.binaries}/kubectl")


def _server(settings: ClusterSettings) -> str:
    return f"https://127.0.0.1:{settings.ports['apiserver']}"


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """As a JSON merge patch: maps merge, and None removes a key."""
    result = dict(base)
    for key, value in changes.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, Mapping) and isinstance(base.get(key), Mapping):
            result[key] = _merged(base[key], value)
        else:
            result[key] = value
    return result
