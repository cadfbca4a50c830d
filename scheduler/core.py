"""The core's interface: events and the time go in, actions come out."""

import math
from collections.abc import Iterable, Mapping

from sliceway.scheduler import dispatch, expected_starts, invariants, metering
from sliceway.scheduler import events as ev
from sliceway.scheduler.actions import Action
from sliceway.scheduler.admission import cycle, queue_moves, revisions
from sliceway.scheduler.capacity import orders, report
from sliceway.scheduler.explain import Explanation, explain, explain_replica
from sliceway.scheduler.lifecycle import (
    allocation,
    attempts,
    folders,
    intervals,
    memory_room,
    replicas,
)
from sliceway.scheduler.model.slices import SlicePhase
from sliceway.scheduler.model.spec import JobSpec, QueueSpec, RevisionKey, Settings
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.stages import Phase, Stage
from sliceway.scheduler.persistence import present, record, restore
from sliceway.scheduler.persistence.schema import Record
from sliceway.scheduler.placement.fleet import STEP_WORK
from sliceway.scheduler.policy import Policy
from sliceway.scheduler.queues.equivalence import order
from sliceway.scheduler.recovery import strategies, suspicion
from sliceway.scheduler.reexplain import Reexplainer, queued_jobs, queued_replicas
from sliceway.scheduler.state import State
from sliceway.scheduler.views import (
    FleetView,
    JobSummary,
    JobView,
    QueueView,
    ReplicaView,
    fleet_view,
    job_summary,
    job_view,
    queue_views,
    replica_view,
)
from sliceway.topology.host import QUARANTINED, Health, Host
from sliceway.topology.shape import Shape


