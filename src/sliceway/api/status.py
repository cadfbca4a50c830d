"""The status of a MultisliceJob. Only the controller writes it."""

from typing import Any, Literal

from pydantic import Field

from sliceway.api.model import StatusModel, Time
from sliceway.api.validation import validate_leniently

FINAL_PHASES = ("Succeeded", "Failed", "Cancelled")
PRIVATE_FIELDS = ("placement", "revisionTemplate")
MAX_BLOCKED_BY = 10
MAX_ATTEMPTS = 10
MAX_WARNINGS = 16
MAX_STRAGGLERS = 10


class Condition(StatusModel):
    type: str = Field(description="Admitted, Running, Succeeded, Failed or Finished.")
    status: Literal["True", "False", "Unknown"] = Field(description="Whether it holds.")
    reason: str | None = Field(None, description="Why, in one CamelCase word.")
    message: str | None = Field(None, description="Why, for people.")
    last_transition_time: Time | None = Field(None, description="When its status last changed.")
    observed_generation: int | None = Field(None, description="The generation that it was set for.")


class Failure(StatusModel):
    attempt: int | None = Field(None, description="The attempt that it ended.")
    rank: int | None = Field(None, description="The worker that failed first.")
    host: str | None = Field(None, description="That worker's node.")
    exit_code: int | None = Field(None, description="The exit code that ended the attempt.")
    output: str | None = Field(None, description="That worker's traceback, or the end of its output.")
    stacks: str | None = Field(None, description="Stack dumps after a hang, where they could be had.")
    message: str | None = Field(None, description="What happened, for people.")


class Attempt(StatusModel):
    number: int = Field(description="From 1; never reused.")
    slices: int | None = Field(None, description="The slices that it ran on.")
    started_at: Time | None = Field(None, description="When it started.")
    ended_at: Time | None = Field(None, description="When it ended.")
    cause: str | None = Field(None, description="Why it ended, in one word.")
    message: str | None = Field(None, description="Why it ended, for people.")
    resume_step: int | None = Field(None, description="The step that it resumed from.")
    lost_seconds: int | None = Field(None, description="Work that it did and that was not saved.")
    resume_source: str | None = Field(None, description="Memory or Storage; absent at a fresh start.")
    lost_steps: int | None = Field(None, description="Steps that it made and that had to be made again.")


class JobWarning(StatusModel):
    reason: str = Field(description="What is wrong, in one CamelCase word. More may be added.")
    message: str | None = Field(None, description="What is wrong, for people.")


class Straggler(StatusModel):
    host: str = Field(description="The slow node.")
    rank: int | None = Field(None, description="The slow worker on it.")
    ratio: float | None = Field(None, description="Its own part of a step, over that of its peers.")


class MultisliceJobStatus(StatusModel):
    phase: str | None = Field(
        None,
        description="Compiling, Queued, Starting, Running, Recovering, Suspended, Succeeded, Failed or "
        "Cancelled. The last three are final. More may be added.",
    )
    reason: str | None = Field(None, description="Why, in one CamelCase word. More may be added.")
    message: str | None = Field(None, description="What the job is doing or waiting for, for people.")
    observed_generation: int | None = Field(None, description="The generation that this status reflects.")
    slices: int = Field(0, description="The slices that the job runs on now.")
    attempt: int = Field(0, description="The number of the latest attempt, from 1.")
    revision: int | None = Field(
        None, description="Which template is in force: 1, and one more for each edit of it that has applied."
    )
    restarts: int = Field(0, description="Attempts ended by a fault; one that ends the job is no restart.")
    counted_restarts: int = Field(0, description="Restarts held against maxRestarts.")
    preemptions: int = Field(0, description="Times that the job was evicted for another.")
    step: int | None = Field(None, description="The latest step reported; absent where unknown.")
    checkpoint_step: int | None = Field(None, description="The latest committed step; absent where unknown.")
    resume_step: int | None = Field(None, description="The step that the latest attempt resumed from.")
    resume_source: str | None = Field(
        None, description="Where the latest attempt resumed from: Memory or Storage; absent at a fresh start."
    )
    memory_step: int | None = Field(None, description="The newest step that memory could give.")
    goodput: str | None = Field(
        None, description="Kept work at full size over the time since startedAt; absent where unknown."
    )
    seconds: dict[str, int] = Field({}, description="The job's time by activity, such as productive or lost.")
    started_at: Time | None = Field(None, description="When the job first got chips.")
    finished_at: Time | None = Field(None, description="When the job reached a final phase.")
    expected_start: Time | None = Field(
        None, description="When a waiting job should start, if that is known."
    )
    blocked_by: list[str] = Field(
        [], max_length=MAX_BLOCKED_BY, description="Jobs that this one waits for, as namespace/name."
    )
    first_failure: Failure | None = Field(None, description="The job's first failure.")
    last_failure: Failure | None = Field(None, description="The job's latest failure.")
    attempts: list[Attempt] = Field([], max_length=MAX_ATTEMPTS, description="The latest attempts.")
    warnings: list[JobWarning] = Field(
        [],
        max_length=MAX_WARNINGS,
        exclude_if=lambda warnings: not warnings,
        description="Problems that do not stop the job. Each is also a Warning Event when it first appears.",
    )
    stragglers: list[Straggler] = Field(
        [],
        max_length=MAX_STRAGGLERS,
        exclude_if=lambda stragglers: not stragglers,
        description="Hosts that are persistently slower than their peers, the slowest first.",
    )
    conditions: list[Condition] = Field(
        [],
        description="For `kubectl wait`.",
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]},
    )
    placement: str | None = Field(None, description="The controller's own record. Its format is private.")
    revision_template: str | None = Field(
        None, description="The controller's copy of the template that is in force. Its format is private."
    )


def readable(status: object) -> dict[str, Any]:
    """A stored status without the fields that do not validate, such as those that somebody has forged."""
    if not isinstance(status, dict):
        return {}
    _, damaged = validate_leniently(MultisliceJobStatus, status)
    return {key: value for key, value in status.items() if key not in damaged}
