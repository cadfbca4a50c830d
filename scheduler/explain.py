"""Why a job is where it is, in words that its owner can act on. Worked out only when asked for."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sliceway.scheduler.admission import backfill, reservations
from sliceway.scheduler.capacity import report
from sliceway.scheduler.lifecycle import chains
from sliceway.scheduler.model.reasons import Reason
from sliceway.scheduler.model.replica import Replica, ReplicaStage
from sliceway.scheduler.model.request import Request
from sliceway.scheduler.model.slices import SlicePhase
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.revisions import Edit, EditStage
from sliceway.scheduler.model.training.stages import Stage
from sliceway.scheduler.model.workload import Workload
from sliceway.scheduler.placement.fleet import Domain
from sliceway.scheduler.placement.index import count_slices
from sliceway.scheduler.queues.accounts import Overrun
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer
from sliceway.topology import carving
from sliceway.topology.host import Health

NAMED_JOBS = 10


@dataclass(frozen=True, slots=True)
class Explanation:
    """What `status.reason`, `status.message`, `status.blockedBy` and `status.expectedStart` say."""

    reason: Reason
    message: str
    blocked_by: tuple[str, ...] = ()  # as namespace/name
    expected_start: float | None = None


def explain(state: State, job: Job) -> Explanation:
    why = _without_edit(state, job)
    if job.edit is None or job.edit.obstacle or job.stage in (Stage.SAVING, Stage.STOPPING):
        return why
    reason, news = _edit_progress(job, job.edit)
    if job.stage is Stage.QUEUED and job not in state.pending and not (job.hold or job.awaited):
        return Explanation(reason, news)
    return replace(why, message=f"{why.message}; {news}")


def _edit_progress(job: Job, edit: Edit) -> tuple[Reason, str]:
    if edit.stage is EditStage.CHECKING:
        return Reason.HELD, "its edit is being checked"
    delay = f"; {job.pods.start_delay}" if job.pods.start_delay else ""
    if edit.stage is EditStage.COMPILING:
        return Reason.COMPILING, f"compiling {job.describe(edit.spec, edit.compilation.size)}{delay}"
    awaited = "its next save to memory" if edit.awaited_save else f"its new pods{delay}"
    return Reason.STARTING, f"{job.describe(edit.spec)} waits for {awaited}"


def _without_edit(state: State, job: Job) -> Explanation:
    if job.awaited and job.stage is Stage.QUEUED:
        return _awaiting(state, job)
    if not state.policy.capacity:
        return _by_stage(state, job)
    asking = report.progress(state, job)
    if asking and job.stage is Stage.QUEUED:
        holds = f" and holds {len(job.spares)}" if job.spares else ""
        return Explanation(Reason.PROVISIONING, f"needs {_slices(job, job.spec.slices)}{holds}; {asking}")
    why = _by_stage(state, job)
    lacks_nodes = why.reason in (Reason.DOES_NOT_FIT, Reason.NO_ROOM) or (
        why.reason is Reason.SHRUNK and len(job.spares) < job.missing_slices
    )
    more = asking or (report.obstacle(state, job) if lacks_nodes else "")
    return replace(why, message=f"{why.message}; {more}") if more else why


def _awaiting(state: State, job: Job) -> Explanation:
    absent = [name for name in job.awaited if chains.predecessor(state, job, name) is None]
    message = f"waiting for {_some(job.awaited)} to succeed"
    if absent:
        message += f"; {_some(absent)} {'does' if len(absent) == 1 else 'do'} not exist yet"
    if job.hold:
        message += f"; also, {job.hold}"
    titles = tuple(f"{job.spec.namespace}/{name}" for name in job.awaited[:NAMED_JOBS])
    return Explanation(Reason.AWAITING_JOBS, message, titles, state.expected_starts.get(job.id))


def _some(names: Sequence[str]) -> str:
    more = len(names) - NAMED_JOBS
    return ", ".join(names[:NAMED_JOBS]) + (f" and {more} more" if more > 0 else "")


def _by_stage(state: State, job: Job) -> Explanation:
    size = _slices(job, len(job.slices))
    match job.stage:
        case Stage.QUEUED:
            why = _waiting(state, job)
            # A reservation's start leaves out the waiting jobs that will come to be ahead of this one.
            return replace(why, expected_start=state.expected_starts.get(job.id) or why.expected_start)
        case Stage.COMPILING:
            delay = f"; {job.pods.start_delay}" if job.pods.start_delay else ""
            return Explanation(
                Reason.COMPILING, f"compiling for {_slices(job, job.spec.slices)}; it holds no chips{delay}"
            )
        case Stage.LAUNCHING:
            return _launching(state, job, size)
        case Stage.RUNNING if job.pods.silent:
            return Explanation(
                Reason.AGENTS_SILENT, f"running on {size}; {len(job.pods.silent)} of its agents are silent"
            )
        case Stage.RUNNING if job.missing_slices:
            return Explanation(
                Reason.SHRUNK,
                f"running on {size}; it grows to {job.spec.slices} when slices are free{_stragglers(job)}",
            )
        case Stage.RUNNING:
            return Explanation(Reason.RUNNING, f"running on {size}{_stragglers(job)}")
        case Stage.SAVING:
            return Explanation(Reason.SAVING, f"saving before it stops: {job.current.message}")
        case Stage.STOPPING:
            return Explanation(Reason.STOPPING, f"stopping its workers: {job.current.message}")
        case Stage.SUSPENDED:
            return Explanation(Reason.SUSPENDED, "suspended; set spec.suspend to false to resume")
        case Stage.SUCCEEDED:
            return Explanation(Reason.SUCCEEDED, "every worker exited 0")
        case Stage.FAILED if job.ending:
            return Explanation(job.ending.reason, job.ending.message)
    return Explanation(Reason.CANCELLED, "cancelled")


def explain_replica(state: State, replica: Replica) -> Explanation:
    match replica.stage:
        case ReplicaStage.QUEUED:
            why = _waiting(state, replica)
            if why.reason in (Reason.NO_ROOM, Reason.AT_LIMIT, Reason.RESERVED):
                return replace(why, message=why.message + _serving_advice(state, replica, why.reason))
            return why
        case ReplicaStage.CLAIMED:
            [claim] = replica.slices
            leaving = (each for each in state.fleet.domains[claim.domain].slices if not each.booked)
            others = _titles(state, {each.owner: None for each in leaving if {*each.hosts} & {*claim.hosts}})
            message = f"waiting for the pods of {', '.join(others) or 'others'} to end"
            return Explanation(Reason.AWAITING_CHIPS, message, others)
        case ReplicaStage.BOUND:
            return Explanation(
                Reason.RUNNING, f"bound to {_slices(replica, 1)}{_host_trouble(state, replica)}"
            )
    cause = f"preempted by {replica.evicted_by}" if replica.evicted_by else "its pods are being deleted"
    return Explanation(Reason.STOPPING, cause)


def _serving_advice(state: State, replica: Replica, reason: Reason) -> str:
    usage = state.quotas.of(replica)
    advice = ""
    if reason is not Reason.AT_LIMIT and not state.quotas.is_within_quota(replica):
        advice = (
            f"; queue {replica.queue} uses {usage.used} {replica.family} chips of a quota of {usage.quota}, "
            "so this replica would have to borrow"
        )
    if len(replica.service.revisions) > 1:
        advice += (
            "; it is part of a rolling update, and the old replicas keep their chips until it is ready: "
            "set maxUnavailable to 1 or more, or make room for one more replica"
        )
    return advice


def _host_trouble(state: State, replica: Replica) -> str:
    for name in replica.slices[0].hosts:
        host = state.fleet.hosts.get(name)
        if host is None or host.health in (Health.FAILED, Health.DRAINING):
            trouble = f"is {host.health}" if host else "was removed"
            return f"; host {name} {trouble}, and the replica keeps its quota until its pods are deleted"
    return ""


def _slices(job: Workload, count: int) -> str:
    return f"{count} x {job.spec.shape.name}"


def _stragglers(job: Job) -> str:
    if not job.progress.stragglers:
        return ""
    worst = job.progress.stragglers[0]
    others = (
        f", and {len(job.progress.stragglers) - 1} more are slow too"
        if len(job.progress.stragglers) > 1
        else ""
    )
    return f"; {worst.host} (rank {worst.rank}) takes {worst.ratio:.1f} times as long as its peers{others}"


def _launching(state: State, job: Job, size: str) -> Explanation:
    after = f", after: {job.current.message}" if job.attempts.recovering and job.attempts.recent else ""
    if (until := state.timers.get(Timer.BACKOFF, job.id)) is not None:
        why = f"backing off after {job.failures.in_a_row} failures in a row"
        return Explanation(Reason.BACKING_OFF, why + after, expected_start=until)
    if writer := job.checkpoints.wait.writer:
        why = f"waiting for {writer} to stop, because it may still be saving to the same checkpoint folder"
        return Explanation(Reason.CHECKPOINT_FOLDER_IN_USE, why, (writer,))
    if job.checkpoints.wait.problem and all(slice_.phase is SlicePhase.READY for slice_ in job.slices):
        return Explanation(
            Reason.CHECKPOINTS_UNAVAILABLE, f"waiting, and using no restarts: {job.checkpoints.wait.problem}"
        )
    claimed = [slice_ for slice_ in job.slices if slice_.phase is SlicePhase.NONE]
    if claimed:
        leaving = (p for slice_ in claimed for p in state.fleet.domains[slice_.domain].slices if not p.booked)
        others = _titles(state, {slice_.owner: None for slice_ in leaving} or {job.id: None})
        return Explanation(
            Reason.AWAITING_CHIPS, f"waiting for the pods of {', '.join(others)} to end{after}", others
        )
    delay = f"; {job.pods.start_delay}" if job.pods.start_delay else ""
    return Explanation(Reason.STARTING, f"starting {size}{after}{delay}")


def _titles(state: State, jobs: dict[str, None]) -> tuple[str, ...]:
    return tuple(sorted(state.workload(each).title for each in jobs)[:NAMED_JOBS])


def _waiting(state: State, job: Workload) -> Explanation:
    """The first thing that keeps a queued job from starting, most lasting first."""
    if job.hold:
        return Explanation(Reason.HELD, job.hold)
    if refusal := state.quotas.refusal(job, job.queue):
        return Explanation(Reason.QUEUE_UNAVAILABLE, refusal)
    usage = state.quotas.of(job)
    count = job.spec.fewest_slices
    chips = count * job.spec.shape.chips
    needs = f"needs {_slices(job, count)}" + (f" within one {job.spec.within}" if job.spec.within else "")
    lasting = usage.lasting_overrun(chips)
    if lasting and not lasting.is_kept:
        return Explanation(Reason.OVER_LIMIT, f"{needs} ({chips} chips), but {_limit(job, lasting)}")
    allowed = state.resource_quotas.room(job.spec.namespace, job.spec.quota_usage)
    if allowed and allowed.slices < count:
        return Explanation(Reason.HELD, allowed.shortfall(count))
    fits = state.indexes.get(job.request, include_releasing=True)
    if fits.capacity() < count:
        return Explanation(Reason.DOES_NOT_FIT, f"{needs}; {_shortfall(state, job)[0]}")
    if lasting:
        return Explanation(Reason.OVER_LIMIT, f"{needs} ({chips} chips), but {_kept(state, job, lasting)}")
    reservation = reservations.of(state, job)
    start = backfill.expected_start(state, reservation) if reservation else math.inf
    expected = start if start < math.inf else None
    for overrun in usage.overruns(chips):
        if overrun.is_kept and fits.available() < count:
            continue
        full = overrun.account
        users = [usage] if full is usage else [e for e in state.quotas.users(job.family) if e.is_in(full)]
        holders = _titles(state, {other.id: None for each in users for other in each.holders})
        why = (
            _kept(state, job, overrun) if overrun.is_kept else f"{_limit(job, overrun)} and uses {full.used}"
        )
        return Explanation(Reason.AT_LIMIT, f"{needs} ({chips} chips); {why}", holders, expected)
    if fits.available() >= count and (ahead := _reserved_for(state, job)):
        advice = "a timeLimit that ends before that job can start would let this one pass"
        message = f"{needs}; the free chips are reserved for {ahead.title}, which is ahead in line"
        message += "" if job.serves else f"; {advice}"
        return Explanation(Reason.RESERVED, message, (ahead.title,))
    shortfall, holders = _shortfall(state, job)
    return Explanation(Reason.NO_ROOM, f"{needs}; {shortfall}", holders, expected)


def _limit(job: Workload, overrun: Overrun) -> str:
    full = overrun.account
    above = "" if full.queue == job.queue else f", which {job.queue} is under,"
    return f"queue {full.queue}{above} has a limit of {full.limit} {job.family} chips"


def _kept(state: State, job: Workload, overrun: Overrun) -> str:
    own = state.quotas.of(job)
    lenders = [
        each.queue
        for each in state.quotas.family(job.family).keepers
        if each.is_in(overrun.account) and not own.is_in(each) and each.claimed < each.kept
    ]
    named = f"queue {_some(sorted(lenders))}" if lenders else "other queues"
    return f"it would have to borrow {job.family} chips that the lendingLimit of {named} keeps idle"


def _reserved_for(state: State, job: Workload) -> Workload | None:
    """The first workload whose reservation binds this job, and covers free chips that the job could use."""

    def free_slices(*excluding: Request) -> int:
        return sum(
            group.available for group in state.indexes.get(job.request, True, excluding).groups.values()
        )

    for each in reservations.in_order(state, job.family):
        if each.workload is job:
            break
        binds, _ = backfill.split_reservations(state, job, [each])
        if binds and free_slices(each.workload.request) < free_slices():
            return each.workload
    return None


def _shortfall(state: State, job: Workload) -> tuple[str, tuple[str, ...]]:
    """The survey's message, and the jobs in the way. It is cached, because it takes a pass over the fleet."""
    version = state.fleet.family(job.family).version
    key = (job.request, job.queue, job.spec.priority, job.spec.preempts)
    known_at, known = state.shortfalls.get(job.family, (-1, {}))
    if known_at != version:
        known = {}
        state.shortfalls[job.family] = (version, known)
    if key not in known:
        fits = state.indexes.get(job.request, include_releasing=True)
        domains = (fits.cache.domains[name] for name in fits.by_domain)
        holders = {slice_.owner: None for domain in domains for slice_ in domain.slices if slice_.booked}
        known[key] = (_survey(state, job), _titles(state, holders))
    return known[key]


