"""A dev cluster as tests use it: through kubectl and the sliceway command, like a user.

    FLEET = "v5e-16=2"                       # the fleet of this module's shared `cluster`

    def test_a_job_runs(cluster):
        cluster.apply(job("hello", "echo hi", accelerator="v5e-16"))
        cluster.wait_for_phase("hello", "Succeeded")
        assert "hi" in cluster.logs(cluster.pods("hello")[0])

The fixtures are in tests/conftest.py.
"""

import asyncio
import json
import os
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import psutil
import pytest
import yaml

from sliceway.api import names
from sliceway.devcluster.cluster import DevCluster
from sliceway.kube.client import Client, connect

T = TypeVar("T")
Json = dict[str, Any]

TIMEOUT = 90.0
FINAL_PHASES = ("Succeeded", "Failed", "Cancelled")


def wait_for(
    condition: Callable[[], T], timeout: float = TIMEOUT, what: str = "", explain: Callable[[], str] = str
) -> T:
    """Returns the condition's first true value."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.02
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"waited {timeout:g} s for {what or 'a condition'}\n{explain()}")
        time.sleep(pause)
        pause = min(1.5 * pause, 0.25)
    return value


def container(command: str | Sequence[str], env: dict[str, Any] | None = None, **fields: Any) -> Json:
    """A string is a shell command. Kubernetes turns `$$` into `$` and expands `$(KNOWN_VARIABLE)`."""
    argv = ["sh", "-c", command] if isinstance(command, str) else [str(word) for word in command]
    variables = {"env": [{"name": name, "value": str(value)} for name, value in env.items()]} if env else {}
    return {"name": "main", "image": "unused", "command": argv, **variables, **fields}


def job(
    name: str,
    command: str | Sequence[str],
    accelerator: str = "v5e-16",
    *,
    env: dict[str, Any] | None = None,
    pod: Json | None = None,
    **spec: Any,
) -> Json:
    """A MultisliceJob. `pod` adds to the template's spec, and other keywords to the job's."""
    template = {"spec": {"containers": [container(command, env)], **(pod or {})}}
    return {
        "apiVersion": names.API_VERSION,
        "kind": names.JOB_KIND,
        "metadata": {"name": name},
        "spec": {"accelerator": accelerator, "template": template, **spec},
    }


def pod(name: str, command: str | Sequence[str], node: str | None = None, **spec: Any) -> Json:
    """A plain Pod, which is no job's."""
    defaults = {"containers": [container(command)], "restartPolicy": "Never", "nodeName": node}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": defaults | spec}


def queue(name: str, **spec: Any) -> Json:
    return {
        "apiVersion": names.API_VERSION,
        "kind": names.QUEUE_KIND,
        "metadata": {"name": name},
        "spec": spec,
    }


def priority_class(name: str, value: int) -> Json:
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    return {**kind, "metadata": {"name": name}, "value": value}


def variables(pod: Json) -> dict[str, str]:
    """Those of its first container. One that comes from the downward API is empty."""
    return {each["name"]: each.get("value", "") for each in pod["spec"]["containers"][0].get("env", ())}


def alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Cluster:
    def __init__(self, dev: DevCluster) -> None:
        self.dev = dev
        self.kubeconfig = dev.kubeconfig
        self.fail = dev.fail
        self.repair = dev.repair
        self.notice = dev.notice
        self.env = {**os.environ, "KUBECONFIG": str(dev.kubeconfig), "KUBECACHEDIR": str(dev.dir / "cache")}
        self._had_controller = "controller" in dev.pids()
        self._first_nodes: list[Json] = []

    def kubectl(
        self, *args: object, input: str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        return self._run([self.dev.kubectl, *args], input, check)

    def sliceway(
        self, *args: object, input: str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        return self._run([sys.executable, "-m", "sliceway", *args], input, check)

    def apply(self, *objects: Json, check: bool = True) -> subprocess.CompletedProcess[str]:
        return self.kubectl("apply", "-f", "-", input="\n".join(map(json.dumps, objects)), check=check)

    def patch(self, kind: str, name: str, changes: Json, *flags: str) -> None:
        self.kubectl("patch", kind, name, "--type=merge", "-p", json.dumps(changes), *flags)

    def get(self, kind: str, name: str, *flags: str) -> Json | None:
        found = self.kubectl("get", kind, name, "-o=json", "--ignore-not-found", *flags).stdout
        return json.loads(found) if found else None

    def items(self, kind: str, *flags: str) -> list[Json]:
        return json.loads(self.kubectl("get", kind, "-o=json", *flags).stdout)["items"]

    def status(self, name: str, kind: str = "msj", *flags: str) -> Json:
        return (self.get(kind, name, *flags) or {}).get("status", {})

    def pods(self, job: str, *flags: str) -> list[Json]:
        """In order of slice and host. A compile pod comes first, and spares last."""

        def place(pod: Json) -> list[int]:
            labels = pod["metadata"]["labels"]
            indexes = [labels.get(key, "-1") for key in (names.SLICE_INDEX_LABEL, names.HOST_INDEX_LABEL)]
            return [sys.maxsize if index == "spare" else int(index) for index in indexes]

        return sorted(self.items("pods", f"-l={names.JOB_LABEL}={job}", *flags), key=place)

    def uids(self, job: str) -> list[str]:
        return [pod["metadata"]["uid"] for pod in self.pods(job)]

    def logs(self, pod: str | Json, *flags: str) -> str:
        """Empty while the container has not started."""
        if not isinstance(pod, str):
            pod, flags = pod["metadata"]["name"], (f"-n={pod['metadata']['namespace']}", *flags)
        return self.kubectl("logs", pod, *flags, check=False).stdout

    def token(self, account: str, namespace: str = "default") -> str:
        """Makes a ServiceAccount, with no rights, and returns a token for it."""
        metadata = {"name": account, "namespace": namespace}
        self.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
        return self.kubectl("create", "token", account, "-n", namespace).stdout.strip()

    def kubeconfig_with(self, path: Path, credentials: Json) -> Path:
        config = yaml.safe_load(self.kubeconfig.read_text())
        config["users"][0]["user"] = credentials
        path.write_text(yaml.safe_dump(config))
        return path

    def set_quota(self, name: str, hard: dict[str, str], namespace: str = "default", **spec: Any) -> None:
        """Returns when the limits are in its status, where admission reads them."""
        metadata = {"name": name, "namespace": namespace}
        self.apply(
            {
                "apiVersion": "v1",
                "kind": "ResourceQuota",
                "metadata": metadata,
                "spec": {"hard": hard, **spec},
            }
        )

        def counted() -> bool:
            status = self.status(name, "quota", f"-n={namespace}")
            return status.get("hard") == hard and status.get("used", {}).keys() == hard.keys()

        self.wait_for(counted, what=f"the ResourceQuota {name} to be counted")

    def job_reader(self, name: str, folder: Path) -> Path:
        """The kubeconfig of somebody who may read the jobs of `default`, and nothing else."""
        path = self.kubeconfig_with(folder / name, {"token": self.token(name)})
        self.kubectl("create", "role", name, "--verb=list,watch", "--resource=multislicejobs")
        self.kubectl("create", "rolebinding", name, f"--role={name}", f"--serviceaccount=default:{name}")
        may_list = ("auth", "can-i", "list", "msj", f"--kubeconfig={path}")
        self.wait_for(lambda: self.kubectl(*may_list, check=False).returncode == 0)
        return path

    def with_client(self, work: Callable[[Client], Awaitable[T]]) -> T:
        async def connected() -> T:
            async with asyncio.timeout(TIMEOUT), await connect(self.kubeconfig) as client:
                return await work(client)

        return asyncio.run(connected())

    def processes(self) -> list[psutil.Process]:
        """Every process of the cluster, pods' included."""
        supervisor = psutil.Process(self.dev.pids()["supervisor"])
        return [supervisor, *supervisor.children(recursive=True)]

    def wait_for(self, condition: Callable[[], T], timeout: float = TIMEOUT, what: str = "") -> T:
        __tracebackhide__ = True
        return wait_for(condition, timeout, what, self.describe)

    def wait_for_phase(self, name: str, phase: str, timeout: float = TIMEOUT, kind: str = "msj") -> Json:
        """Returns the status. Fails at once if it ends in another phase."""
        __tracebackhide__ = True

        def reached() -> Json | None:
            status = self.status(name, kind)
            return status if status.get("phase") in (phase, *FINAL_PHASES) else None

        status = self.wait_for(reached, timeout, f"{name} to be {phase}")
        if status["phase"] != phase:
            pytest.fail(
                f"{name} is {status['phase']}, not {phase}: {status.get('message')}\n{self.describe()}"
            )
        return status

    def describe(self) -> str:
        """What a person would look at first."""
        parts = [self.kubectl("get", "msj,pods", "-A", "-o=wide", check=False).stdout[:8000]]
        for service in ("controller", "supervisor"):
            parts.append(f"--- {service} log\n{self.dev.log_tail(service, 40)}")
        return "\n".join(parts)

    def remember_nodes(self) -> None:
        """Notes the state that `reset` returns the nodes to."""
        self._first_nodes = self.items("nodes")

    def reset(self) -> None:
        """Removes every workload, queue and quota, and puts the nodes and the controller back."""
        self.dev.start("apiserver")
        if self._had_controller:
            self.dev.start("controller")
        self.kubectl("delete", "msj,queues,deploy,rs,sts,ds,cj,jobs,pdb,quota", "--all", "-A", "--wait=false")
        self.kubectl("delete", "pods", "--all", "-A", "--force", "--wait=false")

        nodes = {node["metadata"]["name"]: node for node in self.items("nodes")}
        for first in self._first_nodes:
            name = first["metadata"]["name"]
            node = nodes.pop(name, None)
            if node and node["metadata"]["resourceVersion"] != first["metadata"]["resourceVersion"]:
                self._restore(first)
            self.repair(name)  # a silent failure does not show in the API
        if nodes:
            self.kubectl("delete", "nodes", *nodes)
        self.remember_nodes()
        self.wait_for(lambda: not self.items("msj,pods", "-A"), what="the last test's jobs and pods to go")

    def _restore(self, first: Json) -> None:
        metadata = first["metadata"]
        changes = {
            "/spec": first["spec"],
            "/metadata/labels": metadata.get("labels", {}),
            "/metadata/annotations": metadata.get("annotations", {}),
        }
        status = {f"/status/{key}": first["status"][key] for key in ("conditions", "capacity", "allocatable")}
        for fields, flags in ((changes, []), (status, ["--subresource=status"])):
            patch = [{"op": "add", "path": path, "value": value} for path, value in fields.items()]
            self.kubectl("patch", "node", metadata["name"], "--type=json", "-p", json.dumps(patch), *flags)

    def _run(self, argv: list[object], input: str | None, check: bool) -> subprocess.CompletedProcess[str]:
        __tracebackhide__ = True
        words = [str(word) for word in argv]
        done = subprocess.run(
            words, input=input or "", env=self.env, capture_output=True, text=True, timeout=2 * TIMEOUT
        )
        if check and done.returncode:
            pytest.fail(
                f"{Path(words[0]).name} {' '.join(words[1:])} exited {done.returncode}:\n{done.stderr}"
            )
        return done
