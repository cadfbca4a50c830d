"""Where a standby stops and waits for its attempt.

A standby runs the job's own command beside the running worker. It parks at the first of these:

- `get_mesh()` or `resume()`, or the creation of a JAX backend, a process group, a CUDA context or an
  optimizer;
- any use of a variable that changes with the attempt, or that names the checkpoint folder;
- something that would disturb the running worker or go stale: overwriting, renaming or removing a file,
  binding a port, or looking into the checkpoint folder.

The running worker has the same hooks. It never waits, but records that it passed one of the first two
kinds before its first step. The agent starts a standby only then, so no standby runs on into training.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from sliceway.worker.helper.control_file import ENV_FOLDER
from sliceway.worker.helper.standby import gate, hooks, torchrun, variables

CAN_PARK = "can-park"  # a file beside the control file

_lock = threading.RLock()
_gate: str | None = None  # set while this process is a standby
_is_armed = False  # the hooks are installed, and no parking point has been reached
_is_parking = False
_has_stepped = False
_undo: list[Callable[[], None]] = []
on_release: list[Callable[[], None]] = []


def install() -> None:
    """Sets the hooks. Python runs this as it starts, through sitecustomize."""
    global _gate, _is_armed
    if _is_armed or variables.ENV_POD_FOLDER not in os.environ:
        return
    if folder := os.environ.get(variables.ENV_GATE):
        for name in [name for name, value in os.environ.items() if value == variables.PLACEHOLDER]:
            if variables.is_per_attempt(name):
                del os.environ[name]
        env = gate.released(folder)
        if env is not None:
            _take_variables(env)  # the standby's shell started this process after the release
        elif any(variables.PLACEHOLDER in text for text in [*sys.orig_argv, *os.environ.values()]):
            _give_up("its shell uses a variable that changes with each attempt")
        else:
            _gate = folder
            _undo.append(_lower_priority())
    _undo.extend(hooks.install(park, is_standby=_gate is not None))
    _is_armed = True


def park(cause: str = "") -> None:
    """In a standby, waits until it becomes the worker. Anywhere else, returns at once."""
    global _gate, _is_armed, _is_parking
    if not _is_armed:
        return
    with _lock:  # other threads that reach a parking point wait here
        if _is_parking or not _is_armed:
            return
        _is_parking = True
        is_torchrun = torchrun.is_reading_options(cause)
        if _gate is not None:
            if is_torchrun:
                torchrun.start_workers(_gate)
            env = gate.wait(_gate, hooks.stamps())
            if env is None:
                os._exit(1)
            _take_variables(env)
            _gate = None
        for undo in _undo:
            undo()
        _is_armed = False
        if "sliceway.worker.helper.jax" not in sys.modules:
            hooks.stop_recording()  # only `precompiled` has a use for the files that are read from here on
        # That torchrun can park says nothing about the program that it runs.
        if not (_has_stepped or is_torchrun) and ENV_FOLDER in os.environ:
            with suppress(OSError):
                Path(os.environ[ENV_FOLDER], CAN_PARK).touch()


def note_step() -> None:
    """Called for each reported step. A standby that gets this far has missed every parking point."""
    global _has_stepped
    if _gate is not None:
        _give_up("the program reported a step before it reached a parking point")
    _has_stepped = True
    hooks.stop_recording()


def _take_variables(env: dict[str, str]) -> None:
    del os.environ[variables.ENV_GATE]
    for name, value in env.items():
        if variables.is_per_attempt(name):
            os.environ.setdefault(name, value)  # a value that the shell has set wins, as in a cold start
    for callback in on_release:
        callback()


def _give_up(reason: str) -> NoReturn:
    os.write(2, f"{reason}\n".encode())
    os._exit(1)


def _lower_priority() -> Callable[[], None]:
    """Makes this process never preempt the worker, and be the first that is killed for lack of memory.

    Returns a function that undoes it. A higher nice value could not be undone without CAP_SYS_NICE.
    """
    if sys.platform != "linux":
        return lambda: None
    score = Path("/proc/self/oom_score_adj")
    usual_score = None
    with suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        # From the agent, because this process may have inherited the standby's.
        usual_score = Path(f"/proc/{os.environ[variables.ENV_AGENT_PID]}/oom_score_adj").read_text()
        score.write_text("1000")

    def restore() -> None:
        with suppress(OSError):
            for thread in Path("/proc/self/task").iterdir():
                with suppress(ProcessLookupError):
                    os.sched_setscheduler(int(thread.name), os.SCHED_OTHER, os.sched_param(0))
            if usual_score is not None:
                score.write_text(usual_score)

    return restore
