"""What each job has used so far, for a driver that keeps accounts."""

from typing import NamedTuple

from sliceway.scheduler.model.training.job import Job


class Reading(NamedTuple):
    """A job's totals since it was submitted. They are in its record, so a new leader reads the same."""

    id: str
    queue: str
    namespace: str
    family: str
    held: float  # chip-seconds
    productive: float  # chip-seconds; it falls when work is lost
    chips: int  # that it holds, or last held
    until: float  # when it last held them
    started_at: float
    finished_at: float | None


def read(job: Job, now: float) -> Reading | None:
    """None if the job has never had chips. One that holds rented slices, and no pods yet, reads zero."""
    meter = job.meter
    if job.started_at is None or (job.finished_at is not None and not meter.last_chips):
        return None
    return Reading(
        id=job.id,
        queue=job.queue if meter.chips else meter.last_queue,
        namespace=job.spec.namespace,
        family=job.family,
        held=meter.total(now),
        productive=job.ledger.kept_chip_seconds(now),
        chips=meter.chips or meter.last_chips,
        until=now if meter.chips else meter.since,
        started_at=job.started_at,
        finished_at=job.finished_at,
    )
