"""Which chips a gang gets: the fewest blocks first, then the fewest intact domains broken into."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from sliceway.scheduler.placement.fleet import Domain
from sliceway.scheduler.placement.index import FitIndex, Group, GroupKey, Rank, slots
from sliceway.topology.carving import Layout, Unit

# Sets of blocks that are compared before the best so far is taken.
BLOCK_SETS_TRIED = 256


@dataclass(frozen=True, slots=True)
class Site:
    """Where one slice is to go."""

    domain: str
    hosts: tuple[str, ...]
    chips_per_host: int


def place(fits: FitIndex, count: int, group: GroupKey | None, near: Collection[str]) -> list[Site]:
    """Sites for `count` slices, in rank order. They must fit.

    `group` and `near` (blocks) are where the rest of the gang is, if there is a rest.
    """
    keys = [group] if group else sorted(key for key, each in fits.groups.items() if each.available >= count)
    plans = [_plan(fits, fits.groups[key], count, near) for key in keys]
    return sites(fits, plans[0] if len(plans) == 1 else min(plans, key=lambda plan: _score(fits, plan)))


def sites(fits: FitIndex, plan: dict[str, int]) -> list[Site]:
    """Cut so many slices from each of these domains, and order them by topology."""
    domains = sorted((fits.cache.domains[name] for name in plan), key=lambda d: (d.info.network, d.name))
    return [site for domain in domains for site in _cut(fits, domain, plan[domain.name])]


def _score(fits: FitIndex, plan: dict[str, int]) -> tuple[int, int, int]:
    used = [fits.by_domain[name] for name in plan]
    tightness = fits.groups[used[0].group].available
    return len({fit.block for fit in used}), sum(fit.rank[0] for fit in used), tightness


def _plan(fits: FitIndex, group: Group, count: int, near: Collection[str]) -> dict[str, int]:
    home = [block for block in near if block in group.blocks]
    plan = _fill(fits, group, home, count) if home else {}
    count -= sum(plan.values())
    if count == 1 and not home and not group.ranked[0][0]:
        plan[group.ranked[0][2]] = 1
    elif count:
        choices = islice(_block_sets(group, count, set(home)), BLOCK_SETS_TRIED)
        plans = ((_fill(fits, group, blocks, count), blocks) for blocks in choices)
        plan |= min(plans, key=lambda each: _waste(fits, group, *each))[0]
    return plan


def _waste(fits: FitIndex, group: Group, plan: dict[str, int], blocks: list[str]) -> tuple[int, int]:
    intact = sum(fits.by_domain[name].rank[0] for name in plan)
    return intact, sum(group.blocks[block].available for block in blocks)


def _block_sets(group: Group, count: int, used: set[str]) -> Iterator[list[str]]:
    """Smallest sets of blocks that hold `count` slices. Of blocks that look alike, only the first."""
    alike: defaultdict[tuple[int, int], list[str]] = defaultdict(list)
    for name, block in group.blocks.items():
        if name not in used:
            alike[block.available, block.in_partial_domains].append(name)
    kinds = sorted(alike, reverse=True)
    blocks = [(kind, name) for kind in kinds for name in sorted(alike[kind])]
    size, total = 0, 0
    while total < count:
        total += blocks[size][0][0]
        size += 1
    # With many blocks, all but the last few are simply the largest, which keeps the search shallow.
    fixed = size - 1 if size > 6 or not any(partial for _, partial in kinds) else 0

    def extend(chosen: list[str], start: int, short: int) -> Iterator[list[str]]:
        if len(chosen) == size:
            yield chosen
            return
        for index in range(start, len(blocks)):
            kind, name = blocks[index]
            if kind[0] * (size - len(chosen)) < short or (len(chosen) + 1 == size and kind[0] < short):
                return
            if index == start or kind != blocks[index - 1][0]:
                yield from extend([*chosen, name], index + 1, short - kind[0])

    short = count - sum(kind[0] for kind, _ in blocks[:fixed])
    sets = extend([name for _, name in blocks[:fixed]], fixed, short)
    # With no broken domain to prefer, the set that ends in the smallest block leaves the least over.
    return iter([*sets][-1:]) if fixed == size - 1 and not any(partial for _, partial in kinds) else sets


def _fill(fits: FitIndex, group: Group, blocks: list[str], count: int) -> dict[str, int]:
    """Broken domains first; then intact ones block by block, so that the last block is the one left open."""
    ranks: Iterable[Rank] = group.blocks[blocks[0]].ranked
    if len(blocks) > 1:
        order = sorted(blocks, key=lambda name: (-group.blocks[name].available, name))
        ranks = sorted((rank for name in order for rank in group.blocks[name].ranked), key=lambda r: r[:2])
    plan: dict[str, int] = {}
    for _, _, name in ranks:
        if not count:
            break
        plan[name] = min(count, fits.by_domain[name].available)
        count -= plan[name]
    return plan


def _cut(fits: FitIndex, domain: Domain, count: int) -> list[Site]:
    layout = fits.by_domain[domain.name].layout
    if len(layout.units) == 1:
        return [Site(domain.name, layout.units[0], layout.chips_per_host)] * count
    size = layout.units_per_slice
    units = _tightest_units(domain, layout, domain.free(fits.include_releasing), count * size)
    return [
        Site(domain.name, tuple(h for unit in units[at : at + size] for h in unit), layout.chips_per_host)
        for at in range(0, len(units), size)
    ]


def _tightest_units(domain: Domain, layout: Layout, free: dict[str, int], count: int) -> list[Unit]:
    """As a buddy allocator does: units whose neighbours are taken go first, to keep large ones whole."""
    width = len(layout.units[0])
    spans = [width << power for power in (1, 2, 3, 4)]
    around = [Counter[int]() for _ in spans]
    for name, chips in free.items():
        for span, tally in zip(spans, around, strict=True):
            tally[domain.hosts[name].position // span] += chips

    def tightness(unit: Unit) -> tuple[int, ...]:
        position = domain.hosts[unit[0]].position
        nearby = (tally[position // span] for span, tally in zip(spans, around, strict=True))
        return domain.occupied.get(unit[0], 0) > domain.booked.get(unit[0], 0), free[unit[0]], *nearby

    open_slots = [(i, unit) for i, unit in enumerate(layout.units) for _ in range(slots(unit, layout, free))]
    chosen = sorted(open_slots, key=lambda slot: tightness(slot[1]))[:count]
    return [unit for _, unit in sorted(chosen)]
