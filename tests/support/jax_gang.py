"""Runs real JAX processes with the variables of a job's compile pod and workers."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sliceway.devcluster.switches import OFFLINE
from tests.support.cluster import wait_for

DEADLINE_SECONDS = 240
# Choosing the platform is the helper's job, and under test.
_SWITCHES = {name: value for name, value in OFFLINE.items() if name != "JAX_PLATFORMS"}


@dataclass(frozen=True)
class Finished:
    code: int
    output: str


class Process:
    def __init__(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("SLICEWAY_", "JAX_", "XLA_", "TPU_"))
        }
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed by `running`
        self.child = subprocess.Popen(
            command, env=inherited | _SWITCHES | dict(variables), stdout=self._log, stderr=subprocess.STDOUT
        )

    @property
    def output(self) -> str:
        return os.pread(self._log.fileno(), 1 << 26, 0).decode(errors="replace")

    def wait_for_output(self, text: str) -> None:
        wait_for(lambda: text in self.output or self.child.poll() is not None, DEADLINE_SECONDS, repr(text))
        assert text in self.output

    def wait(self) -> Finished:
        return Finished(self.child.wait(DEADLINE_SECONDS), self.output)

    def close(self) -> None:
        self.child.kill()
        self.child.wait()
        self._log.close()


@contextlib.contextmanager
def running(command: Sequence[str], variables: Mapping[str, str]) -> Iterator[Process]:
    with contextlib.closing(Process(command, variables)) as process:
        yield process


def run(command: Sequence[str], variables: Mapping[str, str]) -> Finished:
    with running(command, variables) as process:
        return process.wait()


def in_compile_pod(command: Sequence[str]) -> list[str]:
    return [sys.executable, "-m", "sliceway.worker.compile_pod", "--", *command]


@dataclass(frozen=True)
class Gang:
    """A job whose workers are CPU processes, as on the dev cluster."""

    compile_dir: Path | str
    slices: int = 1
    hosts: int = 1

    def _variables(self) -> dict[str, str]:
        return {
            "JAX_PLATFORMS": "cpu",
            "JAX_COMPILATION_CACHE_DIR": f"{self.compile_dir}/jax",
            "SLICEWAY_ACCELERATOR": f"v5e-{4 * self.hosts}",
            "SLICEWAY_NUM_SLICES": str(self.slices),
            "SLICEWAY_WORLD_SIZE": str(self.slices * self.hosts),
            "SLICEWAY_COMPILE_DIR": str(self.compile_dir),
        }

    def compile(self, command: Sequence[str], **variables: str) -> Finished:
        return run(in_compile_pod(command), self._variables() | {"SLICEWAY_MODE": "compile"} | variables)

    @contextlib.contextmanager
    def started(self, command: Sequence[str], **variables: str) -> Iterator[list[Process]]:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        shared = self._variables() | variables
        shared |= {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
        with contextlib.ExitStack() as stack:
            yield [
                stack.enter_context(running(command, shared | {"SLICEWAY_RANK": str(rank)}))
                for rank in range(self.slices * self.hosts)
            ]

    def run(self, command: Sequence[str], **variables: str) -> list[Finished]:
        with self.started(command, **variables) as workers:
            return [worker.wait() for worker in workers]
