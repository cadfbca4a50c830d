"""The part of a record that says how many chip-seconds a job has used."""

from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.meter import Meter
from sliceway.scheduler.persistence.schema import MeterRecord, Record


def store(job: Job) -> MeterRecord | None:
    meter, ledger = job.meter, job.ledger
    if not meter.last_chips:
        return None
    held = (meter.chips, meter.since, meter.chip_seconds, meter.last_chips, meter.last_queue)
    return MeterRecord(*held, ledger.chips, ledger.chip_seconds)


def load_into(job: Job, record: Record) -> None:
    """Call this once the job has its ledger."""
    if saved := record.memory.meter or _estimate(job, record):
        job.meter = Meter(saved.chips, saved.since, saved.chip_seconds, saved.last_chips, saved.last_queue)
        job.ledger.chips = saved.gang_chips
        job.ledger.chip_seconds = saved.productive_chip_seconds


def _estimate(job: Job, record: Record) -> MeterRecord | None:
    """The first release had no meter. An unfinished job is taken to have had its full size so far."""
    stored = record.memory
    if stored.started_at is None or stored.finished_at is not None:
        return None
    each = job.spec.shape.chips
    full = job.spec.slices * each
    return MeterRecord(
        chips=0 if stored.held_since is None else len(record.slices + record.spares) * each,
        since=stored.ledger.since if stored.held_since is None else stored.held_since,
        chip_seconds=max(0, stored.held_seconds) * full,
        last_chips=full,
        last_queue=stored.queue or job.spec.queue,
        gang_chips=len(record.slices) * each,
        productive_chip_seconds=max(0, stored.ledger.work) * full,
    )
