"""The life of a serving replica: it waits, claims a slice, is bound to it, and ends.

The core stores nothing about a replica. Its bound pods are its record, and a new leader adopts those.
A bound replica is left to Kubernetes when its host fails or is drained.
"""

from sliceway import backoff
from sliceway.scheduler.actions import Bind, EvictReplica
from sliceway.scheduler.events import ReplicaChanged
from sliceway.scheduler.lifecycle import allocation, attempts
from sliceway.scheduler.model.replica import Replica, ReplicaStage, Service
from sliceway.scheduler.model.request import request_for
from sliceway.scheduler.model.slices import Slice, SlicePhase, views_of
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.workload import Workload
from sliceway.scheduler.placement.index import usable_layout
from sliceway.scheduler.placement.select import Site
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer
from sliceway.topology.shape import Carve

# How long a service is spared after a refused eviction. It doubles with each further refusal.
FIRST_REPRIEVE_SECONDS = 30
LONGEST_REPRIEVE_SECONDS = 3600
# An evicted pod gets no more grace than this, and nobody waits longer for the chips of one that is ending.
LONGEST_GRACE_SECONDS = 600
# Replicas that leave within this share of `grow_delay`, as in one scale-down, free their chips together.
_TOGETHER = 0.1
RELABELLED = "in use by a serving pod from its earlier domain"
_UNBOUND = (ReplicaStage.QUEUED, ReplicaStage.CLAIMED)


def changed(state: State, event: ReplicaChanged) -> None:
    """Add a replica, or replace one that is edited while it has no pods on hosts, or is bound elsewhere."""
    known = state.serving.replicas.get(event.replica)
    created_at = state.now if event.created_at is None else min(event.created_at, state.now)
    if known:
        if known.stage in _UNBOUND:
            if not event.hosts and (known.spec, known.hold) == (event.spec, event.hold):
                return
        elif known.is_stopping or not event.hosts or set(event.hosts) == set(known.slices[0].hosts):
            return
        created_at = known.submitted_at
        gone(state, known)
    replica = _add(state, event, created_at)
    if known:
        replica.arrival = known.arrival
    if not event.hosts:
        wait(state, replica)
    elif site := _site_of_pods(state, replica, event.hosts):
        _adopt(state, replica, site)
    else:
        gone(state, replica)


def _add(state: State, event: ReplicaChanged, created_at: float) -> Replica:
    spec = event.spec
    title = f"{spec.namespace}/{spec.service or spec.name}"
    service = state.serving.services.get(title) or state.serving.services.setdefault(title, Service(title))
    service.revisions[spec.revision] += 1
    state.arrivals += 1
    replica = state.serving.replicas[event.replica] = Replica(
        id=event.replica,
        spec=spec,
        request=request_for(spec.shape, spec.constraints, None),
        queue=spec.queue,
        arrival=state.arrivals,
        submitted_at=created_at,
        hold=event.hold,
        service=service,
    )
    return replica


def wait(state: State, replica: Replica) -> None:
    """Put a replica that has no slice in its queue, if it may use that."""
    _enter(state, replica, ReplicaStage.QUEUED)
    state.serving.waiting.setdefault(replica.queue, {})[replica] = None
    state.pending.leave(replica)
    if not replica.hold and state.quotas.refusal(replica, replica.queue) is None:
        state.pending.join(replica)
    state.to_admit[replica.family] = None


def claim(state: State, replica: Replica, site: Site) -> Slice:
    _stop_waiting(state, replica)
    slice_ = Slice(replica.id, replica.next_slice, replica.next_slice, *site)
    replica.next_slice += 1
    replica.slices = [slice_]
    replica.owned[slice_.id] = slice_
    state.fleet.book(slice_)
    _charge(state, replica, 1)
    state.headroom[replica.family].use(replica.request)
    _enter(state, replica, ReplicaStage.CLAIMED)
    state.serving.to_bind[replica] = None
    return slice_


def bind_if_free(state: State, replica: Replica) -> None:
    if replica.stage is ReplicaStage.CLAIMED and state.fleet.can_occupy(replica.slices[0]):
        _occupy(state, replica)
        state.actions.append(Bind(replica.id, views_of(replica.slices)[0]))


