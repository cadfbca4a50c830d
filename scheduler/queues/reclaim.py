"""From which queues a workload may take chips, and how many.

Two queues meet at the lowest branch that holds both, and are compared by the two children of that branch
which they are in. The victim's side must be borrowing at every level from the victim up to there. If a
quota on the workload's side covers it, it *reclaims* all that the other side has borrowed. Otherwise it
takes its *fair share*: only so much that the other side keeps as large a share, and so cannot take it back.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from sliceway.scheduler.queues.accounts import Account, QueueUsage


@dataclass(frozen=True, slots=True)
class PreemptionConstraints:
    """What a set of victims must satisfy."""

    evicts_own: bool  # whether lower priorities of the workload's own queue may be among them
    own_chips: int = 0  # the fewest chips that must come from its own queue
    caps: dict[str, int] = field(default_factory=dict)  # the most chips from each other queue
    # A gang cannot be split, so one victim may straddle its queue's quota if nothing else will do.
    overshoot: bool = False
    branch_caps: dict[Account, int] = field(default_factory=dict)  # the most chips from within each
    branch_needs: dict[Account, int] = field(default_factory=dict)  # the fewest
    branches: dict[str, list[Account]] = field(default_factory=dict)  # those of them that each queue is in

    def needs_chips_of(self, queue: str) -> bool:
        """Whether a victim in this queue helps with a branch's limit, wherever its chips are."""
        return any(branch in self.branch_needs for branch in self.branches.get(queue, ()))


Route = list[Account]  # from a queue up to the child of the branch where it meets the workload's


def ways_to_evict(
    own: QueueUsage, chips: int, borrowers: Iterable[QueueUsage]
) -> list[PreemptionConstraints]:
    """The sets of rules under which a workload of `own` may evict others for `chips` more, best first.

    1. If a quota covers it, it reclaims, and evicts lower priorities of its own queue only if that is not
       enough. A victim from its own side would reclaim from the others anyway.
    2. Unless its own queue's quota covers it, it evicts lower priorities of its own queue, and takes its
       fair share from the borrowers that it cannot reclaim from.
    3. Failing that, it evicts enough of its own queue to get back within a quota, and may then reclaim.
    """
    needs = {each.account: each.chips for each in own.overruns(chips)}
    over_limit = needs.pop(own, 0)
    beyond_quota = _beyond_quota(own, chips)
    routes = _routes(beyond_quota, [each for each in borrowers if each is not own])

    def way(
        evicts_own: bool, own_chips: int, allowed: Iterable[tuple[Route, int]], overshoot: bool = False
    ) -> PreemptionConstraints:
        made = PreemptionConstraints(evicts_own, own_chips, {}, overshoot, {}, needs)
        for route, cap in allowed:
            caps = [*(each.borrowed for each in route[:-1]), cap]
            made.caps[route[0].queue] = min(caps)
            if len(route) > 1:
                made.branch_caps.update(zip(route[1:], caps[1:], strict=True))
            if len(route) > 1 or needs:
                made.branches[route[0].queue] = [*route[1:], *filter(route[0].is_in, needs)]
        if needs:
            made.branches[own.queue] = list(needs)
        return made

    if not routes:
        return [way(True, over_limit, ())]

    def reclaimable(depth: int) -> list[tuple[Route, int]]:
        return [(route, route[-1].borrowed) for route, side in routes if side.depth <= depth]

    ways = []
    guarantee = own.guarantee(chips)
    if covered := reclaimable(guarantee):
        if not over_limit:
            # First those who have borrowed the very quota that covers it, from as far out as that holds.
            nearest = min((side.depth for _, side in routes if beyond_quota[side] <= 0), default=0)
            first = [each for each in covered if each[0][-1].depth == nearest]
            for allowed in (first, covered) if 0 < len(first) < len(covered) else (covered,):
                ways += [way(False, 0, allowed, overshoot) for overshoot in (False, True)]
        ways += [way(True, over_limit, covered, overshoot) for overshoot in (False, True)]
    fair = []
    for route, side in routes:
        if side.depth > guarantee and side.weight:
            # What it must evict on its own side for a limit does not add to that side's share.
            evicted = max([over_limit, *(count for each, count in needs.items() if each.depth >= side.depth)])
            if (borrowing := beyond_quota[side] - evicted) > 0:
                cap = route[-1].borrowed - math.ceil(borrowing * route[-1].weight / side.weight)
                fair += [(route, cap)] * (cap > 0)
    if fair or not covered:
        ways.append(way(True, over_limit, covered + fair))
    for side, over in beyond_quota.items():
        if side.depth > guarantee and over <= own.used and (allowed := reclaimable(side.depth)):
            ways += [way(True, max(over, over_limit), allowed, overshoot) for overshoot in (False, True)]
    return ways


def _beyond_quota(own: QueueUsage, chips: int) -> dict[Account, int]:
    """For the queue and each branch above it but the root: what it would then borrow, or 0 or less."""
    beyond = {}
    account: Account = own
    while account.parent is not None:
        beyond[account] = account.claimed + chips - account.quota
        chips = account.passes_on(chips)
        account = account.parent
    return beyond


def _routes(own_side: Iterable[Account], borrowers: list[QueueUsage]) -> list[tuple[Route, Account]]:
    """Each borrower that borrows all the way up to the workload's side, and the account that it meets."""
    sides = {account.parent: account for account in own_side}
    routes = []
    for usage in borrowers:
        route: Route = [usage]
        while (parent := route[-1].parent) not in sides and parent is not None and parent.borrowed:
            route.append(parent)
        if parent in sides:
            routes.append((route, sides[parent]))
    return routes