def _survey(state: State, job: Workload) -> str:
    """How many slices are free, and what keeps each of the others from the job."""
    fits = state.indexes.get(job.request, include_releasing=True)
    tally = Counter[str]()
    examples = dict[str, str]()
    free = 0
    scattered = 0
    for domain in sorted(fits.cache.domains.values(), key=lambda each: each.name):
        layout = carving.layout(domain.info, domain.ranked, job.spec.shape)
        installed = count_slices(layout, dict.fromkeys(domain.hosts, domain.info.chips_per_host))
        fit = fits.by_domain.get(domain.name)
        usable = fit.capacity if fit else 0
        if installed > usable:
            why, host = _why_unusable(state, job, domain)
            tally[why] += installed - usable
            examples.setdefault(why, f" ({host})")
        if fit:
            free += fit.available
            if fit.available < usable:
                tally[_holder(state, job, domain)] += usable - fit.available
                scattered += sum(domain.free(include_releasing=True).values())
    if not free and not tally:
        return _absent(state, job)
    parts = [
        f"{free} free",
        *(f"{count} {why}{examples.get(why, '')}" for why, count in tally.most_common(5)),
    ]
    if not tally and not job.spec.within:
        return f"the fleet has only {free}"
    if job.spec.within and free:
        parts[0] += f" (at most {fits.available()} in one {job.spec.within})"
    if not free and scattered >= job.spec.shape.chips:
        why = (
            "and no running job can be moved at a gain"
            if state.policy.defragment
            else "since running jobs are not moved"
        )
        parts.append(f"and {scattered} chips lie free in parts too small, {why}")
    return ", ".join(parts)