def give_up_claim(state: State, replica: Replica) -> None:
    _drop_slice(state, replica)
    wait(state, replica)


def _occupy(state: State, replica: Replica) -> None:
    [slice_] = replica.slices
    state.fleet.occupy(slice_)
    slice_.phase = SlicePhase.READY
    replica.held_since = state.now
    replica.victims = ()
    _enter(state, replica, ReplicaStage.BOUND)


def _site_of_pods(state: State, replica: Replica, hosts: tuple[str, ...]) -> Site | None:
    """Where pods that are bound already lie. None if they cannot count as a replica of their queue."""
    fleet = state.fleet
    queue = state.quotas.queues.get(replica.queue)
    if (queue and not queue.admits(replica.spec.namespace)) or hosts[0] not in fleet.hosts:
        return None
    domain = fleet.domains[fleet.hosts[hosts[0]].domain.name]
    shape = replica.spec.shape
    if domain.info.family != shape.family or any(name not in domain.hosts for name in hosts):
        return None
    chips = domain.info.chips_per_host if domain.info.carve is Carve.WHOLE else shape.chips_per_host
    room = min(domain.info.chips_per_host - domain.occupied.get(name, 0) for name in hosts)
    if room < chips or len(set(hosts)) * chips != shape.chips:
        return None
    # A pod that takes more than its share of a host's CPU or memory holds the chips that go with that too.
    with_share = usable_layout(domain, replica.request).chips_per_host
    return Site(domain.name, hosts, min(room, max(chips, with_share)))


def _adopt(state: State, replica: Replica, site: Site) -> None:
    slice_ = claim(state, replica, site)
    _occupy(state, replica)
    _displace_claims(state, slice_)


def evict(state: State, replica: Replica, preemptor: Workload) -> None:
    """Unbook its chips at once, as for a job. If the eviction is refused it takes them back."""
    if replica.stage is ReplicaStage.CLAIMED:
        give_up_claim(state, replica)
        return
    replica.evicted_by = preemptor.title
    _unbook(state, replica)
    _enter(state, replica, ReplicaStage.EVICTING)
    state.after(state.settings.stop_timeout, Timer.REPLICA, replica)
    message = f"preempted by {preemptor.title}"
    state.actions.append(EvictReplica(replica.id, message, preemptor.id, LONGEST_GRACE_SECONDS))


def eviction_refused(state: State, replica: Replica, reason: str) -> None:
    """The replica stays, and its preemptor must look elsewhere."""
    if replica.stage is not ReplicaStage.EVICTING:
        return
    service = replica.service
    if not service.refusal:
        service.refusals += 1
        seconds = backoff.delay(service.refusals, FIRST_REPRIEVE_SECONDS, LONGEST_REPRIEVE_SECONDS)
        state.timers.set(Timer.REPRIEVE, service.title, state.now + seconds)
    service.refusal = reason or "no reason given"
    replica.evicted_by = None
    state.timers.clear(replica.id, Timer.REPLICA)
    _enter(state, replica, ReplicaStage.BOUND)
    _charge(state, replica, 1)
    _book_again(state, replica)


def end_reprieve(state: State, title: str) -> None:
    state.serving.services[title].refusal = ""
    state.to_admit |= dict.fromkeys(state.pending.families())


def terminating(state: State, replica: Replica) -> None:
    if replica.stage is ReplicaStage.TERMINATING:
        return
    if replica.stage in _UNBOUND:
        _drop_slice(state, replica)
        _stop_waiting(state, replica)
    else:
        if replica.stage is ReplicaStage.BOUND:
            _leave_headroom(state, replica)
            _unbook(state, replica)
        elif not replica.service.refusal:
            replica.service.refusals = 0
        grace = min(replica.spec.grace, LONGEST_GRACE_SECONDS)
        state.after(grace + state.settings.stop_timeout, Timer.REPLICA, replica)
    _enter(state, replica, ReplicaStage.TERMINATING)


def overdue(state: State, replica_id: str) -> None:
    """An eviction got no answer, or pods have outlasted their grace. Nobody may wait for the chips."""
    replica = state.serving.replicas[replica_id]
    if replica.stage is ReplicaStage.EVICTING:
        eviction_refused(state, replica, "the API server did not answer")
    else:
        _book_again(state, replica)


