"""The spec of a MultisliceJob. The descriptions here are what `kubectl explain` shows.

`SchedulingSpec` is a spec that need not be runnable, as scenarios write it: it may leave out the
template, commands and folders. `MultisliceJobSpec` requires them.
"""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from sliceway.api.errors import InputError, quoted
from sliceway.api.limits import MAX_WIDE_RANGES, check_depth
from sliceway.api.model import (
    ByteSize,
    Interval,
    Model,
    ObjectName,
    PositiveDuration,
    cel,
    field_error,
    omitted_if_false,
)
from sliceway.api.names import DEFAULT_QUEUE, JOB_NAME_PATTERN, MAX_JOB_NAME
from sliceway.api.status import MultisliceJobStatus as MultisliceJobStatus

MAX_SLICES = 100_000
MAX_RESTARTS = 1_000_000
MAX_STEPS_BETWEEN_SAVES = 10**9
MAX_COMMAND_WORDS = 10_000
MAX_SELECTOR_LABELS = 1000
MAX_PREDECESSORS = 1000

# An edit of these is proved while the job runs on, and then they apply together.
REVISION_FIELDS = ("template", "slices", "minSlices", "spareSlices")
# An edit of one of these applies by itself. The API server refuses a change to any other field of the spec.
MUTABLE_FIELDS = (
    "queue",
    "priorityClassName",
    "timeLimit",
    "suspend",
    "cancel",
    "ttlSecondsAfterFinished",
    "recovery",
)

JOB_NAME_RULE = (
    f"must have at most {MAX_JOB_NAME} lower-case letters, digits and hyphens, start with a letter and "
    "not end with a hyphen, because the names of its pods and Services are made from it"
)

_Path = Annotated[str, Field(min_length=1, max_length=1024)]
_Command = Annotated[list[str], Field(min_length=1, max_length=MAX_COMMAND_WORDS)]
_JobName = Annotated[str, Field(max_length=MAX_JOB_NAME, pattern=JOB_NAME_PATTERN)]
_Untyped = Annotated[dict[str, Any], AfterValidator(check_depth)]


def check_job_name(name: str) -> None:
    if len(name) > MAX_JOB_NAME or not re.fullmatch(JOB_NAME_PATTERN, name):
        raise InputError(f"the job's name {quoted(name)} {JOB_NAME_RULE}")


class Ray(Model):
    runtime_env: _Untyped | None = Field(None, description="The driver's Ray runtime environment.")


class SchedulingCompile(Model):
    command: _Command | None = None
    cache_dir: _Path | None = Field(
        None, description="A folder that the compile pod and the workers share, for compiled programs."
    )
    resources: _Untyped | None = Field(
        None, description="The compile container's requests and limits, as in a pod."
    )
    node_selector: dict[str, str] | None = Field(
        None, max_length=MAX_SELECTOR_LABELS, description="Where the compile pod may run."
    )
    timeout: PositiveDuration = Field("1h", description="A compile that takes longer has failed.")
    on_failure: Literal["Fail", "Continue"] = Field(
        "Fail", description="Fail the job, or Continue and let the workers compile."
    )

    @property
    def has_pod(self) -> bool:
        """False for a cache alone. A scenario has no commands, and asks for a pod with `compile: {}`."""
        return self.command is not None or self.cache_dir is None


class Compile(SchedulingCompile):
    command: _Command | None = Field(
        None,
        description="What the compile pod runs. It sees SLICEWAY_MODE=compile. Without it there is no such "
        "pod, and the workers fill cacheDir.",
    )

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if self.command is None and self.cache_dir is None:
            raise field_error("command", "is required, unless cacheDir is set")
        return self


class SchedulingMemoryCheckpoint(Model):
    size: ByteSize | None = None
    interval: Interval | None = Field(
        None,
        description="How often to save to memory: a duration, or auto. If neither this nor steps is set, "
        "it is auto.",
    )
    steps: int | None = Field(
        None, ge=1, le=MAX_STEPS_BETWEEN_SAVES, description="Instead of interval: save every this many steps."
    )
    mode: Literal["Overlapped", "Blocking"] = Field(
        "Overlapped",
        description="Overlapped copies the state while the next step runs, which can take device memory. "
        "Blocking holds the next step until the copy is done.",
    )

    @model_validator(mode="after")
    def _has_one_schedule(self) -> Self:
        if self.interval is not None and self.steps is not None:
            raise ValueError("set interval or steps, not both")
        return self


class MemoryCheckpoint(SchedulingMemoryCheckpoint):
    size: ByteSize = Field(
        description="The size of each worker's RAM volume, such as 20Gi. It counts as memory in placement."
    )


