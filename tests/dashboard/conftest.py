"""`sliceway dashboard` as a user runs it, and users with few rights."""

import subprocess
import sys
from dataclasses import dataclass

import pytest
import yaml


@dataclass
class Dashboard:
    process: subprocess.Popen
    address: str

    @property
    def origin(self):
        return self.address.partition("/#")[0]

    @property
    def token(self):
        return self.address.partition("#token=")[2]

    def stop(self):
        self.process.terminate()
        self.process.communicate(timeout=60)
        return self.process.returncode


@pytest.fixture(scope="module")
def start_dashboard(module_cluster):
    started = []

    def start(*flags):
        command = [sys.executable, "-m", "sliceway", "dashboard", *map(str, flags)]
        process = subprocess.Popen(command, env=module_cluster.env, stdout=subprocess.PIPE, text=True)
        started.append(dashboard := Dashboard(process, process.stdout.readline().strip()))
        assert dashboard.address.startswith("http://127.0.0.1:")
        return dashboard

    yield start
    for dashboard in started:
        if dashboard.process.returncode is None:
            dashboard.stop()


@pytest.fixture
def user(module_cluster, tmp_path):
    """`user("ann")`: the kubeconfig of somebody who may read the jobs of `default`, and nothing else."""

    def make(name):
        token, rbac = module_cluster.token(name), "rbac.authorization.k8s.io"
        common = {"apiVersion": f"{rbac}/v1", "metadata": {"name": name}}
        rule = {"apiGroups": ["sliceway.dev"], "resources": ["multislicejobs"], "verbs": ["list", "watch"]}
        binding = {
            "roleRef": {"apiGroup": rbac, "kind": "Role", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}],
        }
        module_cluster.apply(
            common | {"kind": "Role", "rules": [rule]}, common | {"kind": "RoleBinding"} | binding
        )
        config = yaml.safe_load(module_cluster.kubeconfig.read_text())
        config["users"][0]["user"] = {"token": token}
        path = tmp_path / name
        path.write_text(yaml.safe_dump(config))
        may_list = ("auth", "can-i", "list", "msj", f"--kubeconfig={path}")
        module_cluster.wait_for(lambda: module_cluster.kubectl(*may_list, check=False).returncode == 0)
        return path

    return make