class Scheduler:
    """At each instant a driver calls `handle` for every event, then `advance`, then `decide`."""

    def __init__(self, settings: Settings | None = None, policy: Policy | None = None) -> None:
        self._state = State(settings=settings or Settings(), policy=policy or Policy())
        if half_life := self._state.policy.fair_share_half_life:
            self._state.quotas.remember_past_use(half_life)
        self._jobs = self._state.jobs
        self._cycles = 0
        self._jobs_to_explain = Reexplainer(self._state, queued_jobs)
        self._replicas_to_explain = Reexplainer(self._state, queued_replicas)

    def handle(self, event: ev.Event, now: float) -> list[Action]:
        """Take note of one event. No chips are given out here."""
        state = self._state
        if now > state.now:
            state.now = now
        dispatch.handle(state, event)
        return self._actions() if state.actions else []

    def advance(self, now: float) -> list[Action]:
        """Fire the timers that are due."""
        state = self._state
        if now > state.now:
            state.now = now
        if state.timers.may_be_due(state.now):
            dispatch.fire_due_timers(state)
        return self._actions() if state.actions else []

    def decide(self, now: float, budget: float = math.inf) -> list[Action]:
        """Repair broken gangs, admit waiting jobs, launch pods on chips that are free, and start workers.

        Once it has done `budget` units of work, each about a microsecond's, it begins no further repair or
        admission. `has_work_left` is then true, and the next call goes on from there.
        """
        state = self._state
        if now > state.now:
            state.now = now
        if state.host_records.suspects:
            suspicion.clear_unfounded(state)
        if state.to_move:
            queue_moves.try_all(state)
        if state.editing:
            _review_edits(state)
        if state.to_repair or state.to_admit or state.admitting:
            self._cycles += 1
            _give_out_chips(state, state.fleet.work.done + budget)
            if state.to_repair:
                return self._actions()  # a broken gang must not be launched or started
        if state.folders.waiting:
            folders.wake_waiting(state)
        if state.to_launch:
            for job in _drain(state.to_launch):
                dispatch.for_job(allocation.launch, state, job)
        if to_bind := state.serving.to_bind:
            state.serving.to_bind = {}
            for replica in to_bind:
                replicas.bind_if_free(state, replica)
        if state.to_start:
            for job in _drain(state.to_start):
                dispatch.for_job(attempts.start_if_ready, state, job)
        if state.fleet.emptied:
            state.fleet.forget_empty_domains()
        return self._actions() if state.actions else []

    def has_work_left(self) -> bool:
        """After `decide`: whether its budget ran out."""
        state = self._state
        return bool(state.to_repair or state.to_admit or state.admitting)

    def awaits_repair(self, job: str) -> bool:
        """Whether the budget ran out before the job's repair. Its record must not be stored until then.

        A record does not show failed slices, so a new leader would take them for sound ones.
        `take_changed` names the job once it is repaired.
        """
        return self._jobs.get(job) in self._state.to_repair

    def take_over(self, records: Iterable[tuple[str, JobSpec, Record]], now: float) -> list[Action]:
        """Go on from the records that another scheduler left, each with its job's id and spec."""
        restore.take_over(self._at(now), records)
        return self._actions()

    def next_deadline(self) -> float | None:
        """When `advance` must next be called, at the latest."""
        return self._state.timers.next()

    def job(self, job: str, now: float) -> JobView | None:
        """None once the core has forgotten the job."""
        return job_view(self._at(now), self._jobs[job]) if job in self._jobs else None

    def summary(self, job: str, now: float) -> JobSummary | None:
        return job_summary(self._jobs[job], now) if job in self._jobs else None

    def nodes_wanted(self, job: str) -> report.NodesWanted:
        """The same as `JobView.nodes`, and nothing for a job that the core has forgotten."""
        return report.wanted(self._state, self._jobs[job]) if job in self._jobs else report.NOTHING

    def stage(self, job: str) -> Stage | None:
        return self._jobs[job].stage if job in self._jobs else None

    def revision(self, job: str) -> RevisionKey | None:
        """The template and size that are in force."""
        return self._jobs[job].spec.revision if job in self._jobs else None

    def list_jobs(self, now: float) -> list[JobView]:
        """Every job, also deleted ones whose pods have not gone yet."""
        state = self._at(now)
        return [job_view(state, job) for job in state.jobs.values()]

    def started_jobs(self, now: float) -> list[JobView]:
        """The unfinished jobs that have had chips."""
        state = self._at(now)
        return [job_view(state, job) for job in state.census().started.values()]

    def reading(self, job: str, now: float) -> metering.Reading | None:
        """What the job has used. None if it has never had chips, or the core does not know it."""
        return metering.read(self._jobs[job], self._at(now).now) if job in self._jobs else None

    def readings(self, now: float, ended_since: float) -> list[metering.Reading]:
        """The same for every job but those that were deleted, or that ended before that time."""
        now = self._at(now).now
        jobs = (j for j in self._jobs.values() if j.finished_at is None or j.finished_at >= ended_since)
        return [reading for job in jobs if not job.deleted and (reading := metering.read(job, now))]

    def jobs_by_phase(self) -> dict[tuple[str, Phase], int]:
        """How many jobs each queue has in each phase. Deleted jobs do not count."""
        return dict(self._state.census().by_phase)

    def unfinished_count(self, holding_chips: bool) -> int:
        """How many unfinished jobs hold chips, or how many do not."""
        census = self._state.census()
        return census.holding_chips if holding_chips else len(census.unfinished) - census.holding_chips

    def knows(self, job: str) -> bool:
        return job in self._jobs

    def job_count(self) -> int:
        return len(self._jobs)

    def queues(self) -> dict[str, QueueView]:
        """The queues that are defined, by name."""
        return queue_views(self._state)

    def requested_chips(self) -> dict[tuple[str, str], int]:
        """The chips of the open requests for nodes, by queue and family."""
        return dict(self._state.provisioning.chips_by_queue)

    def queue_spec(self, name: str) -> QueueSpec | None:
        return self._state.quotas.queues.get(name)

    def fleet(self) -> FleetView:
        """This takes a pass over all hosts."""
        return fleet_view(self._state)

    def set_aside(self) -> dict[str, str]:
        """The hosts that are set aside other than by a quarantine, each with the reason."""
        aside = self._state.fleet.set_aside
        return {host: why for host, reasons in aside.items() for why in reasons if why != QUARANTINED}

    def chips_in_use(self, domain: str) -> int | None:
        """The domain's chips that have pods on them. None if no slice is even booked there."""
        known = self._state.fleet.domains.get(domain)
        return sum(known.occupied.values()) if known and known.slices else None

    def idle_hosts(self, shape: Shape) -> list[Host]:
        """Those with unbooked chips for a pod of this shape, healthy or not. This walks the family."""
        return [
            host
            for domain in self._state.fleet.family(shape.family).domains.values()
            for name, host in domain.hosts.items()
            if host.domain.chips_per_host - host.foreign_chips - domain.booked.get(name, 0)
            >= shape.chips_per_host
        ]

    def gangs_on(self, host: str) -> list[str]:
        """The jobs that have a ready pod of their gang on this host. Spares do not count."""
        slices = (each for each in self._state.fleet.slices_on(host) if each.phase is SlicePhase.READY)
        jobs = self._jobs
        return [each.owner for each in slices if each.owner in jobs and each not in jobs[each.owner].spares]

    def take_reexplained(self, most: int) -> list[str]:
        """Up to so many queued jobs whose explanation may have changed through others' doing.

        The rest come in later calls, and each job has its turn before any has a second.
        """
        return self._jobs_to_explain.take(most)

    def replica(self, replica: str) -> ReplicaView | None:
        """None if the core does not know the replica, or would not adopt it."""
        known = self._state.serving.replicas.get(replica)
        return replica_view(known) if known else None

    def list_replicas(self) -> list[ReplicaView]:
        return [replica_view(each) for each in self._state.serving.replicas.values()]

    def explain_replica(self, replica: str, now: float) -> Explanation:
        return explain_replica(self._at(now), self._state.serving.replicas[replica])

    def take_changed_replicas(self) -> list[str]:
        """The replicas that may have changed since the last call, forgotten ones included."""
        changed = self._state.serving.changed
        self._state.serving.changed = {}
        return list(changed)

    def take_reexplained_replicas(self, most: int) -> list[str]:
        """As `take_reexplained`, for replicas."""
        return self._replicas_to_explain.take(most)

    def check_invariants(self, now: float) -> None:
        """Raise InvariantError if the state is inconsistent. Call it only after `decide`; it is slow."""
        invariants.check(self._state, now)

    def record(self, job: str, epoch: int) -> str:
        """What the leader of this epoch stores in the job's `status.placement`."""
        return record.encode(self._jobs[job], epoch, self._state.provisioning.order_of(self._jobs[job]))

    def is_written_off(self, job: str, slice_id: int, host: str) -> bool:
        """Whether a stop may count as confirmed without an answer from this host."""
        known = self._jobs.get(job)
        fleet = self._state.fleet
        slice_ = known.owned.get(slice_id) if known else None
        if (
            known is None
            or slice_ is None
            or slice_.phase is not SlicePhase.READY
            or slice_ in known.pods.failed
        ):
            return True
        return host not in fleet.hosts or fleet.hosts[host].health is Health.FAILED or host in fleet.set_aside

    def explain(self, job: str, now: float) -> Explanation:
        """Why the job is where it is."""
        return explain(self._at(now), self._jobs[job])

    @property
    def schedule_version(self) -> int:
        """It rises whenever a forecast may have become stale."""
        return self._cycles + self._state.arrivals

    def jobs_to_forecast(self) -> list[str]:
        return expected_starts.jobs_to_forecast(self._state)

    def present(self, now: float) -> present.Present:
        """A copy for a Forecast to start from. This takes a pass over all hosts and unfinished jobs."""
        return present.copy_of(self._at(now))

    def expect_starts(self, starts: Mapping[str, float]) -> list[str]:
        """Have `explain` give a forecast's starts. Returns the jobs for which that changes something."""
        return expected_starts.replace_with(self._state, starts)

    def save_interval(self, job: str, now: float) -> float | None:
        """The computing time between the job's saves, or None if its program decides."""
        return intervals.interval(self._jobs[job], self._state.settings, now)

    def memory_interval(self, job: str, now: float) -> float | None:
        """The computing time between in-memory checkpoints, or None if it has none or counts steps."""
        return intervals.memory_interval(self._jobs[job], self._state.settings, now)

    def take_changed(self) -> list[str]:
        """The jobs that may have changed since the last call, forgotten ones included."""
        return self._state.take_changed()

    def _at(self, now: float) -> State:
        # A wall clock can step back; the core's time never does. The busiest methods repeat this.
        if now > self._state.now:
            self._state.now = now
        return self._state

    def _actions(self) -> list[Action]:
        actions = self._state.actions
        self._state.actions = []
        return actions


