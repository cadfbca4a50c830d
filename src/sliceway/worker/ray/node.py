"""What the agent runs on each host of a Ray job: `python -m sliceway.worker.ray_node -- COMMAND...`.

Rank 0 starts the head, waits for every host, runs the command as the driver, and exits with its code. The
other ranks join, and exit 0 once the head has gone. So the driver's exit decides the attempt, and a host on
which Ray dies is a crash like any other. A compile pod is a cluster of one host.
"""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from sliceway.worker import bundle
from sliceway.worker.helper.control_file import ENV_FOLDER, STACKS_PREFIX
from sliceway.worker.protocol import ray as protocol
from sliceway.worker.protocol.ray import RayError
from sliceway.worker.ray import uploads as ray_uploads
from sliceway.worker.ray.start import Node, scratch_folder

_POLL_SECONDS = 0.1
_CONNECT_SECONDS = 3.0
_JOIN_TRIES = 3  # on a busy host a raylet can miss start-up deadlines that have no setting


class _Stopped(Exception):
    """SIGTERM came before there was anything to wait for."""


class Host:
    def __init__(self, given: Mapping[str, str], folder: Path) -> None:
        self.node = Node(given, folder)
        self._given, self._folder = given, folder
        self._stopping = False
        self._driver: subprocess.Popen[bytes] | None = None
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self._stop())

    def lead(self, port: int, hosts: int, command: Sequence[str]) -> int:
        print(f"sliceway: starting Ray on {hosts} host{'s' * (hosts > 1)}", flush=True)
        self.node.lead(port)
        uploads = self._given.get(protocol.ENV_UPLOADS)
        files = ray_uploads.fetch(uploads, self._folder, self._pause) if uploads else {}
        while not (address := self.node.head_address):
            self._pause(_POLL_SECONDS)
        order = {
            "address": address,
            "hosts": hosts,
            "uploads": files,
            "runtime_env": self._json(protocol.ENV_RUNTIME_ENV),
            "reserve": self._json(protocol.ENV_RESERVE),
        }
        if (answer := self._set_up(order)) is None:
            return 1
        print("sliceway: Ray is ready; running the driver", flush=True)
        return self._drive(command, self._driver_env(order, answer), answer["cwd"])

    def follow(self, head: str) -> int:
        print(f"sliceway: joining Ray at {head}; the driver's output is on rank 0", flush=True)
        while not _listens(head):
            self._pause(0.25)
        self.node.join(head)
        tries = 1
        # Only a refusal proves that the head has ended. For one out of reach, Ray has its own deadline.
        while (listens := _listens(head)) is not False:
            if self._stopping and not listens:
                raise _Stopped
            if self.node.has_ended and not self.node.head_address and tries < _JOIN_TRIES:
                if self._stopping:
                    raise _Stopped
                print("sliceway: Ray did not come up on this host; trying again", flush=True)
                self.node.kill()
                self.node.join(head)
                tries += 1
            if self.node.head_address or tries == _JOIN_TRIES:
                self.node.check()
            self._wait_for_news(head)
        return 0

    def _wait_for_news(self, head: str) -> None:
        """Holds an idle connection, which costs the head less than being polled by thousands of hosts."""
        with suppress(OSError), _connect(head) as connection:
            while not (self._stopping or self.node.has_ended):
                if select.select([connection], [], [], 0.5)[0] and not connection.recv(4096):
                    break
        time.sleep(0.25)

    def _set_up(self, order: dict[str, Any]) -> dict[str, Any] | None:
        """None if the script has said why it failed."""
        order_file, answer_file = self._folder / "order.json", self._folder / "answer.json"
        order_file.write_text(json.dumps(order))
        script = Path(__file__).with_name("setup.py")
        setup = subprocess.Popen(
            [self.node.python, script, order_file, answer_file], env=self.node.env, process_group=0
        )
        while setup.poll() is None:
            self._pause(_POLL_SECONDS)
        return None if setup.returncode else dict(json.loads(answer_file.read_text()))

    def _driver_env(self, order: Mapping[str, Any], answer: Mapping[str, Any]) -> dict[str, str]:
        env: dict[str, str] = answer["env"]
        if not order["reserve"]:
            # Ray hides the chips from a process that holds none, but not from a driver.
            own = self.node.env | answer["runtime_env"].get("env_vars", {})
            env = {name: value for name, value in env.items() if "_VISIBLE_" not in name}
            env |= {name: value for name, value in own.items() if "_VISIBLE_" in name}
        config = {"runtime_env": answer["runtime_env"], "metadata": self._json(protocol.ENV_METADATA)}
        return env | {
            "RAY_ADDRESS": order["address"],
            "RAY_JOB_CONFIG_JSON_ENV_VAR": json.dumps(config),  # what the driver's ray.init() takes up
            "PYTHONUNBUFFERED": "1",
        }

    def _drive(self, command: Sequence[str], env: Mapping[str, str], cwd: str) -> int:
        try:
            driver = self._driver = subprocess.Popen(
                command, env=env, cwd=cwd, stdin=subprocess.DEVNULL, process_group=0
            )
        except OSError as error:
            print(f"sliceway: cannot run {command[0][:500]!r}: {error.strerror}", flush=True)
            return 127 if isinstance(error, FileNotFoundError) else 126
        if self._stopping:  # while it was starting
            self._stop()
        while driver.poll() is None:
            time.sleep(_POLL_SECONDS)
            if not self._stopping:
                self.node.check()
        # A shell ends at once on SIGTERM, while the program under it may still be saving through Ray.
        with suppress(ProcessLookupError):
            while self._stopping:
                os.killpg(driver.pid, 0)
                time.sleep(_POLL_SECONDS)
        return driver.returncode if driver.returncode >= 0 else 128 - driver.returncode

    def _stop(self) -> None:
        self._stopping = True
        if self._driver:
            with suppress(ProcessLookupError):
                os.killpg(self._driver.pid, signal.SIGTERM)

    def _pause(self, seconds: float) -> None:
        time.sleep(seconds)
        if self._stopping:
            raise _Stopped
        self.node.check()

    def _json(self, variable: str) -> Any:
        return json.loads(self._given.get(variable) or "{}")


def _connect(address: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    return socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS)


def _listens(address: str) -> bool | None:
    """None if its host does not answer."""
    try:
        _connect(address).close()
    except ConnectionRefusedError:
        return False
    except OSError:
        return None
    return True


def _run(command: Sequence[str], given: Mapping[str, str]) -> int:
    with scratch_folder() as folder:
        host = Host(given, folder)
        try:
            if not (head := given.get(protocol.ENV_HEAD)):
                return host.lead(0, 1, command)
            if given["SLICEWAY_RANK"] == "0":
                return host.lead(int(head.rpartition(":")[2]), int(given["SLICEWAY_WORLD_SIZE"]), command)
            return host.follow(head)
        finally:
            host.node.kill()


def main(arguments: Sequence[str]) -> int:
    given = bundle.container_environment()
    if len(arguments) < 2 or arguments[0] != "--" or protocol.ENV_IP not in given:
        print(f"usage: {protocol.ENV_IP}=ADDRESS python -m {protocol.MODULE} -- COMMAND...", file=sys.stderr)
        return 2
    if helper_folder := given.get(ENV_FOLDER):  # after a hang, this process's stack would only be in the way
        Path(helper_folder, f"{STACKS_PREFIX}{os.getpid()}").unlink(missing_ok=True)
    try:
        return _run(arguments[1:], given)
    except _Stopped:
        return 128 + signal.SIGTERM
    except (RayError, OSError) as error:
        print(f"sliceway: {error}", file=sys.stderr)
        return 1
