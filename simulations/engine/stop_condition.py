"""When a run ends: at its duration, or else once every job has finished or can never start."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

from sliceway.api.durations import MAX_DURATION
from sliceway.scheduler import FINAL, Reason, Scheduler, Stage, events
from sliceway.simulations.results.accounting import Meter, summary_of
from sliceway.simulations.scenario.load import MAX_FAULTS, ResolvedScenario

# Random faults never run out, and some jobs never finish under them. So a run without a duration stops
# after this many faults in a row during which no job saved or finished.
FUTILE_FAULTS = 1000

_PERMANENT_REASONS = (Reason.QUEUE_UNAVAILABLE, Reason.OVER_LIMIT, Reason.DOES_NOT_FIT)


class StopCondition:
    """Decides when the run is over, and estimates how far it has come."""

    def __init__(self, scenario: ResolvedScenario, scheduler: Scheduler, meter: Meter) -> None:
        self.notes: list[str] = []
        self._scenario = scenario
        self._scheduler = scheduler
        self._meter = meter
        self._last_submission = max((job.submit_at for job in scenario.jobs), default=0)
        self._futile_faults = 0

    def note_progress(self) -> None:
        self._futile_faults = 0

    def note_fault(self, hit_a_gang: bool) -> None:
        if hit_a_gang or not self._meter.held:
            self._futile_faults += 1

    def share_done(self, unfinished: Collection[str], now: float) -> float:
        """For the progress bar: by time if there is a duration, else by jobs, or by work if they are few."""
        jobs = self._scenario.jobs
        if self._scenario.duration is not None:
            return now / self._scenario.duration
        if len(jobs) > 100:
            return (self._scheduler.job_count() - len(unfinished)) / len(jobs)
        done = 0.0
        for job in jobs:
            if summary := self._scheduler.summary(job.spec.name, now):
                done += 1 if summary.stage in FINAL else summary.kept_work / max(1, job.work)
        return done / len(jobs)

    def is_met(self, unfinished: Collection[str], now: float) -> bool:
        if self._scenario.duration is not None:
            return now >= self._scenario.duration
        if now > MAX_DURATION or self._meter.drawn_faults > MAX_FAULTS:
            return self._give_up(f"at the limit of 100 years or {MAX_FAULTS:,} faults")
        if now < self._last_submission:
            return False
        if not self._meter.held and all(self._can_never_start(name, now) for name in unfinished):
            return True
        if self._futile_faults >= FUTILE_FAULTS:
            return self._give_up(f"after {FUTILE_FAULTS:,} faults in which no job saved or ended")
        return False

    def _give_up(self, when: str) -> bool:
        self.notes.append(f"The run stopped {when}. Give the scenario a duration to choose its end.")
        return True

    def _can_never_start(self, name: str, now: float) -> bool:
        stage = self._scheduler.stage(name)
        if stage is not Stage.QUEUED:
            return stage is Stage.SUSPENDED
        if summary_of(self._scheduler, name, now).spec.after and self._awaits_jobs(name, now):
            return True  # unless one of those can start, and they are asked too
        if not self._without_faults.knows(name):
            spec = replace(summary_of(self._scheduler, name, now).spec, precompiles=False, after=())
            self._without_faults.handle(events.Submitted(name, spec), now)
        return self._without_faults.explain(name, now).reason in _PERMANENT_REASONS

    def _awaits_jobs(self, name: str, now: float) -> bool:
        return self._scheduler.explain(name, now).reason is Reason.AWAITING_JOBS

    @cached_property
    def _without_faults(self) -> Scheduler:
        """The same fleet with every host healthy, to ask whether repairs would let a job start."""
        scheduler = Scheduler()
        for host in self._scenario.hosts:
            scheduler.handle(events.HostChanged(host), 0)
        for queue in self._scenario.queues:
            scheduler.handle(events.QueueChanged(queue), 0)
        return scheduler
