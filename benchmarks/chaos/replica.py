"""One controller process of a dev cluster, with its own metrics port and log."""

import json
import os
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import yaml

from sliceway.devcluster import services
from sliceway.devcluster.cluster import DevCluster


class Replica:
    def __init__(
        self, dev: DevCluster, name: str, server: str | None = None, python: str = sys.executable
    ) -> None:
        """`server` is a proxy through which it reaches the API server."""
        self.log = dev.dir / "logs" / f"{name}.log"
        self.process: subprocess.Popen[bytes] | None = None
        self._address = f"127.0.0.1:{services.free_port()}"
        config = yaml.safe_load((dev.dir / "controller.yaml").read_text())
        kubeconfig = yaml.safe_load(dev.kubeconfig.read_text())
        if server:
            kubeconfig["clusters"][0]["cluster"] = {"server": server}
        files = {"config": config | {"metrics": {"listen": self._address}}, "kubeconfig": kubeconfig}
        self._command = [python, "-P", "-m", "sliceway", "controller"]
        for flag, content in files.items():
            path = dev.dir / "state" / f"{name}-{flag}.yaml"
            path.write_text(yaml.safe_dump(content))
            self._command.append(f"--{flag}={path}")

    def start(self) -> None:
        env = {name: value for name, value in os.environ.items() if name != "GRPC_VERBOSITY"}
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, env=env)

    def send(self, number: signal.Signals) -> None:
        assert self.process
        self.process.send_signal(number)

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def holds(self, identity: str) -> bool:
        """Whether this is the process that a Lease names."""
        return self.process is not None and f"_{self.process.pid}_" in identity

    def metrics(self) -> str:
        """Empty while it does not answer."""
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                f"http://{self._address}/metrics", timeout=10
            ) as reply:
                return str(reply.read().decode())
        except OSError:
            return ""


def errors_in(log: Path) -> list[str]:
    """A controller's errors and tracebacks, and anything else that is not one of its JSON lines."""
    found = []
    for line in log.read_text(errors="replace").splitlines():
        try:
            entry = json.loads(line)
        except ValueError:
            found.append(line)
        else:
            if entry["level"] not in ("info", "warning") or "exception" in entry:
                found.append(f"{entry['message']}\n{entry.get('exception', '')}".strip())
    return found
