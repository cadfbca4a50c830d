"""Random events, with a driver that answers late and in any order, and leaders that come and go."""

import os
import random
from dataclasses import replace

import pytest

from sliceway.scheduler import FolderTrouble, MemorySpec, MemoryStep, Policy, QueueSpec, ReplicaSpec
from sliceway.scheduler import actions as act
from sliceway.scheduler import events as ev
from sliceway.scheduler.model.training.stages import Stage
from sliceway.topology.catalogue import BUILTIN
from sliceway.topology.host import Health
from tests.support.core import Bench, fleet

SHAPES = ["v5e-16", "trn2-16", "trn2-32", "trn2-64", "gb200-4", "gb200-12", "h100-1", "h100-4", "h100-8"]
FAMILIES = {"v5e": 16, "trn2": 32, "gb200": 12, "h100": 8}
SHARING = Policy(defragment=True, fair_share_half_life=1000)


class SlowBench(Bench):
    def __init__(self, *arguments, **settings):
        self.pending = []
        super().__init__(*arguments, **settings)

    def _answers(self, action):
        if isinstance(action, act.Abandon):
            action = act.Release(action.job, action.slices)
        elif isinstance(action, act.GiveUpStop):
            action = act.Stop(action.job, action.attempt, 0)
        if isinstance(action, act.RecordStrikes):
            return super()._answers(action)
        if isinstance(action, act.Quarantine | act.Bind | act.EvictReplica) or action.job in self.jobs:
            self.pending += super()._answers(action)
        return []

    def answer_all(self):
        for _ in range(5000):
            if not self.pending:
                return
            self.tell(self.pending.pop(0))
        raise AssertionError("the schedule does not settle")


def submit(bench, rng, name):
    slices, in_place = rng.randint(1, 3), rng.random() < 0.85
    if rng.random() < 0.5:
        bench.can_save.add(name)
    bench.submit(
        name,
        rng.choice(SHAPES),
        slices,
        min_slices=rng.randint(1, slices) if in_place else None,
        spare_slices=rng.choice([0, 0, 1]) if in_place else 0,
        restarts_in_place=in_place,
        within=rng.choice([None, None, None, "block"]),
        queue=rng.choice(["default", "a", "b"]),
        priority=rng.randint(0, 2),
        time_limit=rng.choice([None, None, 300, 3000]),
        precompiles=rng.random() < 0.3,
        checkpoints=rng.random() < 0.7,
        max_restarts=rng.randint(0, 3),
        ttl=rng.choice([None, 100]),
        preempts=rng.random() < 0.8,
        checkpoint_folder=rng.choice(["", "shared", name]),
        memory=MemorySpec(1, steps=1) if in_place and rng.random() < 0.4 else None,
    )


def disturb_job(bench, rng, job):
    slice_ = rng.choice(list(job.owned.values())) if job.owned else None
    edits = [{"suspend": not job.spec.suspend}, {"priority": rng.randint(0, 2)}, {"queue": rng.choice("ab")}]
    edits += [{"time_limit": rng.choice([None, 3000])}, {"slices": 50, "spare_slices": 9}]
    if rng.random() < 0.3:
        disturb_checkpoints(bench, rng, job.id)
    events = [ev.Edited(job.id, replace(job.spec, **rng.choice(edits))), ev.Completed(job.id, job.attempt)]
    if rng.random() < 0.3:
        events += [
            ev.Deleted(job.id),
            ev.Edited(job.id, replace(job.spec, cancel=True)),
            ev.AdmissionGated(job.id, "quota"),
        ]
    if slice_:
        host = rng.choice(slice_.hosts)
        how = rng.choice([{}, {"graceful": True}, {"own_fault": True}, {"rejected_by": host}])
        events += [
            ev.Crashed(job.id, job.attempt, host, 0, 1),
            ev.SliceLost(job.id, slice_.id, "lost", **how),
        ]
        events += [
            ev.AgentDisconnected(job.id, host),
            ev.AgentReconnected(job.id, host),
            bench._saved(job.id),
        ]
    bench.tell(rng.choice(events))


def disturb_checkpoints(bench, rng, name):
    attempt = bench.view(name).attempt
    step = max(bench.committed.get(name, ()), default=0) + rng.randint(1, 9)
    listings = [{}, {"steps": ()}, {"memory": (MemoryStep(attempt, step),)}]
    bench.listing[name] = rng.choice([*listings, {"steps": None, "trouble": rng.choice(list(FolderTrouble))}])
    events = [
        ev.SavedInMemory(name, attempt, step, lag=rng.choice([0, 5]), blocked=rng.choice([0, 1])),
        ev.RestoreFailed(name, attempt, "a bad checksum"),
        ev.Stalled(5),
    ]
    bench.tell(rng.choice(events))