_MEMORY = "Keep checkpoints in a RAM volume, so that a restart can resume from the workers that survive."


class SchedulingCheckpoint(Model):
    dir: _Path | None = None
    format: Literal["Orbax", "DCP"] = Field(
        "Orbax", description="How to tell that a checkpoint is committed. DCP is PyTorch's format."
    )
    committed: _Path | None = Field(
        None,
        description="For any other layout, and instead of format: the path under dir that exists once "
        "a step is committed, such as step_{step}/done. A * matches any part of one name, as in "
        "epoch=*-step={step}.ckpt.",
        json_schema_extra=cel(("self.contains('{step}')", "must contain {step}, as in step_{step}/done")),
    )
    interval: Interval | None = Field(
        None,
        description="How often to ask for a save: a duration, or auto for Daly's optimum. The program "
        "must use the helper to obey it. If unset, the program decides.",
    )
    memory: SchedulingMemoryCheckpoint | None = Field(None, description=_MEMORY)

    @field_validator("committed")
    @classmethod
    def _names_the_step(cls, pattern: str | None) -> str | None:
        if pattern is not None and "{step}" not in pattern:
            raise ValueError("must contain {step}, as in step_{step}/done")
        return pattern


class Checkpoint(SchedulingCheckpoint):
    dir: _Path | None = Field(
        None,
        description="Where the program saves: a mounted folder, or a gs:// or s3:// URL. Required unless "
        "memory is set.",
    )
    memory: MemoryCheckpoint | None = Field(None, description=_MEMORY)

    @model_validator(mode="after")
    def _saves_somewhere(self) -> Self:
        if self.dir is None and self.memory is None:
            raise field_error("dir", "is required, unless memory is set")
        if self.dir is None and (self.interval is not None or self.committed is not None):
            raise field_error("dir", "is required with interval or committed")
        return self


class Progress(Model):
    log_pattern: _Path | None = Field(
        None, description="A Python regular expression for the workers' output; its one group is the step."
    )

    @field_validator("log_pattern")
    @classmethod
    def _has_one_group(cls, pattern: str | None) -> str | None:
        if pattern is None:
            return None
        if len(re.findall(r"-(?:[^\x00-\x7f]|\\(?:[uUN]|[^\x00-\x7f]))", pattern)) > MAX_WIDE_RANGES:
            raise ValueError(f"has more than {MAX_WIDE_RANGES} character ranges that go beyond ASCII")
        try:
            groups = re.compile(pattern).groups
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"is not a regular expression: {error}") from None
        if groups != 1:
            raise ValueError(rf"needs exactly one group, for the step, as in 'step (\d+)'; it has {groups}")
        return pattern


_LOG_DIR = "^(/|(gs|s3)://[^/])"
_LOG_DIR_RULE = "must be an absolute path, or a gs:// or s3:// URL"


class Logs(Model):
    dir: _Path = Field(
        description="Where agents keep each attempt's output, by rank: a mounted folder, or a gs:// or s3:// "
        "URL. Jobs may share it.",
        json_schema_extra=cel((f"self.matches('{_LOG_DIR}')", _LOG_DIR_RULE)),
    )
    max_size: ByteSize = Field(
        "100Mi", description="The most that is kept of one rank in one attempt: its beginning and its end."
    )

    @field_validator("dir")
    @classmethod
    def _outlives_the_pod(cls, folder: str) -> str:
        if not re.match(_LOG_DIR, folder):
            raise ValueError(_LOG_DIR_RULE)
        return folder


class ExitCodes(Model):
    operator: Literal["In", "NotIn"] = Field("In", description="Whether the code must be among the values.")
    values: list[Annotated[int, Field(ge=0, le=255)]] = Field(
        min_length=1, max_length=256, description="Exit codes. Death by a signal is 128 plus its number."
    )


class RecoveryRule(Model):
    action: Literal["Fail", "Restart", "RestartUncounted"] = Field(
        description="Fail the job, Restart it, or restart it without using up maxRestarts."
    )
    on_exit_codes: ExitCodes = Field(description="The exit codes to which the rule applies.")


class Recovery(Model):
    max_restarts: int = Field(
        3,
        ge=0,
        le=MAX_RESTARTS,
        description="Restarts allowed for the job's own failures. Hardware faults, maintenance and "
        "preemption do not count.",
    )
    start_timeout: PositiveDuration = Field(
        "30m",
        description="The longest wait for the job's pods to be ready, image pulls included; and then, where "
        "progress can be seen, for an attempt's first progress.",
    )
    hang_timeout: PositiveDuration = Field(
        "10m", description="The longest wait for further progress, where progress can be seen."
    )
    rules: list[RecoveryRule] = Field(
        [], max_length=32, description="What a worker's failure leads to. The first rule that matches wins."
    )
    standby: bool = omitted_if_false(
        "Keep a process waiting for the next attempt, with its imports done, in workers and on spare slices."
    )


