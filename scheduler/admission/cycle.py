"""The pass over the line: who starts next, and on what."""

import heapq
import math
from bisect import bisect_right

from sliceway.scheduler.admission import backfill, promises
from sliceway.scheduler.admission.backfill import Reservation
from sliceway.scheduler.errors import JobError
from sliceway.scheduler.lifecycle import allocation
from sliceway.scheduler.model.training.job import Job, ScanState
from sliceway.scheduler.model.training.stages import Transition
from sliceway.scheduler.placement.index import FitIndex, Request
from sliceway.scheduler.preemption import eviction
from sliceway.scheduler.queues.pending import EquivalenceClass, Order
from sliceway.scheduler.state import State

Head = tuple[Order, Job, EquivalenceClass]


def admit(state: State, family: str) -> None:
    """Take each queue's jobs in their order, and the queues in order of their claims."""
    heads: list[list[Head]] = [
        sorted([(*peers[0], peers) for peers in classes.values()])
        for classes in state.pending.classes(family).values()
    ]
    reservations: list[Reservation] = []
    while heads := [queue for queue in heads if queue]:
        queue = heads[0] if len(heads) == 1 else min(heads, key=lambda each: _claim(state, each[0]))
        order, job, peers = heapq.heappop(queue)
        try:
            following = _consider(state, job, peers, order, reservations)
        except Exception as error:
            raise JobError(job.id) from error
        if following is not None:
            heapq.heappush(queue, (*peers[following], peers))
    state.reservations[family] = reservations


def _consider(
    state: State, job: Job, peers: EquivalenceClass, order: Order, reservations: list[Reservation]
) -> int | None:
    """Admit the job, or reserve for it. Returns the index of the next job of its lane that is worth a try."""
    if job not in state.pending:
        return _after(peers, order)
    if job.slices:
        _top_up(state, job, reservations)
        return None
    if _resource_quota_room(state, job) < job.spec.fewest_slices:
        return None
    if _start(state, job, reservations):
        return _after(peers, order)
    following = _next_to_pass(state, job, peers, order, reservations)
    if reservation := state.policy.reserve(state, job, reservations):
        reservations.append(reservation)
    return following


def _resource_quota_room(state: State, job: Job) -> float:
    available = state.resource_quotas.room(job.spec.namespace, job.spec.quota_usage)
    return math.inf if available is None else available.slices


def _passed(state: State, job: Job, reservations: list[Reservation]) -> list[Reservation]:
    """The reservations that would hold the job back if it had no time limit."""
    if not reservations or job.spec.time_limit is None:
        return []
    within_quota = _within_quota(state, job)
    return [each for each in reservations if each.concerns(job, within_quota) and each.lets_pass(state, job)]


def _claim(state: State, head: Head) -> tuple[bool, float, Order]:
    """Work within its quota goes first; then the queue that has borrowed least for its weight."""
    order, job, _ = head
    borrows = not _within_quota(state, job)
    return borrows, state.quotas.of(job).share if borrows else 0, order


def _within_quota(state: State, job: Job) -> bool:
    usage = state.quotas.of(job)
    return usage.used + (1 if job.slices else job.spec.fewest_slices) * job.spec.shape.chips <= usage.quota


def _after(peers: EquivalenceClass, order: Order) -> int | None:
    index = bisect_right(peers, order, key=lambda entry: entry[0])
    return index if index < len(peers) else None


def _binding(state: State, job: Job, reservations: list[Reservation]) -> list[Reservation]:
    if not reservations:
        return reservations
    within_quota = _within_quota(state, job)
    return [
        each for each in reservations if each.concerns(job, within_quota) and not each.lets_pass(state, job)
    ]


