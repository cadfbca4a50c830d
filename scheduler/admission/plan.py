"""Working out how a workload could get slices. Nothing here changes the state: `apply.py` does that."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sliceway.scheduler.admission import backfill
from sliceway.scheduler.cluster import Cluster
from sliceway.scheduler.model.request import GroupKey, Request
from sliceway.scheduler.model.slices import Slice
from sliceway.scheduler.model.workload import Workload
from sliceway.scheduler.placement.index import FitIndex
from sliceway.scheduler.placement.select import Site, topology_affinity
from sliceway.scheduler.preemption import candidates
from sliceway.scheduler.preemption.victims import Candidate, ChooseVictims
from sliceway.scheduler.queues.reservation import Reservation

Moves = dict[Workload, dict[Slice, Site]]  # the destination of each slice that moves


class Plan(NamedTuple):
    """Evict `victims`, and then give `workload` so many `slices` out of `fits`. They are sure to fit.

    A plan can be costed by its victims and thrown away. It is valid until the state next changes.
    """

    workload: Workload
    slices: int
    fits: FitIndex  # the chips that it may use; refresh it once the victims are evicted
    passed: Sequence[Reservation]  # those that its time limit lets it pass
    victims: Sequence[Candidate] = ()
    # Where the rest of its gang is, if it has one.
    group: GroupKey | None = None
    near: Collection[str] = ()
    # With `defragment`: the gangs that move first, and the sites that this leaves for the workload.
    moves: Moves | None = None
    sites: list[Site] | None = None


def resource_quota_allows(cluster: Cluster, workload: Workload) -> float:
    """How many more slices the ResourceQuotas of the workload's namespace can hold."""
    room = cluster.resource_quotas.room(workload.spec.namespace, workload.spec.quota_usage)
    return math.inf if room is None else room.slices


def plan_start(
    cluster: Cluster,
    workload: Workload,
    allowed: float,
    ahead: list[Reservation],
    choose_victims: ChooseVictims,
) -> Plan | None:
    """The first of these that works for a workload with no slices, whose ResourceQuotas hold `allowed`:

    1. Its full size, on free chips.
    2. Its full size, by evicting others.
    3. If it is elastic, as many free slices as there are, down to its minimum.
    4. If it is elastic, its minimum, by evicting others.
    """
    spec = workload.spec
    binding, passed = backfill.split_reservations(cluster, workload, ahead)
    reserved = backfill.requests(binding) if binding else ()
    for size in (spec.slices,) if spec.fewest_slices == spec.slices else (spec.slices, spec.fewest_slices):
        if size > allowed:
            continue
        headroom = cluster.quotas.headroom(workload, spec.slices)
        if allowed < headroom:
            headroom = int(allowed)
        if headroom >= size and (fits := _free(cluster, workload, size, reserved)):
            return Plan(
                workload, headroom if headroom == size else min(fits.available(), headroom), fits, passed
            )
        if not candidates.has_prospects(cluster, workload, size):
            continue
        # Those ahead cannot use chips that only this workload may clear. So their reservations are
        # ignored, unless they are already holding free chips.
        holds_free_chips = any(
            cluster.indexes.get(each.workload.request, include_releasing=True).available() for each in binding
        ) or (headroom >= size and _free(cluster, workload, size, ()))
        excluding = reserved if holds_free_chips else ()
        if victims := candidates.find_victims(cluster, workload, size, choose_victims, excluding=excluding):
            # It takes only what it was entitled to evict for. With more it could become a borrower,
            # which its victim would evict in turn.
            fits = cluster.indexes.get_stale(workload.request, True, excluding)
            return Plan(workload, size, fits, passed, victims)
    return None


def plan_scale_up(cluster: Cluster, workload: Workload, ahead: list[Reservation]) -> Plan | None:
    """Free slices for a gang to grow onto or keep as spares. Nobody is evicted or held back for these."""
    wanted = workload.extra_slices_wanted
    if growth := workload.growth:
        # Part of a growth would stand idle, and two workloads could each hold what the other lacks.
        held = len(workload.slices) + len(workload.spares)
        plan = _plan_extra(cluster, workload, ahead, growth.request, wanted)
        if plan and held + plan.slices >= growth.spec.fewest_slices:
            return plan
        wanted = min(wanted, workload.spec.most_slices - held)
    return _plan_extra(cluster, workload, ahead, workload.request, wanted)


def _plan_extra(
    cluster: Cluster, workload: Workload, ahead: list[Reservation], request: Request, wanted: int
) -> Plan | None:
    binding, passed = backfill.split_reservations(cluster, workload, ahead)
    fits = cluster.indexes.get(request, excluding=backfill.requests(binding))
    if not fits.available() or not workload.keeps_chips or wanted <= 0:
        return None
    group, near = topology_affinity(cluster.fleet, workload)
    headroom = cluster.quotas.headroom(workload, wanted)
    count = int(min(fits.available(group), headroom, resource_quota_allows(cluster, workload)))
    if kept := cluster.headroom[workload.family]:
        count = min(count, kept.slices_beyond(fits))
    return Plan(workload, count, fits, passed, group=group, near=near) if count else None


def _free(cluster: Cluster, workload: Workload, size: int, excluding: tuple[Request, ...]) -> FitIndex | None:
    """The free chips if they are enough, or else those that are free once terminating pods have gone."""
    if workload.request.wider and cluster.indexes.rules_out(workload.request, size, excluding):
        return None
    fits = cluster.indexes.get(workload.request, excluding=excluding)
    if fits.cache.leaving and fits.available() < size:
        fits = cluster.indexes.get(workload.request, include_releasing=True, excluding=excluding)
    return fits if fits.available() >= size else None
