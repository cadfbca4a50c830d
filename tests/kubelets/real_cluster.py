"""Kubernetes in a sandbox: a control plane, kube-proxy, and for each node a kubelet and containerd."""

import json
import os
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sliceway.devcluster import binaries, pki
from tests.kubelets import images
from tests.kubelets.sandbox import ADDRESS, Sandbox
from tests.support import helm
from tests.support.cluster import Cluster, Json, wait_for

_CONTAINERD = """
version = 2
root = "{home}/containerd"
state = "{home}/state"
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc.address = "{home}/containerd.sock"

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{sandbox_image}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{cni}"}}
"""

# The first containerd unpacks the images, and the others share its files. Only the databases must differ.
_CLONE = 'cp -al "$1" "$2" && cd "$1" && find . -name "*.db" -exec cp --remove-destination {} "$2"/{} ";"'


class RealCluster(Cluster):
    """Used as a dev cluster is, but every command runs inside the sandbox."""

    def __init__(self, sandbox: Sandbox, nodes: list[str]) -> None:
        self.sandbox, self.folder = sandbox, sandbox.folder
        self.kubeconfig = self.folder / "kubeconfig"
        self.env = {
            **os.environ,
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(self.folder / "cache"),
        }
        self._programs = binaries.find("kubelet", "kube-scheduler", "kube-controller-manager")

        self._load_images()
        self._start_api_server()
        for number, name in enumerate(nodes, 10):
            self._start_runtime(name, number)
        self._until(
            lambda: self.kubectl("get", "--raw=/readyz", check=False).returncode == 0, "the API server"
        )
        self._start_controllers()
        for number, name in enumerate(nodes, 10):
            self._start_kubelet(name, number)
        self._until(lambda: len(self.items("nodes")) == len(nodes), "the kubelets to register")
        self.kubectl("wait", "--for=condition=Ready", "nodes", "--all", "--timeout=90s")

    def kubectl(self, *args: object, input: str | None = None, check: bool = True):
        return self._run([self._programs / "kubectl", *args], input, check)

    def helm(self, *args: object):
        return self._run([helm.find(helm.HELM_4), *args, "--namespace=sliceway-system"], None, True)

    @contextmanager
    def extra_node(self, name: str, number: int) -> Iterator[None]:
        """A node for one test, which may `power_off` it. `number` gives its addresses."""
        self._start_runtime(name, number)
        self._start_kubelet(name, number)
        try:
            self._until(lambda: self.get("node", name), f"{name} to register")
            self._until(lambda: not self.get("node", name)["spec"].get("taints"), f"{name} to be ready")
            yield
        finally:
            self.power_off(name)
            self.kubectl("delete", "node", name, "--ignore-not-found")
            self.kubectl("delete", "pods", "-A", f"--field-selector=spec.nodeName={name}", "--force")

    def power_off(self, name: str) -> None:
        """Nothing tells the API server."""
        self.sandbox.kill(f"kubelet-{name}")
        self.sandbox.kill(f"containerd-{name}")
        self.sandbox.kill_cgroup(name)

    def publish_services(self) -> None:
        """Gives the Services that exist now their DNS names."""
        self.sandbox.publish(
            {
                "{name}.{namespace}.svc.cluster.local".format(**each["metadata"]): each["spec"]["clusterIP"]
                for each in self.items("services", "-A")
            }
        )

    def describe(self) -> str:
        parts = [self.sandbox.last_words()]
        for query in (
            ["get", "nodes,pods", "-A", "-o=wide"],
            ["get", "msj", "-A", "-o=wide"],
            ["get", "events", "-A", "--field-selector=type=Warning"],
            ["logs", "-n=sliceway-system", "-l=app.kubernetes.io/name=sliceway", "--tail=30"],
            ["logs", "-l=sliceway.dev/job", "--all-containers", "--ignore-errors", "--tail=15"],
        ):
            parts.append(self.kubectl(*query, check=False).stdout[-6000:])
        return "\n".join(parts)

    def _run(self, argv: list[object], input: str | None, check: bool) -> subprocess.CompletedProcess[str]:
        return super()._run([*self.sandbox.enter, *argv], input, check)

    def _until(self, condition, what: str) -> None:
        wait_for(condition, what=what, explain=self.sandbox.last_words)

    def _file(self, name: str, content: str | Json) -> Path:
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def _start(self, program: str, *flags: str, name: str | None = None) -> None:
        self.sandbox.start(name or program, self._programs / program, *flags)

    def _start_api_server(self) -> None:
        token, keys = secrets.token_hex(16), self.folder / "pki"
        pki.generate(keys)
        server = {"server": f"https://{ADDRESS}:6443", "certificate-authority": str(keys / "apiserver.crt")}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        self._file("kubeconfig", kubeconfig)
        self._start("etcd", "--data-dir=/run/etcd")
        self._start(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={ADDRESS}",
            f"--cert-dir={keys}",
            f"--token-auth-file={self._file('tokens.csv', f'{token},admin,admin,system:masters')}",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={keys}/service-accounts.key",
            f"--service-account-signing-key-file={keys}/service-accounts.key",
            "--kubelet-preferred-address-types=InternalIP",
        )

    def _start_controllers(self) -> None:
        access, alone = f"--kubeconfig={self.kubeconfig}", ["--leader-elect=false", "--secure-port=0"]
        self._start("kube-scheduler", access, *alone)
        self._start(
            "kube-controller-manager",
            access,
            *alone,
            f"--root-ca-file={self.folder}/pki/apiserver.crt",
            "--node-monitor-grace-period=20s",
            "--flex-volume-plugin-dir=/run/flex",
        )
        self._start(
            "kube-proxy",
            access,
            f"--bind-address={ADDRESS}",
            "--hostname-override=plain-0",
            # Zeros leave alone what the whole machine shares.
            "--conntrack-max-per-core=0",
            "--conntrack-tcp-timeout-established=0",
            "--conntrack-tcp-timeout-close-wait=0",
            "--oom-score-adj=0",
        )

    def _load_images(self) -> None:
        self._start_containerd("loader", 9)
        for make in (images.sliceway_itself, images.python, images.training, images.musl):
            archive, socket = make(self.folder), "--address=/run/nodes/loader/containerd.sock"
            self.sandbox.run("ctr", socket, "--namespace=k8s.io", "images", "import", archive)
            archive.unlink()
        self.sandbox.kill("containerd-loader")

    def _start_runtime(self, name: str, number: int) -> None:
        home = f"/run/nodes/{name}"
        self.sandbox.run("mkdir", home)
        self.sandbox.run("sh", "-c", _CLONE, "sh", "/run/nodes/loader/containerd", f"{home}/containerd")
        self._start_containerd(name, number)

    def _start_containerd(self, name: str, number: int) -> None:
        addresses = {
            "type": "host-local",
            "subnet": f"10.201.{number}.0/24",
            "routes": [{"dst": "0.0.0.0/0"}],
        }
        network = {"cniVersion": "1.0.0", "name": name, "plugins": [{"type": "ptp", "ipam": addresses}]}
        cni = self._file(f"cni-{name}/pods.conflist", network).parent
        config = _CONTAINERD.format(home=f"/run/nodes/{name}", sandbox_image=images.TRAINING, cni=cni)
        self.sandbox.start(f"containerd-{name}", "containerd", "--config", self._file(f"{name}.toml", config))

    def _start_kubelet(self, name: str, number: int) -> None:
        home, address = f"/run/nodes/{name}", f"10.200.0.{number}"
        self.sandbox.run("ip", "address", "add", f"{address}/32", "dev", "lo")
        config = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "address": address,
            "healthzPort": 0,
            "nodeLeaseDurationSeconds": 8,  # renewed every 2 s
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "containerRuntimeEndpoint": f"unix://{home}/containerd.sock",
            "podLogsDir": f"{home}/logs",
            "volumePluginDir": f"{home}/plugins",
            "clusterDNS": [ADDRESS],
            "clusterDomain": "cluster.local",
            "resolvConf": "",
            "cgroupDriver": "cgroupfs",
            # Without cgroups for each pod, containerd would put its own outside the sandbox's.
            "cgroupsPerQOS": True,
            "cgroupRoot": self.sandbox.make_cgroup(name),
            "enforceNodeAllocatable": [],
            "failSwapOn": False,
            "oomScoreAdj": 0,
            "makeIPTablesUtilChains": False,
            "localStorageCapacityIsolation": False,
            "evictionHard": {"memory.available": "0%"},
            "imageGCHighThresholdPercent": 100,
        }
        self._start(
            "kubelet",
            f"--config={self._file(f'{name}.json', config)}",
            f"--kubeconfig={self.kubeconfig}",
            f"--hostname-override={name}",
            f"--node-ip={address}",
            f"--root-dir={home}/kubelet",
            f"--cert-dir={home}/pki",
            name=f"kubelet-{name}",
        )
