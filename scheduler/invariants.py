"""What must hold after every decision, worked out afresh from the jobs and not from the indexes."""

import math
from collections import Counter

from sliceway.scheduler.admission.promises import RECHECK_SECONDS
from sliceway.scheduler.model.reasons import WarningReason
from sliceway.scheduler.model.replica import Replica, ReplicaStage
from sliceway.scheduler.model.slices import Slice, SlicePhase
from sliceway.scheduler.model.training.job import MOST_MOVES, Job
from sliceway.scheduler.model.training.revisions import EditStage
from sliceway.scheduler.model.training.stages import WITH_WORKERS, Stage
from sliceway.scheduler.queues import audit
from sliceway.scheduler.recovery.suspicion import SUSPECT
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer
from sliceway.topology import carving
from sliceway.topology.host import Health


class InvariantError(AssertionError):
    """The core's state is inconsistent, which is a bug."""


def check(state: State, now: float) -> None:
    live = [job for job in state.jobs.values() if job.owned or not job.finished or job.finished_at == now]
    replicas = list(state.serving.replicas.values())
    _check_owners(state, [*live, *replicas])
    _check_replicas(state, replicas)
    _check_suspects(state)
    for problem in audit.problems(state.quotas):
        raise InvariantError(problem)
    _check_node_orders(state)
    for job in live:
        _check_no_silent_step_back(job)
        _check_edits(state, job)
        _check_gang(state, job)
        _check_deadline(state, job)
        _require(job.meter.chips == job.chips_held, f"{job.title}: its meter has missed a change of chips")
        end = now if job.finished_at is None else job.finished_at
        total = sum(job.ledger.totals(now).values())
        wall = end - job.submitted_at
        _require(
            math.isclose(total, wall, abs_tol=1e-3), f"{job.title}: its ledger has {total} s of {wall} s"
        )


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise InvariantError(otherwise)


def _check_owners(state: State, jobs: list[Job | Replica]) -> None:
    booked = Counter[str]()
    occupied = Counter[str]()
    used = Counter[tuple[str, str]]()
    for job in jobs:
        for slice_ in job.owned.values():
            chips = dict.fromkeys(slice_.hosts, slice_.chips_per_host)
            if slice_.booked:
                booked.update(chips)
                if job.stage is not ReplicaStage.TERMINATING:
                    used[job.queue, job.family] += job.spec.shape.chips
            if slice_.phase is not SlicePhase.NONE:
                occupied.update(chips)
    for what, counted in (("booked", booked), ("occupied", occupied)):
        books = Counter[str]()
        for domain in state.fleet.domains.values():
            books.update(getattr(domain, what))
        _require(books == counted, f"the fleet's {what} chips differ from the jobs'")
        for name, chips_held in counted.items():
            host = state.fleet.hosts.get(name)
            _require(not host or chips_held <= host.domain.chips_per_host, f"{name} has chips {what} twice")
    for (queue, family), total in used.items():
        _require(state.quotas.get(queue, family).used == total, f"queue {queue}'s use of {family} is wrong")


def _check_replicas(state: State, replicas: list[Replica]) -> None:
    """Each holds what its stage says, and none waits without a deadline or a reason."""
    served = Counter[tuple[str, str]]()
    for replica in replicas:
        title, stage, slice_ = replica.title, replica.stage, replica.slice
        if slice_ is None:
            _require(stage in (ReplicaStage.QUEUED, ReplicaStage.TERMINATING), f"{title} has no slice")
            may_wait = not replica.hold and state.quotas.refusal(replica, replica.queue) is None
            should_wait = stage is ReplicaStage.QUEUED and may_wait
            _require((replica in state.pending) == should_wait, f"{title} is wrongly in or out of its queue")
        elif replica.is_stopping:
            has_deadline = state.timers.get(Timer.REPLICA, replica.id) is not None
            _require(slice_.booked != has_deadline, f"others could wait for {title} for ever")
        else:
            _require(slice_.booked, f"{title} is {stage} on chips that it has not booked")
            served[replica.queue, replica.family] += replica.spec.shape.chips
        if slice_ and stage is ReplicaStage.CLAIMED:
            _require(_is_legal(state, replica, slice_), f"{title} has an illegal slice: {slice_}")
            leaving = any(not other.booked for other in state.fleet.domains[slice_.domain].slices)
            _require(leaving, f"{title} waits for chips that nobody is leaving")
    _require(served == +state.served, "the chips that serving holds are miscounted")


def _check_gang(state: State, job: Job) -> None:
    if job.yielding:
        is_stopping = job.stage in (Stage.SAVING, Stage.STOPPING) and not job.attempts.stopped
        _require(is_stopping, f"{job.title} is {job.stage} on slices that it has given up")
    _require(job.moves <= MOST_MOVES, f"{job.title} was moved {job.moves} times")
    held = {*job.slices, *job.spares, *job.leaving}
    _require(held == set(job.owned.values()), f"{job.title} has lost track of a slice")
    if job.stage not in WITH_WORKERS and job.stage is not Stage.LAUNCHING:
        _require(
            not job.slices and (job.awaits_nodes or not job.spares),
            f"{job.title} holds chips while {job.stage}",
        )
    if job.stage not in (Stage.LAUNCHING, Stage.RUNNING):
        return
    _require(job.spec.fewest_slices <= len(job.slices) <= job.spec.slices, f"{job.title} has part of a gang")
    groups = {job.request.group_of(state.fleet.domains[slice_.domain].info) for slice_ in job.slices}
    _require(len(groups) == 1, f"{job.title} is not within one {job.spec.within}")
    for slice_ in job.slices:
        _require(
            slice_.booked and _is_legal(state, job, slice_), f"{job.title} has an illegal slice: {slice_}"
        )
        _require(
            job.stage is Stage.LAUNCHING or slice_.phase is SlicePhase.READY, f"{job.title} runs without pods"
        )


