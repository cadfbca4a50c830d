"""A job's stages, and every move between them.

- Workers exist only in RUNNING, SAVING and STOPPING, and the only ways out of those are a
  confirmed stop, completion and deletion.
- A job holds chips in those three and in LAUNCHING.
- Nothing leads out of a final stage.
"""

from enum import StrEnum


class Stage(StrEnum):
    """Where a job is in its life."""

    COMPILING = "Compiling"
    QUEUED = "Queued"
    LAUNCHING = "Launching"  # has its chips; waits for pods, a back-off or the resume step
    RUNNING = "Running"
    SAVING = "Saving"  # asked to save before a planned stop
    STOPPING = "Stopping"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    CANCELLED = "Cancelled"


class Transition(StrEnum):
    """A move between stages."""

    COMPILE = "compile"
    COMPILED = "compiled"
    ADMIT = "admit"
    START = "start"
    SAVE = "save"
    STOP = "stop"
    RESTART = "restart"
    REQUEUE = "requeue"
    SUSPEND = "suspend"
    RESUME = "resume"
    COMPLETE = "complete"
    FAIL = "fail"
    CANCEL = "cancel"
    DELETE = "delete"


class Phase(StrEnum):
    """What users see of a stage."""

    COMPILING = "Compiling"
    QUEUED = "Queued"
    STARTING = "Starting"
    RUNNING = "Running"
    RECOVERING = "Recovering"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    CANCELLED = "Cancelled"


FINAL = frozenset({Stage.SUCCEEDED, Stage.FAILED, Stage.CANCELLED})
WITH_WORKERS = frozenset({Stage.RUNNING, Stage.SAVING, Stage.STOPPING})

_ENDINGS = {
    Transition.FAIL: Stage.FAILED,
    Transition.CANCEL: Stage.CANCELLED,
    Transition.DELETE: Stage.CANCELLED,
}
_IDLE = {Transition.SUSPEND: Stage.SUSPENDED, **_ENDINGS}
_BUSY = {Transition.COMPLETE: Stage.SUCCEEDED, Transition.DELETE: Stage.CANCELLED}

TRANSITIONS: dict[Stage, dict[Transition, Stage]] = {
    Stage.QUEUED: {Transition.COMPILE: Stage.COMPILING, Transition.ADMIT: Stage.LAUNCHING, **_IDLE},
    Stage.COMPILING: {Transition.COMPILED: Stage.QUEUED, **_IDLE},
    Stage.LAUNCHING: {Transition.START: Stage.RUNNING, Transition.REQUEUE: Stage.QUEUED, **_IDLE},
    Stage.RUNNING: {Transition.SAVE: Stage.SAVING, Transition.STOP: Stage.STOPPING, **_BUSY},
    Stage.SAVING: {Transition.STOP: Stage.STOPPING, **_BUSY},
    Stage.STOPPING: {Transition.RESTART: Stage.LAUNCHING, Transition.REQUEUE: Stage.QUEUED, **_IDLE, **_BUSY},
    Stage.SUSPENDED: {Transition.RESUME: Stage.QUEUED, **_ENDINGS},
    Stage.SUCCEEDED: {},
    Stage.FAILED: {},
    Stage.CANCELLED: {},
}


def phase(stage: Stage, recovering: bool) -> Phase:
    match stage:
        case Stage.LAUNCHING | Stage.STOPPING if recovering:
            return Phase.RECOVERING
        case Stage.LAUNCHING:
            return Phase.STARTING
        case Stage.SAVING | Stage.STOPPING:
            return Phase.RUNNING
    return Phase(stage.value)


def diagram() -> str:
    """The table as a Mermaid diagram, less the endings that every stage has."""
    lines = ["stateDiagram-v2", f"    [*] --> {Stage.QUEUED}"]
    for stage, moves in TRANSITIONS.items():
        lines += [f"    {stage} --> {to}: {move}" for move, to in moves.items() if move not in _ENDINGS]
    return "\n".join(lines)
