"""Which chips a gang gets.

It spans as few network blocks as it can. Among those choices it uses as few intact domains as it can, so
that large slices stay possible. A *spread* says how many slices come from each domain.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from sliceway.scheduler.model.request import GroupKey
from sliceway.scheduler.model.workload import Workload
from sliceway.scheduler.placement.fleet import Domain, Fleet
from sliceway.scheduler.placement.index import DomainRank, FitIndex, Group, slots
from sliceway.topology.carving import Layout, Unit
from sliceway.topology.host import BLOCK

# Sets of blocks that are compared before the best so far is taken.
BLOCK_SETS_TRIED = 256
_TOPOLOGY_ORDER = attrgetter("info.network", "name")


class Site(NamedTuple):
    """Where one slice is to go."""

    domain: str
    hosts: tuple[str, ...]
    chips_per_host: int


def place(fits: FitIndex, count: int, group: GroupKey | None, near: Collection[str]) -> list[Site]:
    """Sites for `count` slices, in rank order. They must fit.

    `group` and `near` (blocks) are where the rest of the gang is, if there is a rest.
    """
    if len(fits.groups) == 1:
        [only] = fits.groups.values()
        return sites(fits, _spread(fits, only, count, near))
    keys = [group] if group else sorted(key for key, each in fits.groups.items() if each.available >= count)
    spreads = [_spread(fits, fits.groups[key], count, near) for key in keys]
    return sites(
        fits, spreads[0] if len(spreads) == 1 else min(spreads, key=lambda spread: _score(fits, spread))
    )


def topology_affinity(fleet: Fleet, workload: Workload) -> tuple[GroupKey | None, list[str]]:
    """The group that a workload's further slices must be in, and the blocks that they had better be in."""
    held = workload.slices + workload.spares
    infos = [fleet.domains[slice_.domain].info for slice_ in held if slice_.booked]
    blocks = sorted({dict(network).get(BLOCK, "") for network in {info.network for info in infos}})
    return workload.request.group_of(infos[0]) if infos else None, blocks


def sites(fits: FitIndex, spread: dict[str, int]) -> list[Site]:
    """Cut so many slices from each of these domains, and order them by topology."""
    if len(spread) == 1:
        [(name, count)] = spread.items()
        return _cut(fits, fits.cache.domains[name], count)
    domains = sorted(map(fits.cache.domains.__getitem__, spread), key=_TOPOLOGY_ORDER)
    return [site for domain in domains for site in _cut(fits, domain, spread[domain.name])]


def _score(fits: FitIndex, spread: dict[str, int]) -> tuple[int, int, int]:
    """Lower is better: blocks spanned, intact domains used, and then the size of the group."""
    used = [fits.by_domain[name] for name in spread]
    tightness = fits.groups[used[0].group].available
    return len({fit.block for fit in used}), sum(fit.rank.intact for fit in used), tightness


def _spread(fits: FitIndex, group: Group, count: int, near: Collection[str]) -> dict[str, int]:
    """Fill the blocks that the gang is already in, and put the rest in the least wasteful set of others."""
    home = [block for block in near if block in group.blocks] if near else []
    if count == 1 and not home and not group.ranked[0].intact:
        return {group.ranked[0].name: 1}
    spread = _fill(fits, group, home, count) if home else {}
    count -= sum(spread.values())
    if count:
        choices = islice(_block_sets(group, count, set(home)), BLOCK_SETS_TRIED)
        spreads = ((_fill(fits, group, blocks, count), blocks) for blocks in choices)
        spread |= min(spreads, key=lambda each: _waste(fits, group, *each))[0]
    return spread


def _waste(fits: FitIndex, group: Group, spread: dict[str, int], blocks: list[str]) -> tuple[int, int]:
    intact = sum([fits.by_domain[name].rank.intact for name in spread])
    return intact, sum(group.blocks[block].available for block in blocks)


def _block_sets(group: Group, count: int, used: set[str]) -> Iterator[list[str]]:
    """The sets of blocks that hold `count` slices with as few blocks as possible.

    1. Sort the blocks by the slices that they have available, largest first.
    2. Take the largest until they are enough. That gives the size of every set.
    3. List the sets of that size that are enough, depth first. Blocks with the same amounts are
       interchangeable, so only the first of each kind is tried at each position.
    """
    alike: defaultdict[tuple[int, int], list[str]] = defaultdict(list)
    for name, block in group.blocks.items():
        if name not in used:
            alike[block.available, block.in_partial_domains].append(name)
    kinds = sorted(alike, reverse=True)
    blocks = [(kind, name) for kind in kinds for name in sorted(alike[kind])]
    size = 0
    total = 0
    while total < count:
        total += blocks[size][0][0]
        size += 1
    # With many blocks, all but the last few are simply the largest, which keeps the search shallow.
    fixed = size - 1 if size > 6 or not any(partial for _, partial in kinds) else 0
    short = count - sum(kind[0] for kind, _ in blocks[:fixed])
    sets = _extend(blocks, size, [name for _, name in blocks[:fixed]], fixed, short)
    # If all domains are intact, the set that ends in the smallest block leaves the least over.
    return iter([*sets][-1:]) if fixed == size - 1 and not any(partial for _, partial in kinds) else sets


def _extend(
    blocks: list[tuple[tuple[int, int], str]], size: int, chosen: list[str], start: int, short: int
) -> Iterator[list[str]]:
    """The ways to make `chosen` up to `size` blocks and `short` more slices, from `blocks[start:]`."""
    if len(chosen) == size:
        yield chosen
        return
    for index in range(start, len(blocks)):
        kind, name = blocks[index]
        if kind[0] * (size - len(chosen)) < short or (len(chosen) + 1 == size and kind[0] < short):
            return
        if index == start or kind != blocks[index - 1][0]:
            yield from _extend(blocks, size, [*chosen, name], index + 1, short - kind[0])


def _fill(fits: FitIndex, group: Group, blocks: list[str], count: int) -> dict[str, int]:
    """Take `count` slices from these blocks: partially allocated domains first, then the fullest."""
    ranks: Iterable[DomainRank] = group.blocks[blocks[0]].ranked
    if len(blocks) > 1:
        order = sorted(blocks, key=lambda name: (-group.blocks[name].available, name))
        ranks = sorted(
            [rank for name in order for rank in group.blocks[name].ranked],
            key=attrgetter("intact", "free_chips"),
        )
    spread: dict[str, int] = {}
    for _, _, name in ranks:
        if not count:
            break
        spread[name] = min(count, fits.by_domain[name].available)
        count -= spread[name]
    return spread


def _cut(fits: FitIndex, domain: Domain, count: int) -> list[Site]:
    layout = fits.by_domain[domain.name].layout
    if len(layout.units) == 1:
        return [Site(domain.name, layout.units[0], layout.chips_per_host)] * count
    return cut(domain, layout, domain.free(fits.include_releasing), count)


def cut(domain: Domain, layout: Layout, free: dict[str, int], count: int) -> list[Site]:
    """So many slices out of these free chips of one domain. They must fit."""
    size = layout.units_per_slice
    units = _tightest_units(domain, layout, free, count * size)
    return [
        Site(domain.name, tuple(h for unit in units[at : at + size] for h in unit), layout.chips_per_host)
        for at in range(0, len(units), size)
    ]


def _tightest_units(domain: Domain, layout: Layout, free: dict[str, int], count: int) -> list[Unit]:
    """As in a buddy allocator, units whose neighbours are taken go first, to keep long runs free."""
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