def _is_legal(state: State, job: Job | Replica, slice_: Slice) -> bool:
    domain = state.fleet.domains[slice_.domain]
    hosts = set(slice_.hosts)
    if any(host not in domain.hosts or domain.hosts[host].health is Health.FAILED for host in hosts):
        return False
    layout = carving.layout(domain.info, domain.ranked, job.spec.shape)
    units = [unit for unit in layout.units if hosts.issuperset(unit)]
    return len(units) == layout.units_per_slice and sum(map(len, units)) == len(slice_.hosts)


_DEADLINES = {
    Stage.COMPILING: (Timer.COMPILE,),
    Stage.SAVING: (Timer.SAVE,),
    Stage.STOPPING: (Timer.STOP, Timer.SETTLE),
    Stage.LAUNCHING: (Timer.LAUNCH,),
}


def _check_deadline(state: State, job: Job) -> None:
    if job.stage is Stage.LAUNCHING and job.checkpoints.wait.writer:
        _require(job in state.folders.waiting, f"{job.title} waits for a folder, and nothing will wake it")
    elif job.stage is Stage.LAUNCHING and job.held_since is None:
        # It waits for other pods to go, and their jobs have the deadlines.
        domains = [state.fleet.domains[slice_.domain] for slice_ in job.slices]
        leaving = job.leaving or any(not other.booked for domain in domains for other in domain.slices)
        _require(leaving, f"{job.title} waits for chips that nobody is leaving")
    elif timers := _DEADLINES.get(job.stage):
        running = any(state.timers.get(timer, job.id) is not None for timer in timers)
        _require(running, f"{job.title} is {job.stage} with no deadline")


def _check_suspects(state: State) -> None:
    """Containment: a healthy host is set aside only for a while, and not for a job that came to nothing."""
    for host, reasons in state.fleet.set_aside.items():
        if SUSPECT in reasons:
            accuser = state.jobs.get(state.host_records.suspects.get(host, ""))
            stands = accuser and accuser.stage not in (Stage.FAILED, Stage.CANCELLED)
            _require(stands, f"{host} is under suspicion on the word of no live job")
            _require(
                state.timers.get(Timer.SUSPICION, host) is not None, f"{host} is under suspicion for ever"
            )


def _check_no_silent_step_back(job: Job) -> None:
    if len(job.attempts.recent) < 2:
        return
    last = job.attempts.recent[-2]
    saved = max((step for step in (last.saved_step, last.resume_step) if step is not None), default=None)
    if saved is None:
        return
    resumed = job.current.resume_step
    _require(
        (resumed is not None and resumed >= saved) or WarningReason.STEP_BACK in job.warnings,
        f"{job.title} saved step {saved} and then resumed from {resumed}, with no warning",
    )


def _check_edits(state: State, job: Job) -> None:
    """A job that waits is in the queue that it names, and one that passed another keeps its promise."""
    if job.queue != job.spec.queue:
        _require(
            job.stage in WITH_WORKERS or job.slices,
            f"{job.title} waits in queue {job.queue}, which it does not name",
        )
        _require(
            WarningReason.EDIT_DEFERRED in job.warnings, f"{job.title} is not told that it has not moved"
        )
    most = max(job.spec.most_slices, job.edit.spec.most_slices if job.edit else 0)
    if job.stage is Stage.RUNNING:
        is_proving = job.edit and job.edit.stage is not EditStage.PROVED
        _require(
            is_proving or len(job.slices + job.spares) <= most, f"{job.title} holds more than it asks for"
        )
        _require(
            all(each.serial >= job.revision.oldest_serial for each in job.slices),
            f"{job.title} runs in pods of an earlier template",
        )
    if job.stage is Stage.RUNNING and job.outlasts_a_promise:
        due = state.now + max(0, min(job.promises.values()) - job.time_held(state.now))
        checked = state.timers.get(Timer.PROMISE, job.id)
        is_watched = checked is not None and checked <= due + RECHECK_SECONDS + 1e-3
        _require(is_watched, f"{job.title} could run past the time that it promised")


def _check_node_orders(state: State) -> None:
    """Only a job that waits for slices asks for nodes, for no more than it lacks, and not for ever."""
    asked = Counter[object]()
    for family, orders in state.provisioning.orders.items():
        for job, order in orders.items():
            _require(job in state.pending and order.requests, f"{job.title} has an order for nothing")
            has = len(job.slices) + len(job.spares)
            _require(has + order.coming <= job.full_size, f"{job.title} asks for more than it lacks")
            woken = state.timers.get(Timer.CAPACITY, family)
            for request in order.requests.values():
                asked[request.source] += job.spec.shape.chips
                is_watched = woken is not None and woken <= order.deadlines[request.source]
                _require(is_watched, f"{job.title} could wait for nodes for ever")
    _require(asked == state.provisioning.chips_by_source, "the chips asked of the sources are miscounted")
