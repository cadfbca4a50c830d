"""Network, mount and process namespaces in which kubelets can do as they please.

When the first process exits, the kernel kills the others and drops the mounts and the network. That happens
when a pipe from this process closes, so also after `kill -9`. A shell outside then removes the cgroups.
"""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

# Pods reach the API server and DNS here. The namespace has no route to anywhere else.
ADDRESS = "10.200.0.1"
CGROUPS = Path("/sys/fs/cgroup")
_NAMESPACES = ["--net", "--mount", "--pid"]
# Debian's package for each program that runs the nodes or builds their images.
_PACKAGES = {
    **{name: name for name in ("buildah", "containerd", "gcc", "iptables", "mmdebstrap", "runc")},
    "/usr/lib/cni/ptp": "containernetworking-plugins",
    "busybox": "busybox-static",
    "dpkg-scanpackages": "dpkg-dev",
    "ip": "iproute2",
    "musl-gcc": "musl-tools",
    "nsenter": "util-linux",
}

_OUTSIDE = """
cgroup=$1; shift
"$@"
for try in 1 2 3 4 5 6 7 8 9 10; do
    left=$(ls -d /sys/fs/cgroup/$cgroup /sys/fs/cgroup/*/$cgroup 2>/dev/null)
    [ -z "$left" ] && exit 0
    find $left -depth -type d -exec rmdir {} + || sleep 1
done
exit 1
"""

_INSIDE = f"""
set -e
ip link set lo up
ip address add {ADDRESS}/24 dev lo
echo 1 > /proc/sys/net/ipv4/ip_forward

# Kubelets, containerd and CNI plugins write to fixed paths under these.
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/lib /run/lib-work /run/sysctl
mount -t overlay -o lowerdir=/var/lib,upperdir=/run/lib,workdir=/run/lib-work overlay /var/lib
mount -t tmpfs tmpfs /var/log

# A kubelet sets these for the whole machine. Let it set copies.
for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \\
        kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
    copy=/run/sysctl/$(basename $setting)
    cat /proc/sys/$setting > $copy && mount --bind $copy /proc/sys/$setting
done
mount --make-rshared /
exec "$@"
"""


def what_is_missing() -> str | None:
    if sys.platform != "linux" or os.geteuid() != 0:
        return "real kubelets need root on Linux"
    if absent := sorted({package for program, package in _PACKAGES.items() if not shutil.which(program)}):
        return f"real kubelets need: apt-get install {' '.join(absent)}"
    if subprocess.run(
        ["unshare", *_NAMESPACES, "--fork", "--mount-proc", "true"], capture_output=True
    ).returncode:
        return "real kubelets need namespaces, which this machine does not allow"
    return None


class Sandbox:
    def __init__(self, folder: Path) -> None:
        self.folder, self.cgroup = folder, f"sliceway-test-{secrets.token_hex(4)}"
        self._started: dict[str, subprocess.Popen[bytes]] = {}
        self.publish({})
        first = [
            sys.executable,
            "-I",
            Path(__file__).with_name("first_process.py"),
            ADDRESS,
            folder / "dns.json",
        ]
        unshare = ["unshare", *_NAMESPACES, "--fork", "--kill-child", "--mount-proc"]
        self._holder = subprocess.Popen(
            ["sh", "-c", _OUTSIDE, "sh", self.cgroup, *unshare, "sh", "-c", _INSIDE, "sh", *first],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # out of reach of Ctrl-C, so that it gets to clean up
        )
        with self._holder.stdout as news:
            assert news.readline() == b"ready\n", "the sandbox did not start"
        self.first_process = psutil.Process(self._holder.pid).children()[0].children()[0]
        self.enter = ["nsenter", f"--target={self.first_process.pid}", *_NAMESPACES]

    def __enter__(self) -> "Sandbox":
        return self

    def __exit__(self, *_: object) -> None:
        self._holder.stdin.close()
        for process in self._started.values():
            process.wait(60)
        assert self._holder.wait(60) == 0, f"the cgroups under {self.cgroup} could not be removed"

    def make_cgroup(self, name: str) -> str:
        """In every hierarchy, under the one that is removed at the end. Returns its name."""
        if unified := (CGROUPS / "cgroup.controllers").exists():
            hierarchies = [CGROUPS]
        else:
            hierarchies = [path.parent for path in CGROUPS.glob("*/cgroup.procs")]
        for hierarchy in hierarchies:
            (hierarchy / self.cgroup / name).mkdir(parents=True, exist_ok=True)
        if unified:
            controllers = (CGROUPS / self.cgroup / "cgroup.controllers").read_text().split()
            (CGROUPS / self.cgroup / "cgroup.subtree_control").write_text(
                " ".join(f"+{each}" for each in controllers)
            )
        return f"/{self.cgroup}/{name}"

    def kill_cgroup(self, name: str) -> None:
        """Kills every process in one that `make_cgroup` made."""
        for root in [*CGROUPS.glob(f"{self.cgroup}/{name}"), *CGROUPS.glob(f"pids/{self.cgroup}/{name}")]:
            for pid in [pid for file in root.rglob("cgroup.procs") for pid in file.read_text().split()]:
                with suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)

    def publish(self, addresses: dict[str, str]) -> None:
        """Sets the DNS records."""
        (self.folder / "dns.new").write_text(json.dumps(addresses))
        (self.folder / "dns.new").replace(self.folder / "dns.json")

    def run(self, *argv: object) -> str:
        done = subprocess.run([*self.enter, *map(str, argv)], capture_output=True, text=True, timeout=180)
        assert done.returncode == 0, f"{argv} exited {done.returncode}:\n{done.stderr}"
        return done.stdout

    def start(self, name: str, *argv: object) -> None:
        with (self.folder / f"{name}.log").open("ab") as log:
            self._started[name] = subprocess.Popen(
                [*self.enter, *map(str, argv)], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def kill(self, name: str) -> None:
        if started := self._started.pop(name, None):
            for process in psutil.Process(started.pid).children():
                process.kill()
            started.wait(60)

    def last_words(self) -> str:
        """Of the programs that have ended by themselves."""
        ended = [name for name, process in self._started.items() if process.poll() is not None]
        return "".join(
            f"--- {name} ended\n{(self.folder / f'{name}.log').read_text()[-1500:]}" for name in ended
        )
