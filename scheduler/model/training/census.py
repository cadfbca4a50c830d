"""Counts and lists of jobs, so that status and metrics need no pass over all of them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.stages import Phase, Stage


class _Entry(NamedTuple):
    """How one job was last counted."""

    queue: str
    phase: Phase | None  # None once it is deleted
    holds_chips: bool
    waits: bool


class Census:
    """It is brought up to date when it is read, at the cost of the jobs that have changed since."""

    def __init__(self) -> None:
        self.by_phase = Counter[tuple[str, Phase]]()  # by queue too
        self.running = Counter[str]()  # by queue: jobs that hold chips
        self.holding_chips = 0
        self.waiting: dict[str, dict[str, Job]] = {}  # by queue and id: queued or compiling
        self.unfinished: dict[str, Job] = {}
        self.started: dict[str, Job] = {}  # the unfinished jobs that have had chips
        self._entries: dict[str, _Entry] = {}

    def update(self, changed: Iterable[str], jobs: Mapping[str, Job]) -> None:
        for job_id in changed:
            if job_id in self._entries:
                self._remove(job_id)
            if job_id in jobs:
                self._add(jobs[job_id])

    def _add(self, job: Job) -> None:
        waits = job.stage in (Stage.QUEUED, Stage.COMPILING)
        entry = _Entry(job.queue, None if job.deleted else job.phase, bool(job.slices), waits)
        self._entries[job.id] = entry
        self._count(entry, 1)
        if waits:
            self.waiting.setdefault(job.queue, {})[job.id] = job
        if not job.finished:
            self.unfinished[job.id] = job
            if job.started_at is not None:
                self.started[job.id] = job

    def _remove(self, job_id: str) -> None:
        entry = self._entries.pop(job_id)
        self._count(entry, -1)
        if entry.waits:
            del self.waiting[entry.queue][job_id]
            if not self.waiting[entry.queue]:
                del self.waiting[entry.queue]
        self.unfinished.pop(job_id, None)
        self.started.pop(job_id, None)

    def _count(self, entry: _Entry, sign: int) -> None:
        if entry.phase is not None:
            self.by_phase[entry.queue, entry.phase] += sign
            if not self.by_phase[entry.queue, entry.phase]:
                del self.by_phase[entry.queue, entry.phase]
        if entry.holds_chips:
            self.holding_chips += sign
            self.running[entry.queue] += sign
            if not self.running[entry.queue]:
                del self.running[entry.queue]
