"""A job's status, gathered from the core's view of it."""

from collections.abc import Mapping

from sliceway.api.names import format_time
from sliceway.api.status import MAX_STRAGGLERS, MAX_WARNINGS
from sliceway.kube.client import Json
from sliceway.scheduler import Attempt, Explanation, Failure, JobView, Phase

# These change with time or with every step, and alone are never a reason to write at once.
PACED = frozenset(
    {
        "step",
        "checkpointStep",
        "memoryStep",
        "goodput",
        "seconds",
        "placement",
        "message",
        "blockedBy",
        "expectedStart",
    }
)


def build(
    job: JobView, why: Explanation, generation: int, stacks: Mapping[int, str], before: Json, now: float
) -> Json:
    """Everything but `revision` and the private fields. The field names are those of `api.status`."""
    current = job.attempts[-1] if job.attempts else None
    warnings = [{"reason": str(each.reason), "message": each.message} for each in job.warnings]
    stragglers = [
        {"host": each.host, "rank": each.rank, "ratio": round(each.ratio, 2)} for each in job.stragglers
    ]
    status = {
        "phase": job.phase.value,
        "reason": why.reason.value,
        "message": why.message,
        "observedGeneration": generation,
        "slices": len(job.slices) or (current.slices if current and job.phase is Phase.SUCCEEDED else 0),
        "attempt": job.attempt,
        "restarts": job.restarts,
        "countedRestarts": job.counted_restarts,
        "preemptions": job.preemptions,
        "step": job.step,
        "checkpointStep": job.checkpoint_step,
        "memoryStep": job.memory_step,
        "resumeStep": current and current.resume_step,
        "resumeSource": current and current.resume_source and current.resume_source.value,
        "goodput": None if job.goodput is None else f"{min(1, job.goodput):.2f}",
        "seconds": {activity.value: round(seconds) for activity, seconds in job.seconds.items()},
        "startedAt": _time(job.started_at),
        "finishedAt": _time(job.finished_at),
        "expectedStart": _time(why.expected_start),
        "blockedBy": list(why.blocked_by) or None,
        "firstFailure": _failure(job.first_failure, stacks),
        "lastFailure": _failure(job.last_failure, stacks),
        "attempts": [_attempt(attempt) for attempt in job.attempts] or None,
        "warnings": warnings[:MAX_WARNINGS] or None,
        "stragglers": stragglers[:MAX_STRAGGLERS] or None,
        "conditions": _conditions(job, why, before.get("conditions", []), now),
    }
    return _present(status)


def stacks_in(status: Json) -> dict[int, str]:
    failures = (status.get(key) or {} for key in ("firstFailure", "lastFailure"))
    return {failure.get("attempt", 0): failure["stacks"] for failure in failures if failure.get("stacks")}


def _conditions(job: JobView, why: Explanation, before: list[Json], now: float) -> list[Json]:
    holds = {
        "Admitted": bool(job.slices) or (job.finished and job.started_at is not None),
        "Running": job.phase is Phase.RUNNING,
        "Succeeded": job.phase is Phase.SUCCEEDED,
        "Failed": job.phase is Phase.FAILED,
        "Finished": job.finished,
    }
    earlier = {condition.get("type"): condition for condition in before}
    conditions = []
    for kind, value in holds.items():
        old = earlier.get(kind, {})
        since = old.get("lastTransitionTime") if old.get("status") == str(value) else None
        condition = {
            "type": kind,
            "status": str(value),
            "reason": why.reason.value,
            "lastTransitionTime": since or _time(now),
        }
        conditions.append(condition | ({"message": why.message} if value and kind == "Failed" else {}))
    return conditions


def _failure(failure: Failure | None, stacks: Mapping[int, str]) -> Json | None:
    if failure is None:
        return None
    where = {
        "attempt": failure.attempt,
        "rank": failure.rank,
        "host": failure.host,
        "exitCode": failure.exit_code,
    }
    words = {
        "message": failure.message,
        "output": failure.output or None,
        "stacks": stacks.get(failure.attempt),
    }
    return _present(where | words)


def _attempt(attempt: Attempt) -> Json:
    return _present(
        {
            "number": attempt.number,
            "slices": attempt.slices,
            "startedAt": _time(attempt.started_at),
            "endedAt": _time(attempt.ended_at),
            "cause": attempt.cause and attempt.cause.value,
            "message": attempt.message or None,
            "resumeStep": attempt.resume_step,
            "resumeSource": attempt.resume_source and attempt.resume_source.value,
            "lostSteps": attempt.lost_steps,
            "lostSeconds": None if attempt.ended_at is None else round(attempt.lost_seconds),
        }
    )


def _time(unix: float | None) -> str | None:
    return None if unix is None else format_time(unix)


def _present(fields: Mapping[str, object]) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
