"""Frozen copies of the core's state. Drivers read these, and never the state itself."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from sliceway.scheduler.model.job import Attempt, Failure, Job
from sliceway.scheduler.model.ledger import Activity
from sliceway.scheduler.model.slices import SliceView, views_of
from sliceway.scheduler.model.spec import JobSpec
from sliceway.scheduler.model.stages import FINAL, Phase, Stage


@dataclass(frozen=True, slots=True, kw_only=True)
class JobView:
    id: str
    spec: JobSpec
    stage: Stage
    phase: Phase
    deleted: bool
    hold: str  # why admission is gated, or empty
    submitted_at: float
    started_at: float | None
    finished_at: float | None
    slices: tuple[SliceView, ...]  # by slice index
    spares: tuple[SliceView, ...]
    leaving: tuple[SliceView, ...]
    compiling: int | None  # the number of slices that is being compiled for
    attempt: int
    attempts: tuple[Attempt, ...]
    restarts: int
    counted_restarts: int
    preemptions: int
    first_failure: Failure | None
    last_failure: Failure | None
    step: int | None
    checkpoint_step: int | None  # None also while the folder cannot be listed
    unrestorable: tuple[int, ...]  # steps whose checkpoints failed to restore
    goodput: float | None  # None unless the job's steps and saves can be seen
    seconds: Mapping[Activity, float]

    @property
    def title(self) -> str:
        return f"{self.spec.namespace}/{self.spec.name}"

    @property
    def finished(self) -> bool:
        return self.stage in FINAL


def job_view(job: Job, now: float) -> JobView:
    return JobView(
        id=job.id,
        spec=job.spec,
        stage=job.stage,
        phase=job.phase,
        deleted=job.deleted,
        hold=job.hold,
        submitted_at=job.submitted_at,
        started_at=job.started_at,
        finished_at=job.finished_at,
        slices=views_of(job.slices),
        spares=views_of(job.spares),
        leaving=views_of(job.leaving),
        compiling=job.compiling,
        attempt=job.attempt,
        attempts=tuple(replace(attempt) for attempt in job.attempts),
        restarts=job.restarts,
        counted_restarts=job.counted_restarts,
        preemptions=job.preemptions,
        first_failure=job.first_failure,
        last_failure=job.last_failure,
        step=job.step,
        checkpoint_step=job.checkpoint_step if job.checkpoints_known else None,
        unrestorable=job.unrestorable,
        goodput=job.goodput(now) if job.shows_goodput else None,
        seconds=job.ledger.totals(now),
    )