def _next_to_pass(
    state: State, job: Job, peers: EquivalenceClass, order: Order, reservations: list[Reservation]
) -> int | None:
    """The next of the lane that might do better than this job, through a shorter time limit."""
    binding = _binding(state, job, reservations)
    latest = max([each.start(state) for each in binding if each.start(state) < math.inf], default=None)
    if latest is None or (first := _after(peers, order)) is None:
        return None
    if state.indexes.get(job.request, include_releasing=True).available() < job.spec.fewest_slices:
        return None
    for index in range(first, len(peers)):
        left = peers[index][1].time_left(state.now)
        if left is not None and state.now + left <= latest:
            return index
    return None


def _headroom(state: State, job: Job, wanted: int) -> int:
    """How many of the slices that the job wants its queue's limit and its ResourceQuotas allow."""
    wanted = int(min(wanted, _resource_quota_room(state, job)))
    usage = state.quotas.of(job)
    return int(min(wanted * job.spec.shape.chips, max(0, usage.limit - usage.used))) // job.spec.shape.chips


def _start(state: State, job: Job, reservations: list[Reservation]) -> bool:
    """At full size, on free chips or else by evicting; failing that, an elastic job starts smaller."""
    binding = _binding(state, job, reservations)
    excluding = backfill.requests(binding)
    passed = _passed(state, job, reservations)
    for size in {job.spec.slices: None, job.spec.fewest_slices: None}:
        if size > _resource_quota_room(state, job):
            continue
        if fits := _free(state, job, size, excluding):
            _admit(state, job, fits, min(fits.available(), _headroom(state, job, job.spec.slices)))
            promises.make(state, job, job.slices, passed)
            if allocation.wanted(state, job):
                _top_up(state, job, reservations)
            return True
        if fits := _by_evicting(state, job, size, binding):
            # Only what it was entitled to evict for. Taking more could make it a borrower, whom its
            # victim would evict in turn; so for the rest it goes back in line, along with that victim.
            _admit(state, job, fits, size)
            promises.make(state, job, job.slices, passed)
            allocation.request_scale_up(state, job)
            return True
    return False


def _admit(state: State, job: Job, fits: FitIndex, count: int) -> None:
    state.pending.leave(job)
    job.slices = allocation.take(state, job, state.policy.place(fits, count, None, ()))
    job.scan = ScanState.NEEDED
    state.move(job, Transition.ADMIT)


def _free(state: State, job: Job, size: int, excluding: tuple[Request, ...]) -> FitIndex | None:
    if _headroom(state, job, size) < size:
        return None
    fits = state.indexes.get(job.request, excluding=excluding)
    if fits.available() < size and fits.cache.leaving:
        fits = state.indexes.get(job.request, include_releasing=True, excluding=excluding)
    return fits if fits.available() >= size else None


def _by_evicting(state: State, job: Job, size: int, binding: list[Reservation]) -> FitIndex | None:
    """Chips that only this job may clear are no use to those ahead of it, unless some lie idle for them."""
    if not eviction.has_prospects(state, job, size):
        return None
    idle_for = [
        each for each in binding if state.indexes.get(each.job.request, include_releasing=True).available()
    ]
    excluding = backfill.requests(binding if idle_for or _free(state, job, size, ()) else [])
    if eviction.make_room(state, job, size, excluding=excluding):
        return state.indexes.get(job.request, include_releasing=True, excluding=excluding)
    return None


def _top_up(state: State, job: Job, reservations: list[Reservation]) -> None:
    """Take free slices to grow onto and as spares. Nobody is evicted or held back for these."""
    excluding = backfill.requests(_binding(state, job, reservations))
    fits = state.indexes.get(job.request, excluding=excluding)
    if fits.available() and job.keeps_chips:
        group, blocks = allocation.topology_affinity(state, job)
        if count := min(fits.available(group), _headroom(state, job, allocation.wanted(state, job))):
            passed = _passed(state, job, reservations)
            taken = allocation.take(state, job, state.policy.place(fits, count, group, blocks))
            job.spares += taken
            promises.make(state, job, taken, passed)
    if job.keeps_chips and allocation.wanted(state, job) > 0:
        state.pending.join(job)
    else:
        state.pending.leave(job)
