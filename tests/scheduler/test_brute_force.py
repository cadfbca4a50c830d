"""Placement and the choice of victims, against an enumeration that shares none of their code."""

import random
from collections import Counter
from itertools import combinations, product

import pytest

from sliceway.topology.catalogue import BUILTIN
from sliceway.topology.shape import Carve
from tests.support.core import Bench, fleet

# A domain, how it is carved, and the shapes that jobs ask of it.
KINDS = {
    "whole": ("v5e-16", Carve.WHOLE, ["v5e-16"]),
    "aligned": ("trn2-64", Carve.ALIGNED, ["trn2-16", "trn2-32", "trn2-64"]),
    "any": ("gb200-20", Carve.ANY, ["gb200-4", "gb200-8", "gb200-12"]),
    "shared hosts": ("h100-8", Carve.ANY, ["h100-1", "h100-2", "h100-3", "h100-4", "h100-8"]),
    "cubes": ("v4-4x4x12", Carve.CUBES, ["v4-2x2x4", "v4-2x4x4", "v4-4x4x4", "v4-4x4x8"]),
}


def slices_that_fit(carve, shape, free):
    """`free` is each host's free chips, in order of position."""
    chips, hosts = shape.chips_per_host, shape.hosts
    if carve is Carve.ANY:
        return (
            sum(each // chips for each in free)
            if hosts == 1
            else sum(each >= chips for each in free) // hosts
        )
    run = min(hosts, 16) if carve is Carve.CUBES else hosts
    runs = sum(all(each >= chips for each in free[at : at + run]) for at in range(0, len(free), run))
    return runs // (hosts // run)


class World:
    """A fleet that jobs have come to and left, with a few hosts down."""

    def __init__(self, kind, seed, domains, jobs):
        self.random = random.Random(seed)
        domain, self.carve, self.shapes = KINDS[kind]
        self.hosts = fleet(domain, domains, per_block=self.random.randint(1, 3), carve=self.carve)
        self.bench = bench = Bench(self.hosts)
        self.down = {host.name for host in self.random.sample(self.hosts, self.random.randint(0, 2))}
        for name in self.down:
            bench.fail(name)
        for index in range(jobs):
            job = bench.submit(
                f"job{index}", self.random.choice(self.shapes), self.random.randint(1, 2), checkpoints=True
            )
            if not job.slices:
                bench.edit(job.id, cancel=True)
            bench.wait(self.random.randint(1, 500))
        for name in sorted(bench.running()):
            self.random.choice([bench.finish, bench.save, lambda _: None, lambda _: None])(name)
            bench.wait(self.random.randint(1, 50))

    def free(self, without=()):
        used = Counter()
        for name in self.bench.running() - set(without):
            for slice_ in self.bench[name].slices:
                used.update(dict.fromkeys(slice_.hosts, slice_.chips_per_host))
        free = {}
        for host in self.hosts:
            chips = 0 if host.name in self.down else host.domain.chips_per_host - used[host.name]
            free.setdefault(host.domain, []).append(chips)
        return free


@pytest.mark.parametrize("kind", KINDS)
def test_placement_uses_the_fewest_blocks_and_then_breaks_the_fewest_domains(kind):
    placed = 0
    for seed in range(60):
        world = World(kind, seed, domains=6, jobs=6)
        shape, count = BUILTIN.shape(world.random.choice(world.shapes)), world.random.randint(1, 4)
        free = world.free()
        intact = {domain.name for domain, chips in free.items() if set(chips) == {domain.chips_per_host}}
        block = {domain.name: domain.level("block") for domain in free}

        def score(names, block=block, intact=intact):
            return len({block[name] for name in names}), len(intact & set(names))

        room = {domain.name: slices_that_fit(world.carve, shape, chips) for domain, chips in free.items()}
        subsets = (
            [name for name, on in zip(room, mask, strict=True) if on] for mask in product((0, 1), repeat=6)
        )
        scores = [score(names) for names in subsets if sum(room[name] for name in names) >= count]

        world.bench.submit("new", shape.name, count)
        chosen = world.bench.domains("new")
        assert (score(chosen) if chosen else None) == min(scores, default=None), f"seed {seed}"
        assert chosen == sorted(chosen), "ranks follow the topology"
        placed += bool(chosen)
    assert placed > 15


@pytest.mark.parametrize("kind", KINDS)
def test_victims_lose_the_fewest_chip_seconds(kind):
    evictions = 0
    for seed in range(50):
        world = World(kind, seed, domains=6 if kind == "whole" else 3, jobs=9)
        bench, shape, count = (
            world.bench,
            BUILTIN.shape(world.random.choice(world.shapes)),
            world.random.randint(1, 3),
        )
        loss = {
            name: bench[name].ledger.at_risk(bench.now) * sum(p.chips for p in bench[name].slices)
            for name in bench.running()
        }
        sets = [victims for size in range(len(loss) + 1) for victims in combinations(sorted(loss), size)]
        enough = [
            victims
            for victims in sets
            if sum(slices_that_fit(world.carve, shape, chips) for chips in world.free(victims).values())
            >= count
        ]

        job = bench.submit("new", shape.name, count, priority=9)
        victims = tuple(sorted(bench.evicted()))
        if not enough:
            assert (victims, job.phase) == ((), "Queued"), f"seed {seed}"
            continue
        assert job.phase == "Running" and victims in enough, f"seed {seed}"
        assert sum(loss[name] for name in victims) == min(
            sum(loss[name] for name in each) for each in enough
        ), f"seed {seed}"
        evictions += bool(victims)
    assert evictions > 10