_COMPILE = "Compile in one CPU pod, with the worker's image, variables and mounts, while the job waits."
_CHECKPOINT = "Where the program saves, so that every rank resumes from the same committed step."
_AFTER = (
    "Jobs of this namespace that must succeed first. The job waits for them, also for those that do not "
    "exist yet, and fails if one of them fails, or is cancelled or deleted before it succeeds."
)


class SchedulingSpec(Model):
    accelerator: str = Field(
        min_length=1,
        max_length=63,
        description="One slice, such as v5e-256, v4-4x4x8, trn2-64, h100-8 or cpu-2. "
        "`sliceway shapes` lists them.",
    )
    slices: int = Field(1, ge=1, le=MAX_SLICES, description="How many slices. They start together.")
    min_slices: int | None = Field(
        None,
        ge=1,
        le=MAX_SLICES,
        description="The fewest slices that the job may shrink to; by default it does not shrink. "
        "Shrinking changes some programs' global batch.",
    )
    spare_slices: int = Field(
        0, ge=0, le=MAX_SLICES, description="Slices held to replace failed ones. They count against quota."
    )
    within: str | None = Field(
        None,
        min_length=1,
        max_length=63,
        description="A network level, such as block or zone, of which one must hold the whole gang.",
    )
    queue: ObjectName = Field(DEFAULT_QUEUE, description="The Queue whose quota the job uses.")
    priority_class_name: ObjectName | None = Field(
        None, description="The job's PriorityClass; by default the template's."
    )
    time_limit: PositiveDuration | None = Field(
        None,
        description="The longest that the job may hold chips, starting and recovering included. It is "
        "enforced, and lets the job backfill.",
    )
    after: list[ObjectName] | None = Field(None, max_length=MAX_PREDECESSORS, description=_AFTER)
    suspend: bool = Field(False, description="Save, give up the chips, and wait until this is false again.")
    cancel: bool = Field(False, description="End the job for good, and keep its record.")
    ttl_seconds_after_finished: int | None = Field(
        None, ge=0, le=2**31 - 1, description="Delete the job and its pods this long after it ends."
    )
    framework: Literal["JAX", "PyTorch", "None"] = Field(
        "JAX", description="Whose environment variables the workers get."
    )
    ray: Ray | None = Field(
        None, description="If present, start a Ray cluster on the gang and run the command once, as driver."
    )
    agent: Literal["Enabled", "Disabled"] = Field(
        "Enabled",
        description="Enabled restarts workers inside their pods, and needs each worker to have a command. "
        "Disabled recreates the pods at every restart.",
    )
    compile: SchedulingCompile | None = Field(None, description=_COMPILE)
    checkpoint: SchedulingCheckpoint | None = Field(None, description=_CHECKPOINT)
    progress: Progress | None = Field(
        None, description="How to see progress in a program without the helper."
    )
    logs: Logs | None = Field(None, description="Keep the workers' output where it outlives their pods.")
    recovery: Recovery = Field(default_factory=Recovery, description="What happens when an attempt fails.")
    template: _Untyped | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.min_slices is not None and self.min_slices > self.slices:
            raise ValueError(f"minSlices ({self.min_slices}) must not exceed slices ({self.slices})")
        if self.ray is not None and self.agent == "Disabled":
            raise ValueError("ray needs agent: Enabled")
        if self.checkpoint is not None and self.checkpoint.memory is not None and self.agent == "Disabled":
            raise ValueError("checkpoint.memory needs agent: Enabled")
        if self.logs is not None and self.agent == "Disabled":
            raise ValueError("logs needs agent: Enabled")
        if self.recovery.standby and self.agent == "Disabled":
            raise ValueError("recovery.standby needs agent: Enabled")
        return self


class MultisliceJobSpec(SchedulingSpec):
    after: list[_JobName] | None = Field(None, max_length=MAX_PREDECESSORS, description=_AFTER)
    compile: Compile | None = Field(None, description=_COMPILE)
    checkpoint: Checkpoint | None = Field(None, description=_CHECKPOINT)
    template: _Untyped = Field(
        description="The pod template for every host. Containers that request chips are the workers; "
        "if none does, the first is, and its chips are filled in."
    )

    @field_validator("template")
    @classmethod
    def _has_containers(cls, template: dict[str, Any]) -> dict[str, Any]:
        match template:
            case {"spec": {"containers": [_, *_] as containers}} if all(
                isinstance(container, dict) for container in containers
            ):
                return template
        raise ValueError("needs spec.containers, a list of at least one container")
