"""The stock Ray CLI and client, pointed at a gateway; and gateways with flags of a test's own."""

import json
import os
import re
import socket
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from sliceway.devcluster.services import free_port
from tests.support.cluster import Cluster, Json, wait_for

RAY = Path(sys.executable).with_name("ray")
TIMEOUT = 300


@dataclass(frozen=True)
class RayUser:
    address: str
    token: str | None
    authority: Path | None = None

    def at(self, namespace: str) -> "RayUser":
        return replace(self, address=f"{self.address.rpartition('/')[0]}/{namespace}")

    def start(self, verb: str, *args: object) -> subprocess.Popen[str]:
        env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_A")}
        env |= (
            {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": self.token}
            if self.token
            else {"RAY_AUTH_MODE": "disabled"}
        )
        verify = ["--verify", self.authority] if self.authority else []
        words = [json.dumps(word) if isinstance(word, dict) else str(word) for word in (*verify, *args)]
        return subprocess.Popen(
            [RAY, "job", verb, "--address", self.address, *words],
            env=env | {"PYTHONUNBUFFERED": "1", "no_proxy": "*"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, verb: str, *args: object) -> tuple[int, str]:
        """The exit code and the output. A dict is passed as JSON."""
        return finish(self.start(verb, *args))

    def client(self):
        from ray.job_submission import JobSubmissionClient

        verify = str(self.authority) if self.authority else True
        return JobSubmissionClient(
            self.address, headers={"Authorization": f"Bearer {self.token}"}, verify=verify
        )


def finish(process: subprocess.Popen[str]) -> tuple[int, str]:
    try:
        output, _ = process.communicate(timeout=TIMEOUT)
    finally:
        process.kill()
    return process.returncode, re.sub(r"\x1b\[[0-9;]*m", "", output)


class Gateway:
    """`sliceway gateway` in a folder of its own, with only the one right that it is documented to need."""

    def __init__(self, cluster: Cluster, folder: Path, spec: Json, *flags: object, tls: bool = False) -> None:
        self.uploads, self.template, self._port = folder / "uploads", folder / "template.yaml", free_port()
        self.template.write_text(yaml.safe_dump({"spec": spec}))
        cluster.apply(*_right_to_list_jobs("gateway"))
        cluster.kubeconfig_with(folder / "kubeconfig", {"token": cluster.token("gateway")})

        pki = cluster.dev.dir / "state" / "pki"
        self._flags = [f"--listen=127.0.0.1:{self._port}", f"--kubeconfig={folder / 'kubeconfig'}", *flags]
        self._flags += [f"--template={self.template}", f"--uploads={self.uploads}"]
        self._flags += [f"--tls-cert={pki}/server.crt", f"--tls-key={pki}/server.key"] if tls else []
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._port}"
        token = cluster.dev.endpoints["token"]
        self.admin = RayUser(f"{self.url}/ray/default", token, pki / "ca.crt" if tls else None)

    def __enter__(self) -> "Gateway":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def start(self) -> None:
        self.process = subprocess.Popen([sys.executable, "-m", "sliceway", "gateway", *map(str, self._flags)])
        wait_for(self._listens, what="the gateway to listen")

    def _listens(self) -> bool:
        assert self.process.poll() is None, "the gateway has exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0


def _right_to_list_jobs(account: str) -> list[Json]:
    common = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": account}}
    rule = {"apiGroups": ["sliceway.dev"], "resources": ["multislicejobs"], "verbs": ["list"]}
    binding = {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": account},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": "default"}],
    }
    return [
        common | {"kind": "ClusterRole", "rules": [rule]},
        common | {"kind": "ClusterRoleBinding", **binding},
    ]