def disturb_host(bench, rng, host):
    changes = [{"health": health} for health in Health] + [{}, {}, {"foreign_chips": 1}]
    change = ev.HostChanged(replace(host, **rng.choice(changes)))
    bench.tell(ev.HostRemoved(host.name) if rng.random() < 0.1 else change)


def disturb_serving(bench, rng, name):
    """A replica appears, is edited or ends, or the tree of queues changes. Some trees are invalid."""
    known = bench.core.list_replicas()
    roll = rng.random()
    if roll < 0.1:
        parent = rng.choice([None, "top", "top", "a", "missing"])
        lending = rng.choice([{}, {family: chips // 2 for family, chips in FAMILIES.items()}])
        bench.define(rng.choice("ab"), quota=FAMILIES, parent=parent, lending_limit=lending)
    elif roll < 0.5 and known:
        replica = rng.choice(known)
        edit = ev.ReplicaChanged(replica.id, replace(replica.spec, queue=rng.choice("ab")))
        bench.tell(rng.choice([ev.ReplicaTerminating(replica.id), edit, *[ev.ReplicaGone(replica.id)] * 3]))
    else:
        if rng.random() < 0.3:
            bench.protected.add(name)
        shape = BUILTIN.shape(rng.choice(SHAPES))
        queue = rng.choice(["default", "a", "b"])
        spec = ReplicaSpec(name, shape, queue=queue, priority=rng.randint(0, 2), service=rng.choice("xyz"))
        bench.tell(ev.ReplicaChanged(name, spec))


def run(seed, mixed=False):
    """A `mixed` run also has serving replicas, a tree of queues, and moves."""
    rng = random.Random(seed)
    hosts = (
        fleet("v5e-16", 4, per_block=2)
        + fleet("trn2-64", 2)
        + fleet("gb200-24", 2)
        + fleet("h100-8", 3, per_block=2)
    )
    limits = {family: 3 * chips for family, chips in FAMILIES.items()}
    queues = [QueueSpec("a", FAMILIES, limits), QueueSpec("b", FAMILIES, weight=2), QueueSpec("top")]
    bench = SlowBench(hosts, queues, policy=SHARING if mixed else None)
    for turn in range(300):
        if mixed and rng.random() < 0.15:
            disturb_serving(bench, rng, f"replica{turn}")
        roll, live = rng.random(), [job for job in bench.jobs.values() if not job.finished]
        if roll < 0.1:
            submit(bench, rng, f"job{turn}")
        elif roll < 0.25 and live:
            disturb_job(bench, rng, rng.choice(live))
        elif roll < 0.32:
            disturb_host(bench, rng, rng.choice(hosts))
        elif roll < 0.33 and not any(job.deleted for job in bench.jobs.values()):
            bench.pending.clear()
            bench.change_leader()
        elif roll < 0.4:
            bench.wait(rng.choice([1, 10, 100]))
        else:
            for _ in range(min(2, len(bench.pending))):
                bench.tell(bench.pending.pop(rng.randrange(len(bench.pending))))
    return bench, hosts


def let_every_job_end(bench, hosts):
    bench.tell(*map(ev.HostChanged, hosts), *(ev.QueueChanged(QueueSpec(name)) for name in "ab"))
    bench.listing.clear()
    bench.tell(*map(ev.ReplicaGone, bench.replicas()))
    for job in list(bench.jobs.values()):
        bench.tell(
            ev.AdmissionGated(job.id, ""),
            *(ev.AgentReconnected(job.id, host) for host in list(job.pods.silent)),
        )
        bench.tell(ev.Edited(job.id, replace(job.spec, suspend=False)))
    for _ in range(200):
        bench.answer_all()
        for job in list(bench.jobs.values()):
            if job.stage is Stage.RUNNING:
                bench.finish(job.id)
        bench.answer_all()
        if all(job.finished for job in bench.jobs.values()):
            return
        bench.wait(200)


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("first_seed", range(0, int(os.environ.get("PROPERTY_SEEDS", "30")), 10))
def test_the_invariants_hold_and_every_job_that_fits_ends(first_seed, mixed):
    for seed in range(first_seed, first_seed + 10):
        bench, hosts = run(seed, mixed)
        let_every_job_end(bench, hosts)
        left = {name: bench.why(name).reason for name, job in bench.jobs.items() if not job.finished}
        assert set(left.values()) <= {"DoesNotFit"}, f"seed {seed}: {left}"
        assert not any(domain.slices for domain in bench.state.fleet.domains.values()), f"seed {seed}"
