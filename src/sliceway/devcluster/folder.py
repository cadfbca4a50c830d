"""The files of one dev cluster, and the settings that it was started with."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from sliceway.api.errors import InputError


class ClusterSettings(msgspec.Struct, frozen=True):
    """What `DevCluster.up` was asked for. The supervisor reads it from the cluster's folder."""

    fleet: str
    binaries: str
    hollow: bool
    scheduler: bool
    controller_manager: bool
    services: list[str]  # those to start, besides the control plane
    ports: dict[str, int]
    token: str
    apiserver_flags: list[str]
    config: dict[str, Any]  # merged over the controller's
    on_demand: str = ""


class Folder:
    """The paths under one dev cluster's `--dir`, and the lock that says whether it is running."""

    def __init__(self, root: str | Path) -> None:
        self.root = Path(root).expanduser().resolve()
        self.kubeconfig = self.root / "kubeconfig"
        self.kubectl = self.root / "bin" / "kubectl"
        self.endpoints = self.root / "endpoints.json"
        self.controller_config = self.root / "controller.yaml"
        self.logs = self.root / "logs"
        # Locked for as long as the supervisor lives, and holds its process id.
        self.lock = self.root / "cluster.lock"
        self.state = self.root / "state"  # readable by its owner alone
        self.settings = self.state / "settings.json"
        self.pki = self.state / "pki"
        self.ram = self.state / "ram"  # a link to a private folder in RAM, for pods' memory volumes
        self._files = (self.kubeconfig, self.kubectl, self.endpoints, self.controller_config)

    def log(self, service: str) -> Path:
        return self.logs / f"{service}.log"

    def log_tail(self, service: str, lines: int = 20) -> str:
        try:
            return "\n".join(self.log(service).read_text(errors="replace").splitlines()[-lines:])
        except FileNotFoundError:
            return ""

    def read_settings(self) -> ClusterSettings:
        return msgspec.json.decode(self.settings.read_bytes(), type=ClusterSettings)

    def claim(self) -> int:
        """Locks the folder for a new cluster and clears what an earlier one left. Returns the lock."""
        if not self.lock.exists():
            for path in (*self._files, self.state):
                if os.path.lexists(path):
                    raise InputError(f"{path} exists and is not a dev cluster's; choose another --dir")
        try:
            self.logs.mkdir(parents=True, exist_ok=True)
            lock = os.open(self.lock, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise InputError(f"cannot use {self.root} for the dev cluster: {error.strerror}") from error
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            raise InputError(
                f"a dev cluster is already running in {self.root}; "
                "stop it with `sliceway dev down`, or choose another --dir"
            ) from None
        os.ftruncate(lock, 0)
        self.clear()
        self.state.mkdir(mode=0o700, exist_ok=True)
        self.ram.symlink_to(tempfile.mkdtemp(prefix="sliceway-dev-", dir="/dev/shm"))
        self.kubectl.parent.mkdir(exist_ok=True)
        return lock

    def in_use(self) -> bool:
        try:
            with self.lock.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except (FileNotFoundError, NotADirectoryError):
            pass
        except PermissionError as error:
            raise InputError(f"the dev cluster in {self.root} is another user's") from error
        return False

    def clear(self) -> None:
        """Removes the cluster's own files, but for the logs and the lock."""
        if self.ram.is_symlink():
            shutil.rmtree(self.ram.readlink(), ignore_errors=True)
        shutil.rmtree(self.state, ignore_errors=True)
        for path in self._files:
            path.unlink(missing_ok=True)
        with suppress(OSError):
            self.kubectl.parent.rmdir()

    @contextmanager
    def control_socket(self) -> Iterator[str]:
        """The supervisor's socket, by a path that is short enough however deep the folder lies."""
        state = os.open(self.state, os.O_PATH)
        try:
            yield f"/proc/self/fd/{state}/control.sock"
        finally:
            os.close(state)


def write_private(path: Path, data: bytes) -> None:
    path.touch(mode=0o600)
    path.write_bytes(data)
