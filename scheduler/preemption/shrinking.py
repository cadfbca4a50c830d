"""Taking single slices from elastic gangs, which go on smaller. This only chooses."""

from collections import Counter
from collections.abc import Iterator

from sliceway.scheduler.cluster import Cluster
from sliceway.scheduler.model.slices import Slice
from sliceway.scheduler.model.workload import Workload
from sliceway.scheduler.placement.fleet import STEP_WORK
from sliceway.scheduler.preemption.victims import TIE_BREAK, Candidate, Search, cheapest, total_cost


def shrink(cluster: Cluster, search: Search, gangs: list[Workload]) -> list[Candidate] | None:
    """Slices of these gangs that satisfy the search, which starts with the spares among its candidates.

    Every gang that shrinks must restart, so it takes all that it can from one before it turns to the next.
    It looks at no more slices than it needs to, however large the gangs are.
    """
    if search.add_until_satisfied(search.candidates):
        return search.reprieve(reversed(search.chosen))
    return _Shrinking(cluster, search, gangs).run()


def trim(search: Search, victims: list[Candidate]) -> list[Candidate]:
    """Shrink each of the chosen gangs instead of evicting it, if it can spare all the slices needed."""
    gangs = [each for each in victims if not each.is_spare and each.workload.slices_to_spare > 0]
    if not gangs:
        return victims
    search.clear()
    for victim in victims:
        search.add(victim)
    for gang in sorted(gangs, key=lambda each: -each.cost):
        workload = gang.workload
        parts = [_part(workload, each) for each in workload.slices if each.booked]
        spares = [each for each in gang.spares if each not in search.chosen]
        search.remove(gang)
        for each in parts + spares:
            search.add(each)
        is_enough = search.satisfied
        search.reprieve(parts + spares)
        needed = [each for each in parts if each in search.chosen]
        if not is_enough or len(needed) > workload.slices_to_spare:
            for each in parts + spares:
                if each in search.chosen:
                    search.remove(each)
            search.add(gang)
        elif needed:
            needed[0].cost = gang.cost
    trimmed = list(search.chosen)
    if any(gang in search.chosen for gang in gangs) and (others := _sparing_elastic_gangs(search)):
        return min(trimmed, others, key=total_cost)
    return trimmed


def _sparing_elastic_gangs(search: Search) -> list[Candidate] | None:
    """The cheapest victims if elastic gangs give only the last slices that they can spare."""
    search.clear()
    candidates = []
    for each in search.candidates:
        if each.is_spare or (to_spare := each.workload.slices_to_spare) <= 0:
            candidates.append(each)
            continue
        for slice_ in [slice_ for slice_ in each.workload.slices if slice_.booked][-to_spare:]:
            candidates.append(part := _part(each.workload, slice_))
            part.cost = each.cost / len(each.slices)
    search.candidates = candidates
    return cheapest(search)


def _part(workload: Workload, slice_: Slice) -> Candidate:
    chips = workload.spec.shape.chips
    return Candidate(workload, (slice_,), chips, TIE_BREAK * chips, is_part=True)


class _Shrinking:
    """One greedy search over the gangs' slices."""

    def __init__(self, cluster: Cluster, search: Search, gangs: list[Workload]) -> None:
        self._cluster = cluster
        self._search = search
        self._gangs = {each.id: each for each in sorted(gangs, key=self._order)}
        self._taken: dict[Slice, Candidate] = {}
        self._taken_from = Counter[Workload]()

    def _order(self, gang: Workload) -> tuple[float, bool, int, float, int]:
        """First those that lose no work, of them those that restart anyway, then low priorities."""
        now = self._cluster.now
        chips = len(gang.slices) * gang.spec.shape.chips
        pause = gang.seconds_to_restart()
        return gang.seconds_lost_in_restart(now) * chips, pause > 0, gang.spec.priority, chips, -gang.arrival

    def run(self) -> list[Candidate] | None:
        search = self._search
        for gang, slice_ in self._slices():
            if search.has_slices:
                break
            self._clear_a_slice(gang, slice_)
        # To get under its quota or limit, the preemptor may need more slices, from anywhere.
        for gang in self._gangs.values() if search.has_slices else ():
            for slice_ in reversed(gang.slices) if search.helps_with_limits(gang.queue) else ():
                if search.satisfied:
                    break
                self._take(gang, slice_)
        if not search.satisfied:
            return None
        victims = search.reprieve(reversed(search.chosen))
        for gang, part in {each.workload: each for each in victims if each.is_part}.items():
            part.cost += self._order(gang)[0]
        return victims

    def _slices(self) -> Iterator[tuple[Workload, Slice]]:
        """Those that lie where the preemptor could go. A gang's last go first, so that ranks change least."""
        by_domain = self._search.fits.by_domain
        for gang in self._gangs.values():
            for slice_ in reversed(gang.slices):
                if self._taken_from[gang] >= gang.slices_to_spare:
                    break
                self._cluster.fleet.work.done += 1
                if (fit := by_domain.get(slice_.domain)) and fit.group == self._search.group:
                    yield gang, slice_

    def _clear_a_slice(self, gang: Workload, slice_: Slice) -> None:
        """Take the slice, and its nearest neighbours if it is too small. Put all back if no more fits."""
        search = self._search
        before = search.available
        if not self._take(gang, slice_):
            return
        taken = [slice_]
        for other in self._neighbours(slice_) if search.available == before else ():
            if self._take(self._gangs[other.owner], other):
                taken.append(other)
                if search.available > before:
                    break
        gained = search.available
        for each in reversed(taken):
            part = self._taken[each]
            search.remove(part)
            if before < gained and search.available < gained:
                search.add(part)
            else:
                del self._taken[each]
                self._taken_from[part.workload] -= 1

    def _neighbours(self, slice_: Slice) -> list[Slice]:
        """The gangs' slices in its domain, in the order of the smallest aligned run that has both."""
        domain = self._cluster.fleet.domains[slice_.domain]
        hosts = domain.hosts
        others = [each for each in domain.slices if each.owner in self._gangs and each.hosts[0] in hosts]
        here = hosts[slice_.hosts[0]].position if slice_.hosts[0] in hosts else 0
        others.sort(key=lambda each: hosts[each.hosts[0]].position ^ here)
        return [each for each in others if each not in self._gangs[each.owner].spares]

    def _take(self, gang: Workload, slice_: Slice) -> bool:
        if not slice_.booked or slice_ in self._taken or self._taken_from[gang] >= gang.slices_to_spare:
            return False
        part = _part(gang, slice_)
        if not self._search.allows(part):
            return False
        self._cluster.fleet.work.done += STEP_WORK
        self._search.add(part)
        self._taken[slice_] = part
        self._taken_from[gang] += 1
        return True