def gone(state: State, replica: Replica) -> None:
    terminating(state, replica)
    _drop_slice(state, replica)
    state.timers.clear(replica.id, Timer.REPLICA)
    del state.serving.replicas[replica.id]
    state.serving.changed[replica.id] = None
    service = replica.service
    service.revisions[replica.spec.revision] -= 1
    if not service.revisions[replica.spec.revision]:
        del service.revisions[replica.spec.revision]
    if not service.revisions:
        del state.serving.services[service.title]
        state.timers.clear(service.title, Timer.REPRIEVE)


def _leave_headroom(state: State, replica: Replica) -> None:
    state.headroom[replica.family].add(replica.request, replica.slices[0].domain, state.now)
    if state.timers.get(Timer.HEADROOM, replica.family) is None:
        state.timers.set(Timer.HEADROOM, replica.family, state.now + state.settings.grow_delay)


def release_headroom(state: State, family: str) -> None:
    """This runs at most once in each `grow_delay`, so that a long fall in traffic causes few restarts."""
    delay = state.settings.grow_delay
    headroom = state.headroom[family]
    headroom.expire(state.now - delay * (1 - _TOGETHER))
    if headroom:
        state.timers.set(Timer.HEADROOM, family, state.now + delay)
    state.to_admit[family] = None


def _enter(state: State, replica: Replica, stage: ReplicaStage) -> None:
    replica.stage = stage
    state.serving.changed[replica.id] = None


def _stop_waiting(state: State, replica: Replica) -> None:
    if replica in state.pending:
        state.pending.leave(replica)
        state.to_admit[replica.family] = None  # it may have had a reservation
    if waiting := state.serving.waiting.get(replica.queue):
        waiting.pop(replica, None)
        if not waiting:
            del state.serving.waiting[replica.queue]


def _charge(state: State, replica: Replica, sign: int) -> None:
    chips = sign * replica.spec.shape.chips
    state.quotas.charge(replica, chips)
    state.served[replica.queue, replica.family] += chips
    state.serving.placed[replica.queue] += sign


def _unbook(state: State, replica: Replica) -> None:
    state.fleet.unbook(replica.slices[0])
    if replica.stage is not ReplicaStage.TERMINATING:
        _charge(state, replica, -1)
    state.to_admit[replica.family] = None


def _drop_slice(state: State, replica: Replica) -> None:
    if (slice_ := replica.slice) is None:
        return
    if slice_.booked:
        _unbook(state, replica)
    if slice_.phase is not SlicePhase.NONE:
        state.fleet.vacate(slice_)
        allocation.wake_claims(state, slice_.domain)
        state.to_admit[replica.family] = None
        for host in slice_.hosts:
            state.fleet.take_back(host, f"{RELABELLED} ({replica.title})")
    replica.slices = []
    replica.owned = {}
    replica.victims = ()


def keep_host_aside(state: State, replica: Replica, host: str) -> None:
    """The host is leaving the domain that counts this replica's chips, so no other may count them as free."""
    state.fleet.put_aside(host, f"{RELABELLED} ({replica.title})")


def _book_again(state: State, replica: Replica) -> None:
    state.fleet.book_again(replica.slices[0])
    _displace_claims(state, replica.slices[0])
    state.to_admit[replica.family] = None


def _displace_claims(state: State, slice_: Slice) -> None:
    """The slice's pods are there to stay, so those who only claim its chips must give them up."""
    domain = state.fleet.domains[slice_.domain]
    excess = {host: domain.booked[host] - domain.capacity.get(host, 0) for host in slice_.hosts}
    for other in [each for each in reversed(domain.slices) if each.phase is SlicePhase.NONE]:
        if other.booked and any(excess.get(host, 0) > 0 for host in other.hosts):
            for host in excess.keys() & other.hosts:
                excess[host] -= other.chips_per_host
            drop_claim(state, other)
    allocation.wake_claims(state, slice_.domain)


def drop_claim(state: State, slice_: Slice) -> None:
    """Take a slice that has no pods from its owner, of whichever kind."""
    owner = state.workload(slice_.owner)
    if isinstance(owner, Job):
        state.changed[owner.id] = None
        attempts.give_up(state, owner, slice_)
    else:
        give_up_claim(state, owner)
