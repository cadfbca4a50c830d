"""Starts, steers and stops a dev cluster."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NoReturn, Self

import msgspec
import yaml

from sliceway.api.errors import InputError, SlicewayError
from sliceway.devcluster import services
from sliceway.devcluster.binaries import find as find_binaries
from sliceway.devcluster.folder import ClusterSettings, Folder
from sliceway.devcluster.standin.autoscaler.settings import capacity
from sliceway.topology.synthetic import parse_fleet

DEFAULT_DIR = Path(".sliceway")
DEFAULT_FLEET = "v5e-16=3,trn2-64=2"

_STOP_SECONDS = 20.0


class DevCluster:
    """A real control plane, with stand-in nodes. Leaving a `with` block takes it down."""

    def __init__(self, folder: Folder, supervisor: "subprocess.Popen[bytes] | None" = None) -> None:
        self._folder = folder
        self._supervisor = supervisor
        self.dir = folder.root
        self.kubeconfig = folder.kubeconfig
        self.kubectl = folder.kubectl

    @classmethod
    def up(
        cls,
        dir: str | Path = DEFAULT_DIR,
        fleet: str = DEFAULT_FLEET,
        *,
        on_demand: str = "",
        provisioning_class: str | None = None,
        hollow: bool = False,
        controller: bool = True,
        gateway: bool = False,
        scheduler: bool = True,
        controller_manager: bool = True,
        config: Mapping[str, Any] | None = None,
        binaries: str | Path | None = None,
        apiserver_flags: Sequence[str] = (),
        detach: bool = False,
        on_progress: Callable[[str], object] = lambda _: None,
    ) -> Self:
        """Returns when the cluster is ready. Unless detached, it ends when this process does, however.

        `config` is merged over the controller's configuration. Without `scheduler`, pods that name no node
        are left for a real kube-scheduler. An empty `fleet` gives only the CPU node.

        `on_demand` is the pools of a stand-in autoscaler. The controller asks it with placeholder pods, or
        with ProvisioningRequests of `provisioning_class`.
        """
        if sys.platform != "linux":
            raise SlicewayError(
                "the dev cluster needs Linux; use a Linux container, virtual machine or WSL 2"
            )
        if fleet:
            parse_fleet(fleet)
        rented = {"capacity": capacity(on_demand, provisioning_class)} if on_demand else {}
        programs = find_binaries(folder=binaries)
        if controller_manager and not shutil.which("kube-controller-manager", path=programs):
            controller_manager = False
            on_progress(
                f"{programs} has no kube-controller-manager, so Deployments, ResourceQuotas, "
                "garbage collection and deleting namespaces will not work"
            )
        wanted = [name for name, on in (("controller", controller), ("gateway", gateway)) if on]
        settings = ClusterSettings(
            fleet=fleet,
            binaries=str(programs),
            hollow=hollow,
            scheduler=scheduler,
            controller_manager=controller_manager,
            services=wanted,
            ports=services.free_ports(),
            token=secrets.token_hex(24),
            apiserver_flags=list(apiserver_flags),
            config=rented | dict(config or {}),
            on_demand=on_demand,
        )

        folder = Folder(dir)
        supervisor = _start_supervisor(folder, settings)
        assert supervisor.stdin and supervisor.stdout
        cluster = cls(folder, supervisor)
        try:
            with supervisor.stdout:
                for line in supervisor.stdout:
                    news = _checked(line)
                    if news.get("ready"):
                        break
                    on_progress(news["progress"])
                else:
                    raise SlicewayError(
                        f"the dev cluster stopped while starting:\n{folder.log_tail('supervisor')}"
                    )
        except BaseException:
            cluster.down()
            raise
        if detach:
            supervisor.stdin.write(b"stay\n")
            supervisor.stdin.close()
        return cluster

    @classmethod
    def open(cls, dir: str | Path = DEFAULT_DIR) -> Self:
        """A cluster that is already running."""
        folder = Folder(dir)
        if not folder.in_use():
            raise InputError(f"no dev cluster is running in {folder.root}; start one with `sliceway dev up`")
        return cls(folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.down()

    @property
    def endpoints(self) -> dict[str, str]:
        return msgspec.json.decode(self._folder.endpoints.read_bytes(), type=dict[str, str])

    def log_tail(self, service: str, lines: int = 20) -> str:
        return self._folder.log_tail(service, lines)

    def fail(self, node: str, *, silently: bool = False) -> None:
        """Kills the node's processes and its kubelet. `silently` leaves it Ready, as if unnoticed."""
        self._order(do="fail", node=node, silently=silently)

    def repair(self, node: str) -> None:
        """Undoes `fail` and `notice`, and brings back a deleted node of the fleet."""
        self._order(do="repair", node=node)

    def notice(self, node: str, *, shutdown: float | None = None) -> None:
        """Announces maintenance, as the node's cloud would.

        With `shutdown`, the node also shuts down as a Spot machine does: it turns NotReady and its pods get
        SIGTERM at once, and it loses power that many seconds later.
        """
        self._order(do="notice", node=node)
        if shutdown is not None:
            self._order(do="shut_down", node=node, grace=shutdown)

    def autoscaler(self, **behaviour: object) -> None:
        """Sets the stand-in autoscaler's `Behaviour`. What is not given goes back to its default."""
        self._order(do="autoscaler", behaviour=behaviour)

    def rented(self) -> list[str]:
        """The nodes that the stand-in autoscaler has ordered and not removed. Some may be still to come."""
        return list(self._order(do="rented"))

    def revoke(self, node: str) -> None:
        """Deletes the domain of a node that the stand-in autoscaler added, with no warning."""
        self._order(do="revoke", node=node)

    def crash(self, node: str) -> None:
        """On a hollow node: one worker exits with code 1."""
        self._order(do="crash", node=node)

    def wire_agents(self, wiring: Literal["shared", "separate", "none"]) -> None:
        """From now on hollow agents share a connection (the default), have one each, or do not start."""
        self._order(do="wire", wiring=wiring)

    def starts(self, job_uid: str) -> tuple[int, int, float]:
        """A job's latest attempt on hollow nodes, how many workers it has started, and when the last."""
        starts = self._order(do="starts", job=job_uid)
        return (starts["attempt"], starts["workers"], starts["last_at"]) if starts else (0, 0, 0)

    def streams(self) -> int:
        """How many hollow agents have a stream open."""
        return int(self._order(do="streams"))

    def pids(self) -> dict[str, int]:
        """Process ids by service. A service that dies is started again; "supervisor" is the nodes."""
        return dict(self._order(do="pids"))

    def stop(self, service: str, *, kill: bool = False) -> None:
        """Stops a service, such as "controller" or "apiserver", until `start`."""
        self._order(do="stop", service=service, kill=kill)

    def start(self, service: str) -> None:
        """Returns when the service is ready."""
        self._order(do="start", service=service)

    def restart_apiserver(self) -> None:
        self.stop("apiserver", kill=True)
        self.start("apiserver")

    def become_controller(self) -> NoReturn:
        """Stops the cluster's own controller and replaces this process with one."""
        self.stop("controller")
        settings = self._folder.read_settings()
        config = self._folder.controller_config
        if not services.is_free(settings.ports["metrics"]):  # a second replica, beside another of these
            replica = yaml.safe_load(config.read_text())
            replica["metrics"] = {"listen": f"127.0.0.1:{services.free_port()}"}
            config = self._folder.state / f"controller-{os.getpid()}.yaml"
            config.write_text(yaml.safe_dump(replica))
        os.execv(sys.executable, services.controller_command(self._folder, config))

    def down(self) -> None:
        """Returns once no process is left. Only the logs stay. Does nothing to a cluster that is down."""
        if supervisor := self._supervisor:
            assert supervisor.stdin
            supervisor.stdin.close()
            supervisor.terminate()
            try:
                supervisor.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                supervisor.kill()
                supervisor.wait()
        else:
            self._signal_until_gone(signal.SIGTERM)
            self._signal_until_gone(signal.SIGKILL)
        if self._folder.lock.exists() and not self._folder.in_use():
            self._folder.clear()

    def _signal_until_gone(self, number: signal.Signals) -> None:
        deadline = time.monotonic() + _STOP_SECONDS
        while self._folder.in_use() and time.monotonic() < deadline:
            with suppress(ValueError, ProcessLookupError):  # the id is written just after the lock is taken
                os.kill(int(self._folder.lock.read_text()), number)
            time.sleep(0.05)

    def _order(self, **order: object) -> Any:
        try:
            with self._folder.control_socket() as path, socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(200)
                connection.connect(path)
                connection.sendall(json.dumps(order).encode() + b"\n")
                with connection.makefile("rb") as replies:
                    reply = replies.readline()
        except OSError:
            reply = b""
        if not reply:
            raise SlicewayError(
                f"the dev cluster in {self.dir} does not answer; it is starting or has stopped"
            )
        return _checked(reply)["result"]


def _start_supervisor(folder: Folder, settings: ClusterSettings) -> "subprocess.Popen[bytes]":
    lock = folder.claim()
    try:
        folder.settings.write_bytes(msgspec.json.encode(settings))
        with folder.log("supervisor").open("wb") as log:
            supervisor = subprocess.Popen(
                [sys.executable, "-P", "-m", "sliceway.devcluster.supervisor", str(folder.root)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                pass_fds=[lock],
                # Out of reach of the terminal's Ctrl-C, so that it can clean up in order.
                start_new_session=True,
            )
        os.write(lock, b"%d\n" % supervisor.pid)
    finally:
        os.close(lock)
    return supervisor


def _checked(line: bytes) -> dict[str, Any]:
    reply: dict[str, Any] = json.loads(line)
    if "error" in reply:
        raise (InputError if reply["input"] else SlicewayError)(reply["error"])
    return reply
