"""When a run ends: at its duration, or else once every job has ended or can never get anywhere."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

from sliceway.api.durations import MAX_DURATION
from sliceway.scheduler.core import Scheduler
from sliceway.scheduler.events import HostChanged, QueueChanged, Submitted
from sliceway.scheduler.model.stages import Stage
from sliceway.simulations.results.accounting import Meter
from sliceway.simulations.scenario.load import MAX_FAULTS, ResolvedScenario

# Random faults never run out, and some jobs never finish under them.
FUTILE_FAULTS = 1000

_FINAL_REASONS = ("QueueUnavailable", "OverLimit", "DoesNotFit")


class StopCondition:
    def __init__(self, scenario: ResolvedScenario, scheduler: Scheduler, meter: Meter) -> None:
        self.notes: list[str] = []
        self._scenario = scenario
        self._scheduler = scheduler
        self._meter = meter
        self._futile_faults = 0

    def note_progress(self) -> None:
        self._futile_faults = 0

    def note_fault(self, hit_a_gang: bool) -> None:
        if hit_a_gang or not self._meter.held:
            self._futile_faults += 1

    def share_done(self, unfinished: Collection[str], now: float) -> float:
        if self._scenario.duration is not None:
            return now / self._scenario.duration
        if len(self._scenario.jobs) > 100:
            return (len(self._scheduler.jobs) - len(unfinished)) / len(self._scenario.jobs)
        jobs = [(self._scheduler.jobs.get(each.spec.name), each.work) for each in self._scenario.jobs]
        shares = [
            1 if job.finished else job.ledger.kept_work(now) / max(1, work) for job, work in jobs if job
        ]
        return sum(shares) / len(jobs)

    def has_come(self, unfinished: Collection[str], now: float) -> bool:
        if self._scenario.duration is not None:
            return now >= self._scenario.duration
        if now > MAX_DURATION or self._meter.drawn_faults > MAX_FAULTS:
            return self._give_up(f"at the limit of 100 years or {MAX_FAULTS:,} faults")
        if len(self._scheduler.jobs) < len(self._scenario.jobs):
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
        job = self._scheduler.jobs[name]
        if job.stage is not Stage.QUEUED:
            return job.stage is Stage.SUSPENDED
        if name not in self._unbroken.jobs:
            self._unbroken.handle(Submitted(name, replace(job.spec, precompiles=False)), now)
        return self._unbroken.explain(name, now).reason in _FINAL_REASONS

    @cached_property
    def _unbroken(self) -> Scheduler:
        """The same fleet without faults, for asking whether repairs would help a job. It never decides."""
        scheduler = Scheduler()
        for host in self._scenario.hosts:
            scheduler.handle(HostChanged(host), 0)
        for queue in self._scenario.queues:
            scheduler.handle(QueueChanged(queue), 0)
        return scheduler
