"""A standby under torchrun: the launcher parks, and so do the workers that it is going to start.

torchrun starts its workers only after it has met the other hosts, and each then imports PyTorch again. So a
parked torchrun starts them early, each at a gate of its own. When it later comes to start one, it gets the
parked process instead, if that has the same command, variables and files.
"""

from __future__ import annotations

import importlib
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

from sliceway.worker.helper.standby import variables
from sliceway.worker.helper.standby.gate import Gate

_HANDLER = "torch.distributed.elastic.multiprocessing.subprocess_handler.subprocess_handler"
_POLL_SECONDS = 0.05


def is_reading_options(variable: str) -> bool:
    """Whether reading this variable shows the process to be torchrun, which takes its options from PET_*."""
    return variable.startswith("PET_") and _HANDLER in sys.modules


class _ParkedWorker:
    def __init__(self, command: list[str], env: dict[str, str], parent_gate: str) -> None:
        self.gate = Gate(parent_gate)
        self._command = command
        self._env = env
        # The agent knows a torchrun worker by the second variable, when it sends SIGTERM.
        own = {variables.ENV_GATE: self.gate.folder, "TORCHELASTIC_RUN_ID": variables.PLACEHOLDER}
        self.process = subprocess.Popen(command, env=env | own, start_new_session=True)

    def why_unusable(self, command: list[str], env: dict[str, str], is_redirected: bool) -> str | None:
        if self.process.poll() is not None:
            return "it has exited"
        if command != self._command or is_redirected:
            return "torchrun runs it with another command, or redirects its output"
        if name := variables.first_difference(self._env, env):
            return f"{name} has changed"
        return self.gate.why_unusable()

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def start_workers(gate: str) -> None:
    """Starts the workers that torchrun's arguments call for, and returns once each has parked or exited."""
    run = importlib.import_module("torch.distributed.run")
    options = run.parse_args(sys.argv[1:])
    handler_class = sys.modules[_HANDLER].SubprocessHandler
    if options.no_python or options.run_path or not hasattr(handler_class, "_popen"):
        return
    count = run.determine_local_world_size(options.nproc_per_node)
    python = [os.environ.get("PYTHON_EXEC", sys.executable), "-u", *["-m"] * options.module]
    command = [*python, options.training_script, *options.training_script_args]
    env = variables.lasting(os.environ)
    if count > 1:
        env.setdefault("OMP_NUM_THREADS", "1")  # as torchrun will
    workers = [_ParkedWorker(command, env, gate) for _ in range(count)]
    while not all(worker.gate.is_parked() or worker.process.poll() is not None for worker in workers):
        time.sleep(_POLL_SECONDS)

    start_cold = handler_class._popen

    def start(handler: Any, args: tuple[str, ...], env: dict[str, str]) -> Any:
        if workers:
            worker = workers.pop()
            reason = worker.why_unusable(list(args), env, bool(handler._stdout or handler._stderr))
            if reason is None:
                worker.gate.release(env)
                return worker.process
            worker.kill()
            print(f"sliceway: not using a standby process: {reason}", file=sys.stderr, flush=True)
        return start_cold(handler, args, env)

    handler_class._popen = start
