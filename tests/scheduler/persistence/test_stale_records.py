"""Leaders die at random, and each job's record is as old as it may be: from its last action that was done."""

import random

import pytest

from sliceway.scheduler import actions as act
from sliceway.scheduler import events as ev
from sliceway.scheduler.persistence import record
from tests.scheduler.test_any_order import SlowBench, disturb_host, disturb_job, let_every_job_end, submit
from tests.support.core import fleet


class Forgetful(SlowBench):
    def __init__(self, hosts):
        self.stored, self.preemptors, self.gone, self.epoch = {}, {}, set(), 1
        super().__init__(hosts)

    def _answers(self, action):
        if isinstance(action, act.Evict):
            self.preemptors.setdefault(action.job, []).append(action.preemptor)
        at_once = super()._answers(action)
        # A record may still list slices whose pods have gone, which a new leader sees at once.
        known = [event for event in self.pending if event in self.gone]
        self.pending = [event for event in self.pending if event not in self.gone]
        return at_once + known

    def store(self, name):
        for preemptor in self.preemptors.pop(name, []):
            self.store(preemptor)
        if name in self.jobs:
            self.stored[name] = record.encode(self[name], self.epoch)

    def answer_one(self, rng):
        event = self.pending.pop(rng.randrange(len(self.pending)))
        self.store(event.job)
        if isinstance(event, ev.SliceGone):
            self.gone.add(event)
        self.tell(event)

    def die(self):
        jobs = self.jobs
        unrecorded = [
            jobs.pop(name) for name, job in list(jobs.items()) if job.deleted or name not in self.stored
        ]
        self.pending, self.preemptors, self.epoch = [], {}, self.epoch + 1
        self.change_leader({name: self.stored[name] for name in jobs})
        self.tell(*(ev.Submitted(job.id, job.spec) for job in unrecorded if not job.deleted))


def run(seed):
    rng = random.Random(seed)
    hosts = fleet("v5e-16", 3) + fleet("trn2-64", 1) + fleet("gb200-24", 1) + fleet("h100-8", 2)
    bench = Forgetful(hosts)
    for turn in range(200):
        roll, live = rng.random(), [job for job in bench.jobs.values() if not job.finished]
        if roll < 0.12:
            submit(bench, rng, f"job{turn}")
            bench.edit(f"job{turn}", queue="default")
        elif roll < 0.25 and live:
            disturb_job(bench, rng, rng.choice(live))
        elif roll < 0.32:
            disturb_host(bench, rng, rng.choice(hosts))
        elif roll < 0.4:
            bench.die()
        elif roll < 0.55 and live:
            bench.store(rng.choice(live).id)
        elif roll < 0.58:
            bench.wait(rng.choice([1, 10, 100]))
        else:
            for _ in range(min(2, len(bench.pending))):
                bench.answer_one(rng)
    let_every_job_end(bench, hosts)
    return {name: bench.why(name).reason for name, job in bench.jobs.items() if not job.finished}


@pytest.mark.slow
def test_the_invariants_hold_and_every_job_that_fits_ends():
    for seed in range(15):
        assert set(run(seed).values()) <= {"DoesNotFit"}, f"seed {seed}"
