"""Planning moves of running gangs, for a workload that waits although enough chips are free.

Nothing here changes the state. A plan is made only if every slice that moves has a destination that is free
now, and the waiting workload gains more chip-seconds than the movers' restarts cost.
"""

import math
from collections import defaultdict

from sliceway.scheduler.admission import backfill
from sliceway.scheduler.admission.plan import Moves, Plan, resource_quota_allows
from sliceway.scheduler.cluster import Cluster
from sliceway.scheduler.model.request import GroupKey, Request
from sliceway.scheduler.model.slices import Slice
from sliceway.scheduler.model.workload import Workload
from sliceway.scheduler.placement.fleet import STEP_WORK, Domain
from sliceway.scheduler.placement.index import FitIndex, count_slices
from sliceway.scheduler.placement.select import Site, cut
from sliceway.scheduler.preemption.victims import Candidate, Search, cheapest
from sliceway.scheduler.queues.reclaim import PreemptionConstraints
from sliceway.scheduler.queues.reservation import Reservation

FIRST_IN_LINE = 4  # gangs move only for so many blocked workloads of a family
LONGEST_GAIN_SECONDS = 3600  # the wait that a move is taken to save, unless time limits show a shorter one
SETS_TRIED = 8


def plan_moves(cluster: Cluster, workload: Workload, ahead: list[Reservation]) -> Plan | None:
    """Start the workload at its minimum size, by moving the cheapest set of slices out of its way."""
    size = workload.spec.fewest_slices
    chips = size * workload.spec.shape.chips
    family = cluster.fleet.family(workload.family)
    if family.installed - sum(usage.used for usage in cluster.quotas.users(workload.family)) < chips:
        return None
    if not workload.spec.preempts or workload.spares or cluster.quotas.headroom(workload, size) < size:
        return None
    binding, passed = backfill.split_reservations(cluster, workload, ahead)
    reserved = backfill.requests(binding + passed)
    fits = cluster.indexes.get(workload.request, True, reserved)
    plans = []
    for group in sorted(key for key, each in fits.groups.items() if each.capacity >= size):
        if plan := _plan_in(cluster, workload, fits, group):
            plans.append(plan)
    best = min(plans, key=lambda plan: _cost(plan.moves), default=None)
    return best if best and _cost(best.moves) < chips * _seconds_gained(cluster, workload) else None


def _plan_in(cluster: Cluster, workload: Workload, fits: FitIndex, group: GroupKey) -> Plan | None:
    """If a slice of the cheapest set has nowhere to go, try again without the slices of that gang."""
    size = workload.spec.fewest_slices
    movable = _movable(cluster, workload, fits, group)
    for _ in range(SETS_TRIED):
        if not movable:
            break
        caps = dict.fromkeys((each.queue for each in movable), fits.cache.installed)
        search = Search(fits, group, size, movable, "", PreemptionConstraints(True, caps=caps))
        if not (chosen := cheapest(search)):
            break
        trial = _Trial(cluster, [each.slices[0] for each in chosen])
        sites = trial.place(fits, group, size)
        moves: Moves = defaultdict(dict)
        for each in sorted(chosen, key=lambda each: -each.chips):
            mover = each.workload
            has_quota = resource_quota_allows(cluster, mover) > len(moves[mover])
            if not (site := has_quota and trial.destination(mover, fits.excluding)):
                movable = [other for other in movable if other.workload is not mover]
                break
            moves[mover][each.slices[0]] = site
        else:
            return Plan(workload, size, fits, (), moves=moves, sites=sites)
    return None


def _movable(cluster: Cluster, workload: Workload, fits: FitIndex, group: GroupKey) -> list[Candidate]:
    """The slices in the workload's way whose gangs may move, and have at least one free place to go to."""
    candidates = []
    for usage in cluster.quotas.users(workload.family):
        cluster.fleet.work.done += len(usage.holders)
        for other in usage.holders:
            if not other.can_move or other.spec.priority > workload.spec.priority:
                continue
            if not cluster.indexes.get(other.request, False, fits.excluding).available():
                continue
            cluster.fleet.work.done += STEP_WORK * len(other.slices)
            for slice_ in other.slices:
                if (fit := fits.by_domain.get(slice_.domain)) and fit.group == group:
                    candidates.append(Candidate(other, (slice_,), slice_.chips, _restart_cost(other)))
    return sorted(candidates, key=lambda each: -each.arrival)


def _restart_cost(gang: Workload) -> float:
    return gang.seconds_to_restart() * len(gang.slices) * gang.spec.shape.chips


def _cost(moves: Moves | None) -> float:
    return math.fsum(map(_restart_cost, moves or ()))


def _seconds_gained(cluster: Cluster, workload: Workload) -> float:
    """How much sooner it starts. It gains no more than it runs for, so a short job moves nobody."""
    wait = backfill.expected_start(cluster, backfill.reservation_for(cluster, workload)) - cluster.now
    left = workload.time_left(cluster.now)
    # An expected start of now means that it could evict others, which a move spares.
    return min(wait or math.inf, math.inf if left is None else left, LONGEST_GAIN_SECONDS)


class _Trial:
    """The free chips as they would be once some slices have moved."""

    def __init__(self, cluster: Cluster, leaving: list[Slice]) -> None:
        self._cluster = cluster
        self._free: dict[str, dict[str, int]] = {}  # by domain and host, once the movers' pods have gone
        self._taken: defaultdict[str, int] = defaultdict(int)  # by destinations, on each host
        for slice_ in leaving:
            free = self._free_in(cluster.fleet.domains[slice_.domain])
            for host in slice_.hosts:
                free[host] += slice_.chips_per_host

    def place(self, fits: FitIndex, group: GroupKey, count: int) -> list[Site]:
        """Sites for the waiting workload: those that the moves clear, and then those that are free."""
        sites: list[Site] = []
        for name in dict.fromkeys([*self._free, *(rank.name for rank in fits.groups[group].ranked)]):
            domain = fits.cache.domains[name]
            layout = fits.by_domain[name].layout
            free = self._free_in(domain)
            if wanted := min(count - len(sites), count_slices(layout, free)):
                sites += map(self._use, cut(domain, layout, free, wanted))
            if len(sites) == count:
                break
        return sites

    def destination(self, mover: Workload, excluding: tuple[Request, ...]) -> Site | None:
        """A site that is free now and stays so, in the fullest domain of the mover's group that has one."""
        fits = self._cluster.indexes.get(mover.request, False, excluding)
        home = mover.request.group_of(self._cluster.fleet.domains[mover.slices[0].domain].info)
        for rank in fits.groups[home].ranked if home and home in fits.groups else ():
            domain = fits.cache.domains[rank.name]
            layout = fits.by_domain[rank.name].layout
            later = self._free_in(domain)
            free = {host: min(now - self._taken[host], later[host]) for host, now in domain.free().items()}
            if count_slices(layout, free):
                [site] = cut(domain, layout, free, 1)
                for host in site.hosts:
                    self._taken[host] += site.chips_per_host
                return self._use(site)
        return None

    def _free_in(self, domain: Domain) -> dict[str, int]:
        if domain.name not in self._free:
            self._free[domain.name] = domain.free(include_releasing=True).copy()
        return self._free[domain.name]

    def _use(self, site: Site) -> Site:
        for host in site.hosts:
            self._free[site.domain][host] -= site.chips_per_host
        return site
