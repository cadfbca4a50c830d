"""A cycle that stops early, or is spread over several calls, decides what a whole one would."""

import os
import random
from dataclasses import replace

import pytest

from sliceway.scheduler import Policy, QueueSpec, core
from sliceway.scheduler.admission import cycle, outlook
from sliceway.topology.constraints import Constraints, Requirement
from sliceway.topology.host import Resources
from tests.support.core import Bench, fleet

MOST = int(os.environ.get("PROPERTY_SEEDS", "120")) // 10
SEEDS = range(-MOST, MOST)  # with a negative one, the queues form trees


def hosts():
    """Two pools, whose hosts have different amounts of memory."""
    return [
        replace(
            host,
            labels={**host.labels, "pool": "ab"[index % 2]},
            available=Resources((("memory", 8 + index),)),
        )
        for index, host in enumerate(fleet("h100-8", 6))
    ]


def random_spec(rng, queues, is_plain):
    slices = rng.choice([1, 1, 2, 3, 5])
    selector = (Requirement("pool", "In", (rng.choice("ab"),)),) if rng.random() < 0.3 else ()
    memory = Resources((("memory", rng.randint(1, 11)),))
    return {
        "accelerator": rng.choice(["h100-8", "h100-8", "h100-4"]),
        "slices": slices,
        "min_slices": rng.choice([None, None, None, rng.randint(1, slices)]),
        "spare_slices": int(not is_plain and rng.random() < 0.1),
        "constraints": rng.choice([None, Constraints(selector, requests=memory)]),
        "queue": rng.choice(queues).name,
        "priority": 0 if is_plain else rng.choice([0, 0, 1]),
        "time_limit": rng.choice([None, 100, 300, 300, 900, 2000]),
    }


def in_a_tree(rng, queues):
    for index, queue in enumerate(queues):
        parent = rng.choice([None, *(each.name for each in queues[:index] * 2)])
        yield replace(queue, parent=parent, lending_limit=rng.choice([{}, {}, {}, {"h100": 0}, {"h100": 8}]))


def history(seed, prepare=lambda bench: None):
    """Every action of a busy cluster with many waiting jobs, and at the end what each waiting job is told."""
    rng = random.Random(seed)
    queues = [
        QueueSpec(
            f"q{index}",
            quota={"h100": rng.choice([0, 0, 8, 16])},
            limit=rng.choice([{}, {}, {"h100": 24}]),
            weight=rng.choice([0, 1, 1, 2]),
        )
        for index in range(6 if seed < 0 else rng.choice([1, 2, 6]))
    ]
    if seed < 0:
        bench = Bench(hosts(), in_a_tree(rng, queues), Policy(fair_share_half_life=1000))
    else:
        bench = Bench(hosts(), queues)
    prepare(bench)
    for step in range(70):
        roll = rng.random()
        running = sorted(bench.running())
        if roll < 0.6 or not running:
            bench.submit(f"j{step}", **random_spec(rng, queues, is_plain=seed % 2))
        elif roll < 0.8:
            bench.finish(rng.choice(running))
        elif roll < 0.85:
            bench.fail(host := rng.choice(sorted(bench.state.fleet.hosts)))
            bench.repair(host)
        else:
            bench.wait(rng.choice([10, 150]))
    told = [bench.why(name) for name, phase in bench.phases().items() if phase == "Queued"]
    return bench.log, [(each.reason, each.blocked_by) for each in told]


def test_stopping_early_changes_no_decision_and_no_explanation(monkeypatch):
    answers = []
    is_hopeless = outlook.is_hopeless
    monkeypatch.setattr(
        outlook, "is_hopeless", lambda *args: answers.append(is_hopeless(*args)) or answers[-1]
    )
    for seed in SEEDS:
        monkeypatch.setattr(cycle, "TRIES_BEFORE_OUTLOOK", -1)
        with monkeypatch.context() as patch:
            patch.setattr(outlook, "skip_full_branch", lambda *_: None)
            whole = history(seed)
        monkeypatch.setattr(cycle, "TRIES_BEFORE_OUTLOOK", 1)
        assert history(seed) == whole, seed
    assert answers.count(True) > 100
    assert answers.count(False) > 100


@pytest.mark.parametrize("seed", range(-2, 4))
def test_the_smallest_budget_gives_the_same_placements_and_evictions(seed):
    calls = []

    def in_small_steps(bench):
        decide = bench.core.decide

        def decide_all(now):
            # Launches wait for the last step here, or a job could get pods just before it is evicted.
            while bench.core.has_work_left():
                calls.append(now)
                core._give_out_chips(bench.core._at(now), bench.state.fleet.work.done + 1)
            return decide(now)

        bench.core.decide = decide_all

    assert history(seed, in_small_steps) == history(seed)
    assert len(calls) > 200