def _absent(state: State, job: Workload) -> str:
    domains = [each for each in state.fleet.family(job.family).domains.values() if each.hosts]
    sizes = sorted({len(each.hosts) * each.info.chips_per_host for each in domains})
    if not sizes:
        return f"the fleet has no {job.family} hosts"
    return (
        f"no domain can give that shape; the {job.family} domains have {', '.join(map(str, sizes[:8]))} chips"
    )


def _why_unusable(state: State, job: Workload, domain: Domain) -> tuple[str, str]:
    for name, host in sorted(domain.hosts.items()):
        if host.health is not Health.HEALTHY:
            return f"with a {host.health} host", f"{name}: {host.reason}" if host.reason else name
        if aside := state.fleet.set_aside.get(name):
            return f"with a host that is {next(iter(aside))}", name
        if host.end and job.request.outlasts is not None and host.end.drains_at <= job.request.outlasts:
            return "with a host that ends before the timeLimit of this job, which has no checkpoint.dir", name
        if host.foreign_chips:
            return "with chips held by other pods", name
        if job.spec.constraints and (unschedulable_reason := job.spec.constraints.unschedulable_reason(host)):
            return f"with a host that {unschedulable_reason}", name
    return f"with no label for the network level {job.spec.within}", domain.name


def _holder(state: State, job: Workload, domain: Domain) -> str:
    others = [state.workload(slice_.owner) for slice_ in domain.slices if slice_.booked]
    if any(other.resists_eviction for other in others):
        return "in use by serving replicas whose eviction was refused"
    if any(other.queue != job.queue for other in others):
        return "in use by other queues"
    if any(other.serves for other in others):
        return "in use by serving replicas"
    highest = max((other.spec.priority for other in others), default=job.spec.priority)
    if highest < job.spec.priority and not job.spec.preempts:
        return "in use by lower priorities, which its PriorityClass does not preempt"
    if highest < job.spec.priority:
        return "in use by lower priorities, which alone are not enough"
    return "in use by higher priorities" if highest > job.spec.priority else "in use at the same priority"
