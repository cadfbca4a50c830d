"""Reservations and backfill.

A workload that cannot start reserves every host that it could use. One behind it may use those hosts
only if its `timeLimit` ends before the blocked one could start.
"""

import math
from collections.abc import Iterable
from contextlib import ExitStack

from sliceway.scheduler.cluster import Cluster
from sliceway.scheduler.model.request import Request
from sliceway.scheduler.model.workload import Workload
from sliceway.scheduler.placement.index import DOMAIN_WORK
from sliceway.scheduler.placement.what_if import PreemptionSimulation
from sliceway.scheduler.queues.equivalence import EquivalenceClass, Member, Order
from sliceway.scheduler.queues.reservation import Reservation, Reservations


def reserve(cluster: Cluster, workload: Workload, reservations: Reservations, obtainable: int = 0) -> None:
    """Add a reservation for a workload that cannot start, if one would help it.

    `obtainable` is the number of its slices that could be rented, on top of those that the fleet has.
    """
    if not could_reserve(cluster, workload, reservations, obtainable):
        return
    made = reservation_for(cluster, workload)
    earlier = reservations.earlier.get(workload)
    if earlier and earlier.terms == made.terms:
        reservations.add(earlier)  # its expected start may still be valid
    else:
        reservations.add(made)


def reservation_for(cluster: Cluster, workload: Workload) -> Reservation:
    usage = cluster.quotas.of(workload)
    chips = workload.chips_needed
    limited_by = next((each.account for each in usage.overruns(chips) if each.account.depth), None)
    return Reservation(workload, usage, usage.guarantee(chips), limited_by)


def could_reserve(
    cluster: Cluster, workload: Workload, reservations: Reservations, obtainable: int = 0
) -> bool:
    """Whether the workload could start on an empty fleet, apart from what those ahead have reserved."""
    usage = cluster.quotas.of(workload)
    if not usage.could_ever_hold(workload.chips_needed):
        return False
    guarantee = usage.guarantee(workload.chips_needed)
    ahead = reservations.ahead_in(workload.queue)
    held = requests([each for each in ahead if each.concerns(usage, guarantee)])
    size = workload.spec.fewest_slices - obtainable
    if cluster.indexes.rules_out(workload.request, size, held, ever=True):
        return False
    return cluster.indexes.get(workload.request, excluding=held).capacity() >= size


def split_reservations(
    cluster: Cluster, workload: Workload, ahead: list[Reservation]
) -> tuple[list[Reservation], list[Reservation]]:
    """Of the reservations that apply to the workload: those that bind it, and those that it may pass."""
    binding: list[Reservation] = []
    passed: list[Reservation] = []
    if ahead:
        usage = cluster.quotas.of(workload)
        guarantee = usage.guarantee(workload.chips_needed)
        left = workload.time_left(cluster.now)
        for each in ahead:
            if each.concerns(usage, guarantee):
                ends_in_time = (
                    left is not None and cluster.now + left <= expected_start(cluster, each) < math.inf
                )
                (passed if ends_in_time else binding).append(each)
    return binding, passed


def requests(reservations: list[Reservation]) -> tuple[Request, ...]:
    """What these reservations are for, without repeats."""
    return tuple({each.workload.request: None for each in reservations})


def next_that_might_pass(
    cluster: Cluster, blocked: Workload, place: Order, peers: EquivalenceClass, ahead: list[Reservation]
) -> Member | None:
    """The next of a blocked workload's peers that could do better through a shorter time limit."""
    binding, _ = split_reservations(cluster, blocked, ahead)
    starts = [start for each in binding if (start := expected_start(cluster, each)) < math.inf]
    if not starts or not (peer := peers.first_to_end_by(max(starts), cluster.now, behind=place)):
        return None
    fits = cluster.indexes.get(blocked.request, include_releasing=True)
    return peer if fits.available() >= blocked.spec.fewest_slices else None


def expected_start(cluster: Cluster, reservation: Reservation) -> float:
    """When the blocked workload starts at the latest, or infinity if time limits do not tell."""
    family = cluster.fleet.family(reservation.workload.family)
    version = (family.releases + family.admissions, family.hosts_version)
    if reservation.cached_start is None or reservation.cached_start[0] != version:
        reservation.cached_start = (version, _start_on_lasting_hosts(cluster, reservation.workload))
    return reservation.cached_start[1]


def note_admission(cluster: Cluster, workload: Workload, passed: Iterable[Reservation]) -> None:
    """The workload has taken chips. That may delay any blocked workload but those that it has passed."""
    family = cluster.fleet.family(workload.family)
    before = (family.releases + family.admissions, family.hosts_version)
    family.admissions += 1
    for each in passed:
        if each.cached_start and each.cached_start[0] == before:
            each.cached_start = ((before[0] + 1, before[1]), each.cached_start[1])


def _start_on_lasting_hosts(cluster: Cluster, blocked: Workload) -> float:
    """Hosts that will have ended by the start do not count, and without them it may be later still."""
    request = blocked.request
    ends = cluster.indexes.ends.get(blocked.family)
    while (start := _earliest_start(cluster, blocked, request)) < math.inf and ends:
        if (lasting := ends.lasting_until(request, start)) is request:
            break
        request = lasting
    return start


def _earliest_start(cluster: Cluster, blocked: Workload, request: Request) -> float:
    """Remove the running workloads in the order in which they must end, until the blocked one fits."""
    now = cluster.now
    own = cluster.quotas.of(blocked)
    endings = []
    for usage in cluster.quotas.users(blocked.family):
        cluster.fleet.work.done += len(usage.holders)
        for other in usage.holders:
            if usage is own and other.spec.priority < blocked.spec.priority and blocked.spec.preempts:
                endings.append((now, other))
            elif blocked.id in other.promises:
                limit = min(other.promises[blocked.id], other.spec.time_limit or math.inf)
                endings.append((now + (limit - other.time_held(now)), other))
            elif other.spec.time_limit is not None:
                endings.append((now + (other.time_left(now) or 0), other))
    if not endings:
        return math.inf
    cluster.fleet.work.done += DOMAIN_WORK * len(endings)
    simulation = PreemptionSimulation(cluster.indexes.get(request, include_releasing=True))
    chips = blocked.spec.fewest_slices * blocked.spec.shape.chips
    is_limited = bool(own.overruns(chips))
    with ExitStack() as ended:
        for when, other in sorted(endings, key=lambda ending: (ending[0], ending[1].arrival)):
            simulation.change([slice_ for slice_ in other.slices + other.spares if slice_.booked], 1)
            if is_limited:
                usage = cluster.quotas.of(other)
                ended.enter_context(usage.without(usage.holders[other]))
                is_limited = bool(own.overruns(chips))
            if not is_limited and simulation.most() >= blocked.spec.fewest_slices:
                return when
    return math.inf