def _give_out_chips(state: State, most_work: float) -> None:
    """Repair gangs and run admission cycles, until none is due or the count of work reaches `most_work`."""
    work = state.fleet.work
    while state.to_repair or state.to_admit or state.admitting:
        broken = sorted(_drain(state.to_repair), key=order) if state.to_repair else []
        for index, job in enumerate(broken):
            if work.done >= most_work:
                state.to_repair |= dict.fromkeys(broken[index:])
                return
            work.done += STEP_WORK
            state.changed[job.id] = None
            dispatch.for_job(strategies.repair, state, job)
        if not state.admitting:
            _line_up(state, sorted(state.to_admit))
        while state.admitting:
            if work.done >= most_work:
                return
            family = state.admitting.pop(0)
            if not cycle.admit(state, family, most_work):
                # The other families go first, or a cycle that keeps starting over would starve them.
                _line_up(state, sorted(state.to_admit.keys() - {family, *state.admitting}))
                state.admitting.append(family)
                return
        if state.to_move:
            queue_moves.try_all(state)
        if state.editing:
            _review_edits(state)


def _review_edits(state: State) -> None:
    for job in list(state.editing):
        dispatch.for_job(revisions.review, state, job)


def _line_up(state: State, families: list[str]) -> None:
    """Give these families, which are due a cycle, the next turns."""
    for family in families:
        if state.policy.capacity:
            orders.review(state, family)
        del state.to_admit[family]
        state.admitting.append(family)
        if state.memory_room.waiting:
            memory_room.follow_hosts(state, family)


def _drain(jobs: dict[Job, None]) -> list[Job]:
    taken = list(jobs)
    jobs.clear()
    return taken
